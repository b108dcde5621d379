"""Ids that PyTorch looks up: which op takes them, and how to keep a bad one from an accelerator's kernel."""

import contextlib
import functools
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

import torch
from torch.nn import functional

from tfnan.backends import keras_api
from tfnan.checks.ids import ONE_HOT, SOFTMAX, TABLE, Bound
from tfnan.diagnosis.run import IdRange
from tfnan.monitor import patches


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
        if lowest < 0 or highest >= each.bound.size:
            refused |= each.is_refused
            found.append(
                IdRange(at, lowest if lowest < 0 else highest, highest if highest >= each.bound.size else lowest)
            )
    return tuple(found), refused


class IdCheck:
    """A CPU raises for an id out of range, but on CUDA one ends the context, and with it every chance of a report.

    So where `replaces`, such ids become 0 on the device, and their extremes are kept for when the step's result is
    read. Keras's `Embedding` layers among `layers` are watched on any device, since they take -1 for the last row.
    """

    def __init__(self, layers: Sequence[Any], replaces: bool) -> None:
        self.embeddings = [each for each in layers if keras_api.is_a(each, "Embedding") and hasattr(each, "input_dim")]
        self.replaces = replaces

    @contextlib.contextmanager
    def watching(self, seen: List[Extremes]) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for name, find in _FUNCTIONS.items() if self.replaces else ():
                stack.enter_context(patches.wrapped(functional, name, functools.partial(_checked, seen, find)))
            for layer in self.embeddings:
                stack.enter_context(layer.register_forward_pre_hook(functools.partial(_note_input, seen)))
            yield


def _checked(seen: List[Extremes], find: Callable[..., Any], function: Any, *args: Any, **kwargs: Any) -> Any:
    try:
        lookup = find(*args, **kwargs)
    except (AttributeError, IndexError, TypeError):  # the function itself says what is wrong with its arguments
        lookup = None
    if lookup and type(lookup.ids) is torch.Tensor and _are_ids(lookup.ids):
        seen.append(Extremes(torch.aminmax(lookup.checked()), lookup.bound, True))
        safe = lookup.within_bounds()
        args = tuple(safe if each is lookup.ids else each for each in args)
        kwargs = {name: safe if each is lookup.ids else each for name, each in kwargs.items()}
    return function(*args, **kwargs)


def _note_input(seen: List[Extremes], layer: Any, args: Sequence[Any]) -> None:
    if args and isinstance(args[0], torch.Tensor) and _are_ids(args[0]):
        seen.append(Extremes(torch.aminmax(args[0]), Bound(layer.input_dim), False))


def _are_ids(tensor: torch.Tensor) -> bool:
    return tensor.dtype in (torch.int32, torch.int64) and not tensor.is_meta and bool(tensor.numel())
