"""Finds what the fault hangs on: this batch, this random draw, or neither."""

import contextlib
from typing import Callable, Dict, Iterable, Iterator, List

import numpy as np

from tfnan.checks.state import Role
from tfnan.diagnosis import bad_ids, batches, cause, records, trials
from tfnan.diagnosis.context import Clock, Context
from tfnan.diagnosis.results import Controls, Count, Diagnosis
from tfnan.diagnosis.run import Batch, State, StepFailed, Untried
from tfnan.diagnosis.trace import origin

BATCH, DRAW, ALWAYS = "batch", "draw", "always"

_MOST_TESTS, _UNANIMOUS, _LEAST_FOR_ALWAYS, _OTHERS = 9, 5, 2, 16


def controls_of(context: Context, found: Diagnosis, clock: Clock) -> Controls:
    """Draws come first: with the same draw, other batches would fail too."""
    failure = found.failure
    if found.mode != "train" or failure.before is None or failure.stored_faults or found.entry.batch is None:
        return Controls()
    before, others = failure.before, _other_batches(context, found)
    if found.failed_at or failure.redraws:  # finding these took the same tests
        return Controls(BATCH if found.failed_at else DRAW, others=others)
    if not failure.reproduced or found.cause in (cause.RUNAWAY, cause.BAD_SCHEDULE):
        return Controls(others=others)
    sound: List[State] = []

    def fails_with(draw: State) -> bool:
        sound.extend([draw] if is_sound(context, found, found.entry.batch, {**before, **draw}) else [])
        return not sound or sound[-1] is not draw

    try:
        draws = _count(fails_with, () if found.cause in cause.IN_THE_BATCH else _draws(context, found), clock)
        if draws.tried and not draws.mostly_fails:
            return Controls(DRAW, Count(), draws, others, {**before, **sound[0]})
        tested = _count(lambda batch: not is_sound(context, found, batch, before), others or context.skipped, clock)
    except Untried as why:
        return Controls(others=others, why_not=str(why))
    is_too_few = tested.mostly_fails and tested.tried < (_LEAST_FOR_ALWAYS if others else _UNANIMOUS)
    if not tested.tried or is_too_few:
        return Controls(None, tested, draws, others, why_not="there are too few other batches to compare it with")
    return Controls(ALWAYS if tested.mostly_fails else BATCH, tested, draws, others)


def is_sound(context: Context, found: Diagnosis, batch: Batch, state: State, once: bool = False) -> bool:
    """Whether a step on `batch` is free of harm, and of the kind of fault that was `found`."""
    ids = found.source.ids
    if ids and bad_ids.declared(context.run, batch):
        return False
    try:
        result = trials.one_step(context, batch, state, once=once)
    except StepFailed:
        if not found.failure.error:
            raise
        return False
    if not result or (result.skipped and found.cause == cause.COLLAPSE):
        return False
    if found.runaway and found.failed_at:
        return trials.size_of_loss(result) < trials.outlier_limit(found.runaway.level)
    is_of_a_lookup = found.source.is_cast_to_ids or (ids and ids.op_index is not None)
    trace = trials.traced(context, batch, state) if is_of_a_lookup and result.bad_ids else None
    if trace and trace.error:
        raise Untried("the ids of another batch could not be tested")
    watched = context.scanner.watched(state)
    return not (trace and (bad_ids.harmful(context, trace, state) or origin.harmful_lineage(trace, watched, False)))


def _other_batches(context: Context, found: Diagnosis) -> List[Batch]:
    """From all the data where it can be read again, since the record has only batches that did no harm."""
    outliers = found.runaway.outliers if found.runaway else ()
    recorded = [
        each.batch
        for each in reversed(context.entries)
        if each is not found.entry and each not in outliers and each.batch is not None
    ]
    run = context.run
    usual = max([found.entry.batch, *recorded[:2]], key=lambda each: sum(batches.replica_rows(run.features(each))))
    sampled = records.other_batches(run, usual, _OTHERS)  # a short last batch may fail for being short
    sampled = sampled if len(sampled) > _LEAST_FOR_ALWAYS else []
    np.random.RandomState(0).shuffle(sampled)  # so that the first few are not all from one part of the data
    own = batches.to_arrays(batches.joined(run.features(found.entry.batch)))
    differing = [each for each in sampled if not _are_equal(own, batches.to_arrays(batches.joined(run.features(each))))]
    return differing or sampled or recorded[:_OTHERS]


def _are_equal(one: Dict[str, np.ndarray], other: Dict[str, np.ndarray]) -> bool:
    return all(each.tobytes() == other[name].tobytes() for name, each in one.items())


def _draws(context: Context, found: Diagnosis) -> Iterator[State]:
    """The random state as each further step would leave it."""
    run, before = context.run, found.failure.before or {}
    draw = {index: value for index, value in before.items() if run.variables[index].role is Role.RANDOM}
    while draw:
        run.write({**before, **draw})
        with contextlib.suppress(StepFailed):  # its draws may have been made all the same
            run.step(found.entry.batch)
        earlier, draw = draw, run.read(draw)
        if all(np.array_equal(earlier[index], draw[index]) for index in draw):
            return
        yield draw


def _count(fails: Callable[..., bool], cases: Iterable, clock: Clock) -> Count:
    count = Count()
    for case in cases:
        clock.check()
        try:
            failed = fails(case)
        except StepFailed:  # for a fault of another kind
            failed = True
        count = Count(count.failed + failed, count.tried + 1)
        if count.tried >= _MOST_TESTS or (count.tried >= _UNANIMOUS and count.failed in (0, count.tried)):
            break
    return count
