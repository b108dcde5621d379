"""What went wrong in an op, and what to do about it, in the terms of that op."""

import math
from typing import Optional, Sequence, Tuple

from tfnan.diagnosis.trace import kinds, origin, taint
from tfnan.diagnosis.trace.taint import Root
from tfnan.diagnosis.values import Summary
from tfnan.report.phrases import number

_IN_WORDS = {kinds.CALL: "a compiled function", kinds.UPDATE: "the update", "select_rows": "select"}

Words = Tuple[str, str]  # the claim and the help


def name(kind: Optional[str]) -> str:
    return _IN_WORDS.get(kind or "", kind or "an op")


def undefined(kind: str, root: Optional[Root], in_optimizer: bool) -> Words:
    sample = root.sample if root else ()
    first = sample[0] if sample else math.nan
    value = "0" if first == 0 else f"a negative number ({number(first)})" if first < 0 else "its operand"
    if root and root.source == taint.FOREIGN:
        advice = "look at this op's operands: a constant, data from outside the batch, or the result of numpy code"
        return f"{name(kind)} is given a NaN that no op of the step made", advice
    if in_optimizer and root and (root.source == taint.MASK or any(map(math.isinf, sample))):
        return (
            f"{name(kind)} is given Inf, in the optimizer",
            "a setting of the optimizer is infinite, such as a limit for clipping: leave it out",
        )
    if root and root.source == taint.MASK:
        advice = "use a finite number such as 1e9 in place of that Inf, or keep it from reaching the loss"
        return f"an infinite constant reaches the result through {name(kind)}", advice
    if root and any(operand.empty for operand in root.operands):
        advice = "nothing was selected: sum, and divide by the count or by 1, whichever is larger"
        return f"{name(kind)} over no values", advice
    if root and has_no_divisor(root):
        return _without_a_divisor(root)
    if kind in kinds.SOFTMAXES and root and root.operands and root.operands[0].infinite:
        advice = "keep one position of each row visible, or mask with a finite number such as -1e9 in place of -inf"
        return "softmax over nothing: every position of a row is masked with -inf", advice
    if kind == "log":
        advice = "keep the operand above zero, with a floor"
        return f"log of {value}", advice
    if kind == "xlogy" and len(sample) == 2 and sample[1] <= 0:
        hint = "; kl_div takes probabilities as its target, unless log_target=True" if first == sample[1] else ""
        return f"xlogy takes the log of {number(sample[1])}", f"keep its second operand above zero{hint}"
    if kind in ("sqrt", "rsqrt"):
        return f"{name(kind)} of {value}", "keep the operand above zero: clip it at a small epsilon first"
    if kind in kinds.DIVISIONS and sample and sample[-1] == 0:
        advice = "the divisor can be zero: put a floor under it"
        claim = "division of 0 by 0" if len(sample) > 1 and sample[-2] == 0 else "division by zero"
        if in_optimizer:
            advice = "a gradient or moment of zero needs an epsilon above zero: look at the optimizer's settings"
        return f"{claim}, in the optimizer" if in_optimizer else claim, advice
    if kind == "pow" and sample:
        return f"{value} to the power of {number(sample[1])}", "keep the base above zero: clip it at a small epsilon"
    if kind in kinds.INVERSE_TRIG and sample:
        advice = "rounding can carry a cosine past 1: clip the operand to just inside -1 and 1"
        return f"{name(kind)} of {first:.9g}, which is not inside -1 to 1", advice
    if kind in kinds.MATRIX:
        matrix = "matrix that is not positive definite" if kind == "cholesky" else "singular matrix"
        return f"{name(kind)} of a {matrix}", "add a small multiple of the identity to the matrix"
    if kind == "ctc_loss":
        advice = "a label needs a frame for each symbol and one between repeats: drop longer ones, or downsample less"
        return "ctc_loss finds no alignment of a label with its frames", advice
    if any(map(math.isinf, sample)):
        advice = "use a finite number such as 1e9 in place of that Inf"
        return f"{name(kind)} of {' and '.join(map(number, sample))} is undefined", advice
    if in_optimizer:
        return f"{name(kind)} gives NaN, in the optimizer", "look at the optimizer's settings, such as an epsilon of 0"
    operands = f" for {' and '.join(map(number, sample))}" if sample else " for its operands"
    return f"{name(kind)} is undefined{operands}", "keep the operands inside the domain of this op"


def has_no_divisor(root: Root) -> bool:
    """Whether the op made NaN of sound values, which only what it divides them by can explain."""
    is_made = root.source == taint.MADE and root.op_kind in (
        kinds.MEAN_OVER_LABELS,
        kinds.NORMALIZATION,
        *kinds.SPREADS,
    )
    values = root.operands[:1] if root.op_kind == kinds.MEAN_OVER_LABELS else root.operands  # the rest are weights
    is_sound = values and not any(each.infinite for each in values) and not origin.is_overflow(root)
    return bool(is_made and is_sound and root.result and root.result.nans)


def _without_a_divisor(root: Root) -> Words:
    if root.op_kind == kinds.NORMALIZATION:
        advice = "give it an epsilon above zero; under weight_norm, start no weight as all zeros"
        return "a normalization divides by a deviation or norm that is not above 0", advice
    if root.op_kind in kinds.SPREADS:
        advice = "drop a batch of one row (drop_last=True), or pass correction=0"
        return f"{root.op_kind} of too few values: it divides by their number less its correction, which is 0", advice
    if any(each.infinite for each in root.operands):
        advice = "make it finite: a weight of 1 / count is Inf for a class that was never counted"
        return "a label has a class weight of Inf", advice
    or_weighed = ", or has a class weight of 0" if root.operands[1:] else ""
    return (
        f"the loss is a mean over no labels: every one is the ignore_index{or_weighed}",
        "drop the examples that have no label to learn from, as truncation may leave them; "
        'or use reduction="sum", and divide by the count with a floor of 1',
    )


def too_large(kind: str, root: Optional[Root], in_optimizer: bool) -> Words:
    sample = root.sample if root else ()
    dtype = root.result.dtype if root and root.result else "its dtype"
    claim = f"{name(kind)}{' of ' if sample else ''}{' and '.join(map(number, sample))} overflows {dtype}"
    if in_optimizer:
        return f"{claim}, in the optimizer", "a gradient is huge: scale the inputs and targets that lead to it"
    if kind in ("exp", "expm1", "sinh", "cosh"):
        return claim, "use a form that cannot overflow (softplus, logsumexp, log_softmax), or cap the operand"
    if kind in kinds.DIVISIONS:
        return claim, "the divisor is all but zero: add an epsilon to it"
    if kind in ("prod", "cumprod", "pow"):
        return claim, "compute in logarithms, or cap the operand"
    return claim, "make the operands smaller: scale or clip the inputs and targets that lead here"


def hidden(kind: str, root: Root, overflowed: bool, by: str) -> Words:
    """For a gradient that is not finite because the op's value was not, though an op of the kind `by` hid that."""
    if by in kinds.SELECTS:
        advice = (
            "where() hides the value but not its gradient: make the operand safe before the op, with another where()"
        )
        return f"the gradient of {name(kind)} is NaN where its value was not selected", advice
    claim, advice = (
        too_large(root.op_kind or kind, root, False) if overflowed else undefined(root.op_kind or kind, root, False)
    )
    return f"{claim}; {f'a {name(by)}' if by else 'a later op'} makes the result finite, but not its gradient", advice


def singular(kind: str, operands: Sequence[Summary], overflowed: bool) -> Words:
    if kind in ("sqrt", "rsqrt", "pow", "log", "euclidean_norm", "std") and any(each.zeros for each in operands):
        advice = f"keep the operand off zero, at {'1e-4' if operands[0].dtype == 'float16' else '1e-12'} or more"
        if kind == "sqrt":
            advice += "; a norm, distance or standard deviation has such a root inside it"
        return f"the gradient of {name(kind)} is infinite at 0", advice
    if kind in ("angle", "atan2") and any(each.zeros for each in operands):
        advice = "zero has no angle: add an epsilon to the real part"
        return f"the gradient of {name(kind)} is undefined at 0", advice
    if kind in kinds.INVERSE_TRIG:
        return f"the gradient of {name(kind)} is infinite at -1 and 1", "clip the operand to just inside -1 and 1"
    if kind in kinds.DIVISIONS:
        return f"the gradient of {name(kind)} is not finite for a divisor near zero", "add an epsilon to the divisor"
    if kind in ("svd", "self_adjoint_eig"):
        advice = "add a little noise to the diagonal, or use only the values and not the vectors"
        return f"the gradient of {name(kind)} is infinite where two singular values or eigenvalues are equal", advice
    if overflowed:
        advice = (
            "it explodes on the way back, before clipping can act: start with smaller weights, normalize the layers, "
            "or shorten the sequences"
        )
        return f"the gradient of {name(kind)} overflows", advice
    advice = "keep the operands away from the point where this op has no derivative, or stop the gradient there"
    return f"the gradient of {name(kind)} is not finite", advice
