"""Fills a Trace from the jaxpr of the real step, one equation at a time, through its calls, loops and branches."""

import dataclasses
import functools
import linecache
import math
import re
from typing import Any, Callable, Dict, List, Optional, Sequence, Tuple

import jax
import jax.numpy as jnp
import numpy as np

from tfnan.backends import keras_api
from tfnan.backends.common.pure_ops import Kernel, Recorder, Rerunner, noise
from tfnan.backends.jax import arrays, jax_internals, lookups, op_kinds, op_sites
from tfnan.backends.jax.op_sites import Origin, Place
from tfnan.checks.ids import TABLE, outside
from tfnan.diagnosis import values
from tfnan.diagnosis.trace import sites
from tfnan.diagnosis.trace.sites import Site
from tfnan.diagnosis.trace.trace import Key, Ops, OutOfRangeIds, Tensor

OPS = Ops(op_kinds.kind_of, arrays.dtype_of, arrays.to_numpy)
RERUNNER = Rerunner(lambda value, dtype: value.astype(dtype), jnp.clip)

_POWERS = {2: "square", -1: "reciprocal"}
_SOFTMAXES = {"_softmax": "softmax", "_softmax_deprecated": "softmax", "log_softmax": "log_softmax"}


class Interpreter:
    """Ids out of range are noted and clipped, so that what follows them stays finite."""

    def __init__(self, recorder: Recorder, model: Any) -> None:
        self._recorder, self._trace, self._model = recorder, recorder.trace, model
        self._layers = dict(keras_api.layer_paths(model))
        self.places: Dict[int, Place] = {}
        self.scalars: List[Key] = []
        self._autocasts: Dict[Key, int] = {}  # inputs of a layer that no op has taken yet, with the op that cast them
        self._origins: Dict[Tuple[int, int], Tuple[Origin, Place, Origin]] = {}
        self._raw: Dict[Key, Tensor] = {}  # ids as they were before negative ones were wrapped

    def run(self, closed: Any, inputs: Sequence[Tensor], around: Origin = Origin()) -> List[Tensor]:  # noqa: B008
        jaxpr, constants = jax_internals.opened(closed)
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*map(self._recorder.tensor, constants), *inputs]))

        def read(name: Any) -> Tensor:
            is_literal = isinstance(name, jax_internals.Literal)
            return self._recorder.tensor(np.asarray(name.val, name.aval.dtype)) if is_literal else known[name]

        last_use = {id(name): at for at, equation in enumerate(jaxpr.eqns) for name in equation.invars}
        last_use.update((id(name), -1) for name in jaxpr.outvars)
        for at, equation in enumerate(jaxpr.eqns):
            if (id(equation), id(around)) not in self._origins:
                origin = around.of(equation)
                self._origins[id(equation), id(around)] = origin, op_sites.place_of(origin, list(self._layers)), around
            origin, place, _ = self._origins[id(equation), id(around)]
            known.update(
                zip(equation.outvars, self._equation(equation, list(map(read, equation.invars)), origin, place))
            )
            for name in equation.invars:
                if last_use[id(name)] == at and not isinstance(name, jax_internals.Literal):
                    known.pop(name, None)
        return [read(each) for each in jaxpr.outvars]

    def _equation(self, equation: Any, inputs: List[Tensor], origin: Origin, place: Place) -> List[Tensor]:
        name, params, inner = equation.primitive.name, equation.params, jax_internals.called_by(equation)
        found = lookups.of_equation(equation, lambda: [each.function for each in origin.frames])
        if found:
            return self._lookup(equation, inputs, found, place)
        if name.startswith("debug_"):  # the user has seen what it prints
            return []
        if params.get("name", "").startswith("_") and any(arrays.is_key(value) for _, value in inputs):
            return self._op(
                f"random{params['name']}", None, inputs, jax_internals.bind(equation, _values(inputs)), place
            )
        if inner is not None:
            return self.run(inner, inputs, origin)
        if name == "cond":
            return self.run(params["branches"][int(inputs[0][1])], inputs[1:], origin)
        if name == "while":
            return self._while(params, inputs, origin)
        if name == "scan":
            return self._scan(equation, inputs, origin, place)
        is_forward = name in ("sub", "div") and place.site.phase == sites.FORWARD
        softmax = _SOFTMAXES.get(origin.nn_function()) if is_forward else None
        if softmax and name == "sub" and jnp.isneginf(inputs[1][1]).any():  # a whole row is masked
            axes = tuple(at for at, size in enumerate(inputs[1][1].shape) if size == 1)
            return self._call(softmax, functools.partial(_less_highest, axes), inputs[:1], place)
        if softmax == "softmax" and name == "div":
            return self._call(softmax, functools.partial(_bind, equation, (0, 1)), inputs, place)
        made = self._primitive(equation, inputs, place)
        if name == "convert_element_type" and any(each.function.endswith("convert_input") for each in origin.frames):
            self._autocasts[made[0][0]] = len(self._trace.ops) - 1
        return made

    def _primitive(self, equation: Any, inputs: List[Tensor], place: Place) -> List[Tensor]:
        name, order, given = equation.primitive.name, range(len(inputs)), inputs
        if name == "select_n" and len(inputs) == 3 and inputs[0][1].dtype == bool:
            name, order = "select", (0, 2, 1)  # type: ignore[assignment]
            inputs = [inputs[at] for at in order]
        elif name == "integer_pow":
            name = _POWERS.get(equation.params["y"], name)
            inputs = inputs + [self._recorder.tensor(np.float32(equation.params["y"]))] * (name == "integer_pow")
        for key, value in inputs:
            is_constant = isinstance(value, np.ndarray) and value.dtype == np.float16 and not value.ndim
            if is_constant and (np.isinf(value) or (not value and name in ("add", "max"))):
                found = _rounded_to(float(value), place.site, self._owner_of(place.site))
                self._trace.exact.update((key, each) for each in found)
        made = self._call(name, functools.partial(_bind, equation, order), inputs, place)
        raw = self._raw.get(given[0][0]) if given else None
        if name == "lt" or (name == "select" and raw and raw[0] == given[1][0]):
            self._raw[made[0][0]] = raw if raw and name == "select" else given[0]
        elif name in lookups.CARRIERS and raw and given[0][1].dtype != bool:
            self._raw[made[0][0]] = raw[0], jax_internals.bind(equation, [raw[1]])[0]
        return made

    def _owner_of(self, site: Site) -> Any:
        is_update = site.phase == sites.UPDATE
        return keras_api.unwrapped(self._model.optimizer) if is_update else self._layers.get(site.layer or "")

    def _lookup(self, equation: Any, inputs: List[Tensor], found: List[lookups.Lookup], place: Place) -> List[Tensor]:
        trace, is_gather = self._trace, equation.primitive.name == "gather"
        for lookup in found if place.site.phase == sites.FORWARD else ():
            key, value = inputs[lookup.operand]
            table = self._recorder.tables.get(inputs[0][0]) if lookup.bound.kind == TABLE else None
            feature = trace.feature_of(key)
            ids = lookup.ids(np.asarray(self._raw[key][1] if table and feature and key in self._raw else value))
            if outside(ids, lookup.bound).any():
                bound = dataclasses.replace(lookup.bound, name=table)
                trace.bad_ids.append(OutOfRangeIds(len(trace.ops), ids, bound, feature, trace.replica))
        call = functools.partial(_clipped_gather if is_gather else _one_hot, equation)
        disturbed = functools.partial(_disturbed_gather if is_gather else _disturbed_one_hot, equation)
        outputs = call(_values(inputs), False)
        return self._op("gather" if is_gather else "one_hot", Kernel(call, disturbed), inputs, outputs, place)

    def _while(self, params: Dict[str, Any], inputs: List[Tensor], origin: Origin) -> List[Tensor]:
        first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
        carry = inputs[second:]
        while np.all(self.run(params["cond_jaxpr"], inputs[:first] + carry, origin)[0][1]):
            carry = self.run(params["body_jaxpr"], inputs[first:second] + carry, origin)
        return carry

    def _scan(self, equation: Any, inputs: List[Tensor], origin: Origin, place: Place) -> List[Tensor]:
        params = equation.params
        first, count, length = params["num_consts"], params["num_carry"], params["length"]
        if not length:
            return self._primitive(equation, inputs, place)
        carry, stacked, rounds = inputs[first : first + count], inputs[first + count :], {}
        for at in reversed(range(length)) if params["reverse"] else range(length):
            sliced = [self._call("slice", functools.partial(_slice, at), [each], place)[0] for each in stacked]
            outputs = self.run(params["jaxpr"], inputs[:first] + carry + sliced, origin)
            carry, rounds[at] = outputs[:count], outputs[count:]
        columns = zip(*(rounds[at] for at in range(length)))
        return carry + [self._call("stack", _stack, each, place)[0] for each in columns]

    def _call(self, name: str, call: Callable[..., Any], inputs: Sequence[Tensor], place: Place) -> List[Tensor]:
        return self._op(name, Kernel(call), inputs, call(_values(inputs), False), place)

    def _op(
        self, name: str, kernel: Optional[Kernel], inputs: Sequence[Tensor], outputs: Sequence[Any], place: Place
    ) -> List[Tensor]:
        self.places[len(self._trace.ops)] = place
        for key, _ in inputs if place.site.layer else ():
            if key in self._autocasts:
                op_sites.move_into(self._trace, self.places, self._autocasts.pop(key), place.site.layer or "")
        made = self._recorder.op(name, kernel, inputs, outputs, place.site)
        self.scalars += [key for key, value in made if arrays.is_float(value) and not value.ndim]
        return made


def _rounded_to(rounded: float, site: Site, owner: Any) -> List[float]:
    """JAX rounds a constant while it traces. If the line and its `owner` have just one that ends so, that was it."""
    code = linecache.getline(site.file or "", site.line or 0).partition("#")[0]
    numbers = {float(each) for each in re.findall(r"(?<![\w.])\d+\.?\d*(?:e[-+]?\d+)?", code, re.IGNORECASE)}
    numbers |= {abs(each) for each in getattr(owner, "__dict__", {}).values() if isinstance(each, float)}
    with np.errstate(over="ignore"):
        lost = [each for each in numbers if 0 < each < math.inf and np.float16(each) == abs(rounded)]
    return [math.copysign(lost[0], rounded)] if len(lost) == 1 else []


def _values(tensors: Sequence[Tensor]) -> List[Any]:
    return [value for _, value in tensors]


def _bind(equation: Any, order: Sequence[int], inputs: Sequence[Any], wide: bool) -> List[Any]:
    params, given = equation.params, [inputs[at] for at in order]
    if wide and equation.primitive.name == "scatter-add":  # its sum is a jaxpr of 16-bit floats
        return [jax.lax.scatter_add(*given, params["dimension_numbers"], mode=params["mode"])]
    narrow = [
        name for name, each in params.items() if wide and isinstance(each, np.dtype) and each.name in values.NARROW
    ]
    return lookups.bind(equation, given, **dict.fromkeys(narrow, np.dtype("float32")))


def _less_highest(axes: Tuple[int, ...], inputs: Sequence[Any], wide: bool) -> List[Any]:
    """The one op of a softmax that can fail."""
    return [inputs[0] - jnp.max(inputs[0], axes, keepdims=True)]


def _slice(at: int, inputs: Sequence[Any], wide: bool) -> List[Any]:
    return [jax.lax.dynamic_index_in_dim(inputs[0], np.int32(at), keepdims=False)]


def _stack(inputs: Sequence[Any], wide: bool) -> List[Any]:
    is_key = arrays.is_key(inputs[0])
    return [jnp.stack(inputs) if is_key else jnp.asarray(np.stack(inputs))]  # XLA would compile for each length


def _clipped_gather(equation: Any, inputs: Sequence[Any], wide: bool) -> List[Any]:
    return jax_internals.bind(equation, inputs, mode=jax.lax.GatherScatterMode.CLIP)


def _disturbed_gather(equation: Any, inputs: Sequence[Any], marked: np.ndarray) -> List[Any]:
    """With the real step's own way of filling in, which may be NaN."""
    (found,) = jax_internals.bind(equation, inputs)
    where = np.expand_dims(marked, equation.params["dimension_numbers"].offset_dims)
    return [found + noise(found.shape, where).astype(found.dtype)]


def _one_hot(equation: Any, inputs: Sequence[Any], wide: bool) -> List[Any]:
    return jax_internals.bind(equation, inputs)


def _disturbed_one_hot(equation: Any, inputs: Sequence[Any], marked: np.ndarray) -> List[Any]:
    return jax_internals.bind(equation, [jnp.where(marked, 0, inputs[0]).astype(inputs[0].dtype)])
