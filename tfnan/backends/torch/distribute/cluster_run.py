"""All ranks as one Run, on rank 0."""

import contextlib
import dataclasses
import functools
import math
import weakref
from typing import Any, ContextManager, Dict, Iterable, Iterator, List, NamedTuple, Optional, Sequence, Tuple

import torch.distributed as dist

from tfnan.backends import keras_api
from tfnan.backends.torch.distribute.link import TAKE, Link, Rank, answer_of, result_of, unless_failed
from tfnan.backends.torch.torch_run import TorchRun
from tfnan.checks.state import Role
from tfnan.diagnosis import batches
from tfnan.diagnosis.batches import Features
from tfnan.diagnosis.run import UNTUNED, Batch, Results, Run, State, StepFailed, StepResult, Tuning, Untried
from tfnan.diagnosis.trace.trace import Trace
from tfnan.monitor.driver import Take
from tfnan.report.report import Report


def wrappers_of(run: TorchRun) -> List[Any]:
    modules = [each for owner in run.store.owners for each in getattr(owner, "modules", tuple)()]
    return [each for each in modules if keras_api.is_a(each, "DistributedDataParallel")]


class Shared:
    """A global batch: rank 0's own share, and the number under which the other ranks keep theirs."""

    def __init__(self, own: Batch, number: int, features: Optional[List[Features]] = None) -> None:
        self.own, self.number, self.features = own, number, features


class _Place(NamedTuple):
    rank: int
    local: int


class ClusterRun(Run):
    """Weights and slots are one variable each; the rest have one for each rank."""

    def __init__(self, rank: Rank, link: Link) -> None:
        self._rank, self._link, self._local = rank, link, rank.run
        self.variables, self.first_values, self.frozen = [], {}, set()
        self._places: List[_Place] = []
        self._indices: Dict[_Place, int] = {}
        self.alive: weakref.WeakValueDictionary[int, Shared] = weakref.WeakValueDictionary()
        self.edited: List[int] = []
        self.advice = self._local.advice._replace(annotate=_with_ranks)
        self.vocabularies, self._trials = self._local.vocabularies, 0
        self.cannot_replay = self._local.cannot_replay
        self.tracer = None if self.cannot_replay else self._local.tracer._replace(run=self._trace)  # type: ignore[union-attr]
        self.discover()

    def discover(self) -> None:
        """The ranks run the same code, so they find the same variables in the same order."""
        local = self._local
        for at in range(len({each.local for each in self._places}), len(local.variables)):
            variable = local.variables[at]
            is_shared = variable.role is Role.WEIGHT or at in local.frozen or local.store.cells[at].is_slot
            for rank in range(1 if is_shared else dist.get_world_size()):
                index = self._indices[_Place(rank, at)] = len(self._places)
                self._places.append(_Place(rank, at))
                self.variables.append(variable._replace(name=f"rank {rank}/{variable.name}") if rank else variable)  # type: ignore[attr-defined]
                if at in local.first_values:
                    self.first_values[index] = local.first_values[at]  # type: ignore[index]
        self.frozen = {self._indices[_Place(0, at)] for at in local.frozen}

    def indices_of(self, by_rank: Sequence[Sequence[int]]) -> List[int]:
        places = [_Place(rank, at) for rank, each in enumerate(by_rank) for at in each]
        return [self._indices[each] for each in places if each in self._indices]

    def shared(self, own: Batch, number: int) -> Shared:
        batch = self.alive[number] = Shared(own, number)
        return batch

    def read(self, indices: Optional[Iterable[int]] = None) -> State:
        chosen = [at for at in range(len(self._places)) if at not in self.frozen] if indices is None else list(indices)
        places = [self._places[index] for index in chosen]
        remote = sorted({each.local for each in places if each.rank})
        states = self._ask("read", remote) if remote else [{}]
        states[0] = self._local.read([each.local for each in places if not each.rank])
        return {index: states[each.rank][each.local] for index, each in zip(chosen, places)}

    def write(self, state: State) -> None:
        is_whole = len(state) >= len(self._places) - len(self.frozen) - len(self.first_values)
        states: List[State] = [{} for _ in range(dist.get_world_size())]
        shared: State = {}
        for index, value in ({**self.first_values, **state} if is_whole and len(state) > 1 else state).items():
            rank, at = self._places[index]
            (states[rank] if _Place(1, at) in self._indices else shared)[at] = value
        if state:
            self._ask("write", states, shared)

    def seems_finite(self, indices: Tuple[int, ...]) -> bool:
        return self._local.seems_finite(tuple(self._places[at].local for at in indices if not self._places[at].rank))

    def take(self, take: Take) -> Tuple[Any, Results]:
        self._link.tell((TAKE, ()))
        outputs, results = take()
        answers = self._link.gather(result_of(results))
        return outputs, functools.partial(self._results, answers)

    def step(self, batch: Shared, tuning: Tuning = UNTUNED, once: bool = False) -> StepResult:
        answers = self._ask("step", batch.number, tuning, once)
        self.discover()
        for each in answers:
            if not isinstance(each, StepResult):
                raise StepFailed(*each)
        return _joined(answers)

    def features(self, batch: Shared) -> List[Features]:
        batch.features = batch.features or self._ask("features", batch.number)
        return batch.features

    def with_features(self, batch: Shared, features: List[Features]) -> Shared:
        """A rank with no rows would make a NaN loss, so it gets those of rank 0."""
        features = [each if rows else features[0] for each, rows in zip(features, batches.replica_rows(features))]
        self._trials -= 1
        self._ask("keep", self._trials, batch.number, features)
        return self.shared(self._rank.batches[self._trials], self._trials)

    def size_of(self, batch: Shared) -> int:
        return self._local.size_of(batch.own)

    def layout(self, batch: Shared) -> Any:
        return self._local.layout(batch.own)

    @contextlib.contextmanager
    def own_turn(self) -> Iterator[Sequence[int]]:
        edited, self.edited = self.edited, []
        yield edited

    def recompiled(self) -> ContextManager[None]:
        raise Untried("a change to the code cannot be made on the other ranks")

    def adopt(self, tuning: Tuning) -> None:
        self._ask("adopt", tuning)

    def _ask(self, method: str, *args: Any) -> List[Any]:
        self._link.tell((method, args))
        answers = self._link.gather(answer_of(self._rank, method, args))
        return unless_failed(answers)

    def _results(self, answers: List[Any]) -> List[StepResult]:
        """The monitor asks for them at once, since a cluster never runs ahead."""
        self.discover()
        return [_joined(unless_failed(answers))]

    def _trace(self, batch: Shared, trace: Trace) -> None:
        """Rank 0 traces by itself, with their own variables, the share of the first rank that comes to harm."""
        state, features = self.read(), self.features(batch)

        def trace_share(rank: int, into: Trace) -> None:
            own = {self._places[at].local: value for at, value in state.items() if self._places[at].rank in (0, rank)}
            self._local.write(own)
            into.replica = into.first_share = rank
            with contextlib.ExitStack() as stack:
                for wrapper in wrappers_of(self._local):
                    stack.enter_context(_alone(wrapper))
                self._local.tracer.run(self._local.with_features(batch.own, [features[rank]]), into)  # type: ignore[union-attr]

        def is_harmed(rank: int) -> bool:
            probe = Trace(trace.reader)
            with contextlib.suppress(StepFailed):
                trace_share(rank, probe)
            weights = [at for at in probe.damage if self._local.variables[at].role is Role.WEIGHT]
            return bool(probe.bad_ids or probe.lineage(probe.losses) or weights)

        rank = next(filter(is_harmed, range(len(features))), 0)
        try:
            trace_share(rank, trace)
        finally:
            renumbered = {at: self.indices_of([[at]])[0] for at in range(len(self._local.variables))}
            trace.variables = {key: (renumbered[at], value) for key, (at, value) in trace.variables.items()}
            trace.damage = {renumbered[at]: each for at, each in trace.damage.items()}


@contextlib.contextmanager
def _alone(wrapper: Any) -> Iterator[None]:
    """The module inside is called directly, so nothing is sent, and the gradients are this share's own."""
    with keras_api.replaced(vars(wrapper), "forward", wrapper.module.__call__), wrapper.no_sync():
        yield


def _joined(results: Sequence[StepResult]) -> StepResult:
    """The mean over the ranks, as DistributedDataParallel takes it of the gradients."""

    def mean(numbers: Sequence[float]) -> float:
        return sum(numbers) / len(numbers)

    first, own = results[0], [each.loss for each in results if each.loss is not None]
    return first._replace(
        losses={name: mean([each.losses.get(name, 0.0) for each in results]) for one in results for name in one.losses},
        loss=mean(own) if len(own) == len(results) else math.nan if not all(each.finite for each in results) else None,
        empty=any(each.empty for each in results),
        bad_ids=tuple(found for each in results for found in each.bad_ids),
    )


def _with_ranks(report: Report) -> Report:
    return dataclasses.replace(report, details={**report.details, "ranks": list(report.replicas)})
