"""The last two sound snapshots and the batches since, within a memory budget."""

import contextlib
import os
from typing import List, Optional, Sequence

from tfnan.diagnosis import values
from tfnan.diagnosis.context import Entry, Segment
from tfnan.diagnosis.run import Batch, Position, State
from tfnan.report import phrases

USUAL_INTERVAL = 50
QUICK = 1.0  # seconds: a replay of so many steps, or a report so much later, bothers nobody
_LONGEST_QUICK_INTERVAL, _QUICK_BATCHES = 400, 32e6
_LEAST_EDIT_ALLOWANCE = 1 << 20
_LARGE_STATE, _SNAPSHOT_SHARE = 50e6, 0.004
_LONGEST_INTERVAL, _QUICK_REPLAY = 800, 30.0  # steps; or more, as long as a replay takes no more seconds than this
_BATCHES_IN_HAND, _FRAGMENTATION = 3, 1.25  # what holding anything costs the process beyond its own bytes
_UNKNOWN_MEMORY = 8 << 30


class Record:
    """Over its budget it keeps fewer batches, then one snapshot, then none."""

    def __init__(self, interval: Optional[int], budget: Optional[float]) -> None:
        self.interval = interval or USUAL_INTERVAL
        self._adapts = interval is None
        self.budget = default_budget() if budget is None else budget
        self.segments: List[Segment] = []  # changed in place, since a Context shares it
        self.edits: State = {}  # since the last step
        self.full_size = self.batch_size = 0  # of a state and of a batch, in bytes
        self.is_on_disk = False

    @property
    def state_size(self) -> int:
        """The memory that a snapshot takes."""
        return 0 if self.is_on_disk else self.full_size

    @property
    def shortfall(self) -> str:
        """Why the budget has no room for a snapshot."""
        needed = (self.state_size + self.batch_size) * _FRAGMENTATION + _BATCHES_IN_HAND * self.batch_size
        return (
            f"one snapshot and one batch need {phrases.size(needed)}, and memory_budget is {phrases.size(self.budget)}"
        )

    @property
    def _usable(self) -> float:
        return max(self.budget - _BATCHES_IN_HAND * self.batch_size, 0) / _FRAGMENTATION

    @property
    def snapshots(self) -> int:
        """How many snapshots fit, each with at least one batch."""
        return int(min(2, self._usable // max(self.state_size + self.batch_size, 1)))

    @property
    def is_tight(self) -> bool:
        """Whether the size of batches could come to matter."""
        return (200 * USUAL_INTERVAL + 2 * self.interval) * self.batch_size > self.budget - 2 * self.state_size

    def is_due(self, coming: int) -> bool:
        """Whether to take a snapshot before `coming` more steps."""
        if not self.segments:
            return True
        last, edited = self.segments[-1], size_of(self.edits)
        if len(last.entries) >= self.interval:
            return True
        if last.state is None or not last.entries:
            return False
        room = self._usable / max(self.snapshots, 1) - self.state_size
        much_edited = last.edited + edited > max(_LEAST_EDIT_ALLOWANCE, self.full_size / 10)
        return much_edited or last.size + edited + coming * self.batch_size > room

    def keep_one(self, growing_since: Optional[int] = None) -> None:
        """The newest segment; or during a runaway the newest from before it, and the steps between are lost."""
        before = [
            each for each in self.segments if each.entries and each.entries[0].position.step <= (growing_since or 0)
        ]
        is_runaway = growing_since is not None and self.snapshots == 2
        self.segments[:] = (before[-1:] or self.segments[:1]) if is_runaway else self.segments[-1:]

    def begin(self, state: Optional[State], growing_since: Optional[int] = None) -> None:
        self.keep_one(growing_since)
        kept = [each for each in self.segments if each.state and self.snapshots == 2]
        last = self.segments[-1].entries[-1:] if self.segments and not self.snapshots else []  # to compare with
        self.segments[:] = [*kept, Segment(state if self.snapshots else None, last)]

    def forget(self, entries: Sequence[Entry]) -> None:
        """For the latest steps. What others changed before them is still to be replayed."""
        forgotten = set(entries)
        for segment in self.segments:
            segment.entries = [entry for entry in segment.entries if entry not in forgotten]
        self.edits = {**{key: value for entry in entries for key, value in entry.edits.items()}, **self.edits}

    def restart(self, state: State, undone: Sequence[Entry]) -> None:
        """Forgets the `undone` steps; `state` is the one before them. The steps before it stay within reach."""
        self.forget(undone)
        self.segments[:] = [segment for segment in self.segments if segment.entries]
        self.edits = {}
        self.begin(state)

    def pace(self, snapshot_seconds: float, step_seconds: float) -> None:
        """Takes snapshots less often where a large state makes them expensive, unless the user chose how often."""
        if self._adapts and self.full_size > _LARGE_STATE and step_seconds > 0:
            longest = max(_LONGEST_INTERVAL, _QUICK_REPLAY / step_seconds)
            self.interval = max(self.interval, int(min(snapshot_seconds / _SNAPSHOT_SHARE / step_seconds, longest)))

    def pace_quick_steps(self, step_seconds: float, steps_before: int) -> None:
        """Beside a very quick step any snapshot is expensive. They stay dense early on, where most runs break."""
        if self._adapts and self.full_size <= _LARGE_STATE:
            most = min(QUICK / step_seconds, steps_before / 3, _QUICK_BATCHES / max(self.batch_size, 1))
            self.interval = int(min(max(most, USUAL_INTERVAL), _LONGEST_QUICK_INTERVAL))

    def add(self, position: Position, batch: Batch) -> Entry:
        last = self.segments[-1]
        entry, self.edits = Entry(position, batch, self.edits), {}
        edited = size_of(entry.edits) if entry.edits and last.entries else 0  # a snapshot shares its memory with them
        last.entries.append(entry)
        last.edited += edited
        last.size += edited + self.batch_size
        return entry

    def release_batches(self) -> None:
        """Without a snapshot, only the last two batches are of any use."""
        if not self.segments or self.segments[-1].state is not None:
            return
        for entry in reversed(self.segments[-1].entries[:-2]):
            if entry.batch is None:
                break
            entry.batch, entry.edits = None, {}


def size_of(state: State) -> int:
    return sum(map(values.bytes_of, state.values())) if state else 0


def default_budget() -> float:
    """A quarter of the memory of the machine, or of the container."""
    limits = []
    with contextlib.suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for path in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with contextlib.suppress(ValueError, OSError), open(path) as file:
            limits.append(int(file.read()))
    return min(limits, default=_UNKNOWN_MEMORY) / 4
