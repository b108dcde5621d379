"""Wraps a function of a library for a while. Patches may overlap, in any threads, and end in any order."""

import functools
import threading
from typing import Any, Callable, Iterable, List, Tuple

LOCK = threading.RLock()  # held while anything of a library is replaced or put back


class Patches:
    """Within it, a call of each name in its module or class goes to `wrapper(original, *args, **kwargs)`."""

    def __init__(self, places: Iterable[Tuple[Any, str]], wrapper: Callable[..., Any]) -> None:
        self._places = [(owner, name, vars(owner)) for owner, name in dict.fromkeys(places)]
        self._wrapper = wrapper
        self._stand_ins: List[Any] = []

    def __enter__(self) -> None:
        with LOCK:
            self._stand_ins = [home[name] for _, name, home in self._places]
            for at, ((owner, name, _), stand_in) in enumerate(zip(self._places, self._stand_ins)):
                if getattr(stand_in, "tfnan_patch", [None])[0] is not stand_in:
                    stand_in = self._stand_ins[at] = _stand_in(stand_in)
                    setattr(owner, name, stand_in)
                stand_in.tfnan_patch[2].append(self._wrapper)

    def __exit__(self, *_: Any) -> None:
        with LOCK:
            for (owner, name, home), stand_in in zip(self._places, self._stand_ins):
                _, original, wrappers = stand_in.tfnan_patch
                wrappers.remove(self._wrapper)
                if not wrappers and home[name] is stand_in:
                    setattr(owner, name, original)


def wrapped(owner: Any, name: str, wrapper: Callable[..., Any]) -> Patches:
    return Patches([(owner, name)], wrapper)


def _stand_in(original: Callable[..., Any]) -> Any:
    wrappers: list = []

    @functools.wraps(original)
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        call = original
        for wrapper in tuple(wrappers):
            call = functools.partial(wrapper, call)
        return call(*args, **kwargs)

    vars(stand_in)["tfnan_patch"] = stand_in, original, wrappers
    return stand_in
