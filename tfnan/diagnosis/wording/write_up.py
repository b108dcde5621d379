"""A diagnosis and its trials as a Report."""

import itertools
from typing import List, Tuple

from tfnan.diagnosis import batches, cause
from tfnan.diagnosis.context import Context
from tfnan.diagnosis.results import Diagnosis, Trials
from tfnan.diagnosis.trace import origin
from tfnan.diagnosis.wording import causes, data, evidence
from tfnan.report.finding import Curve
from tfnan.report.report import Hop, Report

_MOST_HOPS = 60


def report_of(context: Context, found: Diagnosis, tried: Trials) -> Report:
    words = causes.words(context, found, tried)
    run, batch = context.run, found.entry.batch
    sizes = [] if batch is None else run.rows_by_device(batch) or batches.replica_rows(run.features(batch))
    shows_consequence = found.cause not in (cause.RUNAWAY, cause.COLLAPSE)
    facts = [
        *words.evidence,
        evidence.compiler(found),
        evidence.control(found),
        shows_consequence and evidence.consequence(context, found),
        evidence.first_hit(found),
    ]
    hit = found.source.trace.first_hit if found.source.trace else None
    report = Report(
        found.cause,
        words.message,
        _help(words.help, tried),
        found.mode,
        *found.entry.position,
        run.global_step(),
        rows=tuple(tried.rows),
        replicas=_replicas(found, tried, sizes),
        origin=found.source.origin,
        first_hit=hit and origin.with_source(hit),
        evidence=tuple(fact for fact in facts if isinstance(fact, str)),
        remedies=tuple(each.remedy for each in tried.attempts),
        path=_path(found),
        curves=_curves(context, found),
        details=dict(words.details),
        trigger=found.controls.trigger,
    )
    return data.with_data(context, found, report)


def _help(usual: str, tried: Trials) -> str:
    """A fix at the origin that held comes with its own words."""
    return next(
        (
            each.remedy.details["help"]
            for each in tried.attempts
            if each.remedy.verified and "help" in each.remedy.details
        ),
        usual,
    )


def _replicas(found: Diagnosis, tried: Trials, sizes: List[int]) -> Tuple[int, ...]:
    if len(sizes) < 2:
        return ()
    if found.cause == cause.EMPTY_BATCH:
        return tuple(replica for replica, size in enumerate(sizes) if not size)
    return tuple(batches.replicas_of(tried.rows, sizes))


def _path(found: Diagnosis) -> Tuple[Hop, ...]:
    if not found.source.trace or not found.source.lineage:
        return ()
    ops = [found.source.trace.ops[at] for at in found.source.lineage.op_indices() if at >= 0]
    stretches = itertools.groupby(ops, key=lambda op: (op.site.phase, op.site.layer))
    hops = [Hop(*place, tuple(dict.fromkeys(op.name for op in stretch))) for place, stretch in stretches]
    return tuple(hops[: _MOST_HOPS - 1] + hops[_MOST_HOPS - 1 :][-1:])


def _curves(context: Context, found: Diagnosis) -> Tuple[Curve, ...]:
    end = max(found.symptom.entry.position.step, found.entry.position.step)
    curves = context.history.curves(end)
    if found.runaway and found.runaway.sizes:
        steps = tuple(each.step for each in found.runaway.sizes)
        curves.append(
            Curve(
                "largest weight", steps, tuple(context.scanner.largest_weight(each.of) for each in found.runaway.sizes)
            )
        )
    return tuple(curves)
