"""The claim, the evidence and the help for each cause."""

import itertools
import math
import re
from types import MappingProxyType
from typing import Any, Callable, Dict, List, Mapping, NamedTuple, Optional

import numpy as np

from tfnan.checks import ids, losses
from tfnan.checks.schedule import rate_finding
from tfnan.checks.state import Role
from tfnan.diagnosis import bad_ids, batches, cause, labels, values
from tfnan.diagnosis.context import Alarm, Context
from tfnan.diagnosis.controls import DRAW
from tfnan.diagnosis.results import Diagnosis, Trials
from tfnan.diagnosis.run import Batch, name_of
from tfnan.diagnosis.trace import origin, sites, taint
from tfnan.diagnosis.wording import evidence, operands, ops
from tfnan.report import phrases
from tfnan.report.phrases import number
from tfnan.report.report import Origin

_CALLS_AN_OPTIMIZER = re.compile(r"\.(step|apply|apply_gradients)\(")
_UNSCALED, _BATCHES_FOR_A_ZERO = 100.0, 50
_ALLOW_A_HIGHER_RATE = {"warmup": "a warmup", "clip": "gradient clipping"}
_NOT_MEMORY = "memory is not the cause: a larger GPU or a smaller batch changes nothing here"


class Words(NamedTuple):
    message: str
    help: str
    evidence: List[Optional[str]]
    details: Mapping[str, Any] = MappingProxyType({})


def words(context: Context, found: Diagnosis, tried: Trials) -> Words:
    return (_outlier if found.failed_at else _WRITERS[found.cause])(context, found, tried)


def _empty_batch(context: Context, found: Diagnosis, tried: Trials) -> Words:
    sizes = batches.replica_rows(context.run.features(found.entry.batch))
    if not any(sizes):
        advice = (
            "filter empty batches out of the data; a generator often yields one last, when its length divides evenly"
        )
        return Words("the batch had no rows", advice, [evidence.failing_op(found)], {"replica_rows": sizes})
    empty = phrases.indices("replica", [replica for replica, size in enumerate(sizes) if not size])
    spread = f"the batch had {phrases.count(sum(sizes), 'row')} for {len(sizes)} replicas"
    advice = "drop the short last batch: dataset.batch(size, drop_remainder=True)"
    return Words(f"{empty} got no rows", advice, [spread, evidence.failing_op(found)], {"replica_rows": sizes})


def _id_out_of_range(context: Context, found: Diagnosis, tried: Trials) -> Words:
    lookup = found.source.ids
    assert lookup
    bad = bad_ids.rarest(lookup, context.run.features(found.entry.batch), tried.rows)
    bound = lookup.bound
    feature = f'"{lookup.feature}"' if lookup.feature else "ids that the model computes"
    low, high = int(lookup.ids.min()), int(lookup.ids.max())
    vocabulary = context.run.vocabularies.get(lookup.feature or "")
    token = vocabulary.token(bad.id) if vocabulary else None
    place = f"it is at row {bad.row}" + (f", position {', '.join(map(str, bad.position))}" if bad.position else "")
    facts = [
        f"{place + '; ' if bad.row is not None else ''}the ids of this batch run from {low} to {high}",
        token and f"that id is the token {token!r}",
        evidence.what_the_device_did(found, bad.id),
    ]
    details = {"feature": lookup.feature, **bad._asdict(), "bound": bound.size, "table": bound.name, "token": token}
    is_text = bound.kind == ids.TABLE and vocabulary and vocabulary.tokens  # a bare size may be of classes
    lowest = _lowest_recorded(context, found, lookup.feature, low)
    advice = ids.story(bad.id, bound, lowest, high, vocabulary if is_text else None, is_sample=True)
    return Words(ids.claim(bad.id, bound, feature), advice, facts, details)


def _lowest_recorded(context: Context, found: Diagnosis, name: Optional[str], lowest: int) -> int:
    """One batch may lack a 0 by chance. `lowest` is that of its ids, which may not be the feature's own values."""

    def of(batch: Batch) -> float:
        feature = batches.joined(context.run.features(batch)).get(name or "")
        array = np.zeros(0) if feature is None else batches.values_of(feature)
        return float(array.min()) if array.size and array.dtype.kind in "iuf" else math.inf

    recent = [each.batch for each in context.entries[-_BATCHES_FOR_A_ZERO:] if each.batch is not None]
    return 0 if lowest > 0 and of(found.entry.batch) == lowest and 0 in map(of, recent) else lowest


def _bad_input(context: Context, found: Diagnosis, tried: Trials) -> Words:
    name, root, trace = found.source.feature, found.source.root, found.source.trace
    if not name:
        assert root
        claim = f"the batch holds a number that is not finite once {ops.name(root.op_kind)} has parsed it"
        return Words(claim, "mend or drop these records where the data is made", [f"the result is {root.result}"])
    features = batches.joined(context.run.features(found.entry.batch))
    value, weights = batches.values_of(features[name]), features.get("sample_weight")
    bad = ~np.isfinite(np.atleast_1d(values.numbers(value)))
    index, kind = np.argwhere(bad)[0].tolist(), "NaN" if np.isnan(values.numbers(value)).any() else "Inf"
    advice = f"mend or drop these records where the data is made; if {kind} marks a missing value, fill it in"
    if (
        isinstance(weights, np.ndarray)
        and weights.shape == bad.shape[: weights.ndim]
        and not weights[np.nonzero(bad)[: weights.ndim]].any()
    ):
        advice = f"a weight of 0 does not remove it, since 0 times {kind} is NaN: replace it with a number, such as 0"
    elif trace and root and trace.losses and not (trace.lineage(trace.losses) or found.source.is_cast_to_ids):
        advice = f"the loss hides the {kind} but its gradient does not: replace it before any op computes with it"
    facts: List[Optional[str]] = [f"{name}: {values.summarize(value)}; the first is at {index}"]
    if found.source.is_cast_to_ids:
        facts.append("it is cast to an integer, and used as an id or a class")
    if not root:
        facts.append(
            "no trace has followed it to the loss, but the batch before had no such value and did no harm"
            if found.entry.position.step
            else None
        )
    return Words(f'the batch holds {kind} in "{name}"', advice, facts, {"feature": name, "index": index})


def _bad_state(context: Context, found: Diagnosis, tried: Trials) -> Words:
    if not found.failure.stored_faults:
        assert found.source.lineage
        root = found.source.lineage.root
        advice = "it was stored that way: check the file that it was loaded from, or the data that it was adapted to"
        return Words(f"the step reads values of {root.name} that are not finite", advice, [f"it is {root.result}"])
    first, *others = [finding for _, finding in found.failure.stored_faults]
    facts: List[Optional[str]] = [finding.message for finding in others[:3]]
    if len(others) > 3:
        facts.append(f"and {phrases.count(len(others) - 3, 'more variable')}")
    if found.failure.unedited is None:
        is_training = found.mode in ("train", "validation")
        since = "update: neither the batch nor the learning rate made it" if is_training else "batch was read"
        facts.append(f"it was so before the first {since}")
        came_in = (
            "it was loaded or assigned that way; in a folder of checkpoints, `tfnan inspect` finds the last good one"
        )
        if context.run.variables[found.failure.stored_faults[0][0]].role is Role.VARIANCE:
            came_in = "it was loaded that way, or adapted to data that holds NaN; `tfnan inspect` checks a checkpoint"
        advice = came_in if first.code == "non-finite" else first.help
    else:
        facts.append("the step before left it sound: a callback or other code set it between two steps")
        advice = "look at the code that assigns this variable while training runs"
    details = {"tensors": [finding.to_dict() for finding in (first, *others)]}
    return Words(first.message, advice, facts, details)


def _bad_schedule(context: Context, found: Diagnosis, tried: Trials) -> Words:
    assert found.failure.result and found.failure.result.rate is not None
    rate, step = found.failure.result.rate, found.entry.position.step
    finding = rate_finding(rate, step)
    assert finding
    earlier = [point.rate for point in context.history.points.until(step - 1) if point.rate is not None]
    facts = [f"it was {number(earlier[-1])} one step earlier" if earlier else None, evidence.failing_op(found)]
    message = f"the learning rate is {number(rate)}" + (", which is negative" if -math.inf < rate < 0 else "")
    return Words(message, context.run.advice.bad_schedule() or finding.help, facts, {"rate": rate})


def _runaway(context: Context, found: Diagnosis, tried: Trials) -> Words:
    facts, details = evidence.runaway(context, found)
    if found.failure.mean_overflowed:
        facts.append("so far only the running mean of the loss has overflowed")
    rate = f" at a learning rate of {number(details['rate'])}" if details.get("rate") is not None else ""
    lower, large = tried.remedy("lower-lr"), evidence.largest_feature(context, found, above=_UNSCALED)
    bad = (
        labels.out_of_range(context.run, found.entry.batch, labels.stock_losses(context.run, found.source.trace))
        if found.entry.batch is not None
        else None
    )
    others = phrases.listed([words for kind, words in _ALLOW_A_HIGHER_RATE.items() if tried.verified(kind)])
    advice = f"lower the learning rate; with {others} this one holds too" if others else "lower the learning rate"
    if bad:
        facts.insert(0, losses.label_fact(*bad))
        advice = losses.label_help(*bad)
    elif found.runaway and found.runaway.losses and found.runaway.losses[-1][1] < 0:
        facts.append(large)
        advice = (
            "the loss fell without bound, which a lower rate only slows: look for a wrong sign, "
            "an unbounded term, or labels outside the loss's range"
        )
    elif lower and lower.tried and not lower.verified and (details.get("rate") or 0) < 100:
        facts.append(large)
        advice = (
            f"use {others}"
            if others
            else (
                "the rate is not the cause: look for state that feeds on itself, "
                "or for values that are huge from the start"
            )
        )
    elif large:
        facts.append(large)
        advice = f"the data is large: scale the inputs and targets to about 1, or {advice}"
    return Words(f"training ran away{rate}", advice, [*facts, evidence.failing_op(found, "it ended when ")], details)


def _outlier(context: Context, found: Diagnosis, tried: Trials) -> Words:
    assert found.failed_at
    facts, details = evidence.runaway(context, found)
    largest = evidence.largest_feature(context, found)
    late = found.failed_at.step - found.entry.position.step
    ending = f"{phrases.count(late, 'step')} later, at step {found.failed_at.step}, "
    burst = [each.position.step for each in found.runaway.outliers] if found.runaway else []
    clip = tried.remedy("clip")
    advice = (
        f"look for outliers in {'these batches' if burst[1:] else 'this batch'}: scale or clip the inputs and targets"
    )
    advice += "" if clip and clip.tried and not clip.verified else ", or clip the gradients"
    extent = f"the loss of {phrases.indices('step', burst)} is extreme for a sound model too" if burst[1:] else None
    claim = f"{f'a burst of {len(burst)} batches' if burst[1:] else 'one batch'} blew the weights up"
    facts = [largest, extent, *facts[:1], evidence.failing_op(found, ending)]
    return Words(claim, advice, facts, {**details, "failed_at": found.failed_at.step, "burst": burst})


def _collapse(context: Context, found: Diagnosis, tried: Trials) -> Words:
    since, scale = found.symptom.since, found.entry.result and found.entry.result.scale
    assert since and scale is not None
    message = f"loss scaling has skipped every update since step {since.step}, and its scale is down to {number(scale)}"
    widened = tried.verified("float32")
    if widened or not found.source.lineage:
        advice = f"keep {evidence.layers_to_widen(found, tried)} in float32, or use bfloat16"
    else:
        advice = _in_an_op(found)[1]
    at_any_scale = None if widened or not found.source.lineage else _in_an_op(found)[0] + ", whatever the scale"
    facts = [at_any_scale, evidence.size_against_range(found), evidence.operands(context, found), _NOT_MEMORY]
    return Words(message, advice, facts, {"scale": scale, "since": since.step, **evidence.tensor_details(found)})


def _low_precision(context: Context, found: Diagnosis, tried: Trials) -> Words:
    root = found.source.root
    dtype = root.result.dtype if root and root.result and root.result.dtype in values.NARROW else "16-bit floats"
    claim = _in_an_op(found)[0]
    message = claim if dtype in claim else f"{claim}, because of rounding to {dtype}"
    advice = f"keep {evidence.layers_to_widen(found, tried)} in float32"
    if dtype == "float16":
        advice += "; bfloat16 has the range of float32 too"
    facts = [
        evidence.stock_code(found),
        evidence.size_against_range(found),
        evidence.operands(context, found),
        operands.which_op(found),
        operands.lost_epsilon(found),
        _NOT_MEMORY,
    ]
    return Words(message, advice, facts, evidence.tensor_details(found))


def _op_fault(context: Context, found: Diagnosis, tried: Trials) -> Words:
    unconfirmed, error = None, name_of(found.source.trace.error if found.source.trace else None)
    if not found.source.lineage:
        unconfirmed = f"the trace raised {error}, so this is only the first hit of enable_check_numerics"
    elif (
        found.source.op_index is not None
        and found.source.trace
        and found.source.trace.ops[found.source.op_index].opaque
    ):
        unconfirmed = "this is a call of a compiled function, which the trace cannot see into"
    claim, advice = _in_an_op(found)
    if unconfirmed:
        claim = f"a value that is not finite first shows at {ops.name(found.source.kind)}"
    lead, guard, settings = operands.lead(context, found, tried), tried.remedy("guard-op"), tried.remedy("setting")
    if settings and not settings.verified:
        lead = lead._replace(fact=settings.details.get("help", "").partition(": ")[0] or lead.fact)
    is_foreign = found.source.root and found.source.root.source == taint.FOREIGN
    unread = context.run.unread_parts(found.entry.batch) if is_foreign else []
    if unread:
        lead = operands.Lead(f"tfnan cannot look into the step's {' and '.join(unread)}, so the NaN may be in there")
        advice = "give the step its tensors as arguments, or in a dict or dataclass, and a report can name the row"
    elif lead.help and not unconfirmed:
        advice = lead.help
    elif guard and guard.tried and not guard.verified:
        advice = "a limit on the operand does not get the run through: change what makes the operand"
    if evidence.drift(tried) and not tried.rows and found.controls.trigger != DRAW:
        advice = f"{advice}; a lower learning rate may help too, since the updates led here"
    facts = [
        evidence.stock_code(found),
        operands.which_op(found),
        evidence.operands(context, found),
        lead.fact,
        operands.lost_epsilon(found),
    ]
    return Words(claim, advice, [*facts, unconfirmed, evidence.drift(tried)], evidence.tensor_details(found))


def _in_an_op(found: Diagnosis) -> ops.Words:
    root, op_kind = found.source.root, found.source.kind
    if found.source.origin.phase == sites.BACKWARD and not (
        root and found.cause == cause.LOW_PRECISION and origin.is_overflow(root)
    ):
        overflowed, trace = bool(root and origin.is_overflow(root)), found.source.trace
        if root and trace and (root.source == taint.MASK or root.op_index != found.source.op_index):
            hider = trace.hidden_by.get(root.op_index)
            return ops.hidden(op_kind, root, overflowed, "" if hider is None else trace.ops[hider].kind)
        if root and trace and origin.is_written_by_hand(trace, root.op_index):
            kind = root.op_kind or ""
            claim, advice = ops.too_large(kind, root, False) if overflowed else ops.undefined(kind, root, False)
            return f"{claim}, in a gradient that is written by hand", advice
        return ops.singular(op_kind, evidence.operand_summaries(found), overflowed)
    if origin.is_overflow(root) if root else found.cause == cause.OVERFLOW:
        claim, advice = ops.too_large(
            root.op_kind or "" if root else op_kind, root, found.source.origin.phase == sites.UPDATE
        )
        return claim + (
            f", in the gradient of {ops.name(op_kind)}" if found.source.origin.phase == sites.BACKWARD else ""
        ), advice
    return ops.undefined(op_kind, root, _is_in_a_stock_optimizer(found.source.origin))


def _is_in_a_stock_optimizer(place: Origin) -> bool:
    """The user's own line, if there is one, only calls it."""
    return place.phase == sites.UPDATE and (not place.line or bool(_CALLS_AN_OPTIMIZER.search(place.source or "")))


def _not_reproduced(context: Context, found: Diagnosis, tried: Trials) -> Words:
    noticed = found.symptom.alarm.value
    damaged = evidence.damaged_variables(context, found)
    if found.failure.before is None:
        why = context.run.cannot_replay or "memory_budget has no room for a snapshot"
        if found.failure.error and found.symptom.alarm is not Alarm.ERROR:
            why = f"taken again, a step raised {name_of(found.failure.error)}, which it had not at first"
        advice = "for a diagnosis, run again from the last checkpoint in a set-up that can be replayed"
        return Words(
            f"{noticed}, and the steps could not be replayed",
            advice,
            [why, damaged, evidence.guess_from_batch(context, found)],
        )
    if not found.failure.reproduced:
        ruled_out = "the recorded batches, rates and state give finite steps when taken again"
        advice = (
            "suspect what a replay cannot repeat: a rare draw made outside the framework, "
            "a kernel that is not deterministic, or failing hardware"
        )
        facts = [ruled_out, _steps_without_a_loss(context, found), evidence.guess_from_batch(context, found)]
        return Words(f"{noticed}, but the replay stayed finite", advice, facts)
    error = found.source.trace.error if found.source.trace else None
    if not found.source.trace:
        fact, advice = "this kind of run cannot be traced op by op", "look at the rows and the batch in the incident"
    elif error:
        fact = f"running it op by op raised {name_of(error)}: {' '.join(str(error).split())[:160]}"
        advice = "make the step run with run_eagerly=True, and it can be traced"
    else:
        fact = "op by op the same step is finite, and no one op of the compiled step could be shown to fail"
        advice = "look at the rows and the remedies that were tried; `tfnan.replay` with eager=False repeats the step"
    claim = noticed if found.symptom.alarm is Alarm.LOSS else "this step does the harm"
    return Words(
        f"{claim}, but the trace does not show where", advice, [fact, evidence.guess_from_batch(context, found)]
    )


def _steps_without_a_loss(context: Context, found: Diagnosis) -> Optional[str]:
    """Of steps that run in one call, only the last may log a loss."""
    step = found.entry.position.step
    earlier = (each for each in reversed(context.entries) if each.position.step < step)
    silent = list(itertools.takewhile(lambda each: each.result and not each.result.losses, earlier))
    if not silent or found.symptom.alarm is not Alarm.LOSS:
        return None
    return f"it may have begun at any step from {silent[-1].position.step} on: those before this one logged no loss"


_WRITERS: Dict[str, Callable[[Context, Diagnosis, Trials], Words]] = {
    cause.EMPTY_BATCH: _empty_batch,
    cause.ID_OUT_OF_RANGE: _id_out_of_range,
    cause.BAD_INPUT: _bad_input,
    cause.BAD_STATE: _bad_state,
    cause.BAD_SCHEDULE: _bad_schedule,
    cause.RUNAWAY: _runaway,
    cause.COLLAPSE: _collapse,
    cause.LOW_PRECISION: _low_precision,
    cause.SINGULAR: _op_fault,
    cause.OVERFLOW: _op_fault,
    cause.DOMAIN_ERROR: _op_fault,
    cause.NOT_REPRODUCED: _not_reproduced,
}
