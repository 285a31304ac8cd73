"""How `check`'s reports on many models look to a person."""

import sys
from collections import Counter
from collections.abc import Sequence

from sharp_gguf.checks.findings import CheckReport, Finding
from sharp_gguf.cli import next_steps
from sharp_gguf.cli.finding_views import (
    COMPARISONS_WITH_OTHER_MODELS,
    faults_of,
    in_brackets,
    show_finding,
    symptom_of,
)
from sharp_gguf.cli.terminal import Cell, say, shortened, show_table, text_of, width

_HEADINGS = ("model", "result", "status")
"""`result` is how the check came out, and `status` is whether the model is or can be mended."""
_NARROWEST_FAULT_CHARS = 60


def show_reports(
    reports: Sequence[CheckReport], selection: next_steps.Selection, *, verbose: bool
) -> None:
    """Print a row for each model with its main fault, and below the table what to run."""
    _show_table(reports)
    for report in reports:
        for finding in faults_of(report):
            if finding.id in COMPARISONS_WITH_OTHER_MODELS:
                say(f"Next step for {_name_of(report)}: {finding.advice}")
    steps = [
        next_steps.AdvisedModel(report.path, report.advice, report.mend_status, report.was_skipped)
        for report in reports
    ]
    next_steps.show("To mend them", steps, selection)
    if verbose:
        for report in reports:
            say(f"{_name_of(report)}:")
            for finding in faults_of(report):
                show_finding(report, finding, verbose=False)
    counts = Counter(text_of(_result_of(report)) for report in reports)
    summary = ", ".join(f"{count} {result}" for result, count in counts.items())
    has_unlisted_faults = not verbose and any(map(faults_of, reports))
    say(f"{summary}. --verbose lists every fault." if has_unlisted_faults else summary)


def _show_table(reports: Sequence[CheckReport]) -> None:
    """Print the table. The main fault gets the room that the other columns leave."""
    rows: list[list[Cell]] = []
    for report in reports:
        mend_status = report.mend_status.name if report.mend_status else ""
        rows.append([_name_of(report), _result_of(report), mend_status])
    columns = zip(_HEADINGS, *rows, strict=True)
    used_chars = sum(2 + max(len(text_of(cell)) for cell in column) for column in columns)
    room_chars = max(width(sys.stdout) - used_chars, _NARROWEST_FAULT_CHARS)
    for row, report in zip(rows, reports, strict=True):
        row.append(_main_fault(report, room_chars))
    show_table([*_HEADINGS, "main fault"], rows)


def _name_of(report: CheckReport) -> str:
    return report.listed_as or report.path


def _main_fault(report: CheckReport, room_chars: int) -> str:
    """Name the main fault within this room, and count the others."""
    if report.error:
        return report.error.cause.partition("\n")[0]
    faults = faults_of(report)
    if not faults:
        return ""
    main = _main_among(faults)
    ending = in_brackets(main)
    if len(faults) > 1:
        ending += f", and {len(faults) - 1} more"
    return shortened(symptom_of(main), room_chars - len(ending)) + ending


def _main_among(faults: Sequence[Finding]) -> Finding:
    """Return the first fault, unless it is only a difference and the model has an error too."""
    first = faults[0]
    if first.id not in COMPARISONS_WITH_OTHER_MODELS:
        return first
    errors = (fault for fault in faults if fault.severity == "error")
    return next(errors, first)


def _result_of(report: CheckReport) -> Cell:
    """Return the cell that says how a model's check came out, with its colour."""
    if report.error:
        return ("skipped", "") if report.was_skipped else ("not checked", "red")
    if not report.passed:
        return "failed", "red"
    return ("warned", "yellow") if faults_of(report) else ("passed", "green")
