"""Fills a Trace by running a step under a dispatch mode, which sees every op: those of gradients and optimizers too."""

import contextlib
import dataclasses
import functools
import inspect
from typing import Any, Callable, Dict, Hashable, List, Mapping, Optional, Sequence, Tuple

import numpy as np
import torch

from tfnan.backends.common.pure_ops import Kernel, Recorder, noise
from tfnan.backends.torch import arrays, lookups, op_kinds, torch_internals
from tfnan.backends.torch.kernels import Call, one_by_one
from tfnan.backends.torch.op_sites import OpSites
from tfnan.backends.torch.store import Store
from tfnan.backends.torch.views import Views
from tfnan.checks.ids import TABLE, outside
from tfnan.diagnosis.trace import kinds, sites
from tfnan.diagnosis.trace.sites import Site
from tfnan.diagnosis.trace.trace import Key, Ops, OutOfRangeIds, Tensor, Trace
from tfnan.monitor import patches

OPS = Ops(op_kinds.kind_of, arrays.dtype_of, arrays.to_numpy)

Returned = Tuple[Sequence[Any], Mapping[str, Any]]  # confirmed losses, and outputs that are merely named like one


class DispatchTracer(torch_internals.DispatchMode):
    """Ids out of range are noted and replaced, so that the step can go on."""

    def __init__(self, trace: Trace, store: Store, layers: Mapping[int, str]) -> None:
        super().__init__()
        self._trace, self._store, self._layers = trace, store, layers
        self._recorder = Recorder(trace)
        self._views = Views(self._recorder)
        self._unread: Dict[Hashable, int] = {}
        self._first: Dict[int, Key] = {}  # of the variables that were read
        self._targets: List[Key] = []
        self._compared: Dict[Key, Key] = {}
        self._unwrapped: Dict[Key, np.ndarray] = {}
        self._wrapped: Optional[OutOfRangeIds] = None  # what the next lookup was given, before it was wrapped
        self._cleanup = contextlib.ExitStack()

    def run(self, step: Callable[[], Returned], features: Mapping[str, Any]) -> None:
        """If `step` returns no confirmed loss as a tensor, its losses are what it differentiates."""
        trace, before = self._trace, self._store.tensors()
        self._unread = {self._views.place_of(tensor): index for index, tensor in before.items()}
        for name, value in features.items():
            key, _ = self._recorder.feature(name, value.detach().clone() if torch.is_tensor(value) else value.copy())
            if torch.is_tensor(value):
                self._views.name(value, key)
        self._sites = OpSites(self._layers, inspect.currentframe())
        with self._cleanup as stack:
            stack.enter_context(torch_internals.uncompiled())
            stack.enter_context(patches.wrapped(torch.autograd, "backward", self._note_targets))
            stack.enter_context(patches.wrapped(torch.nn.functional, "one_hot", self._one_hot))
            stack.enter_context(patches.wrapped(torch, "take_along_dim", self._take_along_dim))
            home = torch_internals.home_of_keras_one_hot()
            if home:
                stack.enter_context(patches.wrapped(home, "one_hot", self._keras_one_hot))
            try:
                with self:
                    losses, by_name = step()
            except Exception:  # if that is a check of the user's or of PyTorch's, the latest bad value has set it off
                bad = (key for op in reversed(trace.ops) for key in (*op.outputs, *op.inputs) if trace.lineage([key]))
                trace.losses += [key for key, _ in zip(bad, range(1))]
                raise
            confirmed = [self._tensor(each)[0] for each in losses if torch.is_tensor(each)]
            logged = {name: self._tensor(each)[0] for name, each in by_name.items() if torch.is_tensor(each)}
            trace.losses += confirmed or self._targets or list(logged.values())
            trace.logged = logged if self._targets else {}
            self._assign_variables()

    def __torch_dispatch__(self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        apart = [] if "out" in (kwargs or ()) else one_by_one(op, args)
        parts = [self.__torch_dispatch__(op, types, each, kwargs) for each in apart]
        if parts:
            return parts[0] and [made for part in parts for made in part]
        call = Call(op, args, kwargs or {})
        if call.name in ("detach", "alias") or any(getattr(each, "is_meta", False) for each in call.operands):
            return op(*args, **(kwargs or {}))
        found = [self._checked(each) or self._wrapped for each in lookups.of_op(call.name, args)]
        inputs = [self._tensor(each, call.written) for each in call.operands]
        site = self._sites.of(len(self._trace.ops))
        result = op(*args, **(kwargs or {}))
        outputs = call.outputs(result, call.written)
        if any(each.is_meta for each in outputs):
            return result
        self._note_ids(filter(None, found), inputs, site)
        if outputs and (call.written or found or not all(map(self._views.is_current, outputs))):
            self._record(call, inputs, outputs, site)
        elif not outputs and any(self._trace.lineage([key]) for key, _ in inputs):
            self._recorder.op(call.name, None, inputs, [], site)
        if site.phase == sites.UPDATE:
            self._note_loss_scale_test(call.name, inputs, site)
        call.release()
        return result

    def _record(self, call: Call, inputs: Sequence[Tensor], outputs: Sequence[torch.Tensor], site: Site) -> None:
        is_frozen = call.draws and not op_kinds.computes_on_draws(call.name)
        disturbed = functools.partial(_disturbed, call) if call.name in ("embedding", "gather") else None
        kept = [each.clone() for each in outputs] if is_frozen else outputs
        made = self._recorder.op(call.name, None if is_frozen else Kernel(call, disturbed), inputs, kept, site)
        for at, (tensor, (key, _)) in enumerate(zip(outputs, made)):
            self._views.name(tensor, key, at < len(call.written) and not call.changes_only_shape)
        if call.name == "lt":
            self._compared = {made[0][0]: inputs[0][0]}
        elif call.name == "where" and self._compared.get(inputs[0][0]) == inputs[2][0]:  # Keras wraps negative ids so
            self._unwrapped = {made[0][0]: arrays.to_numpy(inputs[2][1]).copy()}

    def _tensor(self, value: Any, written: Sequence[torch.Tensor] = ()) -> Tensor:
        """With its key. A value that the trace may keep, or that the op is about to change, is a copy."""
        if not isinstance(value, torch.Tensor):
            return self._recorder.tensor(value)
        key = self._views.key_of(value)
        if key is not None:
            is_kept = key not in self._trace.dtypes or any(value is each for each in written)
            return key, value.detach().clone() if is_kept else value
        index = self._unread.pop(self._views.place_of(value), None)
        kept = value.detach() if index in self._store.frozen and not written else value.detach().clone()
        if index is None:
            key, _ = self._recorder.tensor(kept)
        else:
            key = self._first[index] = self._recorder.read(index, self._store.variables[index].name, kept)[0]
        self._views.name(value, key)
        return key, kept

    def _assign_variables(self) -> None:
        self._store.after_replay()
        for index, tensor in self._store.tensors().items():
            key = self._views.key_of(tensor)
            if key is not None and key != self._first.get(index):
                self._recorder.assign(index, self._store.variables[index].name, (key, tensor))

    def _note_targets(self, backward: Callable[..., Any], tensors: Any, *args: Any, **kwargs: Any) -> Any:
        if torch_internals.running_node() is None:  # a checkpoint calls it again from within
            with torch_internals.without_modes():
                self._targets += [self._tensor(each)[0] for each in torch_internals.flatten(tensors)[0]]
        return backward(tensors, *args, **kwargs)

    def _note_loss_scale_test(self, name: str, inputs: Sequence[Tensor], site: Site) -> None:
        tested = inputs[:-2] if name == op_kinds.LOSS_SCALE_TEST else inputs if name == "abs" else ()
        for each in tested if name != "abs" or self._sites.is_in_isfinite else ():
            self._recorder.op(kinds.IS_FINITE, Kernel(lambda inputs, wide: []), [each], [], site)

    def _one_hot(self, one_hot: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """It checks its ids before it dispatches any op on them."""
        lookup = lookups.of_one_hot(*args, **kwargs)
        with torch_internals.without_modes():
            found = lookup and self._checked(lookup)
            if lookup and found:
                inputs, site = [self._tensor(lookup.ids)], self._sites.of(len(self._trace.ops))
                self._note_ids([found], inputs, site)
                self._recorder.op("one_hot", None, inputs, [], site)
        return one_hot(*args, **kwargs)

    def _keras_one_hot(self, one_hot: Callable[..., Any], x: Any, *args: Any, **kwargs: Any) -> Any:
        """With ids out of range it is one op, so that a rerun can give them a class."""

        def call(inputs: Sequence[Any], wide: bool) -> List[torch.Tensor]:
            made = one_hot(inputs[0], *args, **kwargs)
            return [made.float() if wide and made.is_floating_point() else made]

        def disturbed(inputs: Sequence[Any], marked: np.ndarray) -> List[torch.Tensor]:
            return call([inputs[0].masked_fill(torch.as_tensor(marked, device=x.device), 0)], False)

        with torch_internals.without_modes():
            found = self._unrefused(lookups.of_call(lookups.of_keras_one_hot, (x, *args), kwargs))
            if found:
                inputs, site, (made,) = [self._tensor(x)], self._sites.of(len(self._trace.ops)), call([x], False)
                self._note_ids([found], inputs, site)
                ((key, _),) = self._recorder.op("one_hot", Kernel(call, disturbed), inputs, [made], site)
                self._views.name(made, key)
                return made
        return one_hot(x, *args, **kwargs)

    def _take_along_dim(self, take: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with torch_internals.without_modes():
            self._wrapped = self._unrefused(lookups.of_call(lookups.of_take_along_dim, args, kwargs))
        try:
            return take(*args, **kwargs)
        finally:
            self._wrapped = None

    def _unrefused(self, lookup: Optional[lookups.Lookup]) -> Optional[OutOfRangeIds]:
        """For a function that raises for no id."""
        ids = arrays.to_numpy(lookup.checked().long()).copy() if lookup else None
        if not lookup or ids is None or not outside(ids, lookup.bound).any():
            return None
        feature = self._trace.feature_of(self._tensor(lookup.ids)[0])
        return OutOfRangeIds(None, ids, lookup.bound, feature, self._trace.replica)

    def _checked(self, lookup: lookups.Lookup) -> Optional[OutOfRangeIds]:
        """Replaces bad ids in the tensor itself, since the gradient will use the one that autograd has saved."""
        key, _ = self._tensor(lookup.ids)
        feature, given = self._trace.feature_of(key), arrays.to_numpy(lookup.checked()).copy()
        ids = self._unwrapped.get(key, given) if feature else given
        if not ids.size or 0 <= ids.min() <= ids.max() < lookup.bound.size:
            return None
        raises = not 0 <= given.min() <= given.max() < lookup.bound.size
        if raises:
            own = lookup.ids.data[tuple(slice(None if step else 1) for step in lookup.ids.stride())]  # if expanded
            self._cleanup.callback(own.copy_, own.clone())
            own.copy_(lookup._replace(ids=own).within_bounds())
            ((new, _),) = self._recorder.op("replace_ids", None, [(key, None)], [lookup.ids.clone()], Site(sites.INPUT))
            self._views.name(lookup.ids, new, is_written=True)
        ids = ids[:, 0] if ids.ndim == 3 and ids.shape[1] == 1 and lookup.ignored is not None else ids
        return OutOfRangeIds(None, ids, lookup.bound, feature, self._trace.replica, raises)

    def _note_ids(self, found: Any, inputs: Sequence[Tensor], site: Site) -> None:
        """For the op that is recorded next."""
        for each in found if site.phase == sites.FORWARD else ():
            name = self._recorder.tables.get(inputs[0][0]) if each.bound.kind == TABLE else None
            bound = dataclasses.replace(each.bound, name=name)
            self._trace.bad_ids.append(each._replace(op_index=len(self._trace.ops), bound=bound))


def _disturbed(call: Call, inputs: Sequence[Any], marked: np.ndarray) -> List[torch.Tensor]:
    (found,) = call(inputs, False)
    where = marked[..., None] if call.name == "embedding" else marked
    return [found + arrays.like(noise(found.shape, where), found)]
