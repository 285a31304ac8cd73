"""The answer to `check --request`, and what a server has to read again."""

from collections.abc import Sequence

from sharp_gguf.checks.findings import CheckReport, Finding, Mismatch, Reread
from sharp_gguf.checks.pointing import named_messages
from sharp_gguf.cli import evidence_views
from sharp_gguf.cli.evidence_views import INDENT
from sharp_gguf.cli.finding_views import MARKS, named_runtimes
from sharp_gguf.cli.terminal import counted, say, sentence


def show_requests(report: CheckReport, finding: Finding, *, verbose: bool) -> None:
    """Print how the user's own requests fare, with each cause of a failure and its cure."""
    if finding.passed:
        say(f"The template {finding.title}.", "green")
    for mismatch in finding.mismatches:
        _show_cause(report, finding, mismatch, verbose=verbose)
    for reread, more in _worst_of_each_cause(report.rereads, verbose=verbose):
        if reread.request:
            _show_reread(reread, more)


def _show_cause(
    report: CheckReport, finding: Finding, mismatch: Mismatch, *, verbose: bool
) -> None:
    """Print one way in which a request fails, the messages that cause it, and what to do."""
    mark, colour = MARKS[finding.severity]
    where = named_runtimes(mismatch.runtimes, mismatch.builds)
    rule = f" ({mismatch.rule})" if mismatch.rule else ""
    say(f"{mark}  {mismatch.probe} fails in {where}: {mismatch.problem}.{rule}", colour)
    if verbose or mismatch.error:
        evidence_views.show_mismatch(mismatch, verbose=verbose)
    if mismatch.messages:
        say(f"{INDENT}It is enough to send {named_messages(mismatch.messages)} to cause it.")
    if verbose:
        evidence_views.show_origin(report)
    advice = str(mismatch.advice)
    if mismatch.blame and not mismatch.cured:  # the advice for a cured one names the culprit itself
        advice = f"The {mismatch.blame} is at fault. {advice}"
    say(f"{INDENT}{advice}")


def _show_reread(reread: Reread, more: int) -> None:
    """Print what one request makes the server read again. `more` others have the same cause."""
    amount = counted(reread.characters or 0, "character")
    say(
        f"For {reread.request}, the server must read {amount} again, from {reread.place} on.",
        "yellow",
    )
    others = f" The same goes for {counted(more, 'more request')}." if more else ""
    say(f"{INDENT}{sentence(reread.cause)}{others}{_cure(reread)}")


def show_cache_advice(report: CheckReport) -> None:
    """Print what the template makes a server read again in any growing chat."""
    for reread in report.rereads:
        if not reread.request:
            say(f"Prompt cache: {reread.cause}.{_cure(reread)}")


def _cure(reread: Reread) -> str:
    """Return the sentences that follow a cause. A command comes last, so that it can be copied."""
    words = f" {reread.advice}" if reread.advice else ""
    if reread.command:
        words += f" To keep the cache: {reread.command}"
    return words


def _worst_of_each_cause(rereads: Sequence[Reread], *, verbose: bool) -> list[tuple[Reread, int]]:
    """Return the costliest of each cause with a count of the others, or all with `verbose`."""
    by_cause: dict[str, list[Reread]] = {}
    for reread in sorted(rereads, key=lambda reread: -(reread.characters or 0)):
        by_cause.setdefault(reread.cause, []).append(reread)
    if verbose:
        return [(reread, 0) for alike in by_cause.values() for reread in alike]
    return [(costliest, len(others)) for costliest, *others in by_cause.values()]
