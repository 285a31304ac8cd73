"""How `check`'s reports look to a person."""

import json
from collections import Counter
from collections.abc import Sequence

from sharp_gguf.checks.findings import CheckReport, Finding, Mismatch
from sharp_gguf.cli.terminal import Cell, say, show_table

_CONTEXT_CHARS, _SPAN_CHARS, _PROMPT_CHARS = 35, 120, 300
_MARKS = {"error": ("FAIL", "red"), "warning": ("warn", "yellow")}
_BASE_SHOWN = 5


def report(one: CheckReport) -> None:
    say(one.path + (f", judged as the `{one.profile}` profile" if one.profile else ""))
    show_table(
        ["result", "rule", "check"], ([_mark(row), row.id, row.title] for row in one.findings)
    )
    failed = [finding for finding in one.findings if not finding.passed]
    for finding in failed:
        _failure(finding, one.next_step)
    say()
    for reason in dict.fromkeys(one.skipped.values()):
        ids = ", ".join(rule for rule, why in one.skipped.items() if why == reason)
        say(f"Skipped {ids}: {reason}.")
    for note in one.notes:
        say(f"Note: {note}.")
    if one.next_step:
        say(f"To mend {', '.join(_mended_by(one))}: {one.next_step}")
    warned = sum(finding.severity == "warning" for finding in failed)
    warnings = f", {warned} warning{'s' * (warned > 1)}" if warned else ""
    say(f"{len(one.findings) - len(failed)} passed, {len(failed) - warned} failed{warnings}")


def table(reports: Sequence[CheckReport]) -> None:
    def row(one: CheckReport) -> list[Cell]:
        if one.error:
            return [
                one.listed_as or one.path,
                _verdict(one),
                one.error.cause.partition("\n")[0],
                "",
            ]
        failed = [finding for finding in one.findings if not finding.passed]
        ids = (" ".join(row.id for row in failed if row.severity == kind) for kind in _MARKS)
        return [one.listed_as or one.path, _verdict(one), *ids]

    show_table(["model", "result", "errors", "warnings"], map(row, reports))
    failures = {row.id: row for one in reports for row in one.findings if not row.passed}
    if failures:
        say()
        show_table(["rule", "what failed"], ([id_, _gist(row)] for id_, row in failures.items()))
    if steps := [one.next_step for one in reports if one.next_step]:
        say()
        say("To mend what can be mended:")
        for step in steps:
            say(f"  {step}")
    say()
    if failures:
        say("To see the requests that fail, and what to do, check one model alone.")
    counts = Counter(_verdict(one)[0] for one in reports)
    say(", ".join(f"{count} {verdict}" for verdict, count in counts.items()))


def _verdict(one: CheckReport) -> tuple[str, str]:
    if one.error:
        return ("skipped", "") if one.was_skipped else ("not checked", "red")
    if not one.passed:
        return "failed", "red"
    return ("passed", "green") if all(row.passed for row in one.findings) else ("warned", "yellow")


def _mark(finding: Finding) -> tuple[str, str]:
    return ("pass", "green") if finding.passed else _MARKS[finding.severity]


def _mended_by(one: CheckReport) -> list[str]:
    return [row.id for row in one.findings if (row.advice or "").endswith(str(one.next_step))]


def _gist(finding: Finding) -> str:
    return _summary(finding) if finding.mismatches[0].problem else finding.title


def _summary(finding: Finding) -> str:
    first = finding.mismatches[0]
    problem = first.problem or "the prompt is not the right one"
    return (
        problem
        if first.probe in problem or first.probe == finding.id
        else f"{first.probe}: {problem}"
    )


def _failure(finding: Finding, next_step: str | None) -> None:
    first, *others = finding.mismatches
    more = f" (and {len(others)} more)" if others else ""
    say()
    say(f"{finding.id}: {_summary(finding)}{more}", _MARKS[finding.severity][1])
    _mismatch(first)
    for other in others[: _BASE_SHOWN - 1] if finding.id == "base" else ():
        say(f"  {other.probe}")
        _mismatch(other)
    if finding.advice and not finding.advice.endswith(str(next_step)):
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
        before = "..." * (start > _CONTEXT_CHARS) + text[:start][-_CONTEXT_CHARS:]
        span, after = _cut(text[start:end], _SPAN_CHARS), _cut(text[end:], _CONTEXT_CHARS)
        say(f"  {label} {before}«{span}»{after}")


def _same_chars(one: str, other: str) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(one), len(other)))


def _cut(text: str, count_chars: int) -> str:
    return text[:count_chars] + "..." * (len(text) > count_chars)
