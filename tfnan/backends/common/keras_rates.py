"""The learning rates and the loss scale of Keras 3's optimizers, through `keras.ops` alone."""

import contextlib
import copy
import importlib
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from tfnan.backends import keras_api
from tfnan.backends.common.keras_variables import is_variable
from tfnan.backends.common.rates import Rates, highest
from tfnan.diagnosis.run import Tuning, Untried

_RECOUNT_EVERY = 512

Schedule = Callable[[Any], Any]
Vectorize = Callable[[Schedule], Callable[[np.ndarray], Any]]  # makes a function of many steps


class Numbers(NamedTuple):
    """The scalar variables of a run, which in mid-epoch need not be in Keras's own objects."""

    get: Callable[[Any], float]
    hold: Callable[[Any], Any]  # a copy that `float()` reads, made without waiting for the device
    set: Callable[[Any, float], None]


def _number_in(variable: Any) -> float:
    return float(variable.numpy())


class OptimizerRate:
    """An optimizer's rate at any value of its step counter. Its members are those of the trainer's `RateAhead`.

    A schedule runs on a copy and in a stateless scope, so that it cannot change the training.
    """

    def __init__(
        self, optimizer: Any, vectorize: Optional[Vectorize] = None, number_in: Callable[[Any], float] = _number_in
    ) -> None:
        self.source = keras_api.rate_of(optimizer)
        self.every = getattr(keras_api.unwrapped(optimizer), "gradient_accumulation_steps", None) or 1
        self._counter, self._number_in = keras_api.schedule_step_of(optimizer), number_in
        self._first = 0
        self._ahead: List[float] = []
        self._many: Optional[Callable[[np.ndarray], Any]] = None
        self._takes_step = keras_api.is_a(self.source, "LearningRateSchedule")
        self.known, self.fixed, self.steered, self.samples = True, False, False, 1536
        if callable(self.source):
            held = vars(self.source).values() if self._takes_step else ()
            self.fixed = self._takes_step and not any(hasattr(each, "assign") for each in held)
            self.steered = not self.fixed
            self._many = self._working(vectorize(self._one)) if vectorize and self.fixed else None
            self.samples = self.samples if self._many else 96
            draws = any(keras_api.is_a(each, "SeedGenerator") for each in held)
            self.known = self._takes_step and not draws and bool(self._many or self._working(self._one_by_one))

    def __call__(self, steps: np.ndarray) -> np.ndarray:
        """A step that only accumulates gradients gets the rate of the nearest update before it, or of the first."""
        if not callable(self.source):
            return np.full(steps.shape, self.held())
        updates = np.maximum((steps + 1) // self.every, 1) * self.every - 1
        return np.asarray((self._many or self._one_by_one)(updates), np.float64).reshape(steps.shape)

    def at(self, step: int) -> float:
        if not 0 <= step - self._first < len(self._ahead):
            try:
                self._first, self._ahead = step, self(np.arange(step, step + (512 if self._many else 1))).tolist()
            except Exception:  # a schedule that is written in Python may end with the run
                self._many = None
                self._first, self._ahead = step, self(np.array([step])).tolist()
        return self._ahead[step - self._first]

    def forget(self) -> None:
        self._ahead = self._ahead if self.fixed else []

    def held(self) -> Optional[float]:
        if callable(self.source):
            return None
        return self._number_in(self.source) if is_variable(self.source) else float(self.source)

    def step(self) -> int:
        return int(self._number_in(self._counter))

    def _one(self, step: Any) -> Any:
        keras = importlib.import_module("keras")
        with keras.StatelessScope(), keras.device("cpu"):
            return keras.ops.cast(copy.copy(self.source)(keras.ops.convert_to_tensor(step, "int32")), "float32")

    def _one_by_one(self, steps: np.ndarray) -> List[float]:
        return [self._one(step).item() for step in steps.tolist()]

    @staticmethod
    def _working(evaluate: Callable[[np.ndarray], Any]) -> Optional[Callable[[np.ndarray], Any]]:
        try:
            evaluate(np.arange(3))
        except Exception:  # the user's code may raise anything; Keras will show it if it matters
            return None
        return evaluate


class KerasRates(Rates):
    """A rate in a variable is read again only after `forget()`, and so are the step counters."""

    def __init__(self, optimizers: Sequence[Any], numbers: Numbers, vectorize: Optional[Vectorize] = None) -> None:
        self.optimizers = [each for each in optimizers if keras_api.is_built(each)] or list(optimizers)
        self._numbers = numbers
        self._sources = [OptimizerRate(each, vectorize, numbers.get) for each in self.optimizers]
        self._scale = next(filter(None, map(keras_api.loss_scale_of, filter(keras_api.is_built, optimizers))), None)
        self.has_scale = bool(self._scale)
        self._caps: Dict[int, float] = {}
        self._held: Optional[float] = None
        self._counters: List[Tuple[OptimizerRate, int]] = []
        self._taken = 0

    @property
    def has_schedule(self) -> bool:
        return any(callable(each.source) for each in self._sources)

    def forget(self) -> None:
        self._taken = 0
        for at, cap in self._caps.items():
            if self._numbers.get(self._sources[at].source) > cap:
                self._numbers.set(self._sources[at].source, cap)

    def upcoming(self) -> Optional[float]:
        if self._taken % _RECOUNT_EVERY == 0:
            self._held = highest([each.held() or 0.0 for each in self._sources if not callable(each.source)])
            self._counters = [(each, each.step()) for each in self._sources if each.fixed and each.known]
            self._taken = 0
        self._taken += 1
        if not self._counters:
            return self._held
        ahead = [each.at(step + self._taken - 1) * self.adopted.rate_factor for each, step in self._counters]
        return highest(ahead if self._held is None else [self._held, *ahead])

    def scale(self) -> Optional[Tuple[Any, Any]]:
        return self._scale and (self._numbers.hold(self._scale[0]), self._numbers.hold(self._scale[1]))

    def global_step(self) -> Optional[int]:
        return next((each.step() // each.every for each in self._sources), None)

    def adopt(self, tuning: Tuning) -> None:
        """A rate in a variable is lowered there, and a callback cannot raise it again."""
        super().adopt(tuning if self.has_schedule else tuning._replace(rate_factor=1.0))
        held = [(at, each.held()) for at, each in enumerate(self._sources) if tuning.rate_factor != 1]
        self._caps.update((at, float(np.float32(rate * tuning.rate_factor))) for at, rate in held if rate is not None)
        self.forget()

    @contextlib.contextmanager
    def tuned(self, tuning: Tuning) -> Iterator[None]:
        with self.in_variables(tuning), self.in_code(self.knobs(tuning), self.with_adopted(tuning).clip_norm):
            yield

    @contextlib.contextmanager
    def in_variables(self, tuning: Tuning) -> Iterator[None]:
        """The part of a tuning that a compiled step follows as it is."""
        if not self.optimizers:
            raise Untried("no optimizer was found")
        with contextlib.ExitStack() as stack:
            for each in self._sources if tuning.rate is not None or tuning.rate_factor != 1 else ():
                if is_variable(each.source):
                    rate = self._numbers.get(each.source)
                    stack.callback(self._numbers.set, each.source, rate)
                    self._numbers.set(each.source, rate * tuning.rate_factor if tuning.rate is None else tuning.rate)
            yield

    def knobs(self, tuning: Tuning) -> Tuple[float, float]:
        """A factor for the schedules, and a rate in their place or else -1."""
        return self.with_adopted(tuning).rate_factor, -1.0 if tuning.rate is None else tuning.rate

    @contextlib.contextmanager
    def in_code(self, knobs: Sequence[Any], clip_norm: Optional[float]) -> Iterator[None]:
        """Schedules and clipping, for code that runs or is traced meanwhile. The `knobs` may be traced values."""
        with contextlib.ExitStack() as stack:
            for optimizer, each in zip(self.optimizers, self._sources):
                schedule = _with_knobs(each.source, knobs) if callable(each.source) else None
                stack.enter_context(keras_api.configured(optimizer, schedule, clip_norm))
            yield


def _with_knobs(rate: Any, knobs: Sequence[Any]) -> Any:
    keras = importlib.import_module("keras")
    ops, base = keras.ops, keras.optimizers.schedules.LearningRateSchedule

    def call(schedule: Any, step: Any) -> Any:
        value = ops.cast(rate(step) if isinstance(rate, base) else rate(), "float32")
        return ops.where(ops.less(knobs[1], 0), value * knobs[0], knobs[1])

    return type("Tuned", (base,), {"__call__": call})()
