"""The seam: all that the monitor and the diagnosis need from a framework and a trainer."""

import abc
import contextlib
import math
from typing import (
    Any,
    Callable,
    Collection,
    ContextManager,
    Dict,
    Hashable,
    Iterable,
    List,
    Mapping,
    NamedTuple,
    Optional,
    Sequence,
    Tuple,
)

import numpy as np

from tfnan.checks.state import Role
from tfnan.diagnosis import batches, values
from tfnan.diagnosis.batches import Features
from tfnan.diagnosis.model import Model
from tfnan.diagnosis.trace.edits import Edit, Outcome
from tfnan.diagnosis.trace.trace import Ops, Trace
from tfnan.report.report import Report

Batch = Any  # only the back end looks inside
State = Dict[int, np.ndarray]  # by index in `Run.variables`


class Variable(NamedTuple):
    name: str
    role: Role
    layer: Optional[str] = None


class Position(NamedTuple):
    """A step as the guard counts it, and as the user's logs do. All count from 0.

    An Estimator's `step` is its global step, which stands still while gradients accumulate.
    """

    step: int
    epoch: Optional[int] = None
    batch: Optional[int] = None


class IdRange(NamedTuple):
    """The lowest and highest id that seem out of range at one `lookup` of a step.

    `signs` are those of the other features at the same places, where a weight of 0 may mask the ids. A `guess` is of
    ids that may never reach the lookup.
    """

    lookup: Hashable
    lowest: int
    highest: int
    signs: Tuple[int, ...] = ()
    guess: bool = False


class StepResult(NamedTuple):
    """`losses` and `metrics` are as logged, so they may be running means. `loss` is the step's own, if it is known."""

    losses: Mapping[str, float]
    loss: Optional[float] = None
    metrics: Mapping[str, float] = {}
    rate: Optional[float] = None  # the learning rate that the step used
    scale: Optional[float] = None  # the loss scale after it
    skipped: bool = False  # by loss scaling
    empty: bool = False  # some replica had no rows
    bad_ids: Tuple[IdRange, ...] = ()

    @property
    def finite(self) -> bool:
        return all(map(math.isfinite, self.losses.values()))


Results = Callable[[], Sequence[StepResult]]  # of steps that were taken in one go; calling it waits for the device


def raising(error: BaseException) -> Callable[[], Any]:
    """As the Results of a step, it hands the driver a fault of tfnan's own, and the step stands."""

    def fail() -> Any:
        raise error

    return fail


class Tuning(NamedTuple):
    """A change to the optimizers that needs no change of code. `rate` replaces whatever rate they would use."""

    rate_factor: float = 1.0
    rate: Optional[float] = None
    clip_norm: Optional[float] = None


UNTUNED = Tuning()


class Untried(Exception):
    """The trial cannot be made. The message says why, as the end of a sentence."""


class StepFailed(Exception):
    """The framework refused a value, such as an id or, in a numerics check of the user's, a NaN, and raised `error`."""

    def __init__(self, error: Exception, is_numerics_check: bool = False) -> None:
        super().__init__(error)
        self.error, self.is_numerics_check = error, is_numerics_check


def name_of(error: Optional[Exception]) -> str:
    """That of the class which the user would have seen."""
    return type(error.error if isinstance(error, StepFailed) else error).__name__


class Tracer(NamedTuple):
    """Shows a step op by op. Without one, a report still has the step and the rows, and recovery works."""

    ops: Ops
    run: Callable[[Batch, Trace], None]  # trains on the batch; the state afterwards is undefined
    rerun: Callable[[Trace, Optional[Edit], Collection[int]], Outcome]  # on copies; it returns the listed variables
    # For a step that fails as it is compiled and not op by op: a trace in which it fails as it does when compiled.
    run_compiled: Optional[Callable[[Batch, Trace], None]] = None
    run_on_host: Optional[Callable[[Batch, Trace], None]] = None  # as `run`, with the ops on the CPU


class Whereabouts(NamedTuple):
    """Where a batch lies in data whose records have no positions."""

    rows_before: Optional[int] = None  # in its epoch, if it has one
    item: Optional[int] = None  # its index in a dataset of batches


class Data(NamedTuple):
    """What the user passed, where it can be read again without using it up."""

    tables: Mapping[str, Any] = {}  # by feature name: an array or a data frame, with one entry for each record
    first_record: int = 0  # the place of the first of them, in what was passed before any split
    whereabouts: Callable[[Position, Features], Whereabouts] = lambda position, features: Whereabouts()


class Advice(NamedTuple):
    """What only the trainer can put into words."""

    fix: Callable[[str, Mapping[str, Any]], Optional[str]] = lambda kind, details: None  # the line for a remedy
    bad_schedule: Callable[[], Optional[str]] = lambda: None  # the setting that makes the rate bad
    annotate: Callable[[Report], Report] = lambda report: report
    model: Optional[Model] = None


class Run(abc.ABC):
    """One training run. Nothing here may draw from the user's data or call the user's callbacks."""

    variables: Sequence[Variable] = ()  # it may grow during a step
    first_values: Mapping[int, np.ndarray] = {}  # what the variables that a step added began with
    vocabularies: Mapping[str, Any] = {}  # declared bounds by feature name, each with a `size` and a `token(id)`
    side_effects: Collection[str] = ()  # what a step changes that `write` cannot put back
    cannot_replay: Optional[str] = None  # why steps cannot be taken again; the guard then only detects
    frozen: Collection[int] = ()  # variables that no step changes; `read()` leaves them out unless asked
    on_accelerator = False
    can_queue = False  # its steps may be taken outside `own_turn`, while `is_untouched()`
    is_suspect = False  # the latest real step is known, without waiting for a device, to need a look at once
    data: Optional[Data] = None
    tracer: Optional[Tracer] = None
    advice = Advice()

    @property
    def runs_ahead(self) -> bool:
        """Whether a step returns before it is computed, so that reading its result at once would hold up the next."""
        return self.on_accelerator

    @abc.abstractmethod
    def read(self, indices: Optional[Iterable[int]] = None) -> State:
        """Values in host memory, which later steps do not change."""

    @abc.abstractmethod
    def write(self, state: State) -> None: ...

    @abc.abstractmethod
    def step(self, batch: Batch, tuning: Tuning = UNTUNED, once: bool = False) -> StepResult:
        """Trains on `batch` as the run itself does; or, with `once`, without compiling for a new shape or tuning.

        Raises `StepFailed`, or `Untried` for a tuning that it cannot apply.
        """

    @abc.abstractmethod
    def features(self, batch: Batch) -> List[Features]:
        """The content of `batch`, one mapping for each replica."""

    @abc.abstractmethod
    def with_features(self, batch: Batch, features: List[Features]) -> Batch:
        """A batch like `batch` with this content."""

    def seems_finite(self, indices: Tuple[int, ...]) -> bool:
        """A quick look at these variables, on their device. It may doubt huge values, but never misses NaN or Inf."""
        return all(math.isfinite(values.magnitude(value)) for value in self.read(indices).values())

    def size_of(self, batch: Batch) -> int:
        """The bytes that keeping `batch` takes."""
        return sum(values.bytes_of(part) for each in self.features(batch) for part in batches.to_arrays(each).values())

    def on_host(self, batch: Batch) -> Batch:
        """`batch`, moved out of an accelerator's memory."""
        return batch

    def own_turn(self) -> ContextManager[Sequence[int]]:
        """Around all that the guard does. It gives the variables that other code has assigned since the last turn."""
        return contextlib.nullcontext(())

    def is_untouched(self) -> bool:
        """A quick look at whether `own_turn` would give no variables. A run that `can_queue` needs it."""
        return False

    def rows_by_device(self, batch: Batch) -> Optional[List[int]]:
        """Where devices share a batch that `features` gives as one."""
        return None

    def unread_parts(self, batch: Batch) -> List[str]:
        """The classes of the objects in `batch` that `features` cannot look into."""
        return []

    def diagnosing(self) -> ContextManager[None]:
        """Around replays and traces, which the user's own instruments should not see."""
        return contextlib.nullcontext()

    def recompiled(self) -> ContextManager[None]:
        """In here, `step` runs the user's code as it is now, compiled as the run's own step is, with the same draws."""
        raise Untried("this kind of step cannot be built again")

    def treat_as_metrics(self, names: Collection[str]) -> None:
        """These outputs are named like losses, but a trace has shown that they are not trained on."""
        raise NotImplementedError("a tracer that fills `Trace.logged` needs this")

    def adopt(self, tuning: Tuning) -> None:
        """Keeps `tuning`, on top of earlier ones, for the rest of the run."""
        raise Untried("this trainer cannot be changed while it runs")

    def global_step(self) -> Optional[int]:
        """The step counter of checkpoints, in the current state."""
        return None

    def renumbered(self, position: Position) -> Position:
        """The position of a step that is taken from the current state, after a batch was skipped."""
        return position

    def layout(self, batch: Batch) -> Any:
        """What an incident needs, as JSON, to put the features of `batch` together again."""
        return None
