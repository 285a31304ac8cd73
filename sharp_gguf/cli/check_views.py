"""How `check`'s reports look to a person."""

import sys
from collections import Counter
from collections.abc import Collection, Sequence

from sharp_gguf.checks.findings import CheckReport, Effect, Finding, Mismatch, Reread
from sharp_gguf.checks.rules import TOKEN_RULES
from sharp_gguf.cli import evidence_views, next_steps
from sharp_gguf.cli.client_views import show_clients
from sharp_gguf.cli.terminal import Cell, say, shortened, show_table, text_of, width
from sharp_gguf.phrases import listed
from sharp_gguf.runtimes.known import runnable, with_builds

_CONTEXT_CHARS, _SPAN_CHARS, _PROMPT_CHARS = 30, 70, 300
_MARKS = {"error": ("FAIL", "red"), "warning": ("warn", "yellow")}
_MISMATCHES_SHOWN = 5
_ABOUT_TOKENS = [rule.id for rule in TOKEN_RULES]
_ASKED_FOR = ("server-template", "server-rendering", "request")
"""A user who gives --server or --request wants these answered first."""
_INDENT = " " * 6


def report(report: CheckReport, verbose: bool) -> None:
    name = report.listed_as or report.path
    say(name + (f", judged as the `{report.profile}` profile" if report.profile else ""))
    faults = _faults(report)
    asked = [finding for finding in report.findings if finding.id in _ASKED_FOR]
    is_stale = _answers(report, asked, verbose)
    show_clients(report, verbose=verbose)
    say(_headline(report), "red" if not report.passed else "yellow" if faults else "green")
    for finding in faults:
        if finding not in asked:
            _failure(report, finding, verbose)
    if not is_stale:
        _next_step(report, faults)
    _rereads([found for found in report.rereads if not found.request], verbose)
    if verbose:
        _details(report)
    counted = [finding for finding in report.findings if not finding.is_addition or finding.passed]
    marks = Counter(_mark(finding)[0] for finding in counted)
    counts = f"{marks['pass']} passed, {marks['FAIL']} failed"
    counts += f", {marks['warn']} warned" if marks["warn"] else ""
    counts += f", {len(report.skipped)} skipped" if report.skipped else ""
    say(counts if verbose else f"{counts}. --verbose shows more.")


def _judged_for(report: CheckReport) -> set[str]:
    return {verdict.runtime for verdict in report.verdicts if not verdict.is_stand_in}


def _faults(report: CheckReport) -> list[Finding]:
    """The worst first."""

    def rank(finding: Finding) -> tuple[bool, ...]:
        return (
            finding.id not in _ASKED_FOR,
            _judged_for(report).isdisjoint(finding.runtimes),
            finding.severity != "error",
            finding.effect not in (Effect.NO_START, Effect.RAISES),
        )

    failed = (finding for finding in report.findings if not (finding.passed or finding.is_addition))
    return sorted(failed, key=rank)


def _rereads(rereads: Sequence[Reread], verbose: bool) -> None:
    """The costliest of each cause."""
    by_cost = sorted(rereads, key=lambda found: -(found.characters or 0))
    for cause in dict.fromkeys(found.cause for found in by_cost):
        alike = [found for found in by_cost if found.cause == cause]
        for found in alike if verbose else alike[:1]:
            cure = f" To keep the cache: {found.command}" if found.command else ""
            cure += f" {found.advice}" if found.advice else ""
            if not found.request:
                say(f"Prompt cache: {cause}.{cure}")
                continue
            more = f" So it is for {len(alike) - 1} more." if alike[1:] and not verbose else ""
            say(
                f"The prompt for {found.request} leaves the one before it at {found.place}.",
                "yellow",
            )
            say(
                f"{_INDENT}All behind that is read again, {found.characters} characters: "
                f"{cause}.{more}{cure}"
            )


def _answers(report: CheckReport, asked: Sequence[Finding], verbose: bool) -> bool:
    """Returns whether the server runs another template than the model's."""
    by_id = {finding.id: finding for finding in asked}
    holds, renders, request = map(by_id.get, _ASKED_FOR)
    if holds and not holds.passed:
        say("The server does not run this model's template.", "red")
        _failure(report, holds, verbose)
    elif holds:
        say("The server runs this template.", "green")
        if renders and not renders.passed:
            _failure(report, renders, verbose)
    if request and request.passed:
        say(f"The template {request.title}.", "green")
    elif request:
        _requests(report, request, verbose)
    _rereads([found for found in report.rereads if found.request], verbose)
    for remark in () if verbose else report.remarks:
        say(f"Note: {remark}.")
    return bool(holds and not holds.passed)


def _where(runtimes: Collection[str], builds: Sequence[int]) -> str:
    return listed(with_builds(name, builds) for name in runtimes)


def _headline(report: CheckReport) -> str:
    """Whether it is fit for chat and for agents, in the runtimes that load it."""
    alike: dict[str, list[str]] = {}
    for verdict in report.verdicts:
        alike.setdefault(verdict.summary, []).append(_where([verdict.runtime], verdict.builds))
    sentences = [f"In {listed(names)} it is {summary}." for summary, names in alike.items()]
    is_asked = any(finding.id == "server-rendering" for finding in report.findings)
    if any(verdict.imitated for verdict in report.verdicts) and not is_asked:
        has_one = runnable().name in _judged_for(report)
        sentences.append(
            f"(By imitation{': --llama-server asks the real one' if has_one else ''}.)"
        )
    if not report.passed and all(verdict.agents for verdict in report.verdicts):
        sentences.insert(0, "It fails for what is listed here, which spoils no chat.")
    return " ".join(sentences)


def _next_step(report: CheckReport, faults: Sequence[Finding]) -> None:
    status, count = report.mend_status, sum(finding.mendable for finding in faults)
    if status and status.name not in ("not mended", "needs nothing"):
        say(f"Status: {status.name} ({status.reason}).")
    if report.next_step:
        share = (
            "this"
            if count == len(faults) < 2
            else "these"
            if count == len(faults)
            else f"{count} of these"
            if count
            else "a part of this"
        )
        aims = {"outdated": "renew it", "edited": "discard the edit"}
        say(f"To {aims.get(status.name if status else '', f'mend {share}')}: {report.next_step}")


def _details(report: CheckReport) -> None:
    say()
    rows = ((_mark(finding), finding.id, finding.title) for finding in report.findings)
    show_table(["result", "rule", "check"], rows)
    for reason in dict.fromkeys(report.skipped.values()):
        ids = ", ".join(rule for rule, why in report.skipped.items() if why == reason)
        say(f"Skipped {ids}: {reason}.")
    for note in report.notes:
        say(f"Note: {note}.")


def table(reports: Sequence[CheckReport], given: next_steps.Selection, verbose: bool) -> None:
    """`given` are the words by which the user named the models."""
    rows: list[list[Cell]] = [
        [
            report.listed_as or report.path,
            _result(report),
            report.mend_status.name if report.mend_status else "",
        ]
        for report in reports
    ]
    columns = zip(*rows, ["model", "result", "status"], strict=True)
    used = sum(2 + max(len(text_of(cell)) for cell in column) for column in columns)
    room = max(width(sys.stdout) - used, 60)
    for row, report in zip(rows, reports, strict=True):
        row.append(_worst(report, room))
    show_table(["model", "result", "status", "worst fault"], rows)
    waiting = [
        next_steps.Row(report.path, report.advice, report.mend_status, report.was_skipped)
        for report in reports
    ]
    next_steps.show("To mend them", waiting, given)
    for report in reports if verbose else ():
        say(f"{report.listed_as or report.path}:")
        for finding in _faults(report):
            _failure(report, finding, verbose=False)
    counts = Counter(_result(report)[0] for report in reports)
    summary = ", ".join(f"{count} {result}" for result, count in counts.items())
    is_told = verbose or counts.keys().isdisjoint(["failed", "warned"])
    say(summary if is_told else f"{summary}. --verbose lists every fault.")


def _worst(report: CheckReport, count_chars: int) -> str:
    if report.error:
        return report.error.cause.partition("\n")[0]
    if not (faults := _faults(report)):
        return ""
    more = f", and {len(faults) - 1} more" if faults[1:] else ""
    end = f" ({faults[0].id}){more}"
    return shortened(_symptom(faults[0]), count_chars - len(end)) + end


def _result(report: CheckReport) -> tuple[str, str]:
    if report.error:
        return ("skipped", "") if report.was_skipped else ("not checked", "red")
    if not report.passed:
        return "failed", "red"
    return ("warned", "yellow") if _faults(report) else ("passed", "green")


def _mark(finding: Finding) -> tuple[str, str]:
    if finding.passed:
        return "pass", "green"
    return ("absent", "") if finding.is_addition else _MARKS[finding.severity]


def _symptom(finding: Finding) -> str:
    return finding.symptom or finding.summary


def _failure(report: CheckReport, finding: Finding, verbose: bool) -> None:
    """Print a failed finding. What `fix` mends takes one line, and another for an error."""
    loaders, met = _judged_for(report), finding.runtimes
    is_everywhere = not met or (loaders <= set(met) and not finding.builds)
    shown = [name for name in met if name in loaders] or met
    only = "" if is_everywhere else f", only in {_where(shown, finding.builds)}"
    label, colour = _MARKS[finding.severity]
    say(f"{label}  {_symptom(finding)} ({finding.id}{only})", colour)
    is_by_hand = finding.id in _ABOUT_TOKENS or not finding.mendable
    count = _MISMATCHES_SHOWN if verbose or finding.id == "base" else 1
    for number, mismatch in enumerate(finding.mismatches[:count]):
        is_told_by_error = mismatch.error and mismatch.stands_alone
        if (verbose or is_by_hand) and (finding.symptom or number) and not is_told_by_error:
            say(f"{_INDENT}{mismatch.summary if number else finding.summary}")
        if verbose or (is_by_hand and not mismatch.problem):
            _mismatch(mismatch, verbose)
    if finding.error and not verbose:
        evidence_views.show_error(finding.error, verbose=False)
    if verbose:
        evidence_views.show_origin(report)
    if finding.advice and is_by_hand:
        say(f"{_INDENT}{finding.advice}")


def _requests(report: CheckReport, finding: Finding, verbose: bool) -> None:
    label, colour = _MARKS[finding.severity]
    for mismatch in finding.mismatches:
        where, rule = _where(mismatch.runtimes, mismatch.builds), mismatch.rule or finding.id
        say(f"{label}  {mismatch.probe} fails in {where}: {mismatch.problem} ({rule})", colour)
        if verbose or mismatch.error:
            _mismatch(mismatch, verbose)
        if verbose:
            evidence_views.show_origin(report)
        is_said = mismatch.cured or not mismatch.blame
        blame = "" if is_said else f"The {mismatch.blame} is at fault. "
        say(f"{_INDENT}{blame}{mismatch.advice}")


def _mismatch(mismatch: Mismatch, verbose: bool) -> None:
    """`--json` has the texts whole."""
    if verbose:
        evidence_views.show_request(mismatch)
    if mismatch.error:
        evidence_views.show_error(mismatch.error, verbose=verbose)
        return
    expected, actual = mismatch.expected, mismatch.actual
    if mismatch.problem:
        if actual != mismatch.problem:
            cut = "..." if len(actual) > _PROMPT_CHARS else ""
            say(f"{_INDENT}gives:    {cut}{actual[-_PROMPT_CHARS:]}")
        return
    start = _same_chars(expected, actual)
    same_end = _same_chars(expected[start:][::-1], actual[start:][::-1])
    for label, text in (("expected:", expected), ("actual:  ", actual)):
        end = len(text) - same_end
        before = ("..." if start > _CONTEXT_CHARS else "") + text[:start][-_CONTEXT_CHARS:]
        span, after = shortened(text[start:end], _SPAN_CHARS), shortened(text[end:], _CONTEXT_CHARS)
        say(f"{_INDENT}{label} {before}«{span}»{after}")


def _same_chars(said: str, other: str) -> int:
    pairs = enumerate(zip(said, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(said), len(other)))
