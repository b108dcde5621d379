"""Where each equation comes from, and which of them belong to a gradient."""

import collections
from typing import Any, Collection, Dict, Hashable, List, NamedTuple, Optional, Sequence, Set, Tuple

from tfnan.backends.jax import jax_internals
from tfnan.backends.jax.jax_internals import Frame
from tfnan.diagnosis.trace import kinds, sites
from tfnan.diagnosis.trace.sites import Site
from tfnan.diagnosis.trace.trace import Key, Trace

_WITHOUT_TRANSPOSE = ("addition", "cast", "identity")


class Origin(NamedTuple):
    """An equation's frames and scopes, with those of the calls and loops around it."""

    frames: Tuple[Frame, ...] = ()
    scopes: Tuple[str, ...] = ()

    def of(self, equation: Any) -> "Origin":
        return Origin(jax_internals.frames_of(equation) + self.frames, self.scopes + jax_internals.scopes_of(equation))

    def nn_function(self) -> str:
        """The innermost function of `jax.nn` that it is part of."""
        return next((each.function for each in self.frames if "/jax/_src/nn/" in each.file.replace("\\", "/")), "")


class Place(NamedTuple):
    site: Site
    call: Hashable  # the same for an op of the user's code and for all that its gradient is made of
    is_differentiated: bool


def place_of(origin: Origin, paths: Sequence[str]) -> Place:
    """`paths` are those of the model's layers."""
    frames = [each for each in origin.frames if "/jax/" not in each.file.replace("\\", "/")]
    by_kind = [(sites.kind_of_file(each.file), each) for each in frames]
    stock = next((each.function.split(".")[0] for kind, each in by_kind if kind == sites.STOCK), None)
    phase = sites.UPDATE if any(kind == sites.OPTIMIZER for kind, _ in by_kind) else sites.FORWARD
    layer = None if phase == sites.UPDATE else _layer(origin.scopes, paths)
    line = sites.own_line((each.file, each.line) for each in frames)
    site = Site(sites.BACKWARD if "transpose()" in origin.scopes else phase, layer, *line, stock=stock)
    return Place(site, (tuple(frames[:4]), line, layer), "jvp()" in origin.scopes)


def _layer(scopes: Sequence[str], paths: Sequence[str]) -> Optional[str]:
    """The innermost layer that a scope names. Of several with that name, the one that most other scopes fit."""
    for name in reversed(scopes):
        named = [path for path in paths if path.rpartition("/")[2] == name]
        if named:
            return max(named, key=lambda path: sum(part in scopes for part in path.split("/")))
    return None


def move_into(trace: Trace, places: Dict[int, Place], op_index: int, path: str) -> None:
    """Keras casts a layer's input before it enters that layer's scope. It is the next layer on the way to `path`."""
    site = places[op_index].site
    if not site.layer or path.startswith(f"{site.layer}/"):
        site = site._replace(layer="/".join(path.split("/")[: (site.layer or "").count("/") + 2]))
        trace.ops[op_index], places[op_index] = (
            trace.ops[op_index]._replace(site=site),
            places[op_index]._replace(site=site),
        )


def objectives(trace: Trace, places: Dict[int, Place], scalars: Sequence[Key], logs: Collection[Key]) -> List[Key]:
    """What gradients were taken of, as the step logs it or as `jax.grad` drops it. A jaxpr does not mark that.

    The op that made it has a transpose, unless it is a sum or a cast.
    """
    transposed = {place.call for place in places.values() if place.site.phase == sites.BACKWARD}
    found: Set[Key] = set()
    for op_index, (site, call, is_differentiated) in places.items():
        op = trace.ops[op_index]
        passes_on = not is_differentiated or op.kind in _WITHOUT_TRANSPOSE
        is_on_the_way = is_differentiated and call in transposed
        if site.phase == sites.FORWARD and (is_on_the_way or (passes_on and not found.isdisjoint(op.inputs))):
            found.update(op.outputs)
    used = {key for op in trace.ops for key in op.inputs}
    return [key for key in scalars if key in found and (key in logs or key not in used)]


def mark_gradients(trace: Trace, places: Dict[int, Place], results: Collection[Key]) -> None:
    """Gives each op of a gradient its phase and its forward op. `results` are what the forward pass is for.

    JAX computes a part of each gradient, such as 0.5 / sqrt(x), in the forward pass. No result needs those parts.
    """
    needed: Set[Key] = set(results)
    primal: Set[int] = set()
    for op_index in reversed(range(len(trace.ops))):
        op = trace.ops[op_index]
        if op.site.phase == sites.FORWARD and needed.intersection(op.outputs):
            needed.update(op.inputs)
            primal.add(op_index)
    by_call: Dict[Hashable, List[int]] = collections.defaultdict(list)
    touching: Dict[Tuple[Hashable, Key], int] = {}
    for op_index in sorted(primal & places.keys(), key=lambda at: (trace.ops[at].kind in kinds.RISKY, at)):
        op, call = trace.ops[op_index], places[op_index].call
        by_call[call].append(op_index)
        touching.update(((call, key), op_index) for key in (*op.inputs, *op.outputs))
    for op_index, (site, call, is_differentiated) in places.items():
        is_gradient = site.phase == sites.BACKWARD or (site.phase == sites.FORWARD and is_differentiated)
        if is_gradient and op_index not in primal and call in by_call:
            op = trace.ops[op_index]
            near = [touching[call, key] for key in op.inputs if (call, key) in touching]
            forward = max(near or by_call[call][-1:], key=lambda at: trace.ops[at].kind in kinds.RISKY)
            trace.ops[op_index] = op._replace(site=site._replace(phase=sites.BACKWARD, forward=forward))
            touching.update(((call, key), forward) for key in op.outputs)
