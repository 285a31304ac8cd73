"""How `check`'s reports look to a person."""

import json
from collections import Counter
from collections.abc import Sequence

from sharp_gguf.checks.findings import CheckReport, Finding, Mismatch
from sharp_gguf.cli.terminal import Cell, say, show_table
from sharp_gguf.planning import token_mends

_CONTEXT_CHARS, _SPAN_CHARS, _PROMPT_CHARS = 35, 120, 300
_MARKS = {"error": ("FAIL", "red"), "warning": ("warn", "yellow")}
_MISMATCHES_SHOWN = 5
_ABOUT_TOKENS = [rule.id for rule in token_mends.RULES]


def report(report: CheckReport, verbose: bool) -> None:
    failed = [row for row in report.findings if not row.passed]
    faults = sorted((row for row in failed if not row.is_addition), key=_rank)
    say(report.path + (f", judged as the `{report.profile}` profile" if report.profile else ""))
    say(_answer(report, faults), "red" if not report.passed else "yellow" if faults else "green")
    if report.next_step:
        mended = ", ".join(row.id for row in faults if row.mendable) or "a part of this"
        say(f"To mend {mended}: {report.next_step}")
    for row in faults:
        _failure(row, report.runtime is None)
    say()
    if absent := [row.id for row in failed if row.is_addition]:
        say(f"No faults, only absent: Sharp's additions {', '.join(absent)}. `patch` adds them.")
    if verbose:
        show_table(
            ["result", "rule", "check"],
            ([_mark(row), row.id, row.title] for row in report.findings),
        )
        for reason in dict.fromkeys(report.skipped.values()):
            ids = ", ".join(rule for rule, why in report.skipped.items() if why == reason)
            say(f"Skipped {ids}: {reason}.")
    for note in report.notes:
        say(f"Note: {note}.")
    warned = sum(row.severity == "warning" for row in failed)
    counts = f"{len(report.findings) - len(failed)} passed, {len(failed) - warned} failed"
    counts += f", {warned} warning{'s' * (warned > 1)}" if warned else ""
    say(
        counts
        + (f", {len(report.skipped)} skipped" if report.skipped else "")
        + (". --verbose shows more." if not verbose else "")
    )


def _rank(row: Finding) -> tuple[bool, bool, int]:
    return row.id != "request", row.severity != "error", -len(row.runtimes)


def _answer(report: CheckReport, faults: Sequence[Finding]) -> str:
    """Whether it is fit for chat and for agents, in each runtime."""

    said = {verdict.runtime: verdict.summary for verdict in report.verdicts}
    if len(set(said.values())) == 1:
        said = {" and in ".join(said): next(iter(said.values()))}
    sentences = [f"In {runtime} it is {verdict}." for runtime, verdict in said.items()]
    for row in report.findings:
        if row.id == "request":
            where = " and in ".join(row.runtimes)
            sentences.insert(
                0,
                "Your request renders whole." if row.passed else f"Your request fails in {where}.",
            )
    return " ".join(sentences)


def table(reports: Sequence[CheckReport]) -> None:
    def row(report: CheckReport) -> list[Cell]:
        if report.error:
            return [
                report.listed_as or report.path,
                _verdict(report),
                report.error.cause.partition("\n")[0],
                "",
            ]
        failed = [finding for finding in report.findings if not finding.passed]
        ids = (" ".join(row.id for row in failed if row.severity == kind) for kind in _MARKS)
        return [report.listed_as or report.path, _verdict(report), *ids]

    show_table(["model", "result", "errors", "warnings"], map(row, reports))
    failures = {row.id: row for report in reports for row in report.findings if not row.passed}
    if failures:
        say()
        show_table(["rule", "what failed"], ([id_, _gist(row)] for id_, row in failures.items()))
    if steps := [report.next_step for report in reports if report.next_step]:
        say()
        say("To mend what can be mended:")
        for step in ["sharp-gguf fix --installed"] if reports[0].listed_as else steps:
            say(f"  {step}")
    say()
    if failures:
        say("To see the requests that fail, and what to do, check one model alone.")
    counts = Counter(_verdict(report)[0] for report in reports)
    say(", ".join(f"{count} {verdict}" for verdict, count in counts.items()))


def _verdict(report: CheckReport) -> tuple[str, str]:
    if report.error:
        return ("skipped", "") if report.was_skipped else ("not checked", "red")
    if not report.passed:
        return "failed", "red"
    return (
        ("passed", "green") if all(row.passed for row in report.findings) else ("warned", "yellow")
    )


def _mark(finding: Finding) -> tuple[str, str]:
    return ("pass", "green") if finding.passed else _MARKS[finding.severity]


def _gist(finding: Finding) -> str:
    return finding.summary if finding.mismatches[0].problem else finding.title


def _failure(finding: Finding, names_runtimes: bool) -> None:
    more = f" (and {len(finding.mismatches) - 1} more)" if len(finding.mismatches) > 1 else ""
    only = (
        (
            f", in {finding.runtimes[0]} only"
            if names_runtimes and len(finding.runtimes) == 1
            else ""
        )
        if finding.runtimes
        else ""
    )
    label, colour = _MARKS[finding.severity]
    say()
    say(f"{label} {finding.id}{only}: {finding.summary}{more}", colour)
    shows_several = finding.id in ("base", "request")
    for index, mismatch in enumerate(
        finding.mismatches[: _MISMATCHES_SHOWN if shows_several else 1]
    ):
        if index:
            say(f"  {mismatch.probe}" + (f": {mismatch.problem}" if mismatch.problem else ""))
        _mismatch(mismatch)
        if mismatch.rule:
            say(f"  rule:     {mismatch.rule}")
        if mismatch.cured is not None:
            verdict = "tried, and it cures" if mismatch.cured else "there is none that cures"
            say(f"  mend:     {verdict} this request")
    if finding.advice and (finding.id in _ABOUT_TOKENS or not finding.mendable):
        say(f"  {finding.advice}")


def _mismatch(mismatch: Mismatch) -> None:
    """`--json` has the texts whole."""
    if mismatch.request:
        say(f"  request:  {json.dumps(mismatch.request, ensure_ascii=False)}")
    expected, actual = mismatch.expected, mismatch.actual
    if mismatch.problem:
        if actual != mismatch.problem:
            say(f"  gives:    {'...' * (len(actual) > _PROMPT_CHARS)}{actual[-_PROMPT_CHARS:]}")
        return
    start = _same_chars(expected, actual)
    same_end = _same_chars(expected[start:][::-1], actual[start:][::-1])
    for label, text in (("expected:", expected), ("actual:  ", actual)):
        end = len(text) - same_end
        before = ("..." if start > _CONTEXT_CHARS else "") + text[:start][-_CONTEXT_CHARS:]
        span, after = _cut(text[start:end], _SPAN_CHARS), _cut(text[end:], _CONTEXT_CHARS)
        say(f"  {label} {before}«{span}»{after}")


def _same_chars(said: str, other: str) -> int:
    pairs = enumerate(zip(said, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(said), len(other)))


def _cut(text: str, count_chars: int) -> str:
    return text[:count_chars] + ("..." if len(text) > count_chars else "")
