"""The learning rates and the loss scale of PyTorch's optimizers."""

import contextlib
from typing import Any, Callable, Dict, Iterator, List, Optional, Tuple

import numpy as np
import torch

from tfnan.backends.common import rates
from tfnan.backends.torch import arrays, owners, torch_internals
from tfnan.backends.torch.store import Store
from tfnan.diagnosis.run import Tuning, Untried


class TorchRates(rates.Rates):
    """A tuning holds only while `optimizer.step()` runs, so any scheduler goes on as it would have."""

    scale_moves_each_step = False

    def __init__(self, store: Store) -> None:
        self.optimizers, self._scalers = store.optimizers, store.scalers
        self.has_scale = bool(self._scalers)
        self.schedulers = [each for each in store.owners if owners.is_scheduler(each)]

    @property
    def has_schedule(self) -> bool:
        return bool(self.schedulers)

    def upcoming(self) -> Optional[float]:
        """A rate in a tensor on an accelerator is not read, since that would wait for the device."""
        found = []
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                rate = group.get("lr")
                if type(rate) is float or (rate is not None and getattr(rate, "is_cpu", True)):
                    found.append(float(rate) * self.adopted.rate_factor)
        return found[0] if len(found) == 1 else rates.highest(found)

    def scale(self) -> Optional[Tuple[Any, Any]]:
        if not self._scalers:
            return None
        home = vars(self._scalers[0])
        return arrays.held(home[torch_internals.SCALE]), arrays.held(home[torch_internals.GROWTH_TRACKER])

    @contextlib.contextmanager
    def tuned(self, tuning: Tuning) -> Iterator[None]:
        if not self.optimizers:
            raise Untried("no optimizer was found")
        factor, rate, clip_norm = self.with_adopted(tuning)
        own: List[Tuple[Dict[str, Any], Any]] = []

        def before(optimizer: Any, *_: Any) -> None:
            if clip_norm:  # a fused optimizer is given gradients that are still scaled
                scale = getattr(optimizer, "grad_scale", None)
                trained = [each for group in optimizer.param_groups for each in group["params"]]
                torch.nn.utils.clip_grad_norm_(trained, clip_norm * (1.0 if scale is None else float(scale)))
            for group in (each for each in optimizer.param_groups if each.get("lr") is not None):
                own.append((group, group["lr"]))
                group["lr"] = group["lr"] * factor if rate is None else rate

        def after(*_: Any) -> None:
            while own:
                group, group["lr"] = own.pop()

        with contextlib.ExitStack() as stack:
            stack.callback(after)
            for optimizer in self.optimizers:
                stack.enter_context(optimizer.register_step_pre_hook(before))
                stack.enter_context(optimizer.register_step_post_hook(after))
            yield


class _Disagreement(Exception):
    pass


class _Steps(torch.Tensor):
    """Many steps, which take a branch of Python together if they all would."""

    def __bool__(self) -> bool:
        truths = set(self.as_subclass(torch.Tensor).bool().flatten().tolist())
        if len(truths) > 1:
            raise _Disagreement
        return truths.pop()


def vectorized(schedule: Callable[[Any], Any]) -> Callable[[np.ndarray], np.ndarray]:
    """For a Keras schedule. One that mixes the steps up shows it at their ends, and gets them one by one."""

    def evaluate(steps: np.ndarray) -> np.ndarray:
        if len(steps) <= 2:
            return np.array([schedule(each).item() for each in steps.tolist()])
        try:
            rates = schedule(torch.from_numpy(steps.astype(np.int32)).as_subclass(_Steps))
        except _Disagreement:
            rates = None
        if rates is not None and rates.shape in ((), steps.shape):
            found = np.broadcast_to(arrays.to_numpy(rates), steps.shape)
            if np.allclose(found[[0, -1]], evaluate(steps[[0, -1]]), rtol=1e-5, atol=0, equal_nan=True):
                return found
        return np.concatenate([evaluate(half) for half in np.array_split(steps, 2)])

    return evaluate
