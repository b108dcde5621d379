"""Keras on TensorFlow."""

import contextlib
from typing import Any, Dict, List, Mapping, Optional, Sequence, Tuple

import numpy as np
import tensorflow as tf

from tfnan.backends import keras_api
from tfnan.backends.tensorflow import structure, tf_internals
from tfnan.backends.tensorflow.distribute import strategies
from tfnan.backends.tensorflow.distribute.link import workers_of
from tfnan.backends.tensorflow.function_run import FunctionRun
from tfnan.backends.tensorflow.optimizer_rate import OptimizerRate
from tfnan.backends.tensorflow.tensorboard import writer_for
from tfnan.backends.tensorflow.variables import Store
from tfnan.checks.state import Role
from tfnan.diagnosis.run import Batch, StepFailed, Untried
from tfnan.monitor.driver import Driver
from tfnan.monitor.monitor import Setup
from tfnan.trainers.keras import backend, stepper
from tfnan.trainers.keras.predictor import Predictor


class _Stepper(stepper.Stepper, backend.Stepper):
    run: FunctionRun

    def enter(self, *args: Any) -> Any:
        return args[0]

    def draw_given(self, iterator: Any) -> List[Batch]:
        """It takes no spec from the iterator, since the next batch need not have these shapes."""
        return [tf.nest.map_structure(_as_tensor, next(iterator))] if self._step else self.draw(iterator, False)

    def rows(self, drawn: Sequence[Batch]) -> List[int]:
        return [sum(each) for each in self._rows]

    def watch_edits(self, is_on: bool) -> bool:
        return self.run.edits.watch(is_on)

    def begin_pass(self) -> None:
        self.run.edits.add(self.run.store.with_role(Role.METRIC))
        self.run.reader.is_stale = True

    def is_mean(self, name: str) -> bool:
        return self.run.reader.is_mean(name)

    def metrics(self) -> Dict[str, Any]:
        if hasattr(self._model, "get_metrics_result"):
            return self._model.get_metrics_result()
        return keras_api.results_of_metrics(self._model)


class _RateAhead(OptimizerRate, backend.RateAhead):
    pass


class _TensorFlow(backend.Backend):
    end_of_data = (StopIteration, tf.errors.OutOfRangeError)
    sees_edits = calls_back_in_a_thread = False

    def stepper(self, model: Any, name: str, function: Any, trained: Any = None) -> backend.Stepper:
        if name == "predict":
            return Predictor(model, function)
        store = trained.run.store if trained else Store(lambda: [model]) if name == "test" else None
        made = _Stepper(model, name, function, store)
        tracer = made.run.tracer
        if tracer:
            compiled = tracer.run_compiled and _logging_tensors(model, tracer.run_compiled)
            made.run.tracer = tracer._replace(run=_logging_tensors(model, tracer.run), run_compiled=compiled)
        return made

    def rate_ahead(self, optimizer: Any) -> backend.RateAhead:
        return _RateAhead(optimizer)

    def for_replay(self, stepper: Any, model: Any, layout: Any, stored: Mapping[str, np.ndarray]) -> Batch:
        batch = structure.distributed(rebuilt(layout, stored), model.distribute_strategy)
        build(stepper.run, batch)
        return batch

    def driver(self, stepper: Any, model: Any, setup: Setup) -> Driver:
        return strategies.driver_for(stepper.run, model.distribute_strategy, setup)

    def is_alone(self, model: Any) -> bool:
        strategy = model.distribute_strategy
        has_peers = keras_api.is_a(strategy, "CollectiveAllReduceStrategy") and workers_of(strategy) > 1
        return strategies.can_replay(strategy) and not has_peers

    def ways_to_save(self) -> List[Tuple[Any, str]]:
        return tf_internals.ways_to_save()

    def is_tracing(self) -> bool:
        return not tf.executing_eagerly()

    def writer(self, log_dir: Optional[str]) -> Any:
        return writer_for(log_dir)


def rebuilt(layout: Any, stored: Mapping[str, np.ndarray]) -> Batch:
    try:
        return structure.rebuilt(layout, dict(stored))
    except (KeyError, TypeError) as error:
        raise Untried(str(error)) from None


def _logging_tensors(model: Any, trace: Any) -> Any:
    def traced(*args: Any) -> Any:
        with keras_api.logging_tensors(model):
            return trace(*args)

    return traced


def _as_tensor(value: Any) -> Any:
    return tf.constant(np.array(value)) if hasattr(value, "__array__") and not tf.is_tensor(value) else value


def build(run: FunctionRun, batch: Batch) -> None:
    """Has the step create its variables. One that is not compiled does so only by running."""
    with run.diagnosing():
        run.prepare(batch)
        if not run.stepping.compiles:
            before = run.read()
            with contextlib.suppress(StepFailed):
                run.step(batch)
            run.write({**run.first_values, **before})


BACKEND = _TensorFlow()
