"""Turns what steps return into Results, without waiting for the device until a result is asked for."""

import functools
import math
from typing import Any, Callable, Dict, List, Mapping, NamedTuple, Optional, Sequence, Set, Tuple

from tfnan.backends.common import step_outputs
from tfnan.backends.common.rates import Rates
from tfnan.checks.trends import is_skipped
from tfnan.diagnosis.run import IdRange, Results, StepResult


class Start(NamedTuple):
    """The sums of each running mean and the loss scale, before a step."""

    sums: Mapping[str, Tuple[float, float]]
    scale: Optional[Tuple[Any, Any]]


BadIds = Callable[[], Tuple[IdRange, ...]]  # of one step; calling it waits for the device


class StepReader:
    """`trackers` are the metrics of a Keras model, whose logs are running means; `number_in` reads their variables."""

    def __init__(
        self, rates: Rates, number_in: Callable[[Any], float], trackers: Optional[Callable[[], Sequence[Any]]] = None
    ) -> None:
        self._rates, self._number_in, self._trackers = rates, number_in, trackers
        self._own: Dict[str, step_outputs.OwnLoss] = {}
        self._last_scale = math.inf, -1
        self._is_settled = False
        self.only_metrics: Set[str] = set()
        self.is_stale = True  # something other than a step has changed the state

    def losses(self, numbers: Mapping[str, Any]) -> Tuple[List[Any], Dict[str, Any]]:
        """Confirmed losses, and outputs that are merely named like a loss."""
        losses = step_outputs.split(numbers, self._trackers is None, self.only_metrics)[0]
        return ([], losses) if self._trackers and "loss" not in losses else (list(losses.values()), {})

    def is_mean(self, name: str) -> bool:
        return name not in self._own or self._own[name].is_mean

    def begin(self) -> Optional[Start]:
        """Call it before the steps, and give its result to `end`."""
        if self._is_settled and not self.is_stale:
            return None
        if self.is_stale:
            self._rates.forget()
        for tracker in self._trackers() if self._trackers else ():
            if "loss" in tracker.name.lower() and tracker.name not in self._own:
                self._own[tracker.name] = step_outputs.OwnLoss(tracker, self._number_in)
        self.is_stale = False
        return Start({name: own.sums() for name, own in self._own.items()}, self._rates.scale())

    def end(
        self,
        start: Optional[Start],
        numbers: Mapping[str, Any],
        rows: Sequence[int],
        rates: Sequence[Optional[float]],
        bad_ids: Sequence[BadIds] = (),
    ) -> Results:
        """For steps that ran in one go, of which the last has logged `numbers`. `float()` reads each of those."""
        if start:
            for name, before in start.sums.items():
                if name not in numbers:
                    self._own[name].is_mean = False
                elif not self._own[name].is_settled:
                    self._own[name].test(float(numbers[name]), before, rows)
            self._is_settled = all(own.is_settled for own in self._own.values())
        scale = self._rates.scale() if self._rates.has_scale else None
        return functools.partial(self.read, start, numbers, rows, rates, bad_ids, scale)

    def read(
        self,
        start: Optional[Start],
        held: Mapping[str, Any],
        rows: Sequence[int],
        rates: Sequence[Optional[float]],
        bad_ids: Sequence[BadIds],
        held_scale: Optional[Tuple[Any, Any]],
    ) -> List[StepResult]:
        """In the order of the steps. It waits for the device."""
        if start:
            self._last_scale = (float(start.scale[0]), int(start.scale[1])) if start.scale else (math.inf, -1)
            for name, sums in start.sums.items():
                self._own[name].restart(sums)
        numbers = dict(zip(held, map(float, held.values())))
        losses, metrics = step_outputs.split(numbers, self._trackers is None, self.only_metrics)
        own: List[Any] = [
            self._own[name].of(loss, sum(rows), len(rows)) if name in self._own else loss
            for name, loss in losses.items()
        ]
        loss = None if not own or None in own else own[0] if len(own) == 1 else sum(map(abs, own))
        scale, skipped = self._scaling(held_scale) if held_scale else (None, False)
        ids = [each() for each in bad_ids] if bad_ids else [()] * len(rows)
        last = StepResult(losses, loss, metrics, rates[-1], scale, skipped, not rows[-1], ids[-1])
        if len(rows) == 1:
            return [last]
        return [*(StepResult({}, rate=rate, bad_ids=each) for rate, each in zip(rates[:-1], ids)), last]

    def _scaling(self, held: Tuple[Any, Any]) -> Tuple[Optional[float], bool]:
        earlier, self._last_scale = self._last_scale, (float(held[0]), int(held[1]))
        scale, updates = self._last_scale
        if self._last_scale == earlier and scale and not self._rates.scale_moves_each_step:
            return None, False
        return scale, is_skipped(scale, earlier[0], updates)
