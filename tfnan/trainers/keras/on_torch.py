"""Keras on PyTorch."""

import functools
from typing import Any, Dict, List, Mapping, Optional, Sequence, Tuple

import keras
import numpy as np
import torch

from tfnan.backends.common import features, keras_variables
from tfnan.backends.common.keras_rates import OptimizerRate
from tfnan.backends.torch import arrays, saves
from tfnan.backends.torch.distribute import drivers
from tfnan.backends.torch.rates import vectorized
from tfnan.backends.torch.store import Store
from tfnan.backends.torch.tensorboard import writer_for
from tfnan.backends.torch.torch_run import Stepping, TorchRun
from tfnan.diagnosis.run import Batch, Results
from tfnan.trainers.keras import backend
from tfnan.trainers.keras.advice import advice_of


class _Stepper(backend.Stepper):
    """Keras gives its function a list of batches. Here it gets them one at a time."""

    run: TorchRun

    def __init__(self, model: Any, name: str, function: Any, store: Optional[Store] = None) -> None:
        self.function, self._model, self._name = function, model, name
        self._given: Sequence[Batch] = ()
        self._drawn: List[Batch] = []
        self._rows: Sequence[int] = ()
        trackers = None if name == "predict" else lambda: model.metrics
        is_compiled = bool(model.jit_compile and not model.run_eagerly)
        stepping = Stepping(
            lambda batch: function([batch]), features.keras_parts, lambda: [model], trackers, name, is_compiled
        )
        self.run = TorchRun(stepping, store or Store([model]))
        self.run.advice = advice_of(self.run.stepping.owners, "tfnan.NanGuard(")
        if drivers.is_one_of_several():
            self.run.cannot_replay = self.run.cannot_replay or "its steps are shared with other processes"

    def enter(self, *args: Any) -> Any:
        return args[0]

    def draw(self, iterator: Any, may_end: bool) -> List[Batch]:
        self._given = list(iterator)
        self._drawn = list(self._given)
        return self._drawn

    def rows(self, drawn: Sequence[Batch]) -> List[int]:
        return list(self._rows)

    def prepare(self, drawn: Sequence[Batch]) -> None:
        """Puts copies for the record in the place of what was drawn."""
        self._drawn[:], self._rows = zip(*map(self.run.kept, self._given))

    def take(self, drawn: Sequence[Batch]) -> Tuple[Any, Results]:
        if len(drawn) == 1:
            return self.run.take(self._given[0], self._rows[0])
        outputs, reads = zip(*map(self.run.take, self._given, self._rows))
        is_joined = self._name == "predict"
        joined = keras.tree.map_structure(lambda *parts: torch.cat(parts), *outputs) if is_joined else outputs[-1]
        return joined, lambda: [result for read in reads for result in read()]

    def take_plainly(self, drawn: Sequence[Batch]) -> Any:
        return self.function(self._given)

    def begin_pass(self) -> None:
        self.run.reader.is_stale = True

    def is_mean(self, name: str) -> bool:
        return self.run.reader.is_mean(name)

    def metrics(self) -> Dict[str, Any]:
        return {name: arrays.to_numpy(each) for name, each in self._model.get_metrics_result().items()}


class _RateAhead(OptimizerRate, backend.RateAhead):
    pass


class _Torch(backend.Backend):
    def stepper(self, model: Any, name: str, function: Any, trained: Any = None) -> backend.Stepper:
        return _Stepper(model, name, function, trained and trained.run.store)

    def rate_ahead(self, optimizer: Any) -> backend.RateAhead:
        return _RateAhead(optimizer, vectorized)

    def for_replay(self, stepper: Any, model: Any, layout: Any, stored: Mapping[str, np.ndarray]) -> Batch:
        batch = features.rebuilt(layout, functools.partial(arrays.stored_tensor, stored, stepper.run.store.device))
        name = stepper.run.stepping.mode
        keras_variables.build(model, batch, name)
        stepper.run.__init__(stepper.run.stepping, Store([model]))  # with the variables that it has now
        return batch

    def is_alone(self, model: Any) -> bool:
        return not drivers.is_one_of_several()

    def ways_to_save(self) -> List[Tuple[Any, str]]:
        return saves.ways_to_save()

    def writer(self, log_dir: Optional[str]) -> Any:
        return writer_for(log_dir)


BACKEND = _Torch()
