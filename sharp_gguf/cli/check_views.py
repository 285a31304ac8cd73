"""How `check`'s report looks to a person."""

from itertools import zip_longest

from sharp_gguf.checks.findings import CheckReport, Mismatch
from sharp_gguf.cli.terminal import say, show_table

_CONTEXT_CHARS = 70


def check(report: CheckReport) -> None:
    say(report.path + (f", judged as the `{report.profile}` profile" if report.profile else ""))
    marks = {True: ("pass", "green"), False: ("FAIL", "red")}
    show_table(["result", "check"], ([marks[one.passed], one.title] for one in report.findings))
    failed = [finding for finding in report.findings if not finding.passed]
    for finding in failed:
        first, *others = finding.mismatches
        say()
        say(
            f"{finding.title} ({first.probe}{f', and {len(others)} more' if others else ''})", "red"
        )
        _mismatch(first)
    say()
    for note in report.notes:
        say(f"Note: {note}.")
    say(f"{len(report.findings) - len(failed)} passed, {len(failed)} failed")


def _mismatch(mismatch: Mismatch) -> None:
    """Both texts around their first difference. `--json` has them whole."""
    pairs = enumerate(zip_longest(mismatch.expected, mismatch.actual))
    same = next((index for index, (left, right) in pairs if left != right), 0)
    start, end = max(same - _CONTEXT_CHARS // 2, 0), same + 2 * _CONTEXT_CHARS
    for label, text in (("expected:", mismatch.expected), ("actual:  ", mismatch.actual)):
        say(f"  {label} {'...' if start else ''}{text[start:end]}{'...' if text[end:] else ''}")
