"""From the damage in a trace back to the op that made it, and what kind of fault that op had."""

import linecache
import math
from typing import Collection, Optional, Tuple

from tfnan.diagnosis import values
from tfnan.diagnosis.trace import kinds, sites, taint
from tfnan.diagnosis.trace.taint import Lineage, Root
from tfnan.diagnosis.trace.trace import Trace
from tfnan.report.report import Origin


def harmful_lineage(trace: Trace, watched: Collection[int], skipping: bool) -> Optional[Lineage]:
    """The way to the loss, else to the first damaged variable, else to the gradient that loss scaling rejected."""
    damage = next((lineage for index, lineage in trace.damage.items() if index in watched), None)
    tested = [op.inputs[0] for op in trace.ops if op.kind == kinds.IS_FINITE and op.site.phase == sites.UPDATE]
    return trace.lineage(trace.losses) or damage or (trace.lineage(tested) if skipping else None)


def origin_op(trace: Trace, lineage: Lineage) -> Optional[int]:
    """The index of the op to blame, or None where the values were brought in."""
    root = lineage.root
    chain = [op_index for op_index in lineage.op_indices() if op_index >= 0]
    if root.source in (taint.FEATURE, taint.STORED) or not chain:
        return None
    if root.source == taint.MASK:
        passive = kinds.ELEMENTWISE | kinds.RESHAPES | {kinds.READ}
        return next((op_index for op_index in chain if trace.ops[op_index].kind not in passive), chain[-1])
    if trace.lineage(trace.losses) is None and trace.ops[root.op_index].site.phase == sites.FORWARD:
        # The forward pass masked the value, so the harm is done where a gradient picks it up.
        backward = [op_index for op_index in chain if trace.ops[op_index].site.phase == sites.BACKWARD]
        return backward[0] if backward else root.op_index
    return root.op_index


def describe(trace: Trace, op_index: int, phase: Optional[str] = None, variable: Optional[str] = None) -> Origin:
    """An op of the backward pass goes by the forward op whose gradient it computes."""
    op = trace.ops[op_index]
    site = op.site
    name = op.name if site.forward is None else trace.ops[site.forward].name
    return with_source(
        Origin(phase or site.phase, name, site.layer, variable, site.file, site.line, None, not op.opaque)
    )


def with_source(origin: Origin) -> Origin:
    source = linecache.getline(origin.file, origin.line).strip() if origin.file and origin.line else ""
    return Origin(**{**vars(origin), "source": source or None})


def is_written_by_hand(trace: Trace, op_index: int) -> bool:
    """Whether an op is in a gradient of the user's own. Any other gradient op has the line of its forward op."""
    site = trace.ops[op_index].site
    forward = site if site.forward is None else trace.ops[site.forward].site
    return bool(site.line) and (site.file, site.line) != (forward.file, forward.line)


def is_overflow(root: Root) -> bool:
    """Whether the op had finite operands and a true result that is merely too large."""
    op, operands, sample = root.op_kind, root.operands, root.sample
    if root.source != taint.MADE or not root.result or not operands or any(each.empty for each in operands):
        return False
    if not all(map(math.isfinite, sample)) or (not sample and any(each.infinite or each.nans for each in operands)):
        return False
    if op in kinds.PARTIAL or (op == "sqrt_grad" and operands[0].zeros):
        return False
    if op in kinds.DIVISIONS:
        return bool(sample) and sample[-1] != 0
    if op == "pow" and sample:
        return sample[0] > 0 or (sample[0] < 0 and float(sample[1]).is_integer())
    huge = math.sqrt(values.LARGEST[root.result.dtype]) / 1000
    return not root.result.nans or max(each.largest for each in operands) > huge


def true_size(root: Root) -> Optional[float]:
    """What an elementwise op that overflowed would have given in float64."""
    formulas = {
        "multiplication": lambda a, b: a * b,
        "square": lambda a: a * a,
        "addition": lambda a, b: a + b,
        "subtraction": lambda a, b: a - b,
        "division": lambda a, b: a / b,
        "reciprocal": lambda a: 1 / a,
        "squared_difference": lambda a, b: (a - b) ** 2,
        "pow": math.pow,
        "exp": math.exp,
        "cast": float,
    }
    try:
        size = formulas[root.op_kind or ""](*root.sample)  # type: ignore[operator]
    except (KeyError, TypeError, ValueError, ArithmeticError):
        return None
    return size if math.isfinite(size) else None


def rows_hint(root: Root, sizes: Tuple[int, ...]) -> Tuple[int, ...]:
    """The rows of the global batch at which an op failed, if its result has the batch as its first axis."""
    count = sizes[root.replica] if root.replica < len(sizes) else 0
    length = root.result.shape[0] if root.result and root.result.shape else 0
    if not count or not length or length % count:
        return ()
    return tuple(sorted({sum(sizes[: root.replica]) + place // (length // count) for place in root.leading}))
