"""Takes a step for any trainer: one order of calls, and one way to handle each kind of error."""

import contextlib
import enum
import threading
import weakref
from typing import Any, Callable, Iterable, Iterator, List, NamedTuple, Optional, Sequence, Tuple

from tfnan.diagnosis import replay
from tfnan.diagnosis.context import Entry
from tfnan.diagnosis.run import Results, Run, StepFailed, raising
from tfnan.monitor import patches
from tfnan.monitor.error import DivergenceError
from tfnan.monitor.monitor import Monitor, Queue, Steps
from tfnan.monitor.reporter import log

Take = Callable[[], Tuple[Any, Results]]  # takes the real steps, and gives what they return; it may raise StepFailed

_SECONDS_TO_WAIT = 600  # a save that the step itself waits for would otherwise wait for ever


class Outcome(enum.Enum):
    TAKEN, UNDONE, STOPPED = range(3)


TAKEN = Outcome.TAKEN  # for each step, since looking a member up runs Python code


class Step(NamedTuple):
    outcome: Outcome
    outputs: Any = None  # of a step that ran to its end, even if it was undone


class OwnTurn:
    """`run.own_turn()`, whose faults go to `on_fault`. It then gives no variables."""

    def __init__(self, run: Run, on_fault: Callable[[Exception], None]) -> None:
        self._run, self._on_fault = run, on_fault
        self._turn: Any = None

    def __enter__(self) -> Sequence[int]:
        try:
            turn = self._run.own_turn()
            edited, self._turn = turn.__enter__(), turn
            return edited
        except Exception as error:
            self._on_fault(error)
            return ()

    def __exit__(self, *raised: Any) -> None:
        try:
            if self._turn:
                self._turn.__exit__(*raised)
        except Exception as error:
            self._on_fault(error)


class Driver:
    """Raises DivergenceError and the step's own errors. A fault inside tfnan turns the guard off, with a warning.

    `unguarded` takes the same steps as `take` does, with nothing of the guard.

    A step drives the guard's code out of the CPU's caches, where it runs several times slower. So while the monitor has
    room, steps are only queued, and it gets them all at its next turn.
    """

    def __init__(self, monitor: Monitor) -> None:
        self.run, self.status, self.reporter = monitor.run, monitor.status, monitor.setup.reporter
        self._monitor, self._lock = monitor, threading.RLock()
        self._thread, self._is_busy = threading.get_ident(), False
        self._queue: Queue = []
        self._last_queued: List[Entry] = []
        self._room = 0
        weakref.finalize(self, _abort_at_exit, weakref.ref(self))

    def step(self, steps: Steps, take: Take, unguarded: Callable[[], Any]) -> Step:
        with self._lock:
            room = self._room - len(steps)
            try:
                is_queued = room >= 0 and self.run.is_untouched()
            except Exception as error:
                return Step(TAKEN, self.step_after_fault(error, unguarded))
            if is_queued:
                self._room, self._is_busy, self._thread = 0, True, threading.get_ident()
                try:
                    outputs, results = take()
                    if not self.run.is_suspect:
                        self._queue.append((steps, results))
                        self._room = room
                        return Step(TAKEN, outputs)
                    take = lambda: (outputs, results)  # noqa: E731
                except BaseException as error:
                    take = raising(error)
                finally:
                    self._is_busy = False
                self._queue.append((steps, None))
        if is_queued:
            return self._turn(lambda: self._take(self._last_queued, take))
        return self._turn(self._step, steps, take, unguarded)

    def validate(self, run: Run, steps: Steps, take: Take) -> Step:
        """Steps of validation, which `run` takes. Once undone, its metrics are those without the bad rows."""
        return self._turn(self._validate, run, steps, take)

    def check(self) -> Outcome:
        """Makes sure of a sound state. It says what became of the steps so far."""
        rewinds = self.status.rewinds
        self._turn(self._tell, self._monitor.check)
        return self._outcome(rewinds)

    def finish(self) -> None:
        """At the end of training."""
        self._turn(self._tell, self._monitor.finish, False)
        self._end()

    def abort(self) -> None:
        """At any other end. Damage is logged and not raised, so that the user's own error comes through."""
        try:
            self._turn(self._tell, self._monitor.finish, True)
        except DivergenceError as error:
            log.error("tfnan: the run had diverged before it ended:\n%s", error)
        self._end()

    def give_up(self, error: Exception) -> None:
        self._monitor.give_up(error)
        self._end()

    def step_after_fault(self, error: Exception, unguarded: Callable[[], Any]) -> Any:
        """In the place of `step`, where tfnan has failed to get ready for it."""
        self.give_up(error)
        return unguarded()

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        """Around a save. In another thread, or a signal handler within a step, a snapshot replaces ruined state."""
        if threading.get_ident() == self._thread and not self._is_busy:
            self.check()
            yield
            return
        with contextlib.ExitStack() as stack:
            if self._lock.acquire(timeout=_SECONDS_TO_WAIT):
                stack.callback(self._lock.release)
                snapshot = self._tell(self._monitor.sound_snapshot)
                if snapshot:
                    log.warning("tfnan: the state is not finite, so this save gets the last sound snapshot")
                    stack.callback(self.run.write, self.run.read(snapshot))
                    self.run.write(snapshot)
            yield

    def _end(self) -> None:
        self.status.off, self._room = True, 0
        self._queue, self._last_queued = [], []
        self._monitor.release()

    def _turn(self, act: Callable[..., Any], *args: Any) -> Any:
        """The user's `on_report` is called once the turn is over, so that it may save from any thread."""
        self.reporter.holds += 1
        try:
            with self._lock, contextlib.nullcontext(()) if self._is_busy else OwnTurn(self.run, self.give_up) as edited:
                was_busy, self._is_busy, self._thread, self._room = self._is_busy, True, threading.get_ident(), 0
                try:
                    if self._queue:
                        queue, self._queue = self._queue, []
                        self._last_queued = self._tell(self._monitor.queued, queue)
                    if edited:
                        self._tell(self._monitor.edited, edited)
                    done = act(*args)
                    if self.run.can_queue and not was_busy:
                        self._room = self._tell(self._monitor.room) or 0
                    return done
                finally:
                    self._is_busy = was_busy
        except DivergenceError as error:
            raise error.with_traceback(None) from error.__cause__  # our own frames would only bury the report
        finally:
            if self.status.off:
                self._monitor.release()
            self.reporter.holds -= 1
            self.reporter.deliver()

    def _step(self, steps: Steps, take: Take, unguarded: Callable[[], Any]) -> Step:
        entries, status = self._tell(self._monitor.before, steps), self.status
        if status.off:
            return Step(Outcome.STOPPED) if status.stopped else Step(Outcome.TAKEN, unguarded())
        if not entries:
            return Step(Outcome.UNDONE)
        return self._take(entries, take)

    def _take(self, entries: Sequence[Entry], take: Take) -> Step:
        monitor, rewinds = self._monitor, self.status.rewinds
        try:
            outputs, results = take()
        except StepFailed as error:
            failed = error
        except BaseException:
            self._tell(monitor.abandon, entries)  # the trainer may catch it and go on
            raise
        else:
            self._tell(monitor.after, entries, results)
            return Step(self._outcome(rewinds), outputs)
        self._tell(monitor.failed, entries, failed)
        if self._outcome(rewinds) is not Outcome.TAKEN:
            return Step(self._outcome(rewinds))
        self._tell(monitor.abandon, entries)
        raise failed.error

    def _validate(self, run: Run, steps: Steps, take: Take) -> Step:
        means = replay.read_metrics(run) if self._monitor.setup.options.recovers else {}
        failed: Optional[StepFailed] = None
        try:
            outputs, results = take()
        except StepFailed as error:
            outputs, results, failed = None, raising(error), error
        instead = self._tell(self._monitor.validated, run, [Entry(*step, {}) for step in steps], results)
        if self.status.stopped:
            return Step(Outcome.STOPPED)
        if instead is None:
            if failed:
                raise failed.error
            return Step(Outcome.TAKEN, outputs)
        self._tell(_count_again, run, means, instead)
        return Step(Outcome.UNDONE)

    def _outcome(self, rewinds: int) -> Outcome:
        return (
            Outcome.STOPPED
            if self.status.stopped
            else Outcome.UNDONE
            if self.status.rewinds > rewinds
            else Outcome.TAKEN
        )

    def _tell(self, method: Callable[..., Any], *args: Any) -> Any:
        """None if the guard is off, or goes off."""
        try:
            return None if self.status.off else method(*args)
        except DivergenceError:
            self.status.off = self.status.raised = True
            raise
        except Exception as error:
            self.give_up(error)
            return None


def checking_saves(ways: Iterable[Tuple[Any, str]], current: Callable[[], Optional[Driver]]) -> contextlib.ExitStack:
    """From now until the result is closed, these functions save only what the `current` driver has found sound."""

    def checked(save: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        driver = current()
        with driver.saving() if driver else contextlib.nullcontext():
            return save(*args, **kwargs)

    stack = contextlib.ExitStack()
    stack.enter_context(patches.Patches(ways, checked))
    return stack


def _abort_at_exit(alive: Callable[[], Optional[Driver]]) -> None:
    driver = alive()
    if driver and not driver.status.off:
        driver.abort()


def _count_again(run: Run, means: dict, batches: Sequence[Any]) -> None:
    run.write(means)
    for batch in batches:
        run.step(batch, once=True)
