"""From a symptom to a verdict: replay, trace, name the cause, test remedies, and put the state back."""

import contextlib
import gc
import math
from typing import Collection, Iterator, NamedTuple, Optional, Sequence, Tuple, Union

import numpy as np

from tfnan.checks.state import Role
from tfnan.diagnosis import cause, controls, locate, redraw, replay, rows
from tfnan.diagnosis.context import Alarm, Clock, Context, Symptom
from tfnan.diagnosis.remedies.search import try_remedies
from tfnan.diagnosis.results import Attempt, Diagnosis, Failure, Source, Trials
from tfnan.diagnosis.run import Batch, State
from tfnan.diagnosis.trace import operand, origin, taint
from tfnan.diagnosis.wording.write_up import report_of
from tfnan.report.report import Report

_NEVER = 2**30
_LEAST_CHANGE = {"drop-rows": 0, "skip-batch": 1, "next-draw": 2}


class Request(NamedTuple):
    """`clock` limits the searches, but not those that a run which `recovers` needs. Other `causes` are dismissed."""

    clock: Clock
    recovers: bool = False
    mode: str = "train"
    causes: Collection[str] = cause.ALL
    by_rows: bool = False  # a recovery leaves out rows, where it can, and not their batch


class Verdict(NamedTuple):
    report: Report
    before: Optional[State]
    batch: Batch
    restored: str  # a note on the state that the run is left in
    recovery: Optional[Attempt] = None  # the verified remedy that changes the run least
    interrupted: bool = False


class Dismissal(NamedTuple):
    """The symptom was no divergence."""

    masks: Sequence[int] = ()  # variables that rightly hold Inf
    metrics: Sequence[str] = ()  # outputs that are only named like a loss


def diagnose(context: Context, symptom: Symptom, request: Request) -> Union[Verdict, Dismissal]:
    """Leaves the run at its last sound state, or after a dismissal as it was."""
    run, scanner = context.run, context.scanner
    recovery = Clock(math.inf) if request.recovers else None
    with run.diagnosing(), _without_full_collections():
        live = context.read()
        damaged = scanner.damaged(live)
        masks = damaged if scanner.may_be_masks(live, damaged) else ()
        snapshot = context.segments[-1].state if context.segments else None
        restore = snapshot if damaged and snapshot else live
        replays = (
            request.mode == "train" and symptom.alarm not in (Alarm.START, Alarm.COLLAPSE) and snapshot is not None
        )
        if replays and not masks and request.causes == cause.ALL:
            live = {**live, **restore}  # frees a damaged copy of the state that nobody will want back
        try:
            failure = replay.first_harm(context, symptom) if replays else _as_it_is(context, symptom, live, damaged)
            redrawn = (
                replays and not failure.reproduced and redraw.until_it_fails(context, symptom, failure, request.clock)
            )
            failure, prepare = (redrawn[0], lambda: redraw.restore(redrawn[1])) if redrawn else (failure, lambda: None)
            source = locate.locate(context, symptom, failure, prepare)
            found = cause.name_cause(context, symptom, request.mode, failure, source, recovery or request.clock)
            dismissal = _dismissal(found, bool(damaged), masks)
            if dismissal is not None or found.cause not in request.causes:
                restore = live
                return dismissal or Dismissal()
            if not replays and symptom.alarm is not Alarm.START and (damaged or run.cannot_replay):
                found = _only_what_is_certain(context, found)
            elif failure.error and found.cause == cause.NOT_REPRODUCED:  # only the replay raised, so it shows nothing
                failure = Failure(symptom.entry, None, result=symptom.entry.result, error=failure.error)
                found = Diagnosis(symptom, request.mode, found.cause, failure)
            restore, note = _last_sound(context, found, live, replays)
            before = found.failure.before
            found = found._replace(
                controls=controls.controls_of(context, found, recovery or request.clock), operand=_operand(found)
            )
            if before is None:
                tried = Trials(
                    rows.suspects(found, run.features(found.entry.batch)) if found.cause in cause.IN_THE_BATCH else ()
                )
            else:
                tried = try_remedies(context, found, request.clock, recovery, request.by_rows)
            run.write(before or live)
            report = run.advice.annotate(report_of(context, found, tried))
        finally:
            run.write(restore)
    resuming = [
        each
        for each in tried.attempts
        if each.resume and (each.resume.rows or found.controls.trigger != controls.ALWAYS)
    ]
    best = min(resuming, key=lambda each: _LEAST_CHANGE.get(each.remedy.kind, len(_LEAST_CHANGE)), default=None)
    return Verdict(report, before, found.entry.batch, note, best, tried.interrupted)


def plain_verdict(symptom: Symptom, mode: str) -> Verdict:
    advice = "tfnan failed while it diagnosed this; the warning before this error says how"
    report = Report(cause.NOT_REPRODUCED, symptom.alarm.value, advice, mode, *symptom.entry.position)
    return Verdict(
        report, None, symptom.entry.batch, "the weights are back at the last sound snapshot, if there is one"
    )


@contextlib.contextmanager
def _without_full_collections() -> Iterator[None]:
    """Suspends full GC: one pass over a failed fit's iterator can exhaust `time_budget`."""
    thresholds = gc.get_threshold()
    gc.set_threshold(*thresholds[:2], _NEVER)
    try:
        yield
    finally:
        if thresholds[2] != _NEVER:  # or a diagnosis in another thread puts them back
            gc.set_threshold(*thresholds)


def _as_it_is(context: Context, symptom: Symptom, live: State, damaged: Sequence[int]) -> Failure:
    """The failure in the current state: for a step that changed nothing, or where there is no other state to go to."""
    if symptom.alarm is Alarm.START:
        return Failure(symptom.entry, live, True, stored_faults=context.scanner.findings(live))
    before = _with_loss_scale(context, live, 1.0) if symptom.alarm is Alarm.COLLAPSE else live
    can_repeat = symptom.entry.batch is not None and not context.run.cannot_replay
    return Failure(symptom.entry, before, can_repeat, symptom.entry.result, symptom.error, damaged)


def _dismissal(found: Diagnosis, damaged: bool, masks: Sequence[int]) -> Optional[Dismissal]:
    alarm, failure, source = found.symptom.alarm, found.failure, found.source
    trace, lineage, ids = source.trace, source.lineage, source.ids
    is_constant = failure.unedited is not None or (lineage and lineage.root.source == taint.MASK)
    if masks and is_constant and alarm is Alarm.STATE:  # the step or a callback has stored an infinite constant
        return Dismissal(masks)
    if trace and not (lineage or failure.damaged or ids):
        metrics = [name for name, key in trace.logged.items() if trace.lineage([key])]
        if metrics:
            return Dismissal(metrics=metrics)
    if found.cause != cause.NOT_REPRODUCED:
        return None
    if failure.error:  # the user's own, unless the loss or the state was bad too
        return None if alarm in (Alarm.LOSS, Alarm.STATE) else Dismissal()
    is_harmless = (failure.mean_overflowed or alarm in (Alarm.RATE, Alarm.ERROR)) and not (
        failure.reproduced or damaged
    )
    return Dismissal() if is_harmless or (found.mode != "train" and trace and not trace.error) else None


def _only_what_is_certain(context: Context, found: Diagnosis) -> Diagnosis:
    """Drops the trace of a step from damaged state, since that can only blame the state."""
    found = found._replace(failure=found.failure._replace(before=None))
    if found.cause == cause.ID_OUT_OF_RANGE:
        return found
    source = locate.by_batch_alone(context, found.failure, Source())
    is_certain = found.cause in (cause.EMPTY_BATCH, cause.BAD_SCHEDULE, cause.RUNAWAY, cause.COLLAPSE)
    if source.feature:
        return found._replace(cause=cause.BAD_INPUT, source=source, runaway=None)
    return found._replace(cause=found.cause if is_certain else cause.NOT_REPRODUCED, source=source)


def _operand(found: Diagnosis) -> Optional[operand.Operand]:
    trace, op_index, root = found.source.trace, found.source.op_index, found.source.root
    if not trace or op_index is None or not root or found.cause not in (*cause.IN_AN_OP, cause.COLLAPSE):
        return None
    if root.source == taint.FOREIGN:  # the op's other operands have no part in it
        return None
    return operand.follow(trace, op_index, origin.is_overflow(root))


def _last_sound(context: Context, found: Diagnosis, live: State, replays: bool) -> Tuple[State, str]:
    """The state to leave the run in, and a note that says so."""
    symptom, failure, grown = found.symptom, found.failure, found.runaway
    if symptom.alarm is Alarm.COLLAPSE and symptom.since:
        scales = [point.scale for point in context.history.points.until(symptom.since.step) if point.scale][-2:]
        state = _with_loss_scale(context, live, max(scales, default=1.0))
        return state, "the weights are sound, and the loss scale is put back"
    if symptom.alarm is Alarm.START or found.mode != "train":
        return live, "the weights are unchanged"
    if not replays:
        return live, "the weights are as that step left them"
    if failure.before is None:
        return replay.rewind(context, context.segments[-1]), "the weights are back at the last sound snapshot"
    if grown and grown.start and not grown.failed_at:
        step = grown.start.entry.position.step
        late = ", as far as the record reaches; they had grown by then" if grown.onset < step else ""
        return grown.start.state, f"the weights are back at the start of step {step}{late}"
    return failure.unedited or failure.before, f"the weights are back at the start of step {found.entry.position.step}"


def _with_loss_scale(context: Context, state: State, scale: float) -> State:
    indices = [index for index in state if context.run.variables[index].role is Role.LOSS_SCALE]
    return {**state, **{index: np.array(scale, np.float32) for index in indices}}
