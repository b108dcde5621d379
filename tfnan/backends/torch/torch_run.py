"""A Run over a Python function that trains on one batch."""

import contextlib
import math
import re
from typing import Any, Callable, ContextManager, Dict, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np
import torch

from tfnan.backends import keras_api, nested
from tfnan.backends.common import features, keras_variables, step_outputs
from tfnan.backends.common.dense_run import DenseRun, rows_of
from tfnan.backends.common.keras_rates import KerasRates, Numbers
from tfnan.backends.common.rates import Rates
from tfnan.backends.common.step_reader import StepReader
from tfnan.backends.torch import arrays, dispatch_trace, kernels, lookups, owners, torch_internals
from tfnan.backends.torch.rates import TorchRates, vectorized
from tfnan.backends.torch.store import Store, is_sharded
from tfnan.diagnosis.run import UNTUNED, Batch, Results, StepFailed, StepResult, Tracer, Tuning, raising
from tfnan.diagnosis.trace.trace import Trace

SHARDED = "the state is sharded, so no one process can copy it or take a step alone"

_BAD_ID = re.compile(r"out of (bounds|range)|Class values must be", re.IGNORECASE)
_BAD_NUMBER = re.compile(r"\b(nans?|inf|non-finite|not finite)\b|should be between 0 and 1", re.IGNORECASE)
_NUMBERS = Numbers(
    lambda variable: keras_api.variable_inside(variable).item(),
    lambda variable: arrays.held(keras_api.variable_inside(variable)),
    lambda variable, number: variable.assign(number),
)


class Stepping(NamedTuple):
    """How a run takes its steps. `trackers` are the Keras metrics whose means `step` returns."""

    step: Callable[[Batch], Any]
    namer: features.Namer
    owners: Callable[[], Sequence[Any]]
    trackers: Optional[Callable[[], Sequence[Any]]] = None
    mode: str = "train"  # or "test" or "predict"
    is_compiled: bool = False  # in part or as a whole


class TorchRun(DenseRun):
    def __init__(self, stepping: Stepping, store: Store) -> None:
        rates = _rates_of(store, stepping.mode == "train")
        reader = StepReader(rates, _NUMBERS.get, stepping.trackers)
        super().__init__(store, arrays.ARRAYS, stepping.namer, rates, reader)
        self.store, self.stepping = store, stepping
        self.tracer = Tracer(dispatch_trace.OPS, self._trace, kernels.rerun)
        layers = [] if stepping.is_compiled else [each for _, each in owners.module_paths(store.owners)]
        self.id_check = lookups.IdCheck(layers, store.on_accelerator and not stepping.is_compiled)
        self.cannot_replay = _why_no_replay(store)

    def kept(self, batch: Batch) -> Tuple[Batch, int]:
        """A copy for the record, since a loop or its step may write to the tensors, and its number of rows."""
        is_call = type(batch) is tuple and len(batch) == 2 and type(batch[1]) is dict and not batch[1]
        parts = batch[0] if is_call else batch
        if type(parts) in (tuple, list) and parts:  # the walk below would cost a small model a tenth of its step
            usual = []
            for each in parts:
                if type(each) is not torch.Tensor or each.requires_grad:
                    break
                usual.append(each.clone())
            else:
                first = usual[0].shape
                rows = first[0] if first and len(usual) <= 2 else rows_of([each.shape for each in usual])
                return (tuple(usual), {}) if is_call else type(parts)(usual), rows
        copies: Dict[int, Any] = {}

        def keep(_: Any, leaf: Any) -> Any:
            if id(leaf) not in copies and arrays.is_feature(leaf):
                copies[id(leaf)] = _copy(leaf)
            return copies.get(id(leaf), leaf)

        return nested.copied(keep, batch), rows_of([each.shape for each in copies.values()])

    def take(self, batch: Batch, rows: int) -> Tuple[Any, Results]:
        """The real step: what it returns, and a way to read it later."""
        seen: List[lookups.Extremes] = []
        trains, self.is_suspect = self.stepping.mode == "train", True
        try:
            start, rate = self.reader.begin(), self.rates.upcoming()
            if trains:
                self.store.before_step()
        except Exception as error:
            return self.stepping.step(batch), raising(error)
        try:
            outputs = self._call(batch, UNTUNED, seen)
        except BaseException:
            with contextlib.suppress(Exception):  # the step's own error comes first
                if trains:
                    self.store.after_step()
            raise
        try:
            has_grown = trains and self.store.after_step()
            if self.id_check.steps_to_watch:
                self.id_check.note(seen)
            numbers = self._numbers(outputs)
            read = self.reader.end(start, numbers, (rows,), (rate,))
            self.is_suspect = has_grown or not (self.on_accelerator or self._is_usual(numbers, rate, seen))
        except Exception as error:
            return outputs, raising(error)
        return outputs, (lambda: [_with_ids(read()[0], seen)]) if seen else read

    def step(self, batch: Batch, tuning: Tuning = UNTUNED, once: bool = False) -> StepResult:
        seen: List[lookups.Extremes] = []
        is_eager = self.stepping.is_compiled and (once or self.rates.with_adopted(tuning) != UNTUNED)
        with self.aside(), self._grad_mode(), torch_internals.uncompiled() if is_eager else contextlib.nullcontext():
            start, rate, (batch, rows) = self.reader.begin(), self.rates.exact(tuning), self.kept(batch)
            try:
                outputs = self._call(batch, tuning, seen)
            finally:
                self.store.after_replay()
            (result,) = self.reader.end(start, self._numbers(outputs), [rows], [rate])()
        bad_ids, is_refused = lookups.out_of_range(seen)
        if is_refused:
            raise StepFailed(IndexError("an id is out of range"))
        return result._replace(bad_ids=bad_ids)

    def size_of(self, batch: Batch) -> int:
        return sum(map(arrays.bytes_of, self.tensors(batch).values()))

    def diagnosing(self) -> ContextManager[None]:
        return torch.inference_mode(False)

    def recompiled(self) -> ContextManager[None]:
        """Python runs the code as it is now, and `torch.compile` notices by itself what has changed."""
        return contextlib.nullcontext()

    def global_step(self) -> Optional[int]:
        return self.rates.global_step() if isinstance(self.rates, KerasRates) else None

    def _is_usual(self, numbers: Dict[str, Any], rate: Optional[float], seen: Sequence[lookups.Extremes]) -> bool:
        """The numbers and the rate are finite, the ids are in range, and the loss scale is far from a collapse."""
        if not (math.isfinite(sum(map(float, numbers.values()))) and 0 <= (rate or 0) < math.inf):
            return False
        scale = self.rates.has_scale and self.rates.scale()
        return not (seen and lookups.out_of_range(seen)[0]) and (not scale or float(scale[0]) > 1)

    def _grad_mode(self) -> ContextManager[Any]:
        """A check or a save may come from within `no_grad` or `inference_mode`."""
        stack = contextlib.ExitStack()
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.set_grad_enabled(self.stepping.mode == "train"))
        return stack

    def _call(self, batch: Batch, tuning: Tuning, seen: Optional[List[lookups.Extremes]]) -> Any:
        is_tuned = self.rates.adopted is not UNTUNED or tuning is not UNTUNED
        checks = seen is not None and (self.id_check.replaces or self.id_check.steps_to_watch)
        try:
            if not is_tuned and not checks:
                return self.stepping.step(batch)
            with contextlib.ExitStack() as stack:
                if is_tuned and self.rates.with_adopted(tuning) != UNTUNED:
                    stack.enter_context(self.rates.tuned(tuning))
                if checks:
                    stack.enter_context(self.id_check.watching(seen))  # type: ignore[arg-type]
                return self.stepping.step(batch)
        except (IndexError, RuntimeError, ValueError, AssertionError, FloatingPointError) as error:
            is_numerics_check = bool(_BAD_NUMBER.search(str(error))) or isinstance(error, torch.linalg.LinAlgError)
            if is_numerics_check or _BAD_ID.search(str(error)):
                raise StepFailed(error, is_numerics_check and not _BAD_ID.search(str(error))) from None
            raise

    def _numbers(self, outputs: Any) -> Dict[str, Any]:
        if self.stepping.mode == "predict":
            highest = [each.detach().max().float() for each in _float_leaves(outputs) if each.numel()]
            worst = torch.stack(highest).max() if highest else torch.zeros(())
            return {"output": arrays.held(torch.where(worst < math.inf, 0.0, worst))}
        if type(outputs) is torch.Tensor and outputs.is_floating_point():
            return {"loss": arrays.held(outputs)}
        return {name: arrays.held(each) for name, each in step_outputs.scalars(outputs, arrays.is_float).items()}

    def _trace(self, batch: Batch, trace: Trace) -> None:
        def step() -> dispatch_trace.Returned:
            outputs = self._call(batch, UNTUNED, None)
            if self.stepping.mode == "predict":
                return _float_leaves(outputs), {}
            return self.reader.losses(step_outputs.scalars(outputs, arrays.is_float))

        layers = {id(module): path for path, module in owners.module_paths(self.store.owners)}
        with self.aside(), self._grad_mode():
            batch, _ = self.kept(batch)
            try:
                dispatch_trace.DispatchTracer(trace, self.store, layers).run(step, self.tensors(batch))
            finally:
                self.store.after_replay()


def _rates_of(store: Store, trains: bool) -> Rates:
    of_keras = keras_variables.optimizers_of(store.owners) if trains else []
    return KerasRates(of_keras, _NUMBERS, vectorized) if of_keras or not trains else TorchRates(store)


def _why_no_replay(store: Store) -> Optional[str]:
    engines = ("FullyShardedDataParallel", "FSDPModule", "DeepSpeedEngine", "ZeroRedundancyOptimizer")
    if any(map(is_sharded, store.tensors().values())) or any(keras_api.is_a(each, *engines) for each in store.owners):
        return SHARDED
    if any(isinstance(each, torch.optim.LBFGS) for each in store.optimizers):
        return "LBFGS keeps a history that cannot be put back"
    return None


def _copy(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.copy()
    return value.detach().clone().requires_grad_() if value.requires_grad else value.clone()


def _float_leaves(outputs: Any) -> List[torch.Tensor]:
    return [each for _, each in nested.leaves(outputs) if torch.is_tensor(each) and each.is_floating_point()]


def _with_ids(result: StepResult, seen: Sequence[lookups.Extremes]) -> StepResult:
    """A step that got through only because its ids were replaced has no loss."""
    bad_ids, is_refused = lookups.out_of_range(seen)
    if not is_refused:
        return result._replace(bad_ids=bad_ids)
    return result._replace(losses=dict.fromkeys(result.losses or ["loss"], math.nan), loss=None, bad_ids=bad_ids)
