"""Guards one call of `fit()`."""

import contextlib
import functools
import math
from typing import Any, Callable, Dict, Iterator, Mapping, Optional

import numpy as np

from tfnan.backends import keras_api
from tfnan.diagnosis.run import Batch, Position, Run
from tfnan.monitor.driver import TAKEN, Driver, Step
from tfnan.monitor.error import DivergenceError
from tfnan.monitor.monitor import Setup
from tfnan.trainers.keras import hooks, passed
from tfnan.trainers.keras.backend import Stepper, backend_of
from tfnan.trainers.keras.frames import unburied
from tfnan.trainers.keras.scope import Scope

Dispatch = Callable[..., None]
FirstStep = Callable[[Run, Batch, int], None]


class FitWatch:
    """It leaves nothing to undo, however `fit()` ends.

    The model's `train_function` is replaced only from the last callback before a step until that step begins.
    `at_first_step` gets the run, the batch and the epoch.
    """

    def __init__(self, model: Any, around: hooks.Hooks, setup: Setup, at_first_step: FirstStep) -> None:
        acts_before = around.may_act_in("on_batch_begin", "on_train_batch_begin")
        acts_after = around.may_act_in("on_batch_end", "on_train_batch_end")
        self._model, self._hooks, self._at_first_step = model, around, at_first_step
        self._backend = backend_of(model)
        self._setup = setup._replace(exposes_weights=acts_before or acts_after)
        self._passed = dict(zip(("train", "test"), passed.of_fit(around.arguments)))
        self._driver: Optional[Driver] = None
        self._steppers: Dict[str, Stepper] = {}
        self._homes = {name: (vars(model), f"{name}_function") for name in ("train", "test")}
        self._logs: Dict[str, Any] = {"train": {}, "test": {}}
        self._step = self._epoch = self._batch = self._test_batch = 0
        self._last_means: Mapping[str, Any] = {}
        self._are_empty = {"train": False, "test": False}  # the means, since every batch was left out
        self._is_broken = False
        self._scope = Scope(model, self._backend)
        self._acts_between_epochs = around.may_act_in("on_epoch_begin", "on_epoch_end")
        self._is_read = acts_after or bool(around.siblings("TerminateOnNaN"))  # the logs, after each step
        around.wrap_steps(self._steps_of_an_epoch)
        around.wrap("on_train_batch_begin", functools.partial(self._batch_begin, "train", acts_before))
        around.wrap("on_test_batch_begin", functools.partial(self._batch_begin, "test", False))
        for name in ("on_epoch_begin", "on_epoch_end", "on_test_begin", "on_train_end"):
            around.wrap(name, getattr(self, name[2:]))
        around.wrap("on_test_end", self._watched)
        if acts_after:
            around.wrap("on_train_batch_end", self._watched)
        elif self._backend.calls_back_in_a_thread:
            around.skip_unless_heard("on_train_batch_end", "on_batch_end")
        if around.may_act_in("on_test_batch_end"):
            around.wrap("on_test_batch_end", self._watched)

    @contextlib.contextmanager
    def _steps_of_an_epoch(self, catch_stop_iteration: Callable[[], Any]) -> Iterator[None]:
        with self._scope, self._passed["train"].noting_items(), catch_stop_iteration():
            yield

    def _epoch_begin(self, dispatch: Dispatch, epoch: int, *args: Any, **kwargs: Any) -> None:
        self._epoch, self._batch, self._are_empty["test"] = epoch, 0, False
        if self._driver:
            self._steppers["train"].begin_pass()
        self._between_epochs(dispatch, epoch, *args, **kwargs)
        self._scope.hold()

    @unburied
    def _epoch_end(self, dispatch: Dispatch, epoch: int, logs: Optional[Dict[str, Any]] = None) -> None:
        self._scope.release()
        self._check()
        if logs and self._are_empty["train"]:  # their 0 would pass for the best loss yet
            for name in self._steppers["train"].metrics():
                logs.pop(name, None)
            logs.update(self._last_means)
        if logs and self._are_empty["test"]:
            logs.update({name: math.nan for name in logs if name.startswith("val_")})
        self._between_epochs(dispatch, epoch, logs)

    @unburied
    def _test_begin(self, dispatch: Dispatch, *args: Any, **kwargs: Any) -> None:
        self._test_batch = 0
        self._scope.release()
        self._check()
        self._watched(dispatch, *args, **kwargs)
        self._check()
        self._homes["test"] = keras_api.home_of_test_function(self._model)

    @unburied
    def _train_end(self, dispatch: Dispatch, *args: Any, **kwargs: Any) -> None:
        try:
            if self._driver:
                with self._scope:
                    self._driver.finish()
                self._heed_stop()
            dispatch(*args, **kwargs)
        finally:
            self._hooks.release()

    def _batch_begin(self, name: str, may_act: bool, dispatch: Dispatch, *args: Any, **kwargs: Any) -> None:
        self._watched(dispatch, *args, **kwargs) if may_act else dispatch(*args, **kwargs)
        if not self._is_broken and (not self._driver.status.off if self._driver else name == "train"):
            home, attribute = self._homes[name]
            home[attribute] = functools.partial(self._run_steps, name, home[attribute])

    def _between_epochs(self, dispatch: Dispatch, *args: Any, **kwargs: Any) -> None:
        self._watched(dispatch, *args, **kwargs) if self._acts_between_epochs else dispatch(*args, **kwargs)

    def _watched(self, dispatch: Dispatch, *args: Any, **kwargs: Any) -> None:
        """Calls the callbacks, noting which variables they change."""
        driver = self._driver
        if not driver or driver.status.off:
            dispatch(*args, **kwargs)
            return
        with self._scope:
            if self._backend.sees_edits:
                dispatch(*args, **kwargs)
            else:
                stepper = self._steppers["train"]
                was_watching = stepper.watch_edits(True)
                try:
                    dispatch(*args, **kwargs)
                finally:
                    stepper.watch_edits(was_watching)
        if driver.status.stopped:
            self._heed_stop()

    def _check(self) -> None:
        if self._driver:
            self._driver.check()
            self._heed_stop()

    def _heed_stop(self) -> None:
        if self._driver and self._driver.status.stopped:
            self._model.stop_training = True
            self._hooks.silence_savers()

    def _run_steps(self, name: str, function: Any, *args: Any) -> Any:
        home, attribute = self._homes[name]
        home[attribute] = function
        stepper = self._steppers.get(name)
        if not stepper or stepper.function is not function:  # a callback may compile the model again
            stepper = self._begin(name, function)
        driver = self._driver
        if not stepper or not driver or driver.status.off:
            return function(*args)
        try:
            return stepper.leave(self._logs_of_steps(name, driver, stepper, stepper.enter(*args)))
        except DivergenceError as error:
            self._scope.release()
            raise error.with_traceback(None) from error.__cause__  # as `unburied` does, without its call
        except BaseException as error:
            if name == "train" and not self._scope.depth:
                self._scope.fail(error)
            raise

    def _logs_of_steps(self, name: str, driver: Driver, stepper: Stepper, iterator: Any) -> Any:
        try:
            drawn = stepper.draw(iterator, name == "test" or not self._hooks.steps_per_epoch)
        except StopIteration:
            self._check()  # before Keras reads the metrics of the epoch
            raise
        try:
            stepper.prepare(drawn)
        except Exception as error:
            logs = stepper.take_plainly(drawn)  # if the fault is in the user's code, this raises it as Keras would
            driver.give_up(error)
            return logs
        outcome, logs = (
            self._train(driver, stepper, drawn) if name == "train" else self._validate(driver, stepper, drawn)
        )
        if outcome is not TAKEN:
            self._heed_stop()
            logs = self._sound_logs(stepper, name)
        else:
            self._last_means, self._are_empty[name] = logs if name == "train" else self._last_means, False
        self._logs[name] = logs
        return logs

    def _train(self, driver: Driver, stepper: Stepper, drawn: Any) -> Step:
        if self._step == 0:
            self._at_first_step(driver.run, drawn[0], self._epoch)
        steps = []
        for batch in drawn:
            steps.append((Position(self._step, self._epoch, self._batch), batch))
            self._step, self._batch = self._step + 1, self._batch + 1
        if self._passed["train"].is_stream:
            self._passed["train"].note(stepper, steps)
        step = driver.step(
            steps, functools.partial(stepper.take, drawn), functools.partial(stepper.take_plainly, drawn)
        )
        # Results may be read late, unless a callback reads them anyway, and might end the run for them.
        is_seen = self._is_read and driver.run.runs_ahead and step.outcome is TAKEN
        is_due = self._batch >= (self._hooks.steps_per_epoch or math.inf) or (is_seen and shows_nan(step.outputs))
        outcome = driver.check() if is_due else TAKEN
        return step if outcome is TAKEN else Step(outcome)

    def _validate(self, driver: Driver, stepper: Stepper, drawn: Any) -> Step:
        steps = [(Position(self._step, self._epoch, self._test_batch + at), each) for at, each in enumerate(drawn)]
        if not self._test_batch:
            stepper.begin_pass()
            stepper.run.vocabularies = driver.run.vocabularies
        self._test_batch += len(drawn)
        self._passed["test"].note(stepper, steps)
        return driver.validate(stepper.run, steps, lambda: stepper.take(drawn))

    def _begin(self, name: str, function: Any) -> Optional[Stepper]:
        try:
            if name == "test":
                self._steppers[name] = self._backend.stepper(self._model, name, function, self._steppers["train"])
                self._steppers[name].run.data = self._passed[name].data
                return self._steppers[name]
            earlier, self._steppers = self._driver, {name: self._backend.stepper(self._model, name, function)}
            self._steppers[name].run.data = self._passed[name].data
            self._driver = self._scope.driver = self._backend.driver(self._steppers[name], self._model, self._setup)
            if earlier:
                self._driver.run.vocabularies, earlier.status.off = earlier.run.vocabularies, True
            return self._steppers[name]
        except Exception as error:
            self._is_broken = True
            self._setup.reporter.fault(error, "training goes on unguarded")
            return None

    def _sound_logs(self, stepper: Stepper, name: str) -> Dict[str, Any]:
        """What the other callbacks see of a step that was undone: the means so far, or else the latest logs."""
        results, earlier = stepper.metrics(), self._logs[name]
        means = {key: value for key, value in results.items() if stepper.is_mean(key)}
        is_empty = self._are_empty[name] = not any(np.any(value) for value in means.values())
        return {key: value if is_empty else means.get(key, value) for key, value in earlier.items()} or results


def shows_nan(logs: Any) -> bool:
    loss = logs.get("loss") if isinstance(logs, dict) else None
    return loss is not None and not len(getattr(loss, "shape", ())) and not math.isfinite(float(loss))
