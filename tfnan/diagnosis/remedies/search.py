"""Which remedies to try for which cause, and in what order to show them."""

import dataclasses
import functools
import logging
from typing import Callable, Dict, List, Optional, Tuple

from tfnan.diagnosis import cause, rows
from tfnan.diagnosis.context import Clock, Context
from tfnan.diagnosis.controls import ALWAYS, DRAW
from tfnan.diagnosis.remedies import data, guarded_op, origin_fixes, plans, precision, tuning
from tfnan.diagnosis.results import Attempt, Diagnosis, Trials
from tfnan.diagnosis.run import Untried, name_of
from tfnan.report import terminal
from tfnan.report.report import Remedy

_NAMES = {
    "drop-rows": "leaving rows out",
    "skip-batch": "skipping the batch",
    "retry": "taking the step again",
    "reset-slots": "resetting the slots",
    "next-draw": "another draw",
    "activation": "another activation",
    "initializer": "another initializer",
    "setting": "another setting",
    "scale-inputs": "scaling the data",
    "scale-labels": "scaling the labels",
    "guard-op": "guarding the op",
    "float32": "float32",
    "lower-lr": "a lower rate",
    "valid-lr": "a valid rate",
    "warmup": "warmup",
    "clip": "gradient clipping",
}
AUTOMATIC = ("skip-batch", "next-draw", "retry", "reset-slots")  # the line to paste for these turns recovery on
_RESUMING = ("skip-batch", "next-draw", "retry", "reset-slots", "lower-lr", "clip")  # these need no change of code
_AROUND = ("drop-rows", "skip-batch")
_AT_THE_ORIGIN = ("scale-labels", "setting", "initializer", "activation", "scale-inputs")
_FOR_AN_OP = (*_AT_THE_ORIGIN, "guard-op", *_AROUND, "next-draw", "lower-lr", "clip")

# For each cause, best first: a fix of the cause before a way around it.
_KINDS = {
    cause.EMPTY_BATCH: ("skip-batch",),
    cause.ID_OUT_OF_RANGE: _AROUND,
    cause.BAD_INPUT: (*_AROUND, "lower-lr"),
    cause.BAD_STATE: ("reset-slots", *_AROUND, "lower-lr"),
    cause.BAD_SCHEDULE: ("valid-lr", "skip-batch"),
    cause.RUNAWAY: (*_AT_THE_ORIGIN, "lower-lr", "warmup", "clip", "float32", *_AROUND),
    cause.COLLAPSE: ("float32", "guard-op", "drop-rows", "lower-lr"),
    cause.LOW_PRECISION: ("scale-inputs", "float32", *_AROUND, "next-draw", "lower-lr"),
    cause.SINGULAR: _FOR_AN_OP,
    cause.OVERFLOW: _FOR_AN_OP,
    cause.DOMAIN_ERROR: _FOR_AN_OP,
    cause.NOT_REPRODUCED: ("retry", "float32", *_AROUND, "next-draw", "lower-lr", "clip"),
}


def try_remedies(
    context: Context, found: Diagnosis, clock: Clock, recovery: Optional[Clock], by_rows: bool = False
) -> Trials:
    """What a `recovery` needs is tried first, on that clock. Ctrl-C ends the search, and leaves the rest untried."""
    ranked = tuple(kind for kind in _KINDS[found.cause] if kind != "next-draw" or found.controls.trigger == DRAW)
    if found.mode != "train":
        ranked = tuple(kind for kind in ranked if kind in ("guard-op", "float32", "drop-rows"))
    elif found.controls.trigger == DRAW or (found.source.trace and found.source.trace.compiler and not found.runaway):
        # Another draw would fail in its place; and a changed update may just be compiled differently.
        ranked = tuple(kind for kind in ranked if kind not in ("lower-lr", "clip"))
    elif not found.failure.reproduced and found.cause == cause.NOT_REPRODUCED:
        ranked = ("retry",)
    elif found.source.is_cast_to_ids:
        ranked = _AROUND
    needed = [kind for kind in (("drop-rows", *_RESUMING) if by_rows else _RESUMING) if kind in ranked and recovery]
    if found.controls.trigger == ALWAYS and found.cause not in cause.IN_THE_BATCH:
        needed = []  # it raises at once, with a whole report
    order = [*needed, *sorted(set(ranked) - set(needed), key=lambda kind: (kind not in _AROUND, ranked.index(kind)))]
    start = functools.lru_cache(None)(lambda: plans.earlier_start(context, found, recovery or clock))

    def tuner(time: Clock) -> tuning.Tuner:
        return tuning.Tuner(context, found, time, start(), recovery is not None)

    trials: Dict[str, Callable[[Clock], Optional[Attempt]]] = {
        "drop-rows": functools.partial(data.drop_rows, context, found, resumes=by_rows and recovery is not None),
        "skip-batch": functools.partial(data.skip_batch, context, found),
        "retry": functools.partial(data.retry, context, found),
        "reset-slots": functools.partial(data.reset_slots, context, found),
        "next-draw": functools.partial(data.next_draw, context, found),
        "activation": lambda time: origin_fixes.OriginFixer(context, found, time).activation(),
        "initializer": lambda time: origin_fixes.OriginFixer(context, found, time).initializer(),
        "setting": lambda time: origin_fixes.OriginFixer(context, found, time).setting(),
        "scale-inputs": lambda time: origin_fixes.OriginFixer(context, found, time).scale_inputs(),
        "scale-labels": lambda time: origin_fixes.OriginFixer(context, found, time).scale_labels(),
        "guard-op": functools.partial(guarded_op.guard_op, context, found),
        "float32": functools.partial(precision.float32, context, found),
        "lower-lr": lambda time: tuner(time).lower_rate(),
        "valid-lr": lambda time: tuner(time).valid_rate(),
        "warmup": lambda time: tuner(time).warmup(),
        "clip": lambda time: tuner(time).clip(),
    }
    attempts: List[Attempt] = []
    interrupted = False
    with terminal.progress("tfnan: trying remedies (Ctrl-C skips)", len(order), "remedy") as advance:
        for kind in order:
            if (needed and kind != "drop-rows" and any(each.resume for each in attempts)) or (
                interrupted and kind in _AT_THE_ORIGIN
            ):
                continue
            time = recovery if recovery and kind in needed else clock
            attempt, interrupted = (
                (_untried(kind, "interrupted"), True) if interrupted else _attempt(kind, trials[kind], time)
            )
            attempts += [attempt] if attempt else []
            advance(1)
    attempts.sort(key=lambda each: (not each.remedy.verified, not each.remedy.tried, ranked.index(each.remedy.kind)))
    if any(each.remedy.verified and each.remedy.kind in _AT_THE_ORIGIN for each in attempts):  # nothing needs hiding
        attempts = [_without_line(each) if each.remedy.details.get("hides") else each for each in attempts]
    done = Trials((), attempts, None, interrupted)
    earlier = start() if done.verified("lower-lr") and not found.runaway else None
    return done._replace(
        rows=_rows(context, found, done.remedy("drop-rows")), sound_at=earlier and earlier.entry.position
    )


def _rows(context: Context, found: Diagnosis, remedy: Optional[Remedy]) -> List[int]:
    if remedy and not remedy.tried and found.cause in cause.IN_THE_BATCH:  # these are plain to see
        return rows.suspects(found, context.run.features(found.entry.batch))
    return remedy.details.get("rows", []) if remedy else []


def _attempt(kind: str, trial: Callable[[Clock], Optional[Attempt]], clock: Clock) -> Tuple[Optional[Attempt], bool]:
    """The outcome, and whether Ctrl-C ended the trial."""
    try:
        return trial(clock), False
    except Untried as why:
        return _untried(kind, str(why)), False
    except KeyboardInterrupt:
        return _untried(kind, "interrupted"), True
    except Exception as error:  # the user's code, under conditions that it has never met
        logging.getLogger("tfnan").debug("the trial of %s raised %r", kind, error)
        return _untried(kind, f"the trial raised {name_of(error)}"), False


def _without_line(attempt: Attempt) -> Attempt:
    return attempt._replace(remedy=dataclasses.replace(attempt.remedy, fix=None))


def _untried(kind: str, why: str) -> Attempt:
    return Attempt(Remedy(kind, False, f"{_NAMES[kind]}: {why}", tried=False))
