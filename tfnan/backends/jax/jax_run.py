"""A Run over the step of a Keras model on JAX: a pure function of a state and a batch."""

import contextlib
import functools
import math
from typing import Any, Callable, Dict, Hashable, Iterator, List, NamedTuple, Optional, Sequence, Tuple

import jax
import jax.numpy as jnp
import numpy as np

from tfnan.backends.common import features, keras_variables, step_outputs
from tfnan.backends.common.dense_run import DenseRun, rows_of
from tfnan.backends.common.keras_rates import KerasRates, Numbers, Schedule
from tfnan.backends.common.pure_ops import Recorder
from tfnan.backends.common.step_reader import Start, StepReader
from tfnan.backends.jax import arrays, jaxpr_trace, op_sites
from tfnan.backends.jax.lookups import IdCheck
from tfnan.backends.jax.store import Groups, Store
from tfnan.checks.state import Role
from tfnan.diagnosis.run import UNTUNED, Batch, Results, StepResult, Tracer, Tuning, raising
from tfnan.diagnosis.trace.trace import Trace

StepFunction = Callable[[Groups, Batch], Tuple[Any, Groups]]

_MOST_SHAPES, _LEAST_FROZEN = 1000, 4096


class Stepping(NamedTuple):
    """`step` is the model's own. `fresh` gives the same step, not yet traced."""

    model: Any
    mode: str  # "train", "test" or "predict"
    step: StepFunction
    fresh: Callable[[], StepFunction]

    def owners(self) -> List[Any]:
        return [self.model]


class Slice(NamedTuple):
    """One of the batches that Keras has stacked for `steps_per_execution`. It is cut out only if it is needed."""

    stacked: Any
    at: int


class _Shape(NamedTuple):
    rows: int
    id_check: Optional[IdCheck]


class JaxRun(DenseRun):
    rates: KerasRates

    def __init__(self, stepping: Stepping, store: Store) -> None:
        model, trains = stepping.model, stepping.mode == "train"
        numbers = Numbers(
            lambda variable: np.asarray(store.value_of(variable)).item(),
            lambda variable: jnp.copy(store.value_of(variable)),
            store.assign,
        )
        rates = KerasRates(keras_variables.optimizers_of([model.optimizer]) if trains else [], numbers, vectorized)
        trackers = None if stepping.mode == "predict" else lambda: model.metrics
        super().__init__(store, arrays.ARRAYS, features.keras_parts, rates, StepReader(rates, numbers.get, trackers))
        self.store, self.stepping = store, stepping
        self.tracer = Tracer(jaxpr_trace.OPS, self._trace, jaxpr_trace.RERUNNER.rerun)
        self.may_look_up = True  # until a trace shows that the step looks up no ids
        self._shapes: Dict[Hashable, _Shape] = {}
        self._tuned: Dict[Optional[float], Callable[..., Any]] = {}

    @property
    def runs_ahead(self) -> bool:
        return True

    def whole(self, batch: Batch) -> Batch:
        return jax.tree.map(lambda each: each[batch.at], batch.stacked) if isinstance(batch, Slice) else batch

    def size_of(self, batch: Batch) -> int:
        leaves = jax.tree.leaves(batch.stacked if isinstance(batch, Slice) else batch)
        return sum(getattr(each, "nbytes", 0) // (len(each) if isinstance(batch, Slice) else 1) for each in leaves)

    def rows_by_device(self, batch: Batch) -> Optional[List[int]]:
        first = next(iter(self.tensors(batch).values()), None)
        if not isinstance(first, jax.Array) or not first.size or not first.ndim:
            return None
        share = first.sharding.shard_shape(first.shape)[0]
        return [share] * (len(first) // share)

    def prepare(self, batch: Batch) -> _Shape:
        """The first batch of each shape has the step traced, which the real call then finds done."""
        is_slice = isinstance(batch, Slice)
        shapes = tuple([each.shape[is_slice:] for each in jax.tree.leaves(batch.stacked if is_slice else batch)])
        if shapes not in self._shapes:
            if len(self._shapes) >= _MOST_SHAPES:
                self._shapes.clear()
            whole = self.whole(batch)
            rows = rows_of([each.shape for each in jax.tree.leaves(whole, arrays.is_feature)])
            self._shapes[shapes] = _Shape(rows, self._study(whole))
            self.may_look_up = any(each.id_check and each.id_check.has_lookups for each in self._shapes.values())
        return self._shapes[shapes]

    def take(
        self, batches: Sequence[Batch], shapes: Sequence[_Shape], call: StepFunction, drawn: Any
    ) -> Tuple[Any, Results]:
        """The real steps. `call` takes them all, from the state and what was `drawn`.

        Their `shapes` are needed only while the step `may_look_up`.
        """
        mode, fault = self.stepping.mode, None
        try:
            start = self.reader.begin()
            rates = [self.rates.upcoming()] if len(batches) == 1 else [self.rates.upcoming() for _ in batches]
        except Exception as error:
            fault = error
        outputs, state = call(self.store.state(mode), drawn)
        self.store.advance(mode, state)
        if fault:
            return outputs, raising(fault)
        if not (start or shapes or self.rates.has_scale) and mode == "train":
            return outputs, functools.partial(JaxRun._read_late, self, outputs, batches, rates)
        try:
            return outputs, self._results(start, outputs, batches, shapes, rates)
        except Exception as error:
            return outputs, raising(error)

    def step(self, batch: Batch, tuning: Tuning = UNTUNED, once: bool = False) -> StepResult:
        """One compilation costs less than one for each op, so `once` makes no difference."""
        batch, mode = self.whole(batch), self.stepping.mode
        shape = self.prepare(batch)
        with self.aside():
            start, rate = self.reader.begin(), self.rates.exact(tuning)
            with contextlib.nullcontext() if tuning == UNTUNED else self.rates.in_variables(tuning):
                outputs, state = self.call(self.store.state(mode), batch, tuning)
                self.store.advance(mode, state)
                self.store.publish()
            return self._results(start, outputs, [batch], [shape], [rate])()[0]

    def call(self, state: Groups, batch: Batch, tuning: Tuning = UNTUNED) -> Tuple[Any, Groups]:
        """The step, with those parts of a tuning that need another compilation."""
        whole = self.rates.with_adopted(tuning)
        if not whole.clip_norm and (whole == UNTUNED or not self.rates.has_schedule):
            return self.stepping.step(state, batch)
        if whole.clip_norm not in self._tuned:
            tuned = functools.partial(self._with_knobs, self.stepping.fresh(), whole.clip_norm)
            self._tuned[whole.clip_norm] = jax.jit(tuned, donate_argnums=0) if self._is_jitted else tuned
        return self._tuned[whole.clip_norm](state, batch, np.array(self.rates.knobs(tuning), np.float32))

    @contextlib.contextmanager
    def recompiled(self) -> Iterator[None]:
        own, tuned, shapes = self.stepping, self._tuned, self._shapes
        self.stepping, self._tuned, self._shapes = own._replace(step=own.fresh()), {}, {}
        try:
            yield
        finally:
            self.stepping, self._tuned, self._shapes = own, tuned, shapes

    def global_step(self) -> Optional[int]:
        return self.rates.global_step()

    @property
    def _is_jitted(self) -> bool:
        return hasattr(self.stepping.step, "trace")

    def _with_knobs(self, step: StepFunction, clip_norm: Any, state: Groups, batch: Batch, knobs: Any) -> Any:
        with self.rates.in_code(knobs, clip_norm):
            return getattr(step, "__wrapped__", step)(state, batch)

    def _traced(self, batch: Batch) -> Any:
        step = self.stepping.step if self._is_jitted else jax.jit(self.stepping.step)
        return step.trace(self.store.state(self.stepping.mode), batch)  # type: ignore[union-attr]

    def _study(self, batch: Batch) -> Optional[IdCheck]:
        """Finds the frozen weights and the lookups. A step that is not jitted may not bear tracing."""
        if not self._is_jitted:
            return None
        closed = self._traced(batch).jaxpr
        if not self._shapes and self.stepping.mode == "train":
            returned = closed.jaxpr.outvars[-len(self.variables) :]
            for index, (given, back) in enumerate(zip(closed.jaxpr.invars, returned)):
                if given is back and self.variables[index].role is Role.BUFFER and given.aval.size >= _LEAST_FROZEN:
                    self.store.frozen.add(index)
        return IdCheck(closed, len(jax.tree.leaves(batch)))

    def _read_late(self, outputs: Any, batches: Sequence[Batch], rates: Sequence[Any]) -> Sequence[StepResult]:
        """For steps of training of which nothing can change before they are read."""
        rows = [self.prepare(batch).rows for batch in batches]
        return self.reader.read(None, _means(outputs), rows, rates, (), None)

    def _results(
        self,
        start: Optional[Start],
        outputs: Any,
        batches: Sequence[Batch],
        shapes: Sequence[_Shape],
        rates: Sequence[Any],
    ) -> Results:
        shapes = shapes or [self.prepare(batch) for batch in batches]
        checks = [
            shape.id_check.start(jax.tree.leaves(self.whole(batch)))
            if shape.id_check and shape.id_check.has_lookups
            else tuple
            for batch, shape in zip(batches, shapes)
        ]
        if self.stepping.mode == "predict":
            numbers = {"output": _worst([each for each in jax.tree.leaves(outputs) if arrays.is_float(each)])}
        else:
            numbers = _means(outputs)
        return self.reader.end(start, numbers, [each.rows for each in shapes], rates, checks)

    def _trace(self, batch: Batch, trace: Trace) -> None:
        batch, mode, store, recorder = self.whole(batch), self.stepping.mode, self.store, Recorder(trace)
        traced, indices = self._traced(batch), store.indices(mode)
        # The trace outlives the arrays of the state, which the next step consumes.
        given = [recorder.read(at, self.variables[at].name, np.array(store.value(at))) for at in indices]
        names = {id(arrays.values_of(each)): name for name, each in self.tensors(batch).items()}
        leaves = [
            recorder.feature(names[id(each)], jnp.asarray(each)) if id(each) in names else recorder.tensor(each)
            for each in jax.tree.leaves(batch)
        ]
        interpreter = jaxpr_trace.Interpreter(recorder, self.stepping.model)
        made = interpreter.run(traced.jaxpr, given + leaves)
        outputs, state = made[: len(made) - len(indices)], made[len(made) - len(indices) :]
        for index, old, new in zip(indices, given, state):
            if new[0] != old[0]:
                recorder.assign(index, self.variables[index].name, new)
        floats = {key for key, value in outputs if arrays.is_float(value)}
        logs = jax.tree.unflatten(jax.tree.structure(traced.out_info[0]), [key for key, _ in outputs])
        losses, by_name = self.reader.losses(step_outputs.scalars(logs, lambda key: type(key) is int and key in floats))
        targets = op_sites.objectives(trace, interpreter.places, interpreter.scalars, floats)
        trace.losses += sorted(floats) if mode == "predict" else losses or targets or list(by_name.values())  # type: ignore[type-var]
        trace.logged = by_name if targets else {}
        op_sites.mark_gradients(trace, interpreter.places, [*targets, *(key for key, _ in outputs + state)])


class _Mean(NamedTuple):
    """`float()` of it waits for the device."""

    value: Any

    def __float__(self) -> float:
        array = np.asarray(self.value)
        return float(array) if not array.ndim else float(array.mean(dtype=np.float64)) if array.size else 0.0


def _means(outputs: Any) -> Dict[str, _Mean]:
    return {name: _Mean(each) for name, each in step_outputs.scalars(outputs, _is_float_array).items()}


def _is_float_array(value: Any) -> bool:
    dtype = getattr(value, "dtype", None)
    return isinstance(value, float) if dtype is None else dtype == np.float32 or arrays.is_float(value)


@jax.jit
def _worst(outputs: Sequence[Any]) -> Any:
    """NaN or Inf if an output holds NaN or +Inf, and otherwise 0."""
    found = [jnp.where(each < math.inf, 0, each).sum(dtype=jnp.float32) for each in outputs]
    return sum(found, jnp.zeros(()))


def vectorized(schedule: Schedule) -> Callable[[np.ndarray], Any]:
    """Steps are padded to a whole block, so that one compilation serves all."""
    block, many = 512, jax.jit(jax.vmap(schedule))

    def evaluate(steps: np.ndarray) -> np.ndarray:
        padded = np.resize(steps, -(-steps.size // block) * block).astype(np.int32).reshape(-1, block)
        return np.concatenate([np.zeros(0), *map(many, padded)])[: steps.size]

    return evaluate
