"""The data that the user passed to `fit()`, `evaluate()` or `predict()`, as a diagnosis can read it again."""

import collections
import contextlib
import math
from typing import Any, ContextManager, Deque, Dict, List, Mapping, Sequence, Tuple

import numpy as np

from tfnan.backends import keras_api, nested
from tfnan.diagnosis import records
from tfnan.diagnosis.batches import Features
from tfnan.diagnosis.run import Data, Position, Whereabouts
from tfnan.monitor import patches
from tfnan.monitor.monitor import Steps
from tfnan.trainers.keras.backend import Stepper
from tfnan.trainers.keras.row_count import RowCount

_ITEMS_KEPT, _VALUES_SAMPLED = 2048, 16


class Passed:
    """`arguments` are those of the call, by name. Of a stream it counts rows, and of arrays it only keeps hold."""

    def __init__(self, arguments: Mapping[str, Any], first_record: int = 0) -> None:
        x, y, weights = (arguments.get(name) for name in ("x", "y", "sample_weight"))
        if y is not None and arguments.get("class_weight") and not _is_nest(y):
            weights = _ClassWeights(y, arguments["class_weight"])
        tables = _named({"x": x, "y": y, "sample_weight": weights})
        if weights is not None and _is_nest(y) and not _is_nest(weights):  # Keras 3 repeats it for each output
            tables.update(_named({"x": x, "y": y, "sample_weight": nested.mapped(lambda *_: weights, y)}))
        self._dataset = x if keras_api.is_a(x, "PyDataset", "Sequence") and hasattr(x, "on_epoch_end") else None
        self.is_stream = self._dataset is not None or not all(map(_is_table, tables.values()))
        self._is_in_order = not arguments.get("shuffle") and not arguments.get("steps_per_epoch")
        self._items: Deque[Tuple[int, Dict[str, np.ndarray]]] = collections.deque(maxlen=_ITEMS_KEPT)
        self._rows = RowCount() if self.is_stream else None
        self.data = Data({} if self.is_stream else tables, first_record, self._whereabouts)

    def note(self, stepper: Stepper, steps: Steps) -> None:
        """These steps are about to be taken."""
        if self._rows and not stepper.run.cannot_replay:
            for (position, _), rows in zip(steps, stepper.rows([batch for _, batch in steps])):
                self._rows.add(position, rows)

    def noting_items(self) -> ContextManager[Any]:
        """Keras tells nobody in which order it asks a dataset for batches, and asking again could change the run."""
        if self._dataset is None or self._is_in_order:
            return contextlib.nullcontext()
        owner = next(kind for kind in type(self._dataset).__mro__ if "__getitem__" in vars(kind))
        return patches.wrapped(owner, "__getitem__", self._noted)

    def _noted(self, get: Any, dataset: Any, index: int) -> Any:
        item = get(dataset, index)
        if dataset is self._dataset:
            parts = _named(dict(zip(("x", "y"), item if isinstance(item, (tuple, list)) else [item])))
            self._items.append((index, {name: _sample(each) for name, each in parts.items() if _has_numbers(each)}))
        return item

    def _whereabouts(self, position: Position, features: Features) -> Whereabouts:
        rows_before = self._rows.before(position) if self._rows else None
        if self._dataset is None or self._is_in_order:
            return Whereabouts(rows_before, None if self._dataset is None else position.batch)
        own = {name: _sample(each) for name, each in features.items() if _has_numbers(each)}
        found = {int(index) for index, samples in list(self._items) if _are_alike(samples, own)}
        return Whereabouts(rows_before, found.pop() if len(found) == 1 else None)


def of_fit(arguments: Mapping[str, Any]) -> Tuple[Passed, Passed]:
    """For training and for validation, from the variables of `fit()`, which has made any split by now."""
    trained = Passed(arguments)
    held_out = {name: arguments.get(f"val_{name}") for name in ("x", "y", "sample_weight")}
    kept, rest = records.count(trained.data), records.count(Passed(held_out).data)
    share = arguments.get("validation_split")
    is_split = bool(share) and kept == math.floor((kept + rest) * (1.0 - (share or 0)))
    return trained, Passed(held_out, kept if is_split else 0)


class _ClassWeights:
    """The sample weights that Keras makes of a `class_weight`, as a table."""

    def __init__(self, labels: Any, weights: Mapping[Any, float]) -> None:
        self._labels, self._weights = getattr(labels, "iloc", labels), weights
        self.shape = (labels.shape[0] if hasattr(labels, "shape") else len(labels),)

    def __getitem__(self, span: slice) -> np.ndarray:
        labels = np.asarray(self._labels[span])
        classes = labels.argmax(axis=-1) if labels.ndim > 1 and labels.shape[-1] > 1 else np.round(labels)
        weights = np.ones(classes.shape)
        for label, weight in self._weights.items():
            weights[classes == int(label)] = weight
        return weights


def _named(parts: Mapping[str, Any]) -> Dict[str, Any]:
    """By the names of the features that they become."""
    found: Dict[str, Any] = {}
    for part, value in parts.items():
        leaves: List[Tuple[nested.Path, Any]] = nested.leaves({part: value}) if _is_nest(value) else [((part,), value)]
        for path, leaf in leaves:
            short = nested.name_of(next((path[at:] for at in range(1, len(path)) if isinstance(path[at], str)), path))
            if leaf is not None:
                found[nested.name_of(path) if short in found else short] = leaf
    return found


def _is_nest(value: Any) -> bool:
    """A list of numbers, or of lists of them, is one table to Keras 2."""
    first = value
    while isinstance(first, (list, tuple)) and first:
        first = first[0]
    return isinstance(value, (Mapping, list, tuple)) and not isinstance(first, (int, float, str, bytes))


def _is_table(value: Any) -> bool:
    has_rows = hasattr(value, "shape") and hasattr(value, "__getitem__")
    return has_rows or isinstance(value, (list, tuple))


def _has_numbers(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "fiub"


def _sample(array: Any) -> np.ndarray:
    return array.flat[:: array.size // _VALUES_SAMPLED | 1]


def _are_alike(samples: Mapping[str, np.ndarray], own: Mapping[str, np.ndarray]) -> bool:
    with np.errstate(all="ignore"):
        pairs: Sequence[Any] = [
            (each.astype(own[name].dtype), own[name]) for name, each in samples.items() if name in own
        ]
    return bool(pairs) and all(a.shape == b.shape and ((a == b) | ((a != a) & (b != b))).all() for a, b in pairs)
