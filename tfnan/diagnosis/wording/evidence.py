"""Measured facts about a diagnosis, each as one sentence, or None where there is nothing to say."""

import math
from typing import Any, Dict, List, Optional, Sequence, Tuple

import numpy as np

from tfnan.checks.growth import RUNAWAY
from tfnan.checks.ids import ONE_HOT
from tfnan.checks.losses import requirement_of
from tfnan.checks.state import Role
from tfnan.diagnosis import batches, values
from tfnan.diagnosis.context import Alarm, Context
from tfnan.diagnosis.controls import ALWAYS, DRAW
from tfnan.diagnosis.results import Diagnosis, Trials
from tfnan.diagnosis.run import name_of
from tfnan.diagnosis.trace import origin, sites
from tfnan.diagnosis.values import Summary
from tfnan.diagnosis.wording import ops
from tfnan.report import phrases, text
from tfnan.report.phrases import number

_SHOWN_POINTS = 6


def operand_summaries(found: Diagnosis) -> Tuple[Summary, ...]:
    """Of the op that is blamed; for a gradient, of its forward op."""
    if not found.source.trace or found.source.op_index is None or not found.source.lineage:
        return ()
    op = found.source.trace.ops[found.source.op_index]
    forward = op if op.site.forward is None else found.source.trace.ops[op.site.forward]
    return forward.operands or found.source.lineage.root.operands


def operands(context: Context, found: Diagnosis) -> Optional[str]:
    summaries = operand_summaries(found)[:3]
    return f"{'operands' if summaries[1:] else 'operand'}: {'; '.join(map(str, summaries))}" if summaries else None


def stock_code(found: Diagnosis) -> Optional[str]:
    """Says where an op is that has no line of the user's."""
    stock = (
        found.source.trace.ops[found.source.op_index].site.stock
        if found.source.trace and found.source.op_index is not None
        else None
    )
    need = requirement_of(stock)
    needs = f"; {need.name} needs predictions as from a {need.activation}" if need and need.activation else ""
    return f'the op is in Keras\'s own "{stock}"{needs}' if stock and not found.source.origin.line else None


def failing_op(found: Diagnosis, lead: str = "then ") -> Optional[str]:
    root = found.source.root
    if not root or not root.result or found.source.op_index is None:
        return None
    what = _blamed_op(found)
    return f"{lead}{what} gave {'NaN' if root.result.nans else 'Inf'}"


def size_against_range(found: Diagnosis) -> Optional[str]:
    root = found.source.root
    if not root or not root.result or root.result.dtype not in values.NARROW:
        return None
    dtype, limit = root.result.dtype, number(values.LARGEST[root.result.dtype])
    op = _blamed_op(found)
    what = op if found.source.origin.phase == sites.BACKWARD else f"the result of {op}"
    tensor = f"{what}, {dtype}{list(root.result.shape)},"
    if origin.is_overflow(root):
        size = origin.true_size(root)
        return f"{tensor} {f'would be {number(size)}' if size else 'is too large'}, and {dtype} ends at {limit}"
    smallest, digits = ("6e-8", 3) if dtype == "float16" else ("9e-41", 2)
    held = "NaN" if root.result.nans else "Inf"
    return f"{tensor} holds {held}; {dtype} keeps about {digits} digits, from {smallest} up to {limit}"


def tensor_details(found: Diagnosis) -> Dict[str, Any]:
    root = found.source.root
    if not root or not root.result:
        return {}
    result = {**root.result._asdict(), "true_size": origin.true_size(root), "limit": values.LARGEST[root.result.dtype]}
    return {"result": result, "operands": [each._asdict() for each in operand_summaries(found)]}


def layers_to_widen(found: Diagnosis, tried: Trials) -> str:
    remedy = tried.verified("float32")
    if remedy and remedy.details["variables"]:
        return "the variables and the optimizer's slots"
    layers = remedy.details["layers"] if remedy else [found.source.origin.layer]
    return (
        phrases.listed([f'layer "{layer}"' if layer else "the code outside the layers" for layer in layers])
        or "the model"
    )


def what_the_device_did(found: Diagnosis, value: int) -> Optional[str]:
    if found.failure.error:
        return (
            f"the CPU refused it with {name_of(found.failure.error)}; XLA, or TensorFlow on a GPU, "
            "would have said nothing"
        )
    ids = found.source.ids
    if (
        not ids
        or ids.op_index is None
        or not found.failure.result
        or not found.failure.result.finite
        or found.failure.damaged
    ):
        return None
    if ids.bound.kind == ONE_HOT:
        return "nothing failed: the one-hot is all zeros for it, so training was going on with that id lost"
    served = "wrapped round to the end of the table" if not ids.raises else "given another row, or zeros"
    return f"nothing failed: id {value} was {served}, and training was going on wrongly"


def damaged_variables(context: Context, found: Diagnosis) -> Optional[str]:
    roles = [context.run.variables[index].role for index in found.failure.damaged]
    groups = (
        (sum(role is Role.WEIGHT for role in roles), "weight"),
        (sum(role.is_slot for role in roles), "optimizer slot"),
        (sum(not role.is_slot and role is not Role.WEIGHT for role in roles), "non-trainable weight"),
    )
    counted = [phrases.count(*group) for group in groups if group[0]]
    return f"the step left {phrases.listed(counted)} not finite" if counted else None


def consequence(context: Context, found: Diagnosis) -> Optional[str]:
    """What the step did, and when that would have shown."""
    if found.failure.error and not (found.source.ids or found.source.is_cast_to_ids):
        return (
            f"a numerics check in the step raised {name_of(found.failure.error)} for it"
            if found.source.lineage
            else None
        )
    if not found.failure.reproduced or not found.failure.result or found.failed_at or found.failure.before is None:
        return None
    damage = damaged_variables(context, found)
    if not found.failure.result.finite:
        loss = next(loss for loss in found.failure.result.losses.values() if not math.isfinite(loss))
        spared = "loss scaling skipped the update" if found.failure.result.skipped else "the state stayed sound"
        shown = "the output held" if found.mode == "predict" else "the loss was"
        return f"{shown} {number(loss)}" + ("" if found.mode != "train" else f", and {damage or spared}")
    if not damage:
        return None
    if not found.failure.result.losses:
        return damage
    own = found.entry.result.loss if found.entry.result else None
    shown = f"the loss showed it at step {found.symptom.entry.position.step}"
    seen = shown if found.symptom.alarm is Alarm.LOSS else "no loss had shown it yet"
    return f"the loss was still finite{'' if own is None else f' ({number(own)})'}; {damage}, and {seen}"


def first_hit(found: Diagnosis) -> Optional[str]:
    """Worth a line only where it would have led the user astray."""
    hit = found.source.trace.first_hit if found.source.trace and found.source.lineage else None
    if (
        not hit
        or not found.source.trace
        or found.source.op_index is None
        or found.runaway
        or (hit.file, hit.line) == (found.source.origin.file, found.source.origin.line)
    ):
        return None
    where = text.place(hit).replace(" (unconfirmed)", "")
    where = f" ({where})" if where else ""
    op = ops.name(found.source.trace.reader.kind_of(hit.op or ""))
    return f"enable_check_numerics would stop at {op}{where}, which is not the origin"


def runaway(context: Context, found: Diagnosis) -> Tuple[List[Optional[str]], Dict[str, Any]]:
    """The loss, the rate and the weights on the way up, and the layer that grew first."""
    assert found.runaway
    grown, facts = found.runaway, []
    end = (found.failed_at or found.entry.position).step
    losses = _sample([point for point in grown.losses if point[0] >= grown.onset] or grown.losses[-1:])
    if losses:
        facts.append("loss: " + ", ".join(f"{number(loss)} (step {step})" for step, loss in losses))
    rates = [
        point.rate
        for point in context.history.points.until(end)
        if point.rate is not None and point.step >= grown.onset - 1
    ]
    if rates and max(rates) > 1.5 * min(rates):
        facts.append(f"learning rate: from {number(rates[0])} to {number(rates[-1])} over those steps")
    calm = [each for each in grown.sizes if each.step <= grown.onset][-1:] or grown.sizes[:1]
    later = [each for each in grown.sizes if calm and each.step > calm[0].step]
    details: Dict[str, Any] = {"onset": grown.onset, "rate": max(rates, default=None)}
    if later:
        before, after = (context.scanner.largest_weight(each.of) for each in (calm[0], later[-1]))
        details.update(
            weight_growth=after / before if before else math.inf, first_layer=_first_to_grow(context, calm[0].of, later)
        )
        first = f'; "{details["first_layer"]}" grew first' if details["first_layer"] else ""
        facts.append(
            f"largest weight: {number(before)} (step {calm[0].step}) to {number(after)} (step {later[-1].step}){first}"
        )
    return list(facts), details


def compiler(found: Diagnosis) -> Optional[str]:
    name = found.source.trace and found.source.trace.compiler
    return f"op by op this step is finite: it takes {name} to show the fault" if name else None


def control(found: Diagnosis) -> Optional[str]:
    """What other draws and other batches showed. For a batch at fault, the remedy `skip-batch` says it."""
    trigger, (failed, tried), draws = found.controls.trigger, found.controls.batches, found.controls.draws
    if found.failure.redraws:
        return (
            "the step makes a random draw that cannot be repeated, as with numpy or a sampler; drawn anew, "
            f"it failed again at try {found.failure.redraws}"
        )
    if trigger == DRAW:
        sound = draws.tried - draws.failed
        return (
            "it hangs on a random draw, and no row is at fault: "
            f"the same batch is sound with {sound} of {draws.tried} other draws"
        )
    if trigger != ALWAYS:
        return None
    return (
        f"{'every batch fails' if failed == tried else 'most batches fail'} from this state ({failed} of "
        f"{tried} others), so this one is not at fault"
    )


def drift(tried: Trials) -> Optional[str]:
    step = tried.sound_at and tried.sound_at.step
    return None if step is None else f"this batch is sound with the weights of step {step}: training has led them here"


def largest_feature(context: Context, found: Diagnosis, above: float = 0.0) -> Optional[str]:
    features = batches.joined(context.run.features(found.entry.batch))
    arrays = {name: batches.values_of(feature) for name, feature in features.items()}
    sizes = {name: values.magnitude(value) for name, value in arrays.items() if values.is_float(value)}
    name = max((name for name in sizes if sizes[name] > above), key=sizes.__getitem__, default=None)
    return name and f"{name}: {values.summarize(arrays[name])}"


def guess_from_batch(context: Context, found: Diagnosis) -> Optional[str]:
    features = batches.joined(context.run.features(found.entry.batch)) if found.entry.batch is not None else {}
    for name, feature in features.items():
        value = batches.values_of(feature)
        rows = batches.rows_where(feature, ~np.isfinite(values.numbers(value))) if values.is_float(value) else []
        if rows:
            return f'a guess: "{name}" is not finite in {phrases.indices("row", rows)} of the batch'
    return None


def _blamed_op(found: Diagnosis) -> str:
    name = ops.name(found.source.kind)
    return f"the gradient of {name}" if found.source.origin.phase == sites.BACKWARD else name


def _sample(points: Sequence[Tuple[int, float]]) -> List[Tuple[int, float]]:
    picks = {round(index * (len(points) - 1) / (_SHOWN_POINTS - 1)) for index in range(_SHOWN_POINTS)}
    return [point for index, point in enumerate(points) if index in picks]


def _first_to_grow(context: Context, calm: Dict[int, float], later: List[Any]) -> Optional[str]:
    """The layer whose weights were furthest up, at the first look that found any up by an order of magnitude."""

    def by_layer(sizes: Dict[int, float]) -> Dict[str, float]:
        layers: Dict[str, float] = {}
        for index, size in sizes.items():
            name, role, layer = context.run.variables[index]
            if role is Role.WEIGHT:
                layers[layer or name] = max(layers.get(layer or name, 0.0), size)
        return layers

    start = by_layer(calm)
    for sizes in later:
        ratios = {layer: size / start[layer] for layer, size in by_layer(sizes.of).items() if start.get(layer)}
        if ratios and max(ratios.values()) >= math.sqrt(RUNAWAY):
            return max(ratios, key=ratios.__getitem__)
    return None
