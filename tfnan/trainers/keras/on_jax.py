"""Keras on JAX."""

import functools
from typing import Any, Dict, List, Mapping, Optional, Sequence, Tuple

import jax
import numpy as np

from tfnan.backends import keras_api
from tfnan.backends.common import features, keras_variables
from tfnan.backends.common.keras_rates import OptimizerRate
from tfnan.backends.jax import arrays, jax_internals
from tfnan.backends.jax.jax_run import JaxRun, Slice, Stepping, vectorized
from tfnan.backends.jax.store import Groups, Store
from tfnan.checks.state import Role
from tfnan.diagnosis.replay import forget_means
from tfnan.diagnosis.run import UNTUNED, Batch, Results, StepResult
from tfnan.trainers.keras import backend
from tfnan.trainers.keras.advice import advice_of


class _Stepper(backend.Stepper):
    """The real steps go through the model's own function, so they are compiled as they would have been."""

    run: JaxRun

    def __init__(self, model: Any, name: str, function: Any, store: Optional[Store] = None) -> None:
        self.function, self._model, self._name = function, model, name
        step = jax_internals.step_inside(function)
        self._is_own = step is None
        self._drawn: Any = None
        self._shapes: Sequence[Any] = ()
        self.run = JaxRun(Stepping(model, name, step or self._call, self._fresh), store or Store(model, name))
        self.run.advice = advice_of(self.run.stepping.owners, "tfnan.NanGuard(")
        if self._is_own:
            self.run.cannot_replay = f"the model has a {name}_function of its own, whose batches cannot be recorded"
        elif any(map(jax_internals.is_sharded, model.variables)):
            self.run.cannot_replay = "the state is sharded over several devices"
        elif jax.process_count() > 1:
            self.run.cannot_replay = "its steps are shared with other processes"

    def enter(self, *args: Any) -> Any:
        self.run.store.enter(self._name, args[0])
        return args[1]

    def draw(self, iterator: Any, may_end: bool) -> List[Batch]:
        try:
            self._drawn = drawn = iterator if self._is_own else next(iterator)
        except BaseException:
            self.run.store.abandon()
            raise
        if self._is_own or self._model.steps_per_execution == 1:
            return [() if self._is_own else drawn]
        if jax_internals.is_list_of_batches(drawn):
            return list(drawn)
        return [Slice(drawn, at) for at in range(len(jax.tree.leaves(drawn)[0]))]

    def draw_given(self, iterator: Any) -> List[Batch]:
        """On a CPU, JAX's arrays may share the memory of the caller's."""
        return self.draw((jax.tree.map(jax.numpy.copy, each) for each in iterator), False)

    def rows(self, drawn: Sequence[Batch]) -> List[int]:
        return [self.run.prepare(batch).rows for batch in drawn]

    def prepare(self, drawn: Sequence[Batch]) -> None:
        self._shapes = [self.run.prepare(batch) for batch in drawn] if self.run.may_look_up else ()

    def take(self, drawn: Sequence[Batch]) -> Tuple[Any, Results]:
        if self.run.rates.adopted is not UNTUNED:  # the model's own function may not follow a recovery
            return self.run.take(drawn, self._shapes, self._call_changed, drawn)
        logs, results = self.run.take(drawn, self._shapes, self._call, self._drawn)
        is_fused = len(drawn) > 1 and self._name != "train" and not self.run.cannot_replay
        return logs, functools.partial(self._each_by_itself, drawn, results) if is_fused else results

    def take_plainly(self, drawn: Sequence[Batch]) -> Any:
        try:
            logs, state = self._call(self.run.store.state(self._name), self._drawn)
        except BaseException:
            self.run.store.abandon()
            raise
        self.run.store.advance(self._name, state)
        return logs

    def leave(self, logs: Any) -> Any:
        return logs, self.run.store.leave(self._name)

    def begin_pass(self) -> None:
        self.run.reader.is_stale = True

    def is_mean(self, name: str) -> bool:
        return self.run.reader.is_mean(name)

    def metrics(self) -> Dict[str, Any]:
        store = self.run.store
        store.publish() if store.is_entered else jax_internals.sync(self._model)
        return self._model.get_metrics_result()

    def _each_by_itself(self, drawn: Sequence[Batch], results: Results) -> Sequence[StepResult]:
        """Steps that ran in one go log only once. These changed no weight, so they can be taken again."""
        run, together = self.run, results()
        if together[-1].finite:
            return together
        kept = run.read(at for at, each in enumerate(run.variables) if each.role in (Role.METRIC, Role.RANDOM))
        alone = []
        for batch in drawn:
            forget_means(run)
            alone.append(run.step(batch))
        run.write(kept)
        return together if all(each.finite for each in alone) else alone

    def _call(self, state: Groups, drawn: Any) -> Tuple[Any, Groups]:
        return self.function(state, drawn if self._is_own else iter((drawn,)))

    def _call_changed(self, state: Groups, drawn: Sequence[Batch]) -> Tuple[Any, Groups]:
        for batch in drawn:
            logs, state = self.run.call(state, self.run.whole(batch))
        return logs, state

    def _fresh(self) -> Any:
        """JAX keeps a trace for each function, and would find that of the model's bound method again."""
        model, name = self._model, self._name
        step = functools.partial(getattr(model, f"{name}_step"))
        self.run.store.publish()
        with keras_api.replaced(vars(model), f"{name}_function", None), keras_api.replaced(
            vars(model), f"{name}_step", step
        ):
            getattr(model, f"make_{name}_function")()
            return jax_internals.step_inside(getattr(model, f"{name}_function"))


class _RateAhead(OptimizerRate, backend.RateAhead):
    pass


class _Jax(backend.Backend):
    def stepper(self, model: Any, name: str, function: Any, trained: Any = None) -> backend.Stepper:
        return _Stepper(model, name, function, trained and trained.run.store)

    def rate_ahead(self, optimizer: Any) -> backend.RateAhead:
        return _RateAhead(optimizer, vectorized)

    def for_replay(self, stepper: Any, model: Any, layout: Any, stored: Mapping[str, np.ndarray]) -> Batch:
        batch = features.rebuilt(layout, functools.partial(arrays.stored_array, stored))
        name = stepper.run.stepping.mode
        keras_variables.build(model, batch, name)
        stepper.run.__init__(stepper.run.stepping, Store(model, name))  # with the variables that it has now
        stepper.run.store.load()
        return batch

    def is_alone(self, model: Any) -> bool:
        return jax.process_count() == 1


BACKEND = _Jax()
