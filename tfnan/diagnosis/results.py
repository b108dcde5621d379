"""What each stage of a diagnosis finds."""

from typing import NamedTuple, Optional, Sequence, Tuple

from tfnan.diagnosis.context import Entry, Symptom
from tfnan.diagnosis.history import Sizes
from tfnan.diagnosis.run import UNTUNED, Batch, Position, State, StepFailed, StepResult, Tuning
from tfnan.diagnosis.trace.operand import Operand
from tfnan.diagnosis.trace.taint import Lineage, Root
from tfnan.diagnosis.trace.trace import OutOfRangeIds, Trace
from tfnan.report.finding import Finding
from tfnan.report.report import Origin, Remedy


class Failure(NamedTuple):
    """The step that did the harm, as the replay found it."""

    entry: Entry
    before: Optional[State]  # None if the record does not have it
    reproduced: bool = False
    result: Optional[StepResult] = None
    error: Optional[StepFailed] = None
    damaged: Sequence[int] = ()  # the variables that it left not finite
    stored_faults: Sequence[Tuple[int, Finding]] = ()  # the variables that were unsound before it
    unedited: Optional[State] = None  # the sound state, where a change between two steps did the harm
    sizes: Sequence[Sizes] = ()  # after each replayed step
    mean_overflowed: bool = False  # only the running mean of the loss is not finite
    redraws: int = 0  # how often the step was taken until it failed, where its draws cannot be repeated


class Source(NamedTuple):
    """Where in the step the harm began, as the trace found it."""

    origin: Origin = Origin()
    trace: Optional[Trace] = None
    lineage: Optional[Lineage] = None
    op_index: Optional[int] = None
    ids: Optional[OutOfRangeIds] = None
    feature: Optional[str] = None  # one that is not finite, and is to blame
    is_cast_to_ids: bool = False  # that feature is, so the step may stay finite

    @property
    def root(self) -> Optional[Root]:
        return self.lineage.root if self.lineage else None

    @property
    def kind(self) -> str:
        """That of the origin's op."""
        return self.trace.reader.kind_of(self.origin.op) if self.trace and self.origin.op else ""


class Resume(NamedTuple):
    """A way to carry on: from `state`, which is that before `entry`, with `tuning` and perhaps without that batch."""

    state: State
    entry: Entry
    skip: bool = False
    tuning: Tuning = UNTUNED
    rows: Sequence[int] = ()  # to leave out of that batch
    burst: Sequence[Entry] = ()  # later batches to skip too
    limit: Optional[float] = None  # a loss above this marks another batch of the burst


class Runaway(NamedTuple):
    """Growth by orders of magnitude. The loss had been at `level` until step `onset`."""

    onset: int
    level: float
    losses: Sequence[Tuple[int, float]]
    sizes: Sequence[Sizes]
    start: Optional[Resume] = None  # from before the growth
    failed_at: Optional[Position] = None  # where it became non-finite, if outliers set it off
    outliers: Sequence[Entry] = ()


class Count(NamedTuple):
    failed: int = 0
    tried: int = 0

    @property
    def mostly_fails(self) -> bool:
        return 2 * self.failed > self.tried


class Controls(NamedTuple):
    """The same step from the same state, with other batches and with other random draws."""

    trigger: Optional[str] = None
    batches: Count = Count()
    draws: Count = Count()
    others: Sequence[Batch] = ()  # batches that a trial can go on with
    next_draw: Optional[State] = None  # the state before the step, with a draw that is sound
    why_not: Optional[str] = None  # there is no trigger


class Diagnosis(NamedTuple):
    symptom: Symptom
    mode: str
    cause: str
    failure: Failure
    source: Source = Source()
    runaway: Optional[Runaway] = None
    controls: Controls = Controls()
    operand: Optional[Operand] = None

    @property
    def entry(self) -> Entry:
        return self.failure.entry

    @property
    def failed_at(self) -> Optional[Position]:
        return self.runaway and self.runaway.failed_at


class Attempt(NamedTuple):
    """One remedy. It has a `resume` if it was verified and needs no change of code."""

    remedy: Remedy
    resume: Optional[Resume] = None


class Trials(NamedTuple):
    rows: Sequence[int] = ()
    attempts: Sequence[Attempt] = ()  # best first
    sound_at: Optional[Position] = None  # an earlier step, from whose state the batch is sound
    interrupted: bool = False

    def remedy(self, kind: str) -> Optional[Remedy]:
        return next((each.remedy for each in self.attempts if each.remedy.kind == kind), None)

    def verified(self, kind: str) -> Optional[Remedy]:
        remedy = self.remedy(kind)
        return remedy if remedy and remedy.verified else None
