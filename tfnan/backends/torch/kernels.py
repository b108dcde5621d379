"""One call of a PyTorch op as a function of its operands, which changes none of them and can be called again."""

import contextlib
import re
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np
import torch

from tfnan.backends.common.pure_ops import Rerunner
from tfnan.backends.torch import op_kinds, torch_internals

_NARROW = (torch.float16, torch.bfloat16)
_RESHAPES = (torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default)
_ORDER = {"masked_fill": (1, 2, 0), "rsub": (1, 0)}  # as the diagnosis expects the operands of their kinds


class _Blank(NamedTuple):
    """An argument whose old values do not matter."""

    shape: Sequence[int]
    dtype: torch.dtype
    device: torch.device


class Call:
    """Attributes:
    operands: its tensors, and as arrays the Python numbers that matter to a diagnosis.
    written: the tensors that it changes in place. They are its first outputs.
    """

    def __init__(self, op: Any, args: Sequence[Any], kwargs: Dict[str, Any]) -> None:
        self.name = re.sub(f"^{op_kinds.FOR_EACH}", "", op.overloadpacket.__name__).rstrip("_")
        self.draws = torch.Tag.nondeterministic_seeded in op.tags
        self.changes_only_shape = torch.Tag.inplace_view in op.tags
        self._op, self._count, self._keywords = op, len(args), list(kwargs)
        self._flat, self._spec = torch_internals.flatten([*args, *kwargs.values()])
        written, blank = self._writes(args, kwargs)
        if self.name == "pow" and type(args[1]) in (int, float) and args[1] == 2:  # as `torch.square` is dispatched
            self.name = "square"
        is_arithmetic = op_kinds.kind_of(self.name) in op_kinds.WITH_SCALAR_OPERANDS or self.name == "masked_fill"
        self._written = [at for at, each in enumerate(self._flat) if at in written]
        self._places = [
            at
            for at, each in enumerate(self._flat)
            if at not in blank and _is_operand(each, is_arithmetic and at < 2 + (self.name == "masked_fill"))
        ]
        self._places = [self._places[at] for at in _ORDER.get(self.name, range(len(self._places)))]
        self.operands = [_operand(self._flat[at]) for at in self._places]
        self.written = [self._flat[at] for at in self._written]
        self._generator = _generator_of(self.operands) if self.draws else None
        self._seed = self._generator and self._generator.get_state()

    def outputs(self, result: Any, written: Sequence[torch.Tensor]) -> List[torch.Tensor]:
        made = [each for each in torch_internals.flatten(result)[0] if isinstance(each, torch.Tensor)]
        if op_kinds.is_uninitialized(self.name):  # what it held before could pass for a fault
            made = [each.zero_() for each in made]
        return [*written, *(each for each in made if all(each is not other for other in written))]

    def release(self) -> None:
        """Lets go of the tensors, once the op has run."""
        self._flat = [
            _Blank(each.shape, each.dtype, each.device) if isinstance(each, torch.Tensor) else each
            for each in self._flat
        ]
        self.operands = self.written = []

    def __call__(self, operands: Sequence[Any], wide: bool) -> List[torch.Tensor]:
        flat = [
            torch.float32 if wide and isinstance(each, torch.dtype) and each in _NARROW else each for each in self._flat
        ]
        for at, value in zip(self._places, operands):
            if isinstance(value, torch.Tensor):
                flat[at] = value.clone() if at in self._written else value
        flat = [_zeros(each, wide) if isinstance(each, _Blank) else each for each in flat]
        given = torch_internals.unflatten(flat, self._spec)
        args, kwargs = given[: self._count], dict(zip(self._keywords, given[self._count :]))
        if wide and self.name in ("_softmax", "_log_softmax"):
            args[2] = False  # half_to_float
        op = torch.reshape if self._op in _RESHAPES else self._op  # a copy may have other strides
        with self._same_draws():
            return self.outputs(op(*args, **kwargs), [flat[at] for at in self._written])

    def _writes(self, args: Sequence[Any], kwargs: Dict[str, Any]) -> Tuple[List[int], List[int]]:
        """The places of the tensors that the op writes to, and of those among them that it does not read."""
        schema = torch_internals.arguments_of(self._op)
        by_name = {each[0]: each for each in schema}
        written: List[int] = []
        blank: List[int] = []
        start = 0
        for (name, writes, is_out), value in [*zip(schema, args), *((by_name[key], kwargs[key]) for key in kwargs)]:
            leaves = torch_internals.flatten(value)[0]
            places = [at for at, each in enumerate(leaves, start) if isinstance(each, torch.Tensor)]
            if writes or (self.name in op_kinds.BATCH_NORMS and name.startswith("running_") and args[5]):
                written += places
                blank += places if is_out or self.name in op_kinds.OVERWRITES else []
            start += len(leaves)
        return written, blank

    @contextlib.contextmanager
    def _same_draws(self) -> Iterator[None]:
        if not self._generator:
            yield
            return
        now = self._generator.get_state()
        self._generator.set_state(self._seed)
        try:
            yield
        finally:
            self._generator.set_state(now)


def one_by_one(op: Any, args: Sequence[Any]) -> List[List[Any]]:
    """For an op on lists of several tensors, as optimizers use on a GPU, the arguments of each tensor by itself."""
    count = max((len(each) for each in args if isinstance(each, (list, tuple))), default=0)
    if count < 2 or not op.overloadpacket.__name__.startswith(op_kinds.FOR_EACH):
        return []

    def has_one_for_each(value: Any) -> bool:
        return isinstance(value, (list, tuple)) or getattr(value, "shape", None) == (count,)

    return [[each[at : at + 1] if has_one_for_each(each) else each for each in args] for at in range(count)]


def _is_operand(value: Any, takes_scalars: bool) -> bool:
    is_number = isinstance(value, (int, float)) and (takes_scalars or not np.isfinite(float(value)))
    return is_number or isinstance(value, torch.Tensor)


def _operand(value: Any) -> Any:
    return value if isinstance(value, torch.Tensor) else np.array(value, np.float64)


def _zeros(blank: _Blank, wide: bool) -> torch.Tensor:
    dtype = torch.float32 if wide and blank.dtype in _NARROW else blank.dtype
    return torch.zeros(blank.shape, dtype=dtype, device=blank.device)


def _generator_of(operands: Sequence[Any]) -> Optional[torch.Generator]:
    device = next((each.device for each in operands if isinstance(each, torch.Tensor)), torch.device("cpu"))
    defaults = getattr(getattr(torch, device.type, None), "default_generators", ())
    return defaults[device.index or 0] if defaults else torch.default_generator


def _clip(value: Any, low: Optional[float], high: Optional[float]) -> Any:
    return value.clamp(low, high) if isinstance(value, torch.Tensor) else value


rerun = torch.no_grad()(Rerunner(lambda value, dtype: value.to(getattr(torch, dtype)), _clip).rerun)
