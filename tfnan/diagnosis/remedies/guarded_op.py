"""Keeps the operand of the guilty op where the op is well behaved, and writes that into the user's line."""

import functools
import linecache
from typing import List, Optional, Tuple

import numpy as np

from tfnan.diagnosis import cause, course, trials
from tfnan.diagnosis.context import Clock, Context
from tfnan.diagnosis.controls import ALWAYS
from tfnan.diagnosis.remedies import plans, source_line
from tfnan.diagnosis.remedies.paste import pasted
from tfnan.diagnosis.remedies.source_line import Use
from tfnan.diagnosis.results import Attempt, Diagnosis
from tfnan.diagnosis.run import Untried
from tfnan.diagnosis.trace import kinds, operand, sites
from tfnan.diagnosis.trace.edits import Clamp
from tfnan.diagnosis.trace.trace import Op, Trace
from tfnan.report.report import Remedy

_FAR_OUTSIDE = 1e-3


def guard_op(context: Context, found: Diagnosis, clock: Clock) -> Optional[Attempt]:
    """A line to paste is tried as text. Without one, the traced ops are run again with the same change."""
    trace, op_index = found.source.trace, found.source.op_index
    if not trace or op_index is None or found.failed_at:
        return None
    op_index = operand.forward_op(trace, op_index)
    guilty = trace.ops[op_index]
    clamp = _clamp(trace, guilty)
    if not clamp or guilty.site.phase == sites.UPDATE:
        return None
    clock.check()
    fix, tried = _line(trace, op_index, clamp), None
    if fix:
        try:
            tried = try_line(context, found, clock, guilty.site, fix)
        except Untried:  # a floor cannot be folded away, so the ops can stand in for it
            clamp = clamp._replace(low=clamp.shift, shift=0.0) if clamp.shift and guilty.kind != "division" else clamp
            fix = None if clamp.shift else _line(trace, op_index, clamp)
    tried = tried or _rerun(context, found, trace, guilty, clamp)
    example = _example(guilty.kind, clamp)
    if tried.fault:
        return Attempt(Remedy("guard-op", False, f"with {example} {tried}"))
    source = found.operand
    is_the_data = bool(source and source.source == operand.FEATURE and source.is_direct)  # and the model is not
    hides = _is_far_outside(trace, guilty) or (is_the_data and found.controls.trigger == ALWAYS)
    summary = f"with {example} {tried}" + ("; that only hides the values which are out of range" if hides else "")
    details = {"guard": example, "hides": hides, **tried.details}
    return Attempt(Remedy("guard-op", True, summary, fix=fix, details=details))


def try_line(context: Context, found: Diagnosis, clock: Clock, site: sites.Site, text: str) -> course.Course:
    plan = plans.plan_of(context, found, None)
    with pasted(site.file or "", site.line or 0, text), context.run.recompiled():
        return course.follow(context, clock, plan, must_update=found.cause == cause.COLLAPSE)


def uses_of(trace: Trace, op_index: int, kind: Optional[str] = None) -> Tuple[str, List[Use], Optional[Use]]:
    """The user's own line of an op, the ops of that kind in it, and which of them this is, if that is certain."""
    op = trace.ops[op_index]
    if not op.site.file or sites.kind_of_file(op.site.file) != sites.OWN:
        return "", [], None
    code = source_line.without_comment(linecache.getline(op.site.file, op.site.line or 0).strip())
    found, same = source_line.uses(code, kind or op.kind), _same_ops(trace, op)
    if not found and (kind or op.kind) == "reciprocal":  # as PyTorch computes a number over a tensor
        found = source_line.uses(code, "division")
    return code, found, found[same.index(op_index) % len(found)] if found and len(same) % len(found) == 0 else None


def _line(trace: Trace, op_index: int, clamp: Clamp) -> Optional[str]:
    """The other such ops of the line are guarded too, as they would fail next; but not other divisions or powers."""
    op, (code, found, guilty) = trace.ops[op_index], uses_of(trace, op_index)
    chosen = [guilty] if op.kind in ("division", "reciprocal", "pow") or not guilty else found
    is_plain = not source_line.module_of(Use(0, 0, ""), code)  # so its file must show which module is in use
    text = "".join(linecache.getlines(op.site.file or "")) if is_plain else code
    change = functools.partial(source_line.clamped, clamp=clamp, file_text=text)
    return source_line.rewritten(code, chosen, change) if guilty else None  # type: ignore[arg-type]


def _example(kind: str, clamp: Clamp) -> str:
    inside = source_line.clamped("b" if kind == "division" else "x", Use(0, 0, ""), clamp)
    inside = inside[1:-1] if clamp.shift and kind != "division" else inside
    return f"a / {inside}" if kind == "division" else f"{kind}({inside}{', y' if kind == 'pow' else ''})"


def _rerun(context: Context, found: Diagnosis, trace: Trace, guilty: Op, clamp: Clamp) -> course.Course:
    if trace.compiler:
        raise Untried(f"it takes {trace.compiler} to show the fault, and there is no line to change")
    outcome = trials.rerun(context, trace, clamp._replace(ops=_same_ops(trace, guilty)), found.failure.before or {})
    if not outcome.sound or not (outcome.gradients_finite or found.cause != cause.COLLAPSE):
        return course.Course((), 1, course.FAILS)
    return course.of_one_step(plans.plan_of(context, found, None), [float(np.mean(each)) for each in outcome.losses])


def _same_ops(trace: Trace, guilty: Op) -> List[int]:
    return [at for at, op in enumerate(trace.ops) if (op.name, op.site) == (guilty.name, guilty.site)]


def _is_far_outside(trace: Trace, op: Op) -> bool:
    """By more than rounding."""
    low, high = trace.ranges.get(operand.key_of(op), (0.0, 0.0))
    if op.kind in kinds.INVERSE_TRIG:
        return max(-low, high) > 1 + 10 * _FAR_OUTSIDE
    return op.kind in ("sqrt", "rsqrt", "log", "pow") and low < -_FAR_OUTSIDE * max(high, 1.0)


def _clamp(trace: Trace, op: Op) -> Optional[Clamp]:
    """An epsilon is added only to what cannot be negative, and has no constant that would swallow it."""
    dtype = trace.dtypes[op.inputs[0]] if op.inputs else ""
    half = dtype == "float16"
    epsilon, margin = (1e-4, 1e-3) if half else (1e-12, 1e-2 if dtype == "bfloat16" else 1e-6)
    if op.kind in ("sqrt", "rsqrt", "log", "pow"):
        maker = trace.ops[trace.makers[op.inputs[0]]].kind if op.inputs[0] in trace.makers else ""
        is_safe = maker in ("sum", "mean", "square", "abs", "squared_difference", "softmax", "sigmoid")
        return Clamp(shift=epsilon) if is_safe and trace.ranges[op.inputs[0]][0] >= 0 else Clamp(low=epsilon)
    if op.kind in kinds.INVERSE_TRIG:
        return Clamp(low=margin - 1, high=1 - margin)
    if op.kind in ("division", "reciprocal"):
        low = trace.ranges.get(operand.key_of(op), (-1.0, 0.0))[0]
        small, place = 1e-4 if half else 1e-8, len(op.inputs) - 1
        is_real = not dtype.startswith("complex")
        return Clamp(operand=place, low=small) if low >= 0 and is_real else Clamp(operand=place, shift=small)
    return {
        "log1p": Clamp(low=margin - 1),
        "exp": Clamp(high=5.0 if half else 20.0),
        **dict.fromkeys(("softmax", "log_softmax"), Clamp(low=-3e4 if half else -1e9)),
    }.get(op.kind)
