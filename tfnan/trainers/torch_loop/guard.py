"""The guard around the step function of a PyTorch loop."""

import atexit
import collections.abc
import contextlib
import functools
import inspect
import threading
import weakref
from typing import Any, Callable, List, Mapping, Optional, Sequence, Tuple

import numpy as np
import torch

from tfnan.backends import keras_api, nested
from tfnan.backends.common import features
from tfnan.backends.torch import arrays, owners, saves, torch_internals
from tfnan.backends.torch.distribute.drivers import driver_for
from tfnan.backends.torch.store import Store
from tfnan.backends.torch.tensorboard import writer_for
from tfnan.backends.torch.torch_run import Stepping, TorchRun
from tfnan.diagnosis.batches import Feature, Sparse, values_of
from tfnan.diagnosis.run import Batch, Position, StepFailed
from tfnan.monitor.driver import TAKEN, Driver, checking_saves
from tfnan.monitor.monitor import Setup
from tfnan.monitor.options import Options
from tfnan.monitor.reporter import Reporter
from tfnan.readers.any_vocabulary import as_vocabulary
from tfnan.report.finding import Finding
from tfnan.report.report import Report
from tfnan.trainers.torch_loop.advice import advice_of

DRAWS = "the step draws from an iterator: give it the batch, so that it can be recorded"
_NOTHING: Any = object()


class GuardedStep:
    """Call it as the step itself. Leaving its `with` block, or `close()`, checks the state a last time.

    So does the end of the process, or dropping it. Until then, each save through PyTorch is checked first.

    A call after that, or after a `DivergenceError`, is guarded too: the record starts afresh.

    Attributes:
        reports: a `Report` for each divergence so far.
        warnings: the warnings so far.
        stopped: true once `on_divergence="stop"` has ended training. Later calls do nothing.
    """

    def __init__(
        self,
        step: Callable[..., Any],
        state: Sequence[Any],
        options: Options,
        sizes: Mapping[str, Any],
        log_dir: Optional[str],
    ) -> None:
        self.reports: List[Report] = []
        self.warnings: List[Finding] = []
        self._driver: Optional[Driver] = None
        self._run = run_of(step, state)
        self._run.vocabularies = {name: as_vocabulary(size) for name, size in sizes.items()}
        self._setup = Setup(options, Reporter(options, self.reports, self.warnings, writer_for(log_dir)))
        self._count, self._outputs = 0, _NOTHING

    @property
    def stopped(self) -> bool:
        return bool(self._driver and self._driver.status.stopped)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """What the step returns. For a step that was undone, what the last sound one returned, or else zeros."""
        given, run, driver = (args, kwargs), self._run, self._driver
        if not driver or driver.status.raised:
            driver = self._start(given)
        unguarded = functools.partial(run.stepping.step, given)
        if driver.status.off:
            self._unpatch()
            return self._latest() if driver.status.stopped else unguarded()
        try:
            batch, rows = run.kept(given)
        except Exception as error:
            return driver.step_after_fault(error, unguarded)
        position, self._count = Position(self._count), self._count + 1
        outcome, outputs = driver.step(((position, batch),), functools.partial(run.take, given, rows), unguarded)
        if outcome is TAKEN:
            self._outputs = outputs
            return outputs
        if self._outputs is _NOTHING and outputs is not None:
            self._outputs = nested.copied(_zero, outputs)
        return self._latest()

    def check(self) -> None:
        """Raises, stops or recovers unless the state is sound. Call it before you copy or save weights by hand."""
        if self._driver:
            self._driver.check()

    def close(self) -> None:
        self._end("finish")

    def __enter__(self) -> "GuardedStep":
        return self

    def __exit__(self, kind: Any, *_: Any) -> None:
        self._end("abort" if kind else "finish")

    def __del__(self) -> None:
        """The collector may call this in the middle of another step."""
        if self._driver and self._unpatch.alive:
            is_safe = threading.get_ident() == self._thread and not torch_internals.is_disturbed()
            self._end("abort") if is_safe else atexit.register(self._driver.abort)

    def _latest(self) -> Any:
        return torch.zeros(()) if self._outputs is _NOTHING else self._outputs

    def _start(self, batch: Batch) -> Driver:
        self._end("abort")
        run, alive = self._run, weakref.ref(self)
        if not run.cannot_replay and any(
            isinstance(each, collections.abc.Iterator) for _, each in nested.leaves(batch)
        ):
            run.cannot_replay = DRAWS
        run.reader.is_stale = True
        self._driver = driver_for(run, self._setup)
        models = [each for each in run.store.owners if keras_api.is_a(each, "Model")]
        ways = [*saves.ways_to_save(), *{way for each in models for way in keras_api.ways_to_save(each)}]
        patched = checking_saves(ways, lambda: getattr(alive(), "_driver", None))
        self._unpatch, self._thread = weakref.finalize(self, patched.close), threading.get_ident()
        return self._driver

    def _end(self, how: str) -> None:
        """A guard that has stopped, or has failed, stays so."""
        driver = self._driver
        if driver:
            starts_afresh = not driver.status.off or driver.status.raised
            try:
                getattr(driver, how)()
            finally:
                self._unpatch()
                self._driver = None if starts_afresh and not driver.status.stopped else driver


def run_of(step: Callable[..., Any], state: Any) -> TorchRun:
    """A batch of this run is the pair of `step`'s positional and keyword arguments."""
    given = list(state.values()) if isinstance(state, dict) else state
    listed = [each for each in _flat(given) if each is not None]
    strangers = [each for each in listed if not owners.is_owner(each)]
    if strangers or not listed:
        raise TypeError(
            "state must list modules, optimizers, schedulers, scalers, generators or tensors. "
            f"Received: {strangers or state!r}"
        )
    store = Store(listed, step)
    is_compiled = torch_internals.original_of(step) is not step or any(map(torch_internals.is_compiled, store.owners))
    namer = functools.partial(features.arguments, _parameter_names(step))
    stepping = Stepping(lambda batch: step(*batch[0], **batch[1]), namer, lambda: store.owners, is_compiled=is_compiled)
    run = TorchRun(stepping, store)
    run.advice = advice_of(run)
    return run


def for_replay(
    step: Callable[..., Any], state: Any, layout: Any, stored: Mapping[str, np.ndarray]
) -> Tuple[TorchRun, Batch]:
    """An optimizer makes its slots only in a step, so one is taken and undone. Bad values could end it early."""
    run = run_of(step, state)
    batch = features.rebuilt(layout, functools.partial(arrays.stored_tensor, stored, run.store.device))
    before = run.read()
    harmless = {name: _harmless(each) for name, each in run.features(batch)[0].items()}
    for each in (run.with_features(batch, [harmless]), batch):
        with contextlib.suppress(StepFailed):
            run.step(each)
        run.write(before)
    run.store.shows_absent_as_zeros = True
    return run, batch


def _harmless(feature: Feature) -> Feature:
    """Ones for floats, and zeros for ids."""
    values = values_of(feature)
    filled = np.full(values.shape, values.dtype.kind == "f")
    return feature._replace(values=filled) if isinstance(feature, Sparse) else filled


def _flat(state: Any) -> List[Any]:
    is_sequence = isinstance(state, (list, tuple, collections.abc.Iterator))
    return [each for part in state for each in _flat(part)] if is_sequence else [state]


def _parameter_names(step: Callable[..., Any]) -> List[str]:
    try:
        parameters = inspect.signature(step).parameters.values()
    except (TypeError, ValueError):
        return []
    return [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]


def _zero(_: Any, value: Any) -> Any:
    return torch.zeros_like(value) if torch.is_tensor(value) else 0.0 if isinstance(value, float) else value
