"""A Run over a function of one batch."""

import contextlib
import functools
from typing import (
    Any,
    Callable,
    Collection,
    Dict,
    Hashable,
    Iterable,
    Iterator,
    List,
    NamedTuple,
    Optional,
    Sequence,
    Set,
    Tuple,
)

import tensorflow as tf

from tfnan.backends import keras_api
from tfnan.backends.tensorflow import (
    deferred,
    eager_trace,
    function_defs,
    lookups,
    op_kinds,
    step_outputs,
    structure,
    tf_internals,
)
from tfnan.backends.tensorflow.deferred import Deferred, whole
from tfnan.backends.tensorflow.draws import Draws
from tfnan.backends.tensorflow.edits import EditWatch
from tfnan.backends.tensorflow.frozen import Frozen
from tfnan.backends.tensorflow.function_tracer import FunctionTracer
from tfnan.backends.tensorflow.graph import graphs
from tfnan.backends.tensorflow.large_variables import LargeVariables
from tfnan.backends.tensorflow.rates import Rates
from tfnan.backends.tensorflow.step_reader import StepReader, Taken
from tfnan.backends.tensorflow.variables import Store, has_value
from tfnan.diagnosis import batches
from tfnan.diagnosis.batches import Features
from tfnan.diagnosis.run import UNTUNED, Batch, IdRange, Results, Run, State, StepResult, Tuning, raising
from tfnan.diagnosis.trace.trace import Trace

StepFunction = Callable[[Batch], Any]

_MOST_SHAPES, _MOST_BRANCHES = 1000, 16


class Stepping(NamedTuple):
    """How a run takes its steps.

    `compiles` if `step` is, or only calls, a `tf.function`. `retraced` gives the same step as calls of such
    functions, and of no trace that they have made.
    `owners` are the models, optimizers, metrics and variables. `trackers` are the metrics whose means `step` returns.
    """

    step: StepFunction
    compiles: bool
    retraced: Callable[[], StepFunction]
    owners: Callable[[], Sequence[Any]]
    namer: structure.Namer
    trackers: Optional[Callable[[], Sequence[Any]]] = None


class FunctionRun(Run):
    """A run for validation shares the `store` of the run that trains, and has no optimizers."""

    has_peers = False  # other workers, which would wait for ever if a step ended early here
    _fills_by_a_step = True  # variables whose first value hangs on the batch get it from the first step

    def __init__(self, stepping: Stepping, store: Optional[Store] = None) -> None:
        self.stepping, self.store = stepping, store or Store(stepping.owners)
        self.variables, self.first_values = self.store.variables, self.store.first_values
        self.rates = Rates(lambda: [] if store else _optimizers(stepping.owners()), stepping.compiles)
        self.reader = StepReader(self.rates, stepping.trackers)
        self.edits, self._tracer = EditWatch(self.store), FunctionTracer(self)
        as_compiled = self._tracer.as_compiled if stepping.compiles else None
        self.tracer = eager_trace.tracer_of(self.trace, as_compiled, functools.partial(self.trace, on_host=True))
        self.draws = Draws(self.store, stepping.compiles)
        self.frozen, self._frozen, self._freezes = self.store.frozen, Frozen(self.store, self.edits.add), not store
        self.large = LargeVariables(self.store, self._frozen)
        self.side_effects: Set[str] = set()
        self.output_specs: Any = None
        self._specs: Dict[Hashable, Any] = {}  # by branch, as are the lookups
        self._lookups: Dict[Hashable, lookups.GraphLookups] = {}
        self._rows: Dict[Hashable, List[int]] = {}
        self._clip_norm: Optional[float] = None
        self._retraced: Dict[Optional[float], Tuple[StepFunction, dict]] = {}
        self._first_call: Any = None
        self._widens = True  # a trace for all shapes would share the seeded sequences that each shape has to itself
        self._called: List[str] = []  # the functions of the compiled step
        self._clones: Optional[dict] = None  # of the user's functions, within `recompiled`

    @property
    def is_changed(self) -> bool:
        """Whether a recovery has put another function in the place of the trainer's own."""
        return self._clip_norm is not None or (self.rates.factor != 1 and self.rates.has_schedule)

    @property
    def looks_up(self) -> bool:
        """Whether the compiled step has ids to check."""
        return any(self._lookups.values())

    def prepare(self, batch: Batch) -> List[int]:
        """Gets ready for a batch of this shape, before it is recorded, and returns its rows on each replica."""
        shapes = self._branch(batch), *map(tf_internals.shape_of, structure.tensors_of(batch))
        if shapes not in self._rows:
            if len(self._rows) >= _MOST_SHAPES:
                self._rows.clear()
            rows = structure.plain_rows(batch, self._specs.get(shapes[0]))
            if rows is None:
                self.prepare_for(structure.spec_of(batch))
                replicas = self.features(batch)
                rows = batches.replica_rows(replicas) if batches.by_row(replicas) else [1]
            self._rows[shapes] = rows
        return self._rows[shapes]

    def prepare_for(self, spec: Any) -> None:
        """Traces the step without taking it. That creates its variables, and shows which ids it looks up."""
        branch = self._branch(spec)
        wider = structure.widest(self._specs[branch], spec) if branch in self._specs and self._widens else spec
        if branch in self._specs and wider == self._specs[branch]:
            return
        self._specs[branch], used, graph = wider, [], None
        if self.stepping.compiles:
            seen: Dict[str, Any] = {}

            def observed(batch: Batch) -> Any:
                seen["inputs"] = structure.tensors_of(batch)
                seen["outputs"] = self.stepping.step(batch)
                return seen["outputs"]

            traced = tf.function(observed, autograph=False).get_concrete_function(wider)
            self._lookups[branch], used = lookups.GraphLookups(traced.graph, seen["inputs"]), traced.graph.variables
            self.side_effects.update(graphs.side_effects(traced.graph.get_operations()))
            self.output_specs, graph = structure.spec_of(seen["outputs"]), traced.graph
            if self._fills_by_a_step and not all(map(has_value, used)):
                self._first_call, used = traced, []  # only this trace holds their initializers
        self._discover(used)
        if self._freezes and self._first_call is None:
            self._frozen.discover()
        if graph:
            self.draws.prepare(graph)
            self.large.follow(branch, traced, seen["inputs"], len(self._specs) >= _MOST_BRANCHES)
            earlier, calls = self._called, (op for op in graph.get_operations() if op.type in graphs.CALLS)
            self._called = [op.get_attr("f").name for op in calls]
            self._widens = self._called == earlier or not self.draws.has_sequence

    def take(self, batch: Batch, rows: Sequence[int]) -> Tuple[Any, Results]:
        """The real step: what it returns, and a way to read it later."""
        try:
            start = self.reader.begin()
            rate = self.rates.upcoming() if self._first_call is None else None
        except Exception as error:
            return self.stepping.step(batch), raising(error)
        if self._first_call is None:
            return self._finish(start, batch, rows, rate, *self._call(batch, UNTUNED, is_real=True))
        traced, self._first_call = self._first_call, None
        outputs = traced(structure.as_tensors(batch))
        self.store.discover(traced.graph.variables, first_values={})
        self._discover()
        return self._finish(start, batch, rows, None, outputs, None)

    def bad_ids(self, batch: Batch) -> tuple:
        found = self._lookups.get(self._branch(batch))
        return found.bad_ids(deferred.tensors_of(batch)) if found else ()

    def would_refuse(self, batch: Batch) -> bool:
        """Whether the step would raise for an id out of range, as it does on a CPU."""
        found = self._lookups.get(self._branch(batch))
        if not found or self.on_accelerator:
            return False
        wraps = any(keras_api.is_a(each, "Layer") and keras_api.is_keras_3(each) for each in self.stepping.owners())
        return found.refuses(deferred.tensors_of(batch), wraps)

    def read(self, indices: Optional[Iterable[int]] = None) -> State:
        return self.store.read(indices)

    def write(self, state: State) -> None:
        self.store.write(state)
        self.reader.is_stale = True

    def seems_finite(self, indices: Tuple[int, ...]) -> bool:
        return self.store.seems_finite(indices)

    def step(self, batch: Batch, tuning: Tuning = UNTUNED, once: bool = False) -> StepResult:
        batch, self.reader.is_stale = whole(batch), True
        follows_rows = self.store.tables and not once and self._clones is None  # only of shapes that were traced
        rows = self.prepare(batch) if follows_rows else batches.replica_rows(self.features(batch))
        with contextlib.ExitStack() as stack:
            if once and not self._tracer.eager_fails:
                stack.enter_context(tf_internals.running_eagerly())
                if self.drops_assertions:
                    stack.enter_context(tf_internals.passing_assertions())
            start = self.reader.begin()
            _, read = self._finish(start, batch, rows, self.rates.exact(tuning), *self._call(batch, tuning))
        self.reader.is_stale = True
        return read()[0]

    def trace(self, batch: Batch, trace: Trace, on_host: bool = False) -> None:
        self._tracer.op_by_op(batch, trace, on_host)

    def named_tensors(self, batch: Batch) -> List[Dict[str, Any]]:
        """The tensors of the `features`."""
        return structure.tensors_by_name(batch, self.stepping.namer)

    def features(self, batch: Batch) -> List[Features]:
        return structure.features(whole(batch), self.stepping.namer)

    def with_features(self, batch: Batch, features: List[Features]) -> Batch:
        return structure.with_features(whole(batch), self.stepping.namer, features)

    def size_of(self, batch: Batch) -> int:
        return deferred.size_of(batch)

    def on_host(self, batch: Batch) -> Batch:
        tensors = [] if isinstance(batch, Deferred) else structure.tensors_of(batch)
        if all("CPU" in getattr(tensor, "device", "CPU") for tensor in tensors):
            return batch
        return structure.with_tensors(batch, [tf_internals.on_host(tensor) for tensor in tensors])

    @contextlib.contextmanager
    def own_turn(self) -> Iterator[Sequence[int]]:
        self.edits.add(self.draws.reseeded())
        was_watching, edited = self.edits.watch(False), self.edits.take()
        self.reader.is_stale |= bool(edited)
        for index in self.store.tables.keys() & edited if edited else ():
            self.store.tables[index].touched(None)
        try:
            yield edited
        except BaseException:
            self.reader.is_stale = True  # a step may be half done
            raise
        finally:
            if edited and self.frozen:
                self._frozen.assigned(edited)
            if was_watching:
                self.edits.watch(True)

    @contextlib.contextmanager
    def recompiled(self) -> Iterator[None]:
        own = self.stepping, self._retraced, self._clones
        self._retraced, self._clones = {}, {}
        if self.stepping.compiles:
            self.stepping = self.stepping._replace(step=self.stepping.retraced())
        try:
            yield
        finally:
            self.stepping, self._retraced, self._clones = own

    @contextlib.contextmanager
    def diagnosing(self) -> Iterator[None]:
        frozen = [each for index, _, each in self.store.handles() if index in self.frozen]
        with tf_internals.undisturbed(), tf_internals.unwatched(frozen), contextlib.ExitStack() as stack:
            for table in self.store.tables.values():
                stack.enter_context(table.following())
            yield

    def treat_as_metrics(self, names: Collection[str]) -> None:
        self.reader.only_metrics.update(names)

    def adopt(self, tuning: Tuning) -> None:
        self.rates.lower(tuning.rate_factor)
        self._clip_norm = tuning.clip_norm or self._clip_norm

    def global_step(self) -> Optional[int]:
        return next((int(keras_api.unwrapped(each).iterations.numpy()) for each in self.rates.optimizers), None)

    def layout(self, batch: Batch) -> Any:
        return structure.layout(whole(batch), self.stepping.namer)

    @property
    def drops_assertions(self) -> bool:
        """As XLA does."""
        return any(map(function_defs.is_xla_anywhere, filter(tf_internals.has_function, self._called)))

    def _branch(self, batch: Batch) -> Hashable:
        """Which trace of the step a batch takes. Where Python values keep changing, the first stands for the rest."""
        if self.stepping.trackers or not self.stepping.compiles:  # Keras gives its step only tensors
            return ()
        constants = structure.constants_of(batch)
        return constants if constants in self._specs or len(self._specs) < _MOST_BRANCHES else next(iter(self._specs))

    def _discover(self, used: Iterable[Any] = ()) -> None:
        self.store.discover(used, skips_empty=self._fills_by_a_step)
        self.rates.discover()
        self.on_accelerator, self.reader.is_stale = self.store.on_accelerator, True

    def _call(self, batch: Batch, tuning: Tuning, is_real: bool = False) -> Tuple[Any, Optional[List[IdRange]]]:
        """What the step returns, and if it ran eagerly the ids out of range that it met."""
        try:
            return self.call_drawing(batch, tuning, True, is_real)
        except tf.errors.InvalidArgumentError as error:
            raise tf_internals.step_failed(error) from None

    def call_drawing(self, batch: Batch, tuning: Tuning, watch: bool, is_real: bool = False) -> Tuple[Any, Any]:
        if self.store.tables:
            self.large.touch(self._branch(batch) if self._clones is None else None, deferred.tensors_of(batch))
        if not self.draws.is_needed:
            return self._call_tuned(batch, tuning, watch)
        is_own = self._clones is None and not (self.stepping.compiles and self.is_changed) and tuning == UNTUNED
        with self.draws.repeating(deferred.shapes_of(batch), is_real, is_own):
            return self._call_tuned(batch, tuning, watch)

    def _call_tuned(self, batch: Batch, tuning: Tuning, watch: bool) -> Tuple[Any, Optional[List[IdRange]]]:
        if self.stepping.compiles and tuning is UNTUNED and not self.is_changed and self._clones is None:
            return self.stepping.step(batch), None
        found: List[IdRange] = []
        op_types: Set[str] = set()
        with self.tuned(tuning) as step:
            if self.stepping.compiles:
                return step(batch), None
            known, callbacks = len(self.variables), [lookups.eager_watch(found, op_types)] if watch else []
            writes = self._frozen.watching() if self.frozen else contextlib.nullcontext()
            with self.store.watching_births(), tf_internals.op_callbacks(callbacks), writes:
                outputs = step(batch)
        self.side_effects.update(filter(None, map(op_kinds.side_effect, op_types)))
        self.draws.notice(op_types)
        if len(self.variables) > known:
            self._discover()
        return outputs, found

    @contextlib.contextmanager
    def tuned(self, tuning: Tuning) -> Iterator[StepFunction]:
        """The step under `tuning` and what recoveries have changed."""
        tuning = tuning._replace(clip_norm=tuning.clip_norm or self._clip_norm)
        is_tuned = tuning != UNTUNED or self.is_changed
        with self.rates.tuned(tuning) if is_tuned else contextlib.nullcontext():
            step, clones = self._step_for(tuning) if is_tuned else (self.stepping.step, self._clones)
            with contextlib.nullcontext() if clones is None else tf_internals.tracing_afresh(clones):
                yield step

    def _step_for(self, tuning: Tuning) -> Tuple[StepFunction, Optional[dict]]:
        """Clipping and a changed schedule reach only functions that are traced again."""
        if tf.config.functions_run_eagerly() or not (tuning.clip_norm or self.rates.has_schedule):
            return self.stepping.step, self._clones
        if tuning.clip_norm not in self._retraced:
            step = self.stepping.retraced() if self.stepping.compiles else self.stepping.step
            self._retraced[tuning.clip_norm] = step, {}
        return self._retraced[tuning.clip_norm]

    def _finish(
        self, start: Any, batch: Batch, rows: Sequence[int], rate: Optional[float], outputs: Any, found: Any
    ) -> Tuple[Any, Results]:
        bad_ids = (
            functools.partial(self.bad_ids, batch) if found is None else functools.partial(tuple, dict.fromkeys(found))
        )
        try:
            taken = Taken(step_outputs.scalars(outputs), rows, rate, self.reader.scale(), bad_ids)
            return outputs, self.reader.end(start, [taken])
        except Exception as error:
            return outputs, raising(error)


def _optimizers(owners: Sequence[Any]) -> List[Any]:
    found = [
        [owner]
        if keras_api.is_optimizer(owner)
        else keras_api.optimizers_of(owner)
        if keras_api.is_a(owner, "Layer")
        else []
        for owner in owners
    ]
    return list({id(each): each for group in found for each in group}.values())
