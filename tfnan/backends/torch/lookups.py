"""Ids that PyTorch looks up: which op takes them, and how to keep a bad one from an accelerator's kernel."""

import contextlib
import functools
import math
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

import torch
from torch.nn import functional

from tfnan.backends import keras_api
from tfnan.backends.torch import torch_internals
from tfnan.checks.ids import ONE_HOT, SOFTMAX, TABLE, Bound
from tfnan.diagnosis.run import IdRange
from tfnan.monitor import patches

_STEPS_OF_SEARCH = 8


class Lookup(NamedTuple):
    ids: torch.Tensor
    bound: Bound
    ignored: Optional[int] = None  # a label that stands for none
    wraps: bool = False  # a negative id counts from the end

    def checked(self) -> torch.Tensor:
        """The ids, with 0 for those that are valid only by a convention."""
        ids = self.ids if self.ignored is None else self.ids.masked_fill(self.ids == self.ignored, 0)
        return ids.masked_fill((ids < 0) & (ids >= -self.bound.size), 0) if self.wraps else ids

    def within_bounds(self) -> torch.Tensor:
        checked = self.checked()
        return self.ids.masked_fill((checked < 0) | (checked >= self.bound.size), 0)


def of_op(name: str, args: Sequence[Any]) -> List[Lookup]:
    """For an op as the dispatcher has it."""
    if name in ("embedding", "_embedding_bag", "_embedding_bag_forward_only"):
        return [Lookup(args[1], Bound(len(args[0])))]
    if name in ("nll_loss_forward", "nll_loss2d_forward"):
        return [Lookup(args[1], Bound(args[0].shape[min(args[0].ndim - 1, 1)], SOFTMAX), args[4])]
    if name in ("gather", "index_select") and args[0].ndim:
        return [Lookup(args[2], Bound(args[0].shape[args[1]]))]
    if name == "index" and all(each is None or each.dtype in (torch.int32, torch.int64) for each in args[1]):
        return [Lookup(ids, Bound(size), wraps=True) for ids, size in zip(args[1], args[0].shape) if ids is not None]
    return []


def _of_embedding(input: Any, weight: Any, *_: Any, **__: Any) -> Optional[Lookup]:
    return Lookup(input, Bound(len(weight), TABLE))


def _of_loss(
    input: Any, target: Any, weight: Any = None, size_average: Any = None, ignore_index: int = -100, *_: Any, **__: Any
) -> Optional[Lookup]:
    return Lookup(target, Bound(input.shape[min(input.ndim - 1, 1)], SOFTMAX), ignore_index)


def of_one_hot(tensor: Any = None, num_classes: int = -1, input: Any = None) -> Optional[Lookup]:
    return Lookup(input if tensor is None else tensor, Bound(num_classes, ONE_HOT)) if num_classes > 0 else None


def of_keras_one_hot(x: Any, num_classes: int, *_: Any, **__: Any) -> Optional[Lookup]:
    """Keras clamps the ids before any op sees them."""
    return Lookup(x, Bound(num_classes, ONE_HOT)) if _are_ids(x, is_cast=True) else None


def of_take_along_dim(input: Any, indices: Any, dim: Optional[int] = None, **_: Any) -> Optional[Lookup]:
    """PyTorch takes the ids modulo the size."""
    return Lookup(indices, Bound(input.shape[dim]), wraps=True) if dim is not None and _are_ids(indices) else None


_FUNCTIONS: Dict[str, Callable[..., Optional[Lookup]]] = {
    "embedding": _of_embedding,
    "embedding_bag": _of_embedding,
    "cross_entropy": _of_loss,
    "nll_loss": _of_loss,
    "one_hot": of_one_hot,
}


class Extremes(NamedTuple):
    """Of the ids of one lookup, on their device. `is_refused` if the kernel would not have taken a bad one."""

    ends: Tuple[torch.Tensor, torch.Tensor]
    bound: Bound
    is_refused: bool


def out_of_range(seen: Sequence[Extremes]) -> Tuple[Tuple[IdRange, ...], bool]:
    """The ranges, and whether a kernel would have refused any. It waits for the device."""
    found, refused = [], False
    for at, each in enumerate(seen):
        lowest, highest = map(int, each.ends)
        if (lowest < 0 and (each.is_refused or each.bound.kind != ONE_HOT)) or highest >= each.bound.size:
            refused |= each.is_refused
            found.append(
                IdRange(at, lowest if lowest < 0 else highest, highest if highest >= each.bound.size else lowest)
            )
    return tuple(found), refused


class IdCheck:
    """A CPU raises for an id out of range, but on CUDA one ends the context, and with it every chance of a report.

    So where `replaces`, such ids become 0 on the device, and their extremes are kept for when the step's result is
    read. Where `layers` are Keras's, the lookups that raise for nothing are watched on any device: an `Embedding`
    takes -1 for the last row, `one_hot` drops an id, and `take_along_axis` wraps it.
    """

    def __init__(self, layers: Sequence[Any], replaces: bool) -> None:
        self._embeddings = [each for each in layers if keras_api.is_a(each, "Embedding") and hasattr(each, "input_dim")]
        self.replaces = replaces
        home = torch_internals.home_of_keras_one_hot()
        is_keras = home and any(keras_api.is_a(each, "Layer") for each in layers)
        silent = [(home, "one_hot", of_keras_one_hot), (torch, "take_along_dim", of_take_along_dim)]
        self._silent: Sequence[Tuple[Any, str, Any]] = silent if is_keras else []
        self.steps_to_watch = math.inf if self._embeddings else _STEPS_OF_SEARCH if is_keras else 0

    def note(self, seen: Sequence[Extremes]) -> None:
        """A model whose first steps look nothing up is spared the watching."""
        self.steps_to_watch = math.inf if seen else self.steps_to_watch - 1

    @contextlib.contextmanager
    def watching(self, seen: List[Extremes]) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for name, find in _FUNCTIONS.items() if self.replaces else ():
                stack.enter_context(patches.wrapped(functional, name, functools.partial(_checked, seen, find)))
            for layer in self._embeddings:
                stack.enter_context(layer.register_forward_pre_hook(functools.partial(_note_input, seen)))
            for owner, name, find in self._silent:
                stack.enter_context(patches.wrapped(owner, name, functools.partial(_noted, seen, find)))
            yield


def of_call(find: Callable[..., Optional[Lookup]], args: Sequence[Any], kwargs: Dict[str, Any]) -> Optional[Lookup]:
    try:
        return find(*args, **kwargs)
    except (AttributeError, IndexError, TypeError):  # the function itself says what is wrong with its arguments
        return None


def _noted(seen: List[Extremes], find: Callable[..., Any], function: Any, *args: Any, **kwargs: Any) -> Any:
    lookup = of_call(find, args, kwargs)
    if lookup:
        seen.append(Extremes(torch.aminmax(lookup.checked().long()), lookup.bound, False))
    return function(*args, **kwargs)


def _checked(seen: List[Extremes], find: Callable[..., Any], function: Any, *args: Any, **kwargs: Any) -> Any:
    lookup = of_call(find, args, kwargs)
    if lookup and _are_ids(lookup.ids):
        seen.append(Extremes(torch.aminmax(lookup.checked()), lookup.bound, True))
        safe = lookup.within_bounds()
        args = tuple(safe if each is lookup.ids else each for each in args)
        kwargs = {name: safe if each is lookup.ids else each for name, each in kwargs.items()}
    return function(*args, **kwargs)


def _note_input(seen: List[Extremes], layer: Any, args: Sequence[Any]) -> None:
    if args and _are_ids(args[0]):
        seen.append(Extremes(torch.aminmax(args[0]), Bound(layer.input_dim), False))


def _are_ids(value: Any, is_cast: bool = False) -> bool:
    """Not within `vmap` or the compiler, where a tensor has no values that could be kept."""
    if torch.compiler.is_compiling() or type(value) is not torch.Tensor or value.is_meta or not value.numel():
        return False
    if value.layout is not torch.strided or value.is_nested:
        return False
    return (is_cast or value.dtype in (torch.int32, torch.int64)) and not torch_internals.is_mapped(value)
