"""The monitor of one process: it records, detects, has a symptom diagnosed, and raises, stops or recovers."""

import collections
import dataclasses
import itertools
import math
import time
from typing import Deque, List, Optional, Sequence, Tuple, Union

from tfnan.diagnosis import batches, cause, rows, trials
from tfnan.diagnosis.context import Alarm, Clock, Context, Entry, Symptom
from tfnan.diagnosis.diagnose import Dismissal, Request, Verdict, diagnose, plain_verdict
from tfnan.diagnosis.history import History
from tfnan.diagnosis.results import Resume
from tfnan.diagnosis.run import UNTUNED, Batch, Position, Results, Run, State, StepFailed, StepResult
from tfnan.diagnosis.scan import Scanner
from tfnan.monitor import signals
from tfnan.monitor.known_rows import KnownRows
from tfnan.monitor.monitor import Monitor, Queue, Setup, Status, Steps
from tfnan.monitor.options import ROWS
from tfnan.monitor.policy import Policy
from tfnan.monitor.record import QUICK, Record
from tfnan.monitor.reporter import log
from tfnan.monitor.snapshots import Snapshots
from tfnan.report import text

_LOOK_EVERY_IF_AHEAD, _LONGEST_QUEUE = 8, 128
_MEASURE_EVERY, _SKIPPED_KEPT = 16, 5


class LocalMonitor(Monitor):
    def __init__(self, run: Run, setup: Setup) -> None:
        options, reporter = setup.options, setup.reporter
        self.run, self.setup, self.status = run, setup, Status()
        self._record = Record(options.snapshot_every, 0 if run.cannot_replay else options.memory_budget)
        self._snapshots, self._known_rows = Snapshots(run, self._record, setup), KnownRows(run)
        self._skipped: Deque[Batch] = collections.deque(maxlen=_SKIPPED_KEPT)
        self.context = Context(run, Scanner(run), History(), self._record.segments, self._skipped, self._snapshots.read)
        self._burst: Optional[Tuple[float, int]] = None  # the loss that marks its batches, and how many may follow
        self._detector, self._policy = setup.detector(options, reporter), Policy(options, reporter)
        self._unseen: List[Tuple[Sequence[Entry], Results]] = []
        self._redo: Deque[Entry] = collections.deque()
        self._next = Position(0)
        self._steps, self._snapshot_seconds, self._step_seconds = 0, 0.0, math.inf
        self._calm = self._measure_at = 0  # how many steps need nothing but recording; the step to size a batch at
        self._timed_from = 0, 0.0  # a count of steps, and the time
        self._known: Optional[int] = None  # how many variables the latest snapshot has; None if it is of no use now
        self._weights: Tuple[int, ...] = ()
        self._unchecked = self._redoing = self._validation_is_reported = False

    def before(self, steps: Steps) -> List[Entry]:
        record, self._calm = self._record, self._calm - len(steps)
        if self._calm < 0 or record.edits or self._known != len(self.run.variables):
            return self._before_any(steps)
        self._unchecked, self._next, self._steps = True, Position(steps[-1][0].step + 1), self._steps + len(steps)
        return [record.add(position, batch) for position, batch in steps]

    def room(self) -> int:
        """There is none where a finite step may have to be undone before the next is taken."""
        options, record = self.setup.options, self._record
        if options.recovers or options.max_loss_growth or self.run.vocabularies or not record.snapshots:
            return 0
        if record.edits or record.is_tight or not record.segments or self._known != len(self.run.variables):
            return 0
        room = min(record.interval - len(record.segments[-1].entries), _LONGEST_QUEUE, int(QUICK / self._step_seconds))
        return 0 if record.is_due(room) else room

    def queued(self, queue: Queue) -> List[Entry]:
        add, count = self._record.add, 0
        for steps, results in queue:
            entries = [add(position, batch) for position, batch in steps]
            count += len(entries)
            if results:
                self._unseen.append((entries, results))
        self._unchecked, self._next = True, Position(entries[-1].position.step + 1)
        self._steps, self._calm = self._steps + count, 0
        return entries

    def _before_any(self, steps: Steps) -> List[Entry]:
        record, rewinds, (self._next, batch) = self._record, self.status.rewinds, steps[0]
        if self._next.step >= self._measure_at or not record.segments or record.is_tight:
            self._measure_at = self._next.step + _MEASURE_EVERY
            record.batch_size = max(self.run.size_of(each) for _, each in (steps if record.is_tight else steps[:1]))
        taken = len(record.segments[-1].entries) if record.segments else 0
        if taken >= record.interval:
            self._pace(taken)
        is_due = record.is_due(len(steps)) or self._known != len(self.run.variables)
        if is_due:
            self._snapshot(batch)
        if is_due or taken <= record.interval // 2:  # the first steps include compiling
            self._timed_from = self._steps, time.perf_counter()
        if self.status.stopped:
            return []
        if self.status.rewinds > rewinds:
            steps = [(self.run.renumbered(position), batch) for position, batch in steps]
        self._unchecked, self._next = True, Position(steps[-1][0].step + 1)
        self._steps += len(steps)
        if self._burst or any(self._known_rows.rows_of(batch) for _, batch in steps):  # taken here, one by one
            self.status.rewinds += 1
            self._redo.extend(Entry(position, batch, {}) for position, batch in steps)
            self._redo[0].edits, record.edits = record.edits, {}
            self._catch_up(None)
            return []
        entries = [record.add(position, batch) for position, batch in steps]
        calm = min(self._measure_at - self._next.step, record.interval - len(record.segments[-1].entries))
        self._calm = 0 if self._known_rows or record.is_tight or record.is_due(calm) else calm
        return entries

    def _pace(self, taken: int) -> None:
        steps, started = self._timed_from
        self._step_seconds = max(time.perf_counter() - started, 1e-9) / max(self._steps - steps, 1)
        self._record.pace(self._snapshot_seconds, self._step_seconds)
        if self.run.can_queue:
            self._record.pace_quick_steps(self._step_seconds, self._steps - taken)

    def after(self, entries: Sequence[Entry], results: Results) -> None:
        """Getting a result waits for the device, so where steps run ahead that is done for several at once."""
        self._unseen.append((entries, results))
        recovers, replays = self.setup.options.recovers, self._record.snapshots
        if recovers or not (replays and self.run.runs_ahead):
            self._look()
        elif len(self._unseen) >= _LOOK_EVERY_IF_AHEAD:
            self._look(but=1)  # the device keeps a step to work on
        if recovers and replays and self.setup.exposes_weights and not self.run.seems_finite(self._weights):
            self.check()

    def failed(self, entries: Sequence[Entry], error: StepFailed) -> None:
        rewinds = self.status.rewinds
        self._look()
        if self.status.rewinds == rewinds:
            self._diverge(Symptom(Alarm.ERROR, entries[-1], error=error))

    def abandon(self, entries: Sequence[Entry]) -> None:
        self._record.forget(entries)
        self._steps, self._known = self._steps - len(entries), None

    def edited(self, indices: Sequence[int]) -> None:
        if not self._record.segments:
            return
        if set(indices).isdisjoint(self.run.frozen):
            self._record.edits.update(self.run.read(indices))
            self._unchecked = True
            return
        self.check()  # no snapshot has the old value, so the record begins again
        self._record.segments.clear()
        self._record.edits, self._calm = {}, 0

    def check(self) -> None:
        self._look()
        if self._unchecked and not self.status.off:
            self._unchecked = False
            self._diverge(self._detector.at_check(self.context, self._upcoming()))

    def validated(self, run: Run, entries: Sequence[Entry], results: Results) -> Optional[List[Batch]]:
        context, recovers = self.context._replace(run=run), self.setup.options.recovers
        self._validation_is_reported &= recovers or bool(entries[0].position.batch)
        try:
            for entry, result in zip(entries, results()):
                entry.result = result
            symptoms = list(filter(None, (self._detector.in_validation(context, entry) for entry in entries)))[:1]
        except StepFailed as error:
            symptoms = [Symptom(Alarm.ERROR, entry, error=error) for entry in entries]
        if not symptoms:
            return None
        if self.setup.mode != "validation":  # no snapshot has seen this state
            state = run.read(range(len(run.variables)))
            context.scanner.accept_as_given(state)
            symptoms = [Symptom(Alarm.START, symptoms[0].entry)] if context.scanner.findings(state) else symptoms
        if not self._validation_is_reported or symptoms[0].error:
            self._validation_is_reported = True  # if only its running mean is bad, once is enough too
            verdicts = (self._diagnose(context, symptom, self.setup.mode) for symptom in symptoms)
            verdict = next((each for each in verdicts if isinstance(each, Verdict)), None)
            if not verdict:
                return None
            if verdict.report.cause == cause.RUNAWAY and self._record.snapshots and context.entries:
                self._diverge(Symptom(Alarm.BLOW_UP, context.entries[-1]))  # validation was only the first to show it
                self._validation_is_reported = False
            elif self.setup.only_warns or recovers:  # bad data here does the model no harm
                finding = dataclasses.replace(verdict.report.as_finding(), message=text.headline(verdict.report))
                self.setup.reporter.warn_once(finding, self.setup.mode)
            elif not self._policy.decide(run, verdict, symptoms[0].error):
                self.status.stopped = self.status.off = True
        if not recovers or run.cannot_replay or self.setup.mode == "predict":
            return None
        with run.diagnosing():
            return [part for entry in entries for part in rows.sound_part(context, entry.batch)]

    def finish(self, alone: bool) -> None:
        self.check()
        if self.context.entries and not self.status.off:
            self._diverge(self._detector.at_end(self.context.entries[-1]))
        if not alone and not self.status.off:
            self._policy.require_progress(self._steps)
        self._policy.summarize()

    def sound_snapshot(self) -> Optional[State]:
        segments = self._record.segments
        return segments[-1].state if segments and self.context.scanner.is_damaged_now() else None

    def release(self) -> None:
        self._record.segments.clear()
        self._skipped.clear()
        self._snapshots.close()

    def _upcoming(self, batch: Batch = None) -> Entry:
        return Entry(self._next, batch, self._record.edits)

    def _snapshot(self, batch: Batch) -> None:
        record, run, scanner = self._record, self.run, self.context.scanner
        self._look()
        if self.status.stopped:
            return
        growing_since = self._detector.note_growth()
        if run.on_accelerator and growing_since is None:
            record.keep_one()  # the copy in host memory would be a third
        started, is_first = time.perf_counter(), not record.segments
        if is_first:
            self._snapshots.begin()
        state = self._snapshots.read()
        if is_first:
            scanner.accept_as_given(state)
            if not record.snapshots:
                self.setup.reporter.warn_of_detection_only(run.cannot_replay or record.shortfall, not run.cannot_replay)
        self._weights = tuple(index for index in scanner.watched(state) if not run.variables[index].role.is_slot)
        symptom = self._detector.at_snapshot(self.context, self._upcoming(batch), state)
        if symptom:
            del state
            self._diverge(symptom)
            return  # a recovery has begun a segment of its own, and otherwise the next step tries again
        record.begin(state, growing_since)
        self._snapshot_seconds = time.perf_counter() - started
        self._known = len(run.variables)

    def _look(self, but: int = 0) -> None:
        unseen, self._unseen = self._unseen, []
        latest = [unseen.pop() for _ in range(but)]
        rewinds = self.status.rewinds
        for entries, results in unseen:
            for entry, result in zip(entries, results()):
                self._look_at(entry, result)
                if self.status.rewinds != rewinds:  # the rest were undone, and taken again if the run goes on
                    return
                if self.run.on_accelerator:
                    entry.batch = self.run.on_host(entry.batch)
        self._unseen = latest
        self._record.release_batches()

    def _look_at(self, entry: Entry, result: StepResult) -> None:
        entry.result = result
        self._diverge(self._detector.at_step(self.context, entry, self._upcoming))

    def _diagnose(self, context: Context, symptom: Symptom, mode: str) -> Union[Verdict, Dismissal]:
        options, reporter, causes = self.setup.options, self.setup.reporter, self._detector.causes
        reporter.warn_of_side_effects(context.run)
        with signals.deferred() as waiting:
            request = Request(
                Clock(options.time_budget, lambda: bool(waiting)),
                options.recovers and mode == "train",
                mode,
                causes,
                options.skip == ROWS,
            )
            try:
                return diagnose(context, symptom, request)
            except Exception as error:
                reporter.fault(error, "there is no diagnosis")
                return (
                    Dismissal() if symptom.error or cause.NOT_REPRODUCED not in causes else plain_verdict(symptom, mode)
                )

    def _diverge(self, symptom: Optional[Symptom]) -> None:
        if not symptom:
            return
        verdict, self._calm = self._diagnose(self.context, symptom, "train"), 0
        if isinstance(verdict, Dismissal):
            self.context.scanner.exempt(verdict.masks)
            self._weights = tuple(set(self._weights).difference(verdict.masks))
            if verdict.metrics:
                self.run.treat_as_metrics(verdict.metrics)
            self.status.off |= not self._detector.dismiss(symptom, verdict)
            return
        self.status.rewinds += 1
        resume = self._policy.decide(self.run, verdict, symptom.error)
        if resume:
            self._resume(resume)
        else:
            self.status.stopped = self.status.off = True

    def _resume(self, resume: Resume) -> None:
        """Goes back, and catches up on the recorded batches. One of those may diverge in its turn."""
        record, run, status, step = self._record, self.run, self.status, resume.entry.position.step
        undone = list(itertools.dropwhile(lambda entry: entry is not resume.entry, self.context.entries))
        left_out = [resume.entry, *resume.burst] if resume.skip else []
        self._redo.extendleft(reversed([entry for entry in undone if entry not in left_out]))
        self._skipped.extend(entry.batch for entry in left_out)
        if resume.rows:
            self._known_rows.add(resume.entry.batch, resume.rows)
        self._burst = (
            None if resume.limit is None or not resume.burst else (resume.limit, self.setup.options.patience_span)
        )
        status.returned_to = step if status.returned_to is None else min(step, status.returned_to)
        later_edits = trials.without_weights(run, record.edits)
        run.write(resume.state)
        if resume.tuning != UNTUNED:
            run.adopt(resume.tuning)
        self.context.history.forget_from(step)
        self._detector.restart()
        record.restart(self._snapshots.read(), undone)
        if not self._redoing:
            self._catch_up(resume.entry)
            run.write(later_edits)
            record.edits = later_edits

    def _catch_up(self, first: Optional[Entry]) -> None:
        """Takes the steps that wait.

        The state has the edits of `first` already; without a `first`, it has all of them.
        """
        self._redoing = True
        try:
            while self._redo and not self.status.off:
                old = self._redo.popleft()
                edits = (
                    {} if old is first else old.edits if first is None else trials.without_weights(self.run, old.edits)
                )
                self._record.edits = {**self._record.edits, **edits}
                self.run.write(edits)
                self._take_again(old)
                if not self._redo:
                    self._diverge(self._detector.at_check(self.context, self._upcoming()))
        finally:
            self._redoing = False

    def _take_again(self, old: Entry) -> None:
        """Without the rows that are known to be bad; and not at all if it is one more batch of a burst."""
        run, bad = self.run, self._known_rows.rows_of(old.batch)
        is_all_bad = bad and len(bad) == sum(batches.replica_rows(run.features(old.batch)))
        if is_all_bad or self._is_of_the_burst(old):
            self._policy.skipped += 1
            return
        entry = self._record.add(run.renumbered(old.position), rows.without(run, old.batch, bad) if bad else old.batch)
        try:
            result = run.step(entry.batch)
        except StepFailed as error:
            self._diverge(Symptom(Alarm.ERROR, entry, error=error))
        else:
            self._look_at(entry, result)

    def _is_of_the_burst(self, entry: Entry) -> bool:
        if not self._burst:
            return False
        (limit, left), state = self._burst, self._snapshots.read()
        result = trials.if_sound(self.context, entry.batch, state)
        self.run.write(state)
        is_outlier = left > 0 and result is not None and trials.size_of_loss(result) > limit
        self._burst = (limit, left - 1) if is_outlier else None
        if is_outlier:
            log.warning("tfnan: step %d belongs to the same burst: skipped the batch", entry.position.step)
        return is_outlier
