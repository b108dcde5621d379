"""Notices which variables are changed between steps, so that a replay can change them too."""

import itertools
import operator
from typing import Any, List, Sequence, Set, Tuple

from tfnan.backends.torch import cells, torch_internals
from tfnan.backends.torch.cells import Cell

_ALL = -1  # in the place of an index, for what holds the whole state of an optimizer
_grad_of, _requires_grad = operator.attrgetter("grad"), operator.attrgetter("requires_grad")
_NONES = itertools.repeat(None)


class EditWatch:
    """Marks of the state that take microseconds to compare: identities, version counters, generators' bytes.

    An optimizer's slots are not watched one by one. They count as changed with the weights, or with its whole `state`.
    """

    def __init__(self, state: Sequence[Cell], frozen: Set[int], optimizers: Sequence[Any]) -> None:
        self._cells, self._frozen_indices, self._optimizers = state, frozen, optimizers
        self.rebuild()

    def rebuild(self) -> None:
        """Marks the state as it is now, with any cells that are new."""
        kept = [(at, cell) for at, cell in enumerate(self._cells) if not cell.is_slot]
        grads = [(at, cell.parameter) for at, cell in kept if isinstance(cell, cells.Gradient)]
        tensors = [(at, cell) for at, cell in kept if isinstance(cell, cells.Entry) and cell.tensor() is not None]
        others = [(at, cell) for at, cell in kept if not isinstance(cell, cells.Entry) or cell.tensor() is None]
        bindings = [(at, each) for at, cell in tensors + others for each in cell.bindings()]
        bindings += [(_ALL, (vars(each), key)) for each in self._optimizers for key in ("state", "param_groups")]
        in_dicts = [each for each in bindings if not isinstance(each[1][0], cells.Closure)]
        in_closures = [each for each in bindings if isinstance(each[1][0], cells.Closure)]
        draws = [(at, cell) for at, cell in kept if isinstance(cell, cells.Generator)]
        frozen = [(at, cell.tensor()) for at, cell in tensors if at in self._frozen_indices]
        self._homes: List[Any] = [home for _, (home, _) in in_dicts]
        self._keys = [key for _, (_, key) in in_dicts]
        self._in_closures = [each for _, each in in_closures]
        self._with_grads = [each for _, each in grads]
        self._versions = [torch_internals.VERSION] * len(grads + tensors)  # these come first among the objects
        self._frozen: List[Any] = [each for _, each in frozen]
        self._draws = [each for _, each in draws]
        self._object_owners = [at for group in (grads, in_dicts, in_closures) for at, _ in group]
        self._number_owners = [at for group in (grads, tensors, frozen, draws) for at, _ in group]
        self._growing = [vars(each)[key] for each in self._optimizers for key in ("state", "param_groups")]
        self._size, self._no_gradients = sum(map(len, self._growing)), [None] * len(grads)
        known = set(map(id, self._with_grads))
        trained = [each for one in self._optimizers for group in one.param_groups for each in group["params"]]
        self._lacks_gradients = [each for each in trained if each.requires_grad and id(each) not in known]
        self.mark()

    def mark(self) -> None:
        self._objects, self._numbers = self._read()

    def release_gradients(self) -> None:
        """Before a step, which would otherwise hold its new gradients beside the old."""
        self._objects[: len(self._no_gradients)] = self._no_gradients

    def is_unchanged(self) -> bool:
        objects, numbers = self._read()
        return numbers == self._numbers and all(map(operator.is_, objects, self._objects))

    def changes(self) -> Set[int]:
        objects, numbers = self._read()
        found = {at for at, now, was in zip(self._object_owners, objects, self._objects) if now is not was}
        found |= {at for at, now, was in zip(self._number_owners, numbers, self._numbers) if now != was}
        return set(range(len(self._cells))) - self._frozen_indices if _ALL in found else found

    def has_moved(self) -> bool:
        """Whether an optimizer has loaded another state."""
        pairs = zip(self._object_owners, self._read()[0], self._objects)
        return any(at == _ALL and now is not was for at, now, was in pairs)

    def has_grown(self) -> bool:
        """Whether, since `rebuild`, an optimizer has more slots or groups, or a parameter its first gradient."""
        if sum(map(len, self._growing)) != self._size:
            return True
        return bool(self._lacks_gradients) and any(map(operator.is_not, map(_grad_of, self._lacks_gradients), _NONES))

    def _read(self) -> Tuple[List[Any], List[Any]]:
        objects = [*map(_grad_of, self._with_grads), *map(dict.get, self._homes, self._keys)]
        numbers = [*map(getattr, objects, self._versions, _NONES)]
        if self._in_closures:
            objects += [home.get(key) for home, key in self._in_closures]
        if self._frozen:
            numbers += map(_requires_grad, self._frozen)
        if self._draws:
            numbers += [each.mark() for each in self._draws]
        return objects, numbers
