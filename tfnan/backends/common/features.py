"""A batch of tensors in nested containers: its features by name, and its layout as JSON."""

from typing import Any, Callable, Dict, List, Mapping, NamedTuple, Sequence, Tuple

from tfnan.backends import nested
from tfnan.diagnosis.batches import Feature
from tfnan.diagnosis.run import Batch, Untried

Namer = Callable[[Batch], Mapping[str, Any]]  # the parts of a batch, under the names that the user knows

_PARTS = ("x", "y", "sample_weight")
_PLAIN = (type(None), bool, int, float, str)


class Arrays(NamedTuple):
    """How to get at a framework's tensors."""

    is_feature: Callable[[Any], bool]
    dtype_of: Callable[[Any], str]  # for an incident's layout
    to_feature: Callable[[Any], Feature]
    like: Callable[[Any, Any], Any]  # a tensor of this feature, with the dtype and the place of another


def keras_parts(batch: Batch) -> Dict[str, Any]:
    """A batch as Keras reads it: x, or a tuple of x, y and sample_weight."""
    is_split = isinstance(batch, (tuple, list)) and not hasattr(batch, "_fields") and len(batch) <= len(_PARTS)
    return dict(zip(_PARTS, batch if is_split else [batch]))


def arguments(names: Sequence[str], batch: Batch) -> Dict[str, Any]:
    """The parts of a batch that is a pair of positional and keyword arguments, for parameters with these `names`."""
    args, kwargs = batch
    return {**{names[at] if at < len(names) else f"args[{at}]": each for at, each in enumerate(args)}, **kwargs}


def named(batch: Batch, namer: Namer, is_feature: Callable[[Any], bool]) -> Dict[str, Any]:
    """An entry of a dict goes by its key alone, unless that name is taken."""
    leaves: List[Tuple[nested.Path, Any]] = []
    nested.copied(lambda path, leaf: leaves.append((path, leaf)), dict(namer(batch)))
    found: Dict[str, Any] = {}
    for path, value in leaves:
        if is_feature(value) and all(value is not each for each in found.values()):
            short = nested.name_of(next((path[at:] for at in range(1, len(path)) if isinstance(path[at], str)), path))
            found[nested.name_of(path) if short in found else short] = value
    return found


def unread(batch: Batch, is_feature: Callable[[Any], bool]) -> List[str]:
    """The classes of the parts that are neither features nor plain values."""
    leaves: List[Any] = []
    nested.copied(lambda _, leaf: leaves.append(leaf), batch)
    return sorted({type(each).__name__ for each in leaves if not is_feature(each) and not isinstance(each, _PLAIN)})


def replaced(batch: Batch, namer: Namer, arrays: Arrays, features: Mapping[str, Any]) -> Batch:
    """A batch like `batch` with this content."""
    new = {id(old): arrays.like(features[name], old) for name, old in named(batch, namer, arrays.is_feature).items()}
    return nested.copied(lambda _, leaf: new.get(id(leaf), leaf), batch)


def layout(batch: Batch, namer: Namer, arrays: Arrays) -> Any:
    names = {id(value): name for name, value in named(batch, namer, arrays.is_feature).items()}

    def describe(value: Any) -> Any:
        if id(value) in names:
            return {"feature": names[id(value)], "dtype": arrays.dtype_of(value)}
        if isinstance(value, Mapping):
            return {"dict": [[key, describe(item)] for key, item in value.items()]}
        if isinstance(value, (list, tuple)):
            return {"list" if isinstance(value, list) else "tuple": [describe(item) for item in value]}
        return {"value": value} if isinstance(value, _PLAIN) else {"missing": type(value).__name__}

    return describe(batch)


def rebuilt(layout: Mapping[str, Any], tensor: Callable[[str, str], Any]) -> Batch:
    """The batch of an incident. `tensor` makes a feature from its name and dtype. Raises `Untried`."""
    try:
        if "feature" in layout:
            return tensor(layout["feature"], layout["dtype"])
        if "dict" in layout:
            return {key: rebuilt(item, tensor) for key, item in layout["dict"]}
        if "missing" in layout:
            raise Untried(f"the step took a {layout['missing']}, which an incident cannot hold")
        if "value" in layout:
            return layout["value"]
        items = [rebuilt(item, tensor) for item in layout.get("list", layout.get("tuple"))]
        return items if "list" in layout else tuple(items)
    except (AttributeError, KeyError, TypeError) as error:
        raise Untried(str(error)) from None
