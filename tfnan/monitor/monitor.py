"""What the driver tells of each step, and to whom."""

import abc
from dataclasses import dataclass
from typing import List, NamedTuple, Optional, Sequence, Tuple, Type

from tfnan.diagnosis.context import Entry
from tfnan.diagnosis.run import Batch, Position, Results, Run, State, StepFailed
from tfnan.monitor.detector import Detector
from tfnan.monitor.divergence_detector import DivergenceDetector
from tfnan.monitor.options import Options
from tfnan.monitor.reporter import Reporter

Steps = Sequence[Tuple[Position, Batch]]  # that are taken in one go
Queue = List[Tuple[Steps, Optional[Results]]]


class Setup(NamedTuple):
    """The parts of a guard. `exposes_weights` if the user's code may read the weights after any step."""

    options: Options
    reporter: Reporter
    detector: Type[Detector] = DivergenceDetector
    exposes_weights: bool = True
    mode: str = "validation"  # of the steps that only read the model; or "evaluate" or "predict"
    only_warns: bool = False  # of a fault in those steps


@dataclass
class Status:
    off: bool = False  # the guard has ended
    stopped: bool = False  # and so has training
    raised: bool = False  # it ended with a DivergenceError
    rewinds: int = 0  # how often steps were undone
    returned_to: Optional[int] = None  # the earliest step that a recovery went back to; a trainer may reset it


class Monitor(abc.ABC):
    """Any method may raise DivergenceError, or change `status` by stopping or recovering. Only a driver calls them."""

    run: Run
    setup: Setup
    status: Status

    @abc.abstractmethod
    def before(self, steps: Steps) -> List[Entry]:
        """Records the steps that are about to be taken. No entries if they are not to be taken."""

    @abc.abstractmethod
    def after(self, entries: Sequence[Entry], results: Results) -> None: ...

    @abc.abstractmethod
    def failed(self, entries: Sequence[Entry], error: StepFailed) -> None:
        """The steps raised `error`. Unless that leads to a rewind, it is the user's own."""

    @abc.abstractmethod
    def abandon(self, entries: Sequence[Entry]) -> None:
        """The steps were not taken, or only in part."""

    @abc.abstractmethod
    def edited(self, indices: Sequence[int]) -> None:
        """Something other than a step has changed these variables."""

    @abc.abstractmethod
    def check(self) -> None:
        """Looks at all steps so far, and at the state."""

    @abc.abstractmethod
    def validated(self, run: Run, entries: Sequence[Entry], results: Results) -> Optional[List[Batch]]:
        """Looks at steps of validation, whose `results` may raise `StepFailed`.

        None if they stand. Otherwise the batches to count in their place.
        """

    @abc.abstractmethod
    def finish(self, alone: bool) -> None:
        """The run is over. `alone` if something cut it short here, and other workers may not know."""

    def room(self) -> int:
        """How many steps the driver may take before it tells of them, through `queued`."""
        return 0

    def queued(self, queue: Queue) -> List[Entry]:
        """Records steps that were taken within `room`, and gives the entries of the last.

        If that has no results, `after`, `failed` or `abandon` follows.
        """
        raise NotImplementedError("a monitor with room needs this")

    def sound_snapshot(self) -> Optional[State]:
        """The latest, if this process can put it back by itself."""
        return None

    def release(self) -> None:
        """The guard has gone off: lets go of the record."""
        return

    def give_up(self, error: Exception) -> None:
        """A fault inside tfnan ends the guard."""
        self.status.off = True
        self.setup.reporter.fault(error, "training goes on unguarded")
