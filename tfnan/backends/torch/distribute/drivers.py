"""The driver of one process, or of one rank of several."""

import contextlib
from typing import Any, Callable, ContextManager, List, Optional, Sequence

import torch.distributed as dist

from tfnan.backends.torch.distribute.cluster_run import ClusterRun, wrappers_of
from tfnan.backends.torch.distribute.link import DONE, TAKE, Link, Rank, answer_of, result_of, sendable, unless_failed
from tfnan.backends.torch.torch_run import SHARDED, TorchRun
from tfnan.checks.state import Role
from tfnan.diagnosis.run import Position, raising
from tfnan.monitor.driver import Driver, Outcome, OwnTurn, Step, Take
from tfnan.monitor.error import DivergenceError
from tfnan.monitor.local_monitor import LocalMonitor
from tfnan.monitor.monitor import Setup, Steps


def is_one_of_several() -> bool:
    return dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1


def driver_for(run: TorchRun, setup: Setup) -> Driver:
    """A step in one of several processes may wait for the others, so it is never taken again alone."""
    if not is_one_of_several():
        return Driver(LocalMonitor(run, setup))
    if wrappers_of(run) or run.cannot_replay == SHARDED:
        return ClusterDriver(run, setup)
    run.cannot_replay = "it is one of several processes, and was not given a DistributedDataParallel in `state`"
    return Driver(LocalMonitor(run, setup))


class ClusterDriver(Driver):
    """Every rank calls `step` together. All else that a driver does concerns its own rank alone."""

    def __init__(self, run: TorchRun, setup: Setup) -> None:
        run.id_check.replaces = not run.stepping.is_compiled  # a rank that raised would leave the others waiting
        self._local, self._rank, self._link = run, Rank(run), Link()
        self._cluster, self._published = ClusterRun(self._rank, self._link), 0
        self._faults: List[Exception] = []  # of tfnan on this rank; rank 0 ends the guard for all
        setup.reporter.writes_files = not dist.get_rank()
        self._leader = LocalMonitor(self._cluster, setup)
        super().__init__(self._leader)

    def step(self, steps: Steps, take: Take, unguarded: Callable[[], Any]) -> Step:
        ((position, batch),) = steps
        self._rank.batches[position.step] = batch
        with OwnTurn(self._local, self._faults.append) as edited:
            by_rank = self._link.gather(sendable(self._faults[0]) if self._faults else list(edited))
            if dist.get_rank():
                return self._follow(take, unguarded)
            self._tell(self._take_in, by_rank)
            return self._lead([(position, self._cluster.shared(batch, position.step))], take, unguarded)

    def step_after_fault(self, error: Exception, unguarded: Callable[[], Any]) -> Any:
        self._faults.append(error)
        return self.step([(Position(-1), None)], lambda: (unguarded(), raising(error)), unguarded).outputs

    def check(self) -> Outcome:
        return Outcome.STOPPED if self.status.stopped else Outcome.TAKEN

    def saving(self) -> ContextManager[None]:  # type: ignore[override]
        return contextlib.nullcontext()

    def finish(self) -> None:
        self.status.off = True

    abort = finish

    def _take_in(self, edited_by_rank: List[Any]) -> None:
        self._cluster.discover()
        self._cluster.edited = self._cluster.indices_of(unless_failed(edited_by_rank))

    def _lead(self, steps: Steps, take: Take, unguarded: Callable[[], Any]) -> Step:
        def plainly() -> Any:
            self._link.tell((TAKE, ()))
            outputs = unguarded()
            self._link.gather(None)
            return outputs

        try:
            step = super().step(steps, lambda: self._cluster.take(take), plainly)
            trained = tuple(
                at for at, each in enumerate(self._cluster.variables) if each.role.is_slot or each.role is Role.WEIGHT
            )
            if step.outcome is Outcome.TAKEN and self._tell(self._cluster.seems_finite, trained) is False:
                step = step._replace(outcome=super().check())
        except DivergenceError as error:
            self._end_step(Outcome.STOPPED, error)
            raise
        self._end_step(step.outcome, None)
        return step

    def _end_step(self, outcome: Outcome, error: Optional[DivergenceError]) -> None:
        reports, self._published = self.reporter.reports[self._published :], len(self.reporter.reports)
        self._link.tell((DONE, (outcome, error, reports, vars(self.status), list(self._cluster.alive))))
        self._forget_all_but(list(self._cluster.alive))

    def _follow(self, take: Take, unguarded: Callable[[], Any]) -> Step:
        outputs = None
        while True:
            method, args = self._link.tell()
            if method == DONE:
                break
            if method == TAKE:
                outputs, results = take()
                self._link.gather(result_of(results))
            else:
                self._link.gather(answer_of(self._rank, method, args))
        outcome, error, reports, status, alive = args
        vars(self.status).update(status)
        self._forget_all_but(alive)
        for report in reports:
            self.reporter.announce(report)
        if error:
            raise error
        return Step(outcome, outputs)

    def _forget_all_but(self, alive: Sequence[int]) -> None:
        self._rank.batches = {} if self.status.off else {number: self._rank.batches[number] for number in alive}
