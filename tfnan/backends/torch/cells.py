"""The places where a PyTorch loop keeps state. Each reads as one array."""

import abc
import json
from typing import Any, Callable, Dict, List, MutableMapping, Optional, Sequence, Tuple

import numpy as np
import torch

from tfnan.backends.torch import arrays

Home = MutableMapping[Any, Any]


def absent() -> np.ndarray:
    """What a gradient or slot that does not exist reads as."""
    return np.zeros(0, bool)


class Cell(abc.ABC):
    is_slot = False  # it is in the `state` of an optimizer, and absent before the first update

    @abc.abstractmethod
    def read(self) -> np.ndarray: ...

    @abc.abstractmethod
    def write(self, value: np.ndarray) -> None: ...

    def tensor(self) -> Optional[torch.Tensor]:
        return None

    def bindings(self) -> List[Tuple[Home, Any]]:
        """The entries of dicts that change when other code assigns to this cell."""
        return []


class Entry(Cell):
    """A tensor or number under a key. It is looked up anew each time, since optimizers and modules replace theirs."""

    def __init__(self, home: Callable[[], Home], key: Any, is_slot: bool = False) -> None:
        self._home, self._key, self.is_slot = home, key, is_slot
        value: Any = home().get(key)
        self._is_number = not isinstance(value, torch.Tensor)
        self.shape = np.shape(value) if self._is_number else tuple(value.shape)
        self._kind = (None, None) if self._is_number else (value.dtype, value.device)

    def tensor(self) -> Optional[torch.Tensor]:
        value = self._home().get(self._key)
        return value if isinstance(value, torch.Tensor) else None

    def bindings(self) -> List[Tuple[Home, Any]]:
        return [(self._home(), self._key)]

    def read(self) -> np.ndarray:
        value = self._home().get(self._key)
        if isinstance(value, torch.Tensor):
            return arrays.copy_to_numpy(value)
        return absent() if value is None else np.array(value)

    def write(self, value: np.ndarray) -> None:
        home, tensor = self._home(), self.tensor()
        if value.dtype == bool and not value.size:
            if self.is_slot:
                home.pop(self._key, None)
            elif tensor is not None:
                tensor.detach().zero_()
        elif tensor is not None and arrays.local(tensor).shape == value.shape:
            arrays.local(tensor).detach().copy_(torch.from_numpy(np.require(value, requirements=("W", "C"))))
        else:
            home[self._key] = value.item() if self._is_number else arrays.to_tensor(value, *self._kind)


class Gradient(Cell):
    """It is state wherever a step adds to what an earlier one has left."""

    def __init__(self, parameter: torch.Tensor) -> None:
        self.parameter, self.shape = parameter, tuple(parameter.shape)
        self._sparse_dims = parameter.grad.sparse_dim() if parameter.grad.is_sparse else 0

    def tensor(self) -> Optional[torch.Tensor]:
        return self.parameter.grad

    def read(self) -> np.ndarray:
        return absent() if self.parameter.grad is None else arrays.copy_to_numpy(self.parameter.grad)

    def write(self, value: np.ndarray) -> None:
        parameter = self.parameter
        if hasattr(parameter, "to_local"):  # sharded state is only ever written as it was read
            return
        grad = arrays.to_tensor(value, parameter.dtype, parameter.device) if value.size else None
        parameter.grad = grad.to_sparse(self._sparse_dims) if grad is not None and self._sparse_dims else grad


class Generator(Cell):
    def mark(self) -> bytes:
        """It changes with each draw."""
        return self.read().tobytes()


class TorchGenerator(Generator):
    """Its state is in host memory on every device."""

    def __init__(self, generator: torch.Generator) -> None:
        self.generator = generator

    def read(self) -> np.ndarray:
        return self.generator.get_state().numpy()

    def write(self, value: np.ndarray) -> None:
        self.generator.set_state(arrays.to_tensor(value))


class HostGenerator(Generator):
    """A generator of numpy or of `random`, or one of those two modules."""

    def __init__(self, generator: Any) -> None:
        self._generator = generator.bit_generator if isinstance(generator, np.random.Generator) else generator

    def read(self) -> np.ndarray:
        source = self._generator
        if hasattr(source, "getstate"):
            state = source.getstate()
        else:
            state = source.get_state(legacy=False) if hasattr(source, "get_state") else source.state
        return np.array(json.dumps(state, default=np.ndarray.tolist).encode())

    def write(self, value: np.ndarray) -> None:
        source, state = self._generator, json.loads(value.item())
        if hasattr(source, "setstate"):
            source.setstate((state[0], tuple(state[1]), state[2]))
        elif hasattr(source, "set_state"):
            source.set_state(state)
        else:
            source.state = state


class Closure(dict):
    """A function's cells by name, which read and write as their contents."""

    def get(self, name: str, default: Any = None) -> Any:
        try:
            return self[name].cell_contents
        except ValueError:  # it has no value yet
            return default

    def __setitem__(self, name: str, value: Any) -> None:
        self[name].cell_contents = value


class _WithObjects(np.ndarray):
    """JSON for an incident, and beside it the objects themselves, which JSON may not be able to hold."""

    objects: Optional[Dict[str, Any]] = None


class Attributes(Cell):
    """Plain Python values, such as a scheduler's counter or a module's `training`.

    Only those that have changed since the start are stored, so an incident does not undo a change to the code.
    """

    def __init__(self, entries: Sequence[Tuple[str, Callable[[], Home], Any]]) -> None:
        self._entries = [(name, home, key, home().get(key)) for name, home, key in entries]

    def bindings(self) -> List[Tuple[Home, Any]]:
        return [(home(), key) for _, home, key, _ in self._entries]

    def read(self) -> np.ndarray:
        changed = {name: home().get(key) for name, home, key, first in self._entries if home().get(key) is not first}
        plain = {name: each for name, each in changed.items() if is_plain(each)}
        array = np.array([json.dumps(plain).encode()]).view(_WithObjects)
        array.objects = changed
        return array

    def write(self, value: np.ndarray) -> None:
        objects = getattr(value, "objects", None)
        changed = json.loads(value.item()) if objects is None else objects
        for name, home, key, first in self._entries:
            now = home().get(key)
            if now is not changed.get(name, first) and (objects is not None or name in changed or is_plain(now)):
                home()[key] = changed.get(name, first)


def is_plain(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return all(map(is_plain, value))
    return value is None or isinstance(value, (bool, int, float, str))
