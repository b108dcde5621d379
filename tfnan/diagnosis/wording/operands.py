"""Where the operand of the failing op comes from, and what to do about it there."""

import re
from typing import NamedTuple, Optional

from tfnan.checks.growth import RUNAWAY
from tfnan.checks.state import Role
from tfnan.diagnosis import batches, values
from tfnan.diagnosis.context import Context
from tfnan.diagnosis.controls import ALWAYS
from tfnan.diagnosis.remedies import guarded_op, origin_fixes
from tfnan.diagnosis.results import Diagnosis, Trials
from tfnan.diagnosis.trace import kinds, operand, origin, sites
from tfnan.diagnosis.trace.operand import Operand
from tfnan.diagnosis.wording import ops
from tfnan.report import phrases
from tfnan.report.phrases import number

_EPSILON = re.compile(r"\de-\d|\b\w*eps(ilon)?\b", re.IGNORECASE)
_COMPARISONS = ("not_equal", "equal", "greater", "greater_equal", "less", "less_equal")
_IGNORED = (-100, -1, 255)
_ORDINALS = ("first", "second", "third", "fourth", "fifth")


class Lead(NamedTuple):
    fact: Optional[str] = None
    help: Optional[str] = None


def lead(context: Context, found: Diagnosis, tried: Trials) -> Lead:
    source, root = found.operand, found.source.root
    if not source or not root or (found.source.origin.phase == sites.UPDATE and not origin.is_overflow(root)):
        return Lead()
    trace = found.source.trace
    if ops.has_no_divisor(root) or (trace and origin.is_written_by_hand(trace, root.op_index)):
        return Lead()
    if origin.is_overflow(root) and root.op_kind not in kinds.DIVISIONS:
        return _of_size(found, source)
    name = "divisor" if found.source.kind in kinds.DIVISIONS else "operand"
    if source.source == operand.FEATURE:
        return _of_feature(context, found, tried, source, name)
    if source.source == operand.DRAW:
        advice = f"draw from a range that keeps the {name} inside the domain of the {ops.name(found.source.kind)}"
        return Lead(f"the {name} comes from a random draw{_at(found, source)}", advice)
    if source.source == operand.ROUNDING:
        fact = f"the {name} is a difference of all but equal numbers{_at(found, source)}, which rounding takes below 0"
        return Lead(fact, "put a floor under it, or compute it in a form that needs no such difference")
    if source.source == operand.VARIABLE:
        is_weight = any(each.name == source.name and each.role is Role.WEIGHT for each in context.run.variables)
        fact = f'the {name} comes from the {"weight" if is_weight else "stored value"} "{source.name}"{_span(source)}'
        return Lead(
            fact,
            "keep that variable inside the domain: start it there, and pass it through a softplus"
            if source.is_direct and is_weight and found.source.kind != "sqrt"
            else None,
        )
    return _of_layer(context, found, source, name)


def which_op(found: Diagnosis) -> Optional[str]:
    """Where the line has several ops of that kind."""
    trace, op_index = found.source.trace, found.source.op_index
    _, uses, guilty = (
        guarded_op.uses_of(trace, operand.forward_op(trace, op_index))
        if trace and op_index is not None
        else ("", [], None)
    )
    place = sorted(uses).index(guilty) if guilty and len(uses) > 1 else len(_ORDINALS)
    return (
        f"it is the {_ORDINALS[place]} {ops.name(found.source.kind)} of that line: {guilty.text}"
        if guilty and place < len(_ORDINALS)
        else None
    )


def lost_epsilon(found: Diagnosis) -> Optional[str]:
    """The line adds one, and the operand is exactly 0 all the same."""
    trace, op_index = found.source.trace, found.source.op_index
    if not trace or op_index is None:
        return None
    at = operand.forward_op(trace, op_index)
    op, use = trace.ops[at], guarded_op.uses_of(trace, at)[2]
    key = operand.key_of(op) if op.operands else None
    is_sum = key in trace.makers and trace.ops[trace.makers[key]].kind in ("addition", "subtraction")
    if not (use and is_sum and _EPSILON.search(use.text) and trace.ranges.get(key, (1, 1))[0] == 0):
        return None
    return f"the epsilon on that line is lost: {trace.dtypes[key]} cannot hold it beside the other numbers of the sum"


def _of_feature(context: Context, found: Diagnosis, tried: Trials, source: Operand, name: str) -> Lead:
    array = batches.values_of(batches.joined(context.run.features(found.entry.batch))[source.name or ""])
    if array.dtype.kind in "OSU" or not array.size:
        return Lead()
    summary = values.summarize(array)
    is_count = name == "divisor" and any(op.kind in _COMPARISONS for op in source.path)
    if (
        name == "divisor"
        and summary.low == summary.high
        and (summary.low in _IGNORED or "weight" in (source.name or ""))
    ):
        fact = (
            f'every value of "{source.name}" in this batch is {number(summary.low)}, '
            "so all its labels are ignored, and their count is 0"
        )
        return Lead(fact, "put a floor of 1 under the count, or drop the examples that have no label to learn from")
    rows = [
        batches.row_values(batches.joined(context.run.features(found.entry.batch))[source.name or ""], row)
        for row in tried.rows
    ]
    if is_count and rows and all(each.size and each.min() == each.max() for each in rows):
        what = "ignored labels" if rows[0].min() in _IGNORED else "padding"
        fact = (
            f'the divisor counts the values of "{source.name}" that are not {number(rows[0].min())}, '
            f"and that row is all {what}"
        )
        return Lead(fact, "drop such rows from the data, or put a floor under the divisor")
    span = (
        f"is {number(summary.low)} throughout"
        if summary.low == summary.high
        else f"runs from {number(summary.low)} to {number(summary.high)}"
    )
    fact = f'the {name} {"is" if source.is_direct else "comes from"} "{source.name}" of the batch, which {span}'
    if not source.is_direct:
        return Lead(fact)
    advice = f'"{source.name}" must stay inside the domain of the {ops.name(found.source.kind)}: '
    if found.controls.trigger != ALWAYS:
        return Lead(fact, advice + "mend or drop these records, or put a floor under it")
    swapped = "; if the model's output was meant, the arguments of the loss are swapped, for the labels come first"
    return Lead(fact, advice + "shift or clip it first" + (swapped if source.name == "y" else ""))


def _of_layer(context: Context, found: Diagnosis, source: Operand, name: str) -> Lead:
    maker = (
        f'the output of layer "{source.name}"'
        if source.source == operand.LAYER
        else f"a {source.name}{_at(found, source)}"
    )
    activation = (
        ""
        if source.source != operand.LAYER or not (source.is_direct or source.activation)
        else f", which has {f'the activation {source.activation}' if source.activation else 'no activation'}"
    )
    fact = (
        f"the {name} {'is' if source.is_direct and not source.path[:-2] else 'comes from'} "
        f"{maker}{activation}{_span(source)}"
    )
    wanted = origin_fixes.output_activation(context, found)
    if source.is_direct and source.activation in ("sigmoid", "softmax") and found.source.kind == "log":
        advice = (
            f"the {source.activation} has rounded to 0 or 1: compute the loss from the logits, "
            "or put a floor under the log's operand"
        )
        return Lead(fact, advice)
    return Lead(fact, wanted and f'give the output of "{source.name}" a {wanted}, so that it stays inside that domain')


def _of_size(found: Diagnosis, source: Operand) -> Lead:
    size = max(map(abs, source.span or (0.0,)))
    if size > RUNAWAY and source.source in (operand.FEATURE, operand.VARIABLE):
        is_feature = source.source == operand.FEATURE
        advice = (
            f'scale "{source.name}" to about 1'
            if found.controls.trigger == ALWAYS
            else f'mend, clip or drop such values of "{source.name}"'
        )
        return Lead(
            (
                f"the large values come from {'the feature' if is_feature else 'the variable'} "
                f'"{source.name}"{_span(source)}'
            ),
            advice if is_feature else None,
        )
    sizes = operand.sizes_by_layer(found.source.trace) if found.source.trace else {}
    large = [f'{number(size)} in "{layer}"' for layer, size in sizes.items() if size > RUNAWAY]
    return Lead(f"the values grow in the layers, to {phrases.listed(large, 3)}" if large else None)


def _at(found: Diagnosis, source: Operand) -> str:
    site = source.path[-1].site
    is_elsewhere = site.line and site.file == found.source.origin.file and site.line != found.source.origin.line
    return (
        f" at line {site.line}"
        if is_elsewhere
        else f' in layer "{site.layer}"'
        if site.layer and site.layer != found.source.origin.layer
        else ""
    )


def _span(source: Operand) -> str:
    if not source.span:
        return ""
    low, high = map(number, source.span)
    return f": all {low}" if low == high else f": min {low}, max {high}"
