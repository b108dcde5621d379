"""All that the Keras callbacks and `replay` need of the framework that Keras runs on."""

import abc
import importlib
from typing import Any, Dict, List, Mapping, Optional, Sequence, Tuple, Type

import numpy as np

from tfnan.backends import keras_api
from tfnan.diagnosis import batches
from tfnan.diagnosis.run import Batch, Results, Run
from tfnan.monitor.driver import Driver
from tfnan.monitor.local_monitor import LocalMonitor
from tfnan.monitor.monitor import Setup

# By the name that Keras gives its back end, the module whose `BACKEND` serves it.
_MODULES = {name: f"tfnan.trainers.keras.on_{name}" for name in ("tensorflow", "jax", "torch")}


class Stepper(abc.ABC):
    """Does what one of a model's `train_function`, `test_function` and `predict_function` does, in parts.

    One call of that function is `enter`, `draw`, `prepare`, `take` and `leave`. Between calls, `run` must read and
    write the state that the next call would start from. Its features are named "x", "y" and "sample_weight", an
    entry of a list "x[0]", and an entry of a dict by its key.

    The result of a step of `predict()` has one loss, "output". It is NaN or Inf if an output holds NaN or +Inf.
    """

    function: Any  # the model's own
    run: Run

    @abc.abstractmethod
    def enter(self, *args: Any) -> Any:
        """Is given what Keras passed to the function, and returns the source of batches among it, for `draw`."""

    @abc.abstractmethod
    def draw(self, iterator: Any, may_end: bool) -> List[Batch]:
        """The batches of this call. Raises StopIteration at the end of the data, which only `may_end` foretells."""

    def draw_given(self, iterator: Any) -> List[Batch]:
        """For `train_on_batch`, whose one batch is the caller's own arrays. They may be filled again afterwards."""
        return self.draw(iterator, False)

    def rows(self, drawn: Sequence[Batch]) -> List[int]:
        """How many rows each batch has, after `prepare`. It is asked on every step of a stream."""
        return [sum(batches.replica_rows(self.run.features(batch))) for batch in drawn]

    @abc.abstractmethod
    def prepare(self, drawn: Sequence[Batch]) -> None:
        """Gets ready for batches of these shapes without taking a step. The variables exist afterwards."""

    @abc.abstractmethod
    def take(self, drawn: Sequence[Batch]) -> Tuple[Any, Results]:
        """The real steps: their logs or predictions, and a result for each batch. It may raise `StepFailed`."""

    @abc.abstractmethod
    def take_plainly(self, drawn: Sequence[Batch]) -> Any:
        """The same logs or predictions, with nothing of the guard: for batches that were drawn before tfnan failed."""

    def leave(self, logs: Any) -> Any:
        """What the function returns to Keras. A recovery may have changed the state since `take`."""
        return logs

    def watch_edits(self, is_on: bool) -> bool:
        """It is on while callbacks run, and `run.own_turn` then lists what they changed. Returns whether it was on."""
        return False

    @abc.abstractmethod
    def begin_pass(self) -> None:
        """Keras has reset the metrics, for an epoch or a validation."""

    @abc.abstractmethod
    def is_mean(self, name: str) -> bool:
        """Whether this entry of the logs is the result of the model's metric of that name."""

    @abc.abstractmethod
    def metrics(self) -> Dict[str, Any]:
        """The results of the model's metrics, in the state that `run` has now."""


class RateAhead(abc.ABC):
    """An optimizer's learning rate at any step, found without disturbing the optimizer or its schedule."""

    source: Any  # the variable, number, schedule or function that the optimizer holds
    known: bool  # whether it can be evaluated at all
    fixed: bool  # whether the rate of each step is settled already, with no variable for a callback to change
    steered: bool  # whether it is computed from variables, which anything may change during the run
    every: int  # the optimizer applies its rate once in this many steps
    samples: int  # how many steps can be evaluated in a moment

    @abc.abstractmethod
    def __call__(self, steps: np.ndarray) -> np.ndarray:
        """The rates at these values of the optimizer's step counter."""

    @abc.abstractmethod
    def at(self, step: int) -> float:
        """The rate of one step. It may be remembered until `forget`."""

    @abc.abstractmethod
    def forget(self) -> None:
        """A variable that the rate comes from may have changed."""

    @abc.abstractmethod
    def held(self) -> Optional[float]:
        """The rate now, if it is held in a variable or number."""

    @abc.abstractmethod
    def step(self) -> int:
        """The step counter now."""


class Backend(abc.ABC):
    end_of_data: Tuple[Type[BaseException], ...] = (StopIteration,)  # the errors that only end an epoch
    sees_edits = True  # an assignment to a variable leaves a mark, so `Stepper.watch_edits` has nothing to do
    calls_back_in_a_thread = True  # Keras does, after each step

    @abc.abstractmethod
    def stepper(self, model: Any, name: str, function: Any, trained: Optional[Stepper] = None) -> Stepper:
        """For the model's "train", "test" or "predict" function. A validation has the variables of `trained`."""

    @abc.abstractmethod
    def rate_ahead(self, optimizer: Any) -> RateAhead: ...

    @abc.abstractmethod
    def for_replay(self, stepper: Stepper, model: Any, layout: Any, stored: Mapping[str, np.ndarray]) -> Batch:
        """The batch of an incident, from its `Run.layout` and its arrays. All variables exist afterwards.

        Raises `Untried` for a batch that cannot be put together.
        """

    def driver(self, stepper: Stepper, model: Any, setup: Setup) -> Driver:
        return Driver(LocalMonitor(stepper.run, setup))

    def is_alone(self, model: Any) -> bool:
        """Whether this process can take the model's steps without others."""
        return True

    def ways_to_save(self) -> List[Tuple[Any, str]]:
        """The framework's own functions that write variables to disk, each as its owner and its name."""
        return []

    def is_tracing(self) -> bool:
        """Whether variables have no values just now, so that a save cannot be checked."""
        return False

    def writer(self, log_dir: str) -> Any:
        """A TensorBoard writer for a `Reporter`, or None."""
        return None


def backend_of(model: Any, user: str = "NanGuard") -> Backend:
    """Raises RuntimeError, which names the `user`, for a back end that tfnan does not know."""
    name = importlib.import_module("keras").backend.backend() if keras_api.is_keras_3(model) else "tensorflow"
    if name not in _MODULES:
        raise RuntimeError(
            f"tfnan.{user} needs Keras to run on {' or '.join(_MODULES)}, but its back end is {name}. "
            f"Set KERAS_BACKEND=tensorflow before importing Keras, or do without {user}."
        )
    return importlib.import_module(_MODULES[name]).BACKEND
