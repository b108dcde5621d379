"""The part of a Run that is the same wherever batches are tensors in containers and state is in a `Store`."""

import abc
import contextlib
from typing import Any, Collection, Dict, Iterable, Iterator, List, Optional, Sequence, Tuple

from tfnan.backends.common import features
from tfnan.backends.common.features import Arrays, Namer
from tfnan.backends.common.rates import Rates
from tfnan.backends.common.step_reader import StepReader
from tfnan.diagnosis.batches import Features
from tfnan.diagnosis.run import Batch, Run, State, Tuning, Variable


class Store(abc.ABC):
    """The variables of a run. One that trains shares it with its validation."""

    variables: List[Variable]
    first_values: State
    frozen: Collection[int]
    on_accelerator: bool

    @abc.abstractmethod
    def read(self, indices: Optional[Iterable[int]] = None) -> State: ...

    @abc.abstractmethod
    def write(self, state: State) -> None: ...

    @abc.abstractmethod
    def seems_finite(self, indices: Tuple[int, ...]) -> bool: ...

    @abc.abstractmethod
    def is_untouched(self) -> bool:
        """As that of a `Run`."""

    @abc.abstractmethod
    def begin_turn(self) -> Sequence[int]:
        """Returns the variables that other code has changed since the last turn ended."""

    @abc.abstractmethod
    def end_turn(self, has_raised: bool) -> None: ...


class DenseRun(Run):
    can_queue = True

    def __init__(self, store: Store, arrays: Arrays, namer: Namer, rates: Rates, reader: StepReader) -> None:
        self.rates, self.reader = rates, reader
        self.variables, self.first_values, self.frozen = store.variables, store.first_values, store.frozen
        self.on_accelerator = store.on_accelerator
        self._store, self._arrays, self._namer = store, arrays, namer
        self._turn = _Turn(store, reader)
        self.is_untouched = store.is_untouched  # type: ignore[method-assign]

    def read(self, indices: Optional[Iterable[int]] = None) -> State:
        return self._store.read(indices)

    def write(self, state: State) -> None:
        self._store.write(state)
        self.reader.is_stale = True

    def seems_finite(self, indices: Tuple[int, ...]) -> bool:
        return self._store.seems_finite(indices)

    def whole(self, batch: Batch) -> Batch:
        """The tensors of a recorded batch, in the containers that the step takes."""
        return batch

    def tensors(self, batch: Batch) -> Dict[str, Any]:
        return features.named(self.whole(batch), self._namer, self._arrays.is_feature)

    def features(self, batch: Batch) -> List[Features]:
        return [{name: self._arrays.to_feature(each) for name, each in self.tensors(batch).items()}]

    def with_features(self, batch: Batch, content: List[Features]) -> Batch:
        return features.replaced(self.whole(batch), self._namer, self._arrays, content[0])

    def unread_parts(self, batch: Batch) -> List[str]:
        return features.unread(self.whole(batch), self._arrays.is_feature)

    def layout(self, batch: Batch) -> Any:
        return features.layout(self.whole(batch), self._namer, self._arrays)

    def own_turn(self) -> "_Turn":
        return self._turn

    def treat_as_metrics(self, names: Collection[str]) -> None:
        self.reader.only_metrics.update(names)

    def adopt(self, tuning: Tuning) -> None:
        self.rates.adopt(tuning)

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """Around a step that is not the next real one."""
        self.reader.is_stale = True
        try:
            yield
        finally:
            self.reader.is_stale = True


class _Turn:
    """A class, since a generator would cost more than all else that it does on a healthy step."""

    def __init__(self, store: Store, reader: StepReader) -> None:
        self._store, self._reader, self._depth = store, reader, 0

    def __enter__(self) -> Sequence[int]:
        edited = () if self._depth else self._store.begin_turn()
        self._depth += 1
        self._reader.is_stale |= bool(edited)
        return edited

    def __exit__(self, kind: Any, *_: Any) -> None:
        self._depth -= 1
        self._reader.is_stale |= kind is not None  # a step may be half done
        if not self._depth:
            self._store.end_turn(kind is not None)


def rows_of(shapes: Sequence[Sequence[int]]) -> int:
    """The length that most features share. A batch of scalars counts as one row."""
    lengths = [shape[0] for shape in shapes if len(shape)]
    return max(lengths, key=lengths.count, default=1)
