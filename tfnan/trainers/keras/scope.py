"""The parts of a `fit()` in which the user's code may save the model, or end the run with an error."""

import weakref
from typing import Any, Callable, Optional

from tfnan.backends import keras_api
from tfnan.monitor.driver import Driver, checking_saves
from tfnan.trainers.keras.backend import Backend


class Scope:
    """Every save within it is checked, and an error that leaves it has the last steps looked at.

    On PyTorch it is entered for each batch, and to patch Keras's classes so often would slow all their methods. So
    after `hold`, the patches stay until `release`, an error or the end of this object. They do nothing outside it.
    """

    def __init__(self, model: Any, backend: Backend) -> None:
        self.driver: Optional[Driver] = None
        self.depth = 0
        self._model, self._backend, self._is_held = model, backend, False
        self._unpatch: Optional[Callable[[], Any]] = None

    def __enter__(self) -> None:
        if not self._unpatch:
            ways, alive = (*keras_api.ways_to_save(self._model), *self._backend.ways_to_save()), weakref.ref(self)
            self._unpatch = weakref.finalize(self, checking_saves(ways, lambda: _driver_within(alive())).close)
        self.depth += 1

    def __exit__(self, kind: Any, error: Optional[BaseException], traceback: Any) -> None:
        try:
            if error is not None:
                self.fail(error)
        finally:
            self.depth -= 1
            if not self._is_held:
                self.release()

    def fail(self, error: BaseException) -> None:
        if not isinstance(error, self._backend.end_of_data):
            self.release()
            if self.driver:
                self.driver.abort()

    def hold(self) -> None:
        self._is_held = True

    def release(self) -> None:
        self._is_held = False
        if self._unpatch and not self.depth:
            self._unpatch()
            self._unpatch = None


def _driver_within(scope: Optional[Scope]) -> Optional[Driver]:
    return scope.driver if scope and scope.depth and not scope._backend.is_tracing() else None
