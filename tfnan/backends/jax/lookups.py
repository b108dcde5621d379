"""The ids that a jaxpr looks up. XLA never raises for one out of range, so they are checked beside the step."""

from typing import Any, Callable, Dict, List, NamedTuple, Optional, Sequence, Tuple

import jax
import jax.numpy as jnp
import numpy as np

from tfnan.backends.jax import arrays, jax_internals
from tfnan.checks.ids import ONE_HOT, SOFTMAX, Bound, outside
from tfnan.diagnosis.run import IdRange

CARRIERS = ("broadcast_in_dim", "reshape", "squeeze", "convert_element_type")  # they keep ids as they are


class Lookup(NamedTuple):
    operand: int  # which input of the equation holds the ids
    column: Optional[int]  # of their last axis
    bound: Bound

    def ids(self, value: Any) -> Any:
        return value if self.column is None else value[..., self.column]


def of_equation(equation: Any, functions: Callable[[], Sequence[str]]) -> List[Lookup]:
    """`functions` gives the names of those that it was traced in."""
    shapes = [each.aval.shape for each in equation.invars] if equation.primitive.name == "gather" else None
    if shapes:
        axes, sizes = equation.params["dimension_numbers"].start_index_map, equation.params["slice_sizes"]
        return [Lookup(1, at, Bound(shapes[0][axis])) for at, axis in enumerate(axes) if sizes[axis] == 1]
    if equation.params.get("name") == "_one_hot" and len(equation.invars) == 1 and equation.invars[0].aval.size:
        kind = SOFTMAX if any("crossentropy" in name or "cross_entropy" in name for name in functions()) else ONE_HOT
        return [Lookup(0, None, Bound(equation.outvars[0].aval.size // equation.invars[0].aval.size, kind))]
    return []


def bind(equation: Any, inputs: Sequence[Any], **changed: Any) -> List[Any]:
    """XLA casts NaN to 0, which would pass for an id. Here it becomes the lowest integer, as in numpy."""
    outputs = jax_internals.bind(equation, inputs, **changed)
    is_cast = equation.primitive.name == "convert_element_type" and arrays.is_float(equation.invars[0].aval)
    if not is_cast or outputs[0].dtype.kind != "i":
        return outputs
    return [jnp.where(jnp.isnan(inputs[0]), jnp.iinfo(outputs[0].dtype).min, outputs[0])]


class _Ids(NamedTuple):
    """A value that is computed from the batch and constants alone. `raw` is as before negative ids were wrapped."""

    value: Any
    is_data: bool = True
    raw: Any = None


class IdCheck:
    """For the jaxpr of a step whose last `count` inputs are the batch. Call it with those."""

    def __init__(self, jaxpr: Any, count: int) -> None:
        self._jaxpr, self._count = jaxpr, count
        self._bounds: List[Bound] = []
        self._ids, self._extremes = jax.jit(self._looked_up), jax.jit(self._extremes_of)
        self.has_lookups = _has_lookups(jaxpr)

    def start(self, leaves: Sequence[Any]) -> Callable[[], Tuple[IdRange, ...]]:
        """Only a call of the result waits for the device."""
        extremes = self._extremes(leaves)
        self.has_lookups = bool(self._bounds)

        def read() -> Tuple[IdRange, ...]:
            pairs = zip(self._bounds, np.asarray(extremes).tolist())
            if all(high < bound.size and (low >= 0 or bound.kind == ONE_HOT) for bound, (low, high) in pairs):
                return ()
            found = [np.asarray(ids) for ids in self._ids(leaves)]
            bad = [ids[outside(ids, bound)] for ids, bound in zip(found, self._bounds)]
            return tuple(IdRange(at, int(ids.min()), int(ids.max())) for at, ids in enumerate(bad) if ids.size)

        return read

    def _extremes_of(self, leaves: Sequence[Any]) -> Any:
        return jnp.array([[each.min(), each.max()] for each in self._looked_up(leaves)], jnp.int32)

    def _looked_up(self, leaves: Sequence[Any]) -> List[Any]:
        found: List[Tuple[Any, Bound]] = []
        unknown = [None] * (len(self._jaxpr.jaxpr.invars) - self._count)
        _evaluate(self._jaxpr, [*unknown, *map(_Ids, leaves)], found)
        self._bounds = [bound for _, bound in found]
        return [ids for ids, _ in found]


def _has_lookups(jaxpr: Any) -> bool:
    equations = jax_internals.opened(jaxpr)[0].eqns
    inner = filter(None, map(jax_internals.called_by, equations))
    return any(of_equation(each, tuple) for each in equations) or any(map(_has_lookups, inner))


def _evaluate(closed: Any, inputs: Sequence[Optional[_Ids]], found: List[Tuple[Any, Bound]]) -> List[Optional[_Ids]]:
    """Leaves out all that hangs on the state. XLA then drops what no lookup needs."""
    jaxpr, constants = jax_internals.opened(closed)
    known: Dict[Any, Optional[_Ids]] = dict(zip(jaxpr.invars, inputs))
    known.update((name, _Ids(each, False)) for name, each in zip(jaxpr.constvars, constants))

    def read(name: Any) -> Optional[_Ids]:
        return _Ids(name.val, False) if isinstance(name, jax_internals.Literal) else known.get(name)

    for equation in jaxpr.eqns:
        given, inner = [read(each) for each in equation.invars], jax_internals.called_by(equation)
        lookups = of_equation(equation, lambda: [each.function for each in jax_internals.frames_of(equation)])  # noqa: B023
        for lookup in lookups:
            ids = given[lookup.operand]
            if ids and ids.is_data and np.size(ids.value):
                is_table = given[0] is None and ids.raw is not None
                found.append((lookup.ids(ids.raw if is_table else ids.value), lookup.bound))
        if inner is not None and not lookups and any(given):
            known.update(zip(equation.outvars, _evaluate(inner, given, found)))
        elif inner is None and all(given) and not equation.effects and equation.primitive.name not in ("scan", "while"):
            known.update(zip(equation.outvars, _bound(equation, given)))  # type: ignore[arg-type]
    return [read(each) for each in jaxpr.outvars]


def _bound(equation: Any, given: Sequence[_Ids]) -> List[_Ids]:
    if equation.primitive.name.startswith("custom"):
        return []
    name, is_data = equation.primitive.name, any(each.is_data for each in given)
    outputs = bind(equation, [each.value for each in given])
    raw = None
    if name == "lt":
        raw = given[0].value
    elif name == "select_n" and given[0].raw is given[1].value:  # where(ids < 0, ids + size, ids)
        raw = given[1].value
    elif name in CARRIERS and given[0].raw is not None and given[0].value.dtype != bool:
        (raw,) = jax_internals.bind(equation, [given[0].raw])
    return [_Ids(each, is_data, raw) for each in outputs]
