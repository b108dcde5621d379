"""What a run needs to know of its optimizers, and may change in them."""

import abc
import math
from typing import Any, ContextManager, Optional, Sequence, Tuple

from tfnan.diagnosis.run import UNTUNED, Tuning


class Rates(abc.ABC):
    optimizers: Sequence[Any]
    adopted = UNTUNED  # what recoveries have made of them, beyond what their state holds
    has_scale = False
    scale_moves_each_step = True  # false where a step may only accumulate gradients, and leave the loss scale alone

    @property
    @abc.abstractmethod
    def has_schedule(self) -> bool: ...

    @abc.abstractmethod
    def upcoming(self) -> Optional[float]:
        """The highest rate of the next step, or one that is not valid. Call it once for each real step."""

    @abc.abstractmethod
    def scale(self) -> Optional[Tuple[Any, Any]]:
        """The loss scale and the updates since it changed, as numbers that later steps leave alone."""

    @abc.abstractmethod
    def tuned(self, tuning: Tuning) -> ContextManager[None]:
        """Steps in here are taken with `tuning`, on top of the adopted one. Raises `Untried`."""

    def forget(self) -> None:
        """Something other than a real step has changed the state."""
        return

    def exact(self, tuning: Tuning) -> Optional[float]:
        """The rate of a step from the current state."""
        self.forget()
        rate = self.upcoming()
        self.forget()
        return tuning.rate if tuning.rate is not None or rate is None else rate * tuning.rate_factor

    def adopt(self, tuning: Tuning) -> None:
        self.adopted = self.with_adopted(tuning)

    def with_adopted(self, tuning: Tuning) -> Tuning:
        factor, _, clip_norm = self.adopted
        return Tuning(tuning.rate_factor * factor, tuning.rate, tuning.clip_norm or clip_norm)


def highest(rates: Sequence[float]) -> Optional[float]:
    """Or the first that is not valid."""
    if len(rates) == 1:
        return rates[0]
    return next((rate for rate in rates if not 0 <= rate < math.inf), max(rates, default=None))
