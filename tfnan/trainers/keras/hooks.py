"""Stands before and after all the other callbacks of one `fit()`, `evaluate()` or `predict()`, whatever their order."""

import functools
from typing import Any, Callable, List

from tfnan.backends import keras_api
from tfnan.trainers.keras.callback import overrides

_HOOKS = (
    *("on_epoch_begin", "on_epoch_end", "on_test_begin", "on_test_end", "on_train_end", "on_predict_end"),
    *(f"on_{name}_batch_{edge}" for name in ("train", "test", "predict") for edge in ("begin", "end")),
)
_SAVERS = ("ModelCheckpoint", "BackupAndRestore")
_ONLY_LOOK = ("ProgbarLogger", "History", "TerminateOnNaN", "TensorBoard", "CSVLogger", "WarmupCheck")


class Hooks:
    """Wraps the methods of a CallbackList, which belongs to one call of `method`; the model keeps nothing of ours."""

    def __init__(self, callback_list: Any, method: str = "fit") -> None:
        self._list, self._siblings = callback_list, list(callback_list.callbacks)
        self.steps_per_epoch = (getattr(callback_list, "params", None) or {}).get("steps")
        self.arguments = keras_api.variables_of_call(method, callback_list)
        self._epochs = keras_api.epochs_of(self.arguments)
        self.release()

    def wrap(self, name: str, wrapper: Callable[..., None]) -> None:
        """`wrapper` gets the method that calls the callbacks, and then the hook's own arguments."""
        vars(self._list)[name] = functools.partial(wrapper, getattr(self._list, name))

    def skip_unless_heard(self, name: str, alias: str) -> None:
        """Keras 3 hands each step's logs to a thread that reads them, even where no callback has this hook."""
        if _is_stock(self._list, ("CallbackList",)) and not any(
            overrides(each, name, alias) for each in self._siblings
        ):
            vars(self._list)[name] = lambda *args, **kwargs: None

    def wrap_steps(self, wrapper: Callable[..., Any]) -> None:
        """`wrapper` gets the context that Keras enters around the steps of an epoch, and returns its own."""
        if self._epochs is not None:
            self._epochs.catch_stop_iteration = functools.partial(wrapper, self._epochs.catch_stop_iteration)

    def release(self) -> None:
        for name in _HOOKS:
            vars(self._list).pop(name, None)
        getattr(self._epochs, "__dict__", {}).pop("catch_stop_iteration", None)
        self._list.callbacks = self._siblings

    def may_act_in(self, *hooks: str) -> bool:
        """Whether a callback might change or save the model in one of these hooks."""
        return any(overrides(each, *hooks) for each in self._siblings if not _is_stock(each, _ONLY_LOOK))

    def silence_savers(self) -> None:
        """After a stop, the last checkpoint and the backup are those to keep."""
        self._list.callbacks = [each for each in self._siblings if not keras_api.is_a(each, *_SAVERS)]

    def siblings(self, *class_names: str) -> List[Any]:
        return [each for each in self._siblings if not class_names or keras_api.is_a(each, *class_names)]


def _is_stock(callback: Any, class_names: tuple) -> bool:
    kind = type(callback)
    return kind.__name__ in class_names and kind.__module__.split(".")[0] in ("keras", "tf_keras", "tfnan")
