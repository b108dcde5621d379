"""Traces the failing step, and finds the op, the feature, the variable or the ids that the harm comes from."""

import dataclasses
import itertools
import re
from typing import Callable, List, Optional

import numpy as np

from tfnan.diagnosis import bad_ids, batches, trials, values
from tfnan.diagnosis.context import Alarm, Context, Entry, Symptom
from tfnan.diagnosis.results import Failure, Source
from tfnan.diagnosis.run import Batch, State, name_of
from tfnan.diagnosis.trace import origin, sites, taint
from tfnan.diagnosis.trace.trace import Trace
from tfnan.report.report import Origin

_MOST_TRACES = 60


def locate(context: Context, symptom: Symptom, failure: Failure, prepare: Callable[[], None] = lambda: None) -> Source:
    """`prepare` is called before the step is traced."""
    if failure.stored_faults:
        name, _, layer = context.run.variables[failure.stored_faults[0][0]]
        return Source(Origin(sites.STATE, layer=layer, variable=name))
    source = Source()
    if failure.before is not None and failure.reproduced:
        source = _with_ids(context, failure, _traced(context, failure, symptom.alarm is Alarm.COLLAPSE, prepare))
        trace = source.trace
        if (
            trace
            and not (source.origin.phase or trace.error or trace.logged)
            and not failure.redraws
            and _is_harm(failure)
        ):
            compiled = _traced(context, failure, symptom.alarm is Alarm.COLLAPSE, prepare, "run_compiled")
            source = compiled if compiled.lineage else source
    else:
        source = _with_ids(context, failure, source)
    root = source.root
    if root and root.source == taint.FEATURE and not source.ids:
        return source._replace(feature=root.name)
    is_unexplained = not source.origin.phase and failure.reproduced and _is_harm(failure)
    return by_batch_alone(context, failure, source) if is_unexplained else source


def by_batch_alone(context: Context, failure: Failure, source: Source) -> Source:
    """Where no trace can say: a step that failed on a feature which is newly not finite has failed for that."""
    names = newly_bad_features(context, failure.entry)
    return Source(Origin(sites.INPUT), source.trace, feature=names[0]) if names else source


def _is_harm(failure: Failure) -> bool:
    return bool(failure.damaged or (failure.result and (failure.result.skipped or not failure.result.finite)))


def _traced(
    context: Context, failure: Failure, skipping: bool, prepare: Callable[[], None], how: str = "run"
) -> Source:
    """Draws that cannot be repeated are made anew until the fault shows.

    A batch that is too large for the device is traced in parts, and then on the host.
    """
    entry, source = failure.entry, Source()
    masks, parts = _holding(context, entry, np.isneginf), [entry.batch]
    prepare()
    for _ in range(_MOST_TRACES):
        trace = trials.traced(context, parts[0], failure.before or {}, masks, how)
        found = _in_trace(context, failure, trace, skipping) if trace else source
        source = found if found.origin.phase or not source.origin.phase else source
        is_out_of_memory = trace and re.search("ResourceExhausted|Memory", name_of(trace.error))
        if not trace or source.lineage or not (is_out_of_memory or failure.redraws):
            break
        if is_out_of_memory:
            parts = _failing_half(context, parts[0], failure.before or {})
            if not parts and how != "run":
                break
            parts, how = (parts, how) if parts else ([entry.batch], "run_on_host")
    return source


def _failing_half(context: Context, batch: Batch, before: State) -> List[Batch]:
    replicas = context.run.features(batch)
    rows = list(range(sum(batches.replica_rows(replicas)))) if batches.by_row(replicas) else []
    halves = (rows[: len(rows) // 2], rows[len(rows) // 2 :]) if len(rows) >= 2 * len(replicas) else ()
    try:
        parts = (context.run.with_features(batch, batches.take(replicas, half)) for half in halves)
        return list(itertools.islice((each for each in parts if not trials.if_sound(context, each, before)), 1))
    except ValueError:  # a model with a fixed batch size
        return []


def newly_bad_features(context: Context, entry: Entry) -> List[str]:
    """The features that are not finite in `entry`, but were finite a batch earlier."""
    return [
        name for name in _features(context, entry, _not_finite) if name not in _holding(context, entry, _not_finite)
    ]


def _in_trace(context: Context, failure: Failure, trace: Trace, skipping: bool) -> Source:
    variables = context.run.variables
    lineage = origin.harmful_lineage(trace, context.scanner.watched(failure.before or {}), skipping)
    is_cut_short = trace.error and not failure.error
    if not lineage and is_cut_short:
        found = filter(None, map(trace.lineage_of_feature, newly_bad_features(context, failure.entry)))
        lineage = next((each for each in found if each.root.source == taint.FEATURE), None)
    if not lineage:
        return Source(origin.with_source(trace.first_hit) if trace.first_hit and is_cut_short else Origin(), trace)
    op_index, root = origin.origin_op(trace, lineage), lineage.root
    if op_index is None:
        layer = next((each.layer for each in variables if each.name == root.name), None)
        stored = Origin(sites.STATE, layer=layer, variable=root.name)
        return Source(Origin(sites.INPUT) if root.source == taint.FEATURE else stored, trace, lineage)
    place = origin.describe(trace, op_index)
    place = dataclasses.replace(place, confirmed=place.confirmed and root.source != taint.FOREIGN)
    damaged = [variables[index] for index, each in trace.damage.items() if each.root is root]
    if place.phase == sites.UPDATE and damaged:
        place = dataclasses.replace(place, variable=damaged[0].name, layer=damaged[0].layer)
    return Source(place, trace, lineage, op_index)


def _with_ids(context: Context, failure: Failure, source: Source) -> Source:
    trace, traced = source.trace, source
    found = trace and bad_ids.harmful(
        context,
        trace,
        failure.before or {},
        failed=bool(failure.error or context.scanner.damaged(failure.before or {})),
    )
    if trace and found and found.op_index is not None:
        source = source._replace(
            origin=origin.describe(trace, found.op_index, sites.INPUT, found.bound.name), ids=found
        )
    elif failure.entry.has_bad_ids or failure.error:
        declared = bad_ids.declared(context.run, failure.entry.batch)
        source = source._replace(origin=Origin(sites.INPUT), ids=declared) if declared else source
    # A NaN that is cast to an integer comes out as the lowest one, on a CPU.
    if trace and source.ids and source.ids.ids.min() <= -(2**31) + source.ids.bound.size:
        lineage = trace.lineage_of_feature(source.ids.feature)
        if lineage:
            return Source(Origin(sites.INPUT), trace, lineage, is_cast_to_ids=True)
        return traced if traced.lineage else source
    return source


def _not_finite(array: np.ndarray) -> np.ndarray:
    return ~np.isfinite(array)


def _holding(context: Context, entry: Entry, test: Callable[[np.ndarray], np.ndarray]) -> List[str]:
    """The features that held such values in the batch before `entry`, and so without harm."""
    earlier = [each for each in context.entries if each.position.step < entry.position.step and each.batch is not None]
    return _features(context, earlier[-1] if earlier else None, test)


def _features(context: Context, entry: Optional[Entry], test: Callable[[np.ndarray], np.ndarray]) -> List[str]:
    replicas = context.run.features(entry.batch) if entry and entry.batch is not None else []
    found = [(name, batches.values_of(feature)) for features in replicas for name, feature in features.items()]
    return [name for name, value in found if values.is_float(value) and test(values.numbers(value)).any()]
