"""The numbers that a step returns, sorted into losses and metrics."""

import math
from typing import Any, Callable, Collection, Dict, Mapping, Optional, Sequence, Tuple

_FLOAT32_RESOLUTION, _TESTS_OF_A_MEAN = 2.4e-7, 3


def scalars(outputs: Any, is_float: Callable[[Any], bool]) -> Dict[str, Any]:
    """The floats that a step returns, by name. A bare value, or the first of a plain tuple, is the loss."""
    if type(outputs) is not dict:
        if is_float(outputs):
            return {"loss": outputs}
        if any("loss" in name.lower() for name in getattr(outputs, "_fields", ())):
            outputs = outputs._asdict()
        if not isinstance(outputs, Mapping):
            return scalars(outputs[0], is_float) if isinstance(outputs, (list, tuple)) and outputs else {}
    found = {}
    for name, value in outputs.items():
        if is_float(value):
            found[str(name)] = value
        elif isinstance(value, Mapping):
            found.update(scalars(value, is_float))
    return found


def split(
    numbers: Mapping[str, Any], all_are_losses: bool, only_metrics: Collection[str] = ()
) -> Tuple[Dict[str, Any], Dict[str, Any]]:
    """The losses are the entry "loss", or else those with that word in their name. The rest are metrics."""
    metrics = dict(numbers)
    if "loss" in metrics:
        return {"loss": metrics.pop("loss")}, metrics
    names = [name for name in numbers if "loss" in name.lower()] or list(numbers if all_are_losses else ())
    return {name: metrics.pop(name) for name in names if name not in only_metrics}, metrics


class OwnLoss:
    """Recovers each step's own loss from a logged running mean, as far as the mean's rounding allows.

    `tracker` is the Keras metric of the same name. Whether the logged value is its mean shows in the first steps.
    `number_in` reads one of its variables.
    """

    def __init__(self, tracker: Any, number_in: Callable[[Any], float]) -> None:
        self.is_mean = hasattr(tracker, "total") and hasattr(tracker, "count")
        self._tracker, self._number_in, self._tests_left = tracker, number_in, _TESTS_OF_A_MEAN
        self._by_rows, self._step_weight = True, 1.0
        self._total = self._weight = 0.0

    def sums(self) -> Tuple[float, float]:
        """The tracker's total and count, as they are now."""
        if not self.is_mean:
            return 0.0, 0.0
        return self._number_in(self._tracker.total), self._number_in(self._tracker.count)

    def restart(self, sums: Tuple[float, float]) -> None:
        self._total, self._weight = sums

    @property
    def is_settled(self) -> bool:
        return not (self.is_mean and self._tests_left)

    def test(self, logged: float, before: Tuple[float, float], rows: Sequence[int]) -> None:
        """Compares what steps of so many `rows` logged with what they did to the tracker."""
        total, count = self.sums()
        if math.isfinite(logged):
            self._tests_left -= 1
            self.is_mean = count > before[1] and math.isclose(logged, total / count, rel_tol=1e-3, abs_tol=1e-12)
        self._by_rows, self._step_weight = count - before[1] == sum(rows), (count - before[1]) / len(rows)

    def of(self, logged: float, rows: int, steps: int = 1) -> Optional[float]:
        """The mean loss of the `steps` since the last call, which had so many `rows` in all."""
        if not self.is_mean:
            return logged
        weight = rows if self._by_rows else self._step_weight * steps
        earlier, self._weight = self._total, self._weight + weight
        self._total = logged * self._weight
        if not math.isfinite(logged):
            return logged if math.isfinite(earlier) else None
        own = self._total - earlier
        return own / weight if weight and abs(own) >= 10 * _FLOAT32_RESOLUTION * abs(self._total) else None
