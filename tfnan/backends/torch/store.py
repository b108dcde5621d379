"""All the state of a PyTorch run, and which of it other code has changed between two steps."""

import math
import random
from typing import Any, Callable, Dict, FrozenSet, Hashable, Iterable, List, Optional, Sequence, Set, Tuple

import numpy as np
import torch

from tfnan.backends.common import dense_run, keras_variables
from tfnan.backends.torch import arrays, cells, owners, torch_internals
from tfnan.backends.torch.cells import Cell
from tfnan.backends.torch.edits import EditWatch
from tfnan.backends.torch.owners import Found
from tfnan.checks.state import Role
from tfnan.diagnosis.run import State, Variable

_LEAST_FROZEN, _SAMPLE = 4096, 64
_STEPS_OF_SEARCH, _STEPS_TO_SETTLE = 8, 32


class Store(dense_run.Store):
    """`step` is the user's own function, whose counters are state too."""

    def __init__(self, listed: Sequence[Any], step: Optional[Callable[..., Any]] = None) -> None:
        self.owners = owners.with_parts(listed)
        self.variables: List[Variable] = []
        self.first_values: State = {}
        self.frozen: Set[int] = set()
        self.cells: List[Cell] = []
        self.optimizers = [each for each in self.owners if isinstance(each, torch.optim.Optimizer)]
        self.scalers = [each for each in self.owners if owners.is_scaler(each)]
        self.shows_absent_as_zeros = False  # so that an incident finds a place for each slot
        self._known: Dict[Hashable, int] = {}
        self._names: Set[str] = set()
        self._whole: Dict[int, FrozenSet[int]] = {}  # by their number, the indices that a full `read` has had
        self._samples: Dict[int, bytes] = {}
        self._steps, self._accumulates, self._is_written = 0, False, False
        self._unused = {name: cells.HostGenerator(each) for name, each in (("numpy", np.random), ("random", random))}
        self._unused_were: Dict[str, np.ndarray] = {}
        self._add(owners.state_of(self.owners))
        devices = {each.device for each in self.tensors().values()}
        self.device = next((each for each in devices if each.type != "cpu"), torch.device("cpu"))
        self.on_accelerator = self.device.type != "cpu"
        for scaler in self.scalers:
            scaler.scale(torch.zeros((), device=self.device))  # it makes its variables on first use
        self._add([*owners.state_of(self.owners), *_default_generators(devices), *self._of_keras_seed()])
        self._add([owners.assigned_by(step)] if step else [])
        self._freeze()
        self._watch = EditWatch(self.cells, self.frozen, self.optimizers)

    def tensors(self) -> Dict[int, torch.Tensor]:
        found = {index: cell.tensor() for index, cell in enumerate(self.cells)}
        return {index: tensor for index, tensor in found.items() if tensor is not None}

    def read(self, indices: Optional[Iterable[int]] = None) -> State:
        if indices is None:
            indices = frozenset(range(len(self.cells))) - self.frozen
            self._whole[len(indices)] = indices
            indices = sorted(indices)
        state = {index: self.cells[index].read() for index in indices}
        for index in self.first_values.keys() & state.keys() if self.shows_absent_as_zeros else ():
            if not state[index].size:
                state[index] = np.zeros(getattr(self.cells[index], "shape", 0), np.float32)
        return state

    def write(self, state: State) -> None:
        """A full state from before some variables existed takes those away again."""
        if self._whole.get(len(state)) == state.keys():
            state = {**self.first_values, **state}
        with torch.inference_mode(False):
            for index, value in state.items():
                self.cells[index].write(value)
        for scaler in self.scalers if state else ():
            torch_internals.forget_unfinished_update(scaler)
        self._is_written = True

    def seems_finite(self, indices: Tuple[int, ...]) -> bool:
        found = [
            arrays.local(each).detach()
            for each in (self.cells[index].tensor() for index in indices)
            if each is not None
        ]
        sums = torch_internals.norms(found) if found and self.on_accelerator else [each.sum() for each in found]
        return not sums or math.isfinite(torch.stack([each.to(self.device) for each in sums]).abs().sum().item())

    def is_untouched(self) -> bool:
        return self._watch.is_unchanged()

    def begin_turn(self) -> Sequence[int]:
        if self._watch.is_unchanged():
            return ()
        known = len(self.cells)
        has_grown = self._discover()
        edited = self._watch.changes() | set(range(known, len(self.cells)))
        self._thaw(edited & self.frozen)
        may_have_stepped = self.optimizers and any(self.variables[index].role is Role.WEIGHT for index in edited)
        if may_have_stepped:
            edited |= {index for index, each in enumerate(self.cells) if each.is_slot}
        self._watch.rebuild() if has_grown or self._watch.has_moved() else self._watch.mark()
        return sorted(edited)

    def end_turn(self, has_raised: bool) -> None:
        if self._is_written or has_raised:
            self._is_written = False
            self._watch.rebuild()

    def before_step(self) -> None:
        """For a real step that trains."""
        self._watch.release_gradients()
        if self._steps < _STEPS_OF_SEARCH:
            self._unused_were = {name: cell.read() for name, cell in self._unused.items()}

    def after_step(self) -> bool:
        """Takes in what that step has made or changed, even if it raised. True if there are new variables."""
        watch, self._steps = self._watch, self._steps + 1
        is_power_of_two = not self._steps & (self._steps - 1)
        if self._steps > _STEPS_TO_SETTLE and not is_power_of_two and not watch.has_grown():
            watch.mark()
            return False
        known = len(self.cells)
        has_grown = self._discover()
        if self._steps <= _STEPS_OF_SEARCH:
            self._note_host_draws()
        if not self._accumulates and not self.scalers and self._steps < _STEPS_TO_SETTLE:
            self._note_accumulation()
        if self.frozen and is_power_of_two:  # a write through `.data` leaves no other mark
            self._thaw({index for index in self.frozen if self._sample(index) != self._samples[index]})
        watch.rebuild() if has_grown else watch.mark()
        return len(self.cells) > known

    def after_replay(self) -> None:
        self._discover()
        self._is_written = True

    def _discover(self) -> bool:
        """Looks for new variables, and says whether it did. After the first steps that takes a sign of growth."""
        if self._steps > _STEPS_OF_SEARCH and not self._watch.has_grown():
            return False
        self._add(owners.state_of(self.owners), is_late=True)
        for found in self._of_keras_seed():
            if found.identity not in self._known:
                self._add([found], is_late=True)
                self.first_values[len(self.cells) - 1][1] = 0  # its count of draws
        return True

    def _add(self, found: Iterable[Found], is_late: bool = False) -> None:
        for identity, variable, make, is_born_empty in found:
            if identity not in self._known:
                index = self._known[identity] = len(self.cells)
                self.cells.append(make())
                is_summed = self._accumulates and isinstance(self.cells[index], cells.Gradient)
                variable = variable._replace(role=Role.SLOT) if is_summed else variable
                self.variables.append(keras_variables.unique(variable, self._names))
                if is_late:
                    self.first_values[index] = cells.absent() if is_born_empty else self.cells[index].read()

    def _of_keras_seed(self) -> List[Found]:
        seed = torch_internals.keras_global_seed()
        return list(owners.state_of([seed])) if seed and isinstance(seed.state.value, torch.Tensor) else []

    def _note_host_draws(self) -> None:
        """The global generators of numpy and `random` are state only where a step draws from them."""
        for name, was in self._unused_were.items():
            if name in self._unused and self._unused[name].read() != was:
                cell = self._unused.pop(name)
                self._add([Found(name, Variable(f"{name}/generator", Role.RANDOM), lambda cell=cell: cell)])  # type: ignore[misc]
                self.first_values[len(self.cells) - 1] = was

    def _note_accumulation(self) -> None:
        """A step that leaves gradients and no update only sums them up, so a NaN in them is damage already.

        One that leaves NaN gradients after earlier updates may be skipping them by itself.
        """
        weights = {index for index, each in enumerate(self.variables) if each.role is Role.WEIGHT}
        grads = tuple(at for at, each in enumerate(self.cells) if isinstance(each, cells.Gradient))
        is_fused = any(group.get("fused") for each in self.optimizers for group in each.param_groups)
        has_updated = bool(weights & self._watch.changes()) or (
            is_fused and any(each.state for each in self.optimizers)
        )
        if grads and not has_updated and (self._steps == 1 or self.seems_finite(grads)):
            self._accumulates = True
            for index in grads:
                self.variables[index] = self.variables[index]._replace(role=Role.SLOT)

    def _freeze(self) -> None:
        for index, tensor in self.tensors().items():
            is_large = isinstance(tensor, torch.nn.Parameter) and tensor.numel() >= _LEAST_FROZEN
            if is_large and self.variables[index].role is Role.BUFFER and not is_sharded(tensor):
                self.frozen.add(index)
                self._samples[index] = self._sample(index)

    def _sample(self, index: int) -> bytes:
        flat = self.cells[index].tensor().detach().flatten()  # type: ignore[union-attr]
        return flat[:: len(flat) // _SAMPLE].cpu().clone().view(torch.uint8).numpy().tobytes()

    def _thaw(self, indices: Set[int]) -> None:
        for index in indices:
            self.frozen.remove(index)
            self.first_values[index] = self.cells[index].read()
            if self.cells[index].tensor().requires_grad:  # type: ignore[union-attr]
                self.variables[index] = self.variables[index]._replace(role=Role.WEIGHT)


def is_sharded(tensor: torch.Tensor) -> bool:
    return type(tensor).__name__ in ("DTensor", "FlatParameter") or hasattr(tensor, "ds_id")


def _default_generators(devices: Iterable[torch.device]) -> List[Found]:
    found = [owners.generator(torch.default_generator, "torch/generator")]
    for device in devices:
        defaults = getattr(getattr(torch, device.type, None), "default_generators", ())
        if defaults:
            found.append(owners.generator(defaults[device.index or 0], f"torch/generator of {device}"))
    return found
