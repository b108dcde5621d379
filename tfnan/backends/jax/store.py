"""The state of a Keras model on JAX. Keras hands it to each step, which consumes the arrays and returns new ones."""

import math
from typing import Any, Dict, Iterable, List, Optional, Sequence, Set, Tuple

import jax
import jax.numpy as jnp
import numpy as np

from tfnan.backends import keras_api
from tfnan.backends.common import dense_run, keras_variables
from tfnan.backends.jax import arrays, jax_internals
from tfnan.checks.state import Role
from tfnan.diagnosis.run import State, Variable

GROUPS = {"train": (0, 1, 2, 3), "test": (0, 1, 3), "predict": (0, 1)}  # those that each function of Keras takes

Groups = Tuple[Sequence[Any], ...]


class Store(dense_run.Store):
    """It is `entered` during a call of Keras's function. At other times the model's variables have the last word."""

    def __init__(self, model: Any, mode: str) -> None:
        self._model, self.is_entered = model, False
        optimizers = [model.optimizer] if mode == "train" else []
        self._variables = (
            model.trainable_variables,
            model.non_trainable_variables,
            [each for optimizer in optimizers for each in optimizer.variables],
            [] if mode == "predict" else model.metrics_variables,
        )
        entries: Dict[int, Variable] = {}
        for variable, entry in (each for owner in (model, *optimizers) for each in keras_variables.variables_of(owner)):
            entries.setdefault(id(variable), entry)
        self._places = [(group, at) for group, each in enumerate(self._variables) for at in range(len(each))]
        flat, names = [each for group in self._variables for each in group], set()  # type: ignore[var-annotated]
        found = [entries.get(id(each)) or keras_variables.entry_of(each, Role.OTHER) for each in flat]
        self.variables = [keras_variables.unique(each, names) for each in found]
        self.first_values: State = {}
        self.frozen: Set[int] = set()
        self.on_accelerator = jax.default_backend() != "cpu"
        self._indices = {id(each): index for index, each in enumerate(flat)}
        self._groups: List[Any] = [[keras_api.variable_inside(each) for each in group] for group in self._variables]
        self._edited: Set[int] = set()
        self._is_fresh = True
        self._returned: Optional[Groups] = None
        self._placements: Dict[int, Any] = {}

    def indices(self, mode: str) -> List[int]:
        """Of the leaves of `state(mode)`."""
        return [index for index, (group, _) in enumerate(self._places) if group in GROUPS[mode]]

    def state(self, mode: str) -> Groups:
        return tuple(self._groups) if mode == "train" else tuple(self._groups[group] for group in GROUPS[mode])

    def advance(self, mode: str, state: Groups) -> None:
        if mode == "train":
            self._groups = list(state)
            return
        for group, values in zip(GROUPS[mode], state):
            self._groups[group] = values
        draws = (at for at, each in enumerate(self.variables) if each.role is Role.RANDOM)
        self._edited.update(draws)  # a replay of training must see what validation has drawn

    def enter(self, mode: str, state: Groups) -> None:
        if state is not self._returned:
            is_first = self._is_fresh
            self._take_in(zip(GROUPS[mode], state))
            if is_first:  # for the checks before the first step
                for variables, values in zip(self._variables, self._groups):
                    jax_internals.fill(variables, values)
        self.is_entered = True

    def leave(self, mode: str) -> Groups:
        if jax_internals.is_synced(self._model):  # Keras will then go by the variables
            self.publish()
        self.is_entered, self._returned = False, self.state(mode)
        return self._returned

    def abandon(self) -> None:
        """The call ends without returning a state."""
        self.publish()
        self.is_entered = False

    def publish(self) -> None:
        """Lets other code see the state in the model's variables."""
        for variables, values in zip(self._variables, self._groups):
            jax_internals.fill(variables, values)
        jax_internals.go_by_variables(self._model)

    def value(self, index: int) -> Any:
        group, at = self._places[index]
        return self._groups[group][at]

    def value_of(self, variable: Any) -> Any:
        return self.value(self._indices[id(variable)]) if id(variable) in self._indices else variable.value

    def assign(self, variable: Any, number: float) -> None:
        self.write({self._indices[id(variable)]: np.array(number)})

    def read(self, indices: Optional[Iterable[int]] = None) -> State:
        """Copies: a view would keep the next step from using the memory again."""
        chosen = [at for at in range(len(self._places)) if at not in self.frozen] if indices is None else list(indices)
        return {index: np.array(arrays.to_numpy(_local(self.value(index)))) for index in chosen}

    def write(self, state: State) -> None:
        self._groups = [list(each) for each in self._groups]
        for index, value in state.items():
            group, at = self._places[index]
            self._groups[group][at] = arrays.to_array(
                value, self._variables[group][at].dtype, self._placements.get(index)
            )
        self.publish()

    def seems_finite(self, indices: Tuple[int, ...]) -> bool:
        return not indices or math.isfinite(_total([self.value(index) for index in indices]))

    def is_untouched(self) -> bool:
        return self.is_entered and not self._edited

    def begin_turn(self) -> Sequence[int]:
        if not self.is_entered:
            self.load()
        if not self._edited:
            return ()
        edited, self._edited = sorted(self._edited), set()
        return edited

    def end_turn(self, has_raised: bool) -> None:
        if has_raised:
            self.abandon()

    def load(self) -> None:
        jax_internals.sync(self._model)
        self._take_in(enumerate([each.value for each in group] for group in self._variables))

    def _take_in(self, groups: Iterable[Tuple[int, Sequence[Any]]]) -> None:
        for group, values in groups:
            first = sum(map(len, self._variables[:group]))
            for index, (new, old) in enumerate(zip(values, self._groups[group]), first):
                if new is not old and not self._is_fresh:
                    self._edited.add(index)
                self._placements[index] = arrays.placement_of(new)
            self._groups[group] = values
        self._is_fresh, self._returned = False, None


def _local(value: Any) -> Any:
    """Of an array that spans processes, the part that is here."""
    return value if getattr(value, "is_fully_addressable", True) else value.addressable_data(0)


@jax.jit
def _total(values: Sequence[Any]) -> Any:
    return sum(jnp.sum(jnp.abs(each), dtype=jnp.float32) for each in values)
