"""Findings and reports for a terminal: a claim, the place, the evidence, what to do."""

import os
import re
import sys
import textwrap
from typing import Iterable, List, Optional

from tfnan.report import folding, phrases, plot
from tfnan.report.finding import Finding, Result, Table
from tfnan.report.report import Origin, Remedy, Report
from tfnan.report.terminal import paint, printable

WIDTH = 118
_MOST_EXCERPTS, _MOST_TO_SEARCH_BY = 2, 4
_BLAMING = ("drop-rows", "skip-batch")
_WAYS_AROUND = ("drop-rows", "skip-batch", "retry", "next-draw")


def of_finding(finding: Finding, colour: bool = False) -> str:
    lines = _labelled(f"{finding.severity}[{finding.code}]:", finding.message, finding.severity, colour)
    if finding.where:
        lines.append(f"  {paint('-->', 'frame', colour)} {printable(finding.where)}")
    lines += _evidence(finding.evidence, colour)
    return "\n".join(lines + _labelled("help:", finding.help, "help", colour))


def of_result(result: Result, colour: bool = False) -> str:
    """The verdict comes last, where a terminal leaves it in view."""
    blocks = [
        *("\n".join(plot.draw(curve)) for curve in result.curves),
        *(_table(table, colour) for table in result.tables),
        *(of_finding(finding, colour) for finding in folding.folded(result.findings)),
        paint(printable(result.summary), "strong", colour),
    ]
    return "\n\n".join(filter(None, blocks))


def of_report(report: Report, colour: bool = False) -> str:
    first_row = [each for each in report.excerpts if each.row == report.excerpts[0].row]
    shown = report.excerpts[: max(_MOST_EXCERPTS, 0 if report.records else min(len(first_row), _MOST_TO_SEARCH_BY))]
    excerpts = [f"row {each.row}, {each.feature}: {each.text}" for each in shown]
    lines = _labelled(f"error[{report.cause}]:", headline(report), "error", colour)
    lines += _place(report.origin, colour)
    lines += _evidence([*report.evidence, *excerpts, *map(outcome, report.remedies)], colour)
    lines += _labelled("help:", report.help, "help", colour)
    for remedy in [remedy for remedy in report.remedies if remedy.verified and remedy.fix][:1]:
        label = "way around:" if remedy.kind in _WAYS_AROUND or remedy.details.get("hides") else "fix:"
        lines.append(f"{paint(label, 'help', colour)} {printable(remedy.fix or '')}")
    for note in report.notes:
        lines += _labelled("note:", note, "note", colour)
    return "\n".join(lines)


def headline(report: Report) -> str:
    """The claim, with the step and the rows."""
    when = [] if report.step is None else [f"step {report.step}"]
    if report.mode == "validation":
        when = [f"validation batch {report.batch}", *(f"before {part}" for part in when)]
    elif report.mode in ("evaluate", "predict"):
        number = report.step if report.batch is None else report.batch
        when = [f"batch {number} of {report.mode}()"] if number is not None else []
    elif report.epoch:
        when.append(f"batch {report.batch} of epoch {report.epoch} counting from 0")
    if report.rows:
        when.append(f"{phrases.indices('row', report.rows)} of the batch")
    if report.records and report.recovery:  # the log of a recovery has only this line
        when.append(phrases.indices("record", report.records))
    for noun, members in (
        ("rank" if "ranks" in report.details else "replica", report.replicas),
        ("worker", report.workers),
    ):
        if members:
            when.append(phrases.indices(noun, members))
    return report.message + (f" ({', '.join(when)})" if when else "")


def place(origin: Origin) -> str:
    """The file, line, layer and variable of an origin, as far as they are known."""
    parts = [
        origin.file and _line(origin.file, origin.line),
        "in the optimizer's update" if origin.phase == "update" else None,
        origin.layer and f'in layer "{origin.layer}"',
        origin.variable and f'variable "{origin.variable}"',
    ]
    known = ", ".join(filter(None, parts))
    return f"{known} (unconfirmed)" if known and not origin.confirmed else known


def outcome(remedy: Remedy) -> str:
    held = "blame" if remedy.kind in _BLAMING else "tried"
    return f"{held if remedy.verified else 'ruled out' if remedy.tried else 'not tried'}: {remedy.summary}"


def _place(origin: Origin, colour: bool) -> List[str]:
    lines = [f"  {paint('-->', 'frame', colour)} {printable(place(origin))}"] if place(origin) else []
    if origin.source:
        bar = paint(f"{'':{len(str(origin.line))}} |", "frame", colour)
        source = printable(origin.source.strip())[:WIDTH]
        lines += [bar, f"{paint(f'{origin.line} |', 'frame', colour)}     {source}", bar]
    return lines


def _evidence(facts: Iterable[str], colour: bool) -> List[str]:
    return [line for fact in facts for line in _labelled("   =", fact, "frame", colour)]


def _labelled(label: str, body: str, style: str, colour: bool) -> List[str]:
    label = printable(label)
    indent = " " * min(len(label) + 1, 6)
    lines = textwrap.wrap(
        printable(body),
        WIDTH,
        initial_indent=f"{label} ",
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [paint(label, style, colour) + lines[0][len(label) :], *lines[1:]] if lines else []


def _table(table: Table, colour: bool) -> str:
    rows = [[printable(cell) for cell in row] for row in (table.columns, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = [("  " + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows]
    return "\n".join([paint(printable(table.title), "strong", colour), *lines])


def _line(path: str, line: Optional[int]) -> str:
    """A notebook compiles each cell under a temporary name, and its own tracebacks say `Cell In[2], line 4`."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    named = getattr(getattr(shell, "compile", None), "format_code_name", lambda path: None)(path)
    old = re.fullmatch(r"<ipython-input-(\d+)-\w+>", path)
    cell = " ".join(named) if named else old and f"Cell In[{old.group(1)}]"
    return f"{cell}, line {line}" if cell else f"{_short(path)}:{line}"


def _short(path: str) -> str:
    here = os.getcwd() + os.sep
    return path[len(here) :] if path.startswith(here) else path
