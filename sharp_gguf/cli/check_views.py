"""How `check`'s reports look to a person."""

import json
from collections import Counter
from collections.abc import Sequence

from sharp_gguf.checks.findings import CheckReport, Finding, Mismatch
from sharp_gguf.cli.terminal import Cell, say, show_table
from sharp_gguf.planning import token_mends
from sharp_gguf.runtimes.renderers import RUNTIMES

_CONTEXT_CHARS, _SPAN_CHARS, _PROMPT_CHARS = 35, 120, 300
_MARKS = {"error": ("FAIL", "red"), "warning": ("warn", "yellow")}
_MISMATCHES_SHOWN = 5
_ABOUT_TOKENS = [rule.id for rule in token_mends.RULES]
_FOR_ANY_USE = ("renders", "history")
_FOR_CHAT = ("generation-prompt", "system", "bos", "turn-end", "control-tokens")
_NOT_ABOUT_REQUESTS = {
    *("tokenizer", "pre-tokenizer", "engines", "string-arguments", "base", "no-drift"),
    *("server-template", "ollama-rendering"),
}


def report(one: CheckReport, verbose: bool) -> None:
    failed = [row for row in one.findings if not row.passed]
    faults = sorted((row for row in failed if not row.is_addition), key=_rank)
    say(one.path + (f", judged as the `{one.profile}` profile" if one.profile else ""))
    say(_answer(one, faults), "red" if not one.passed else "yellow" if faults else "green")
    if one.next_step:
        mended = ", ".join(row.id for row in faults if row.mendable) or "a part of this"
        say(f"To mend {mended}: {one.next_step}")
    for row in faults:
        _failure(row, one.runtime is None)
    say()
    if absent := [row.id for row in failed if row.is_addition]:
        say(f"No faults, only absent: Sharp's additions {', '.join(absent)}. `patch` adds them.")
    if verbose:
        show_table(
            ["result", "rule", "check"], ([_mark(row), row.id, row.title] for row in one.findings)
        )
        for reason in dict.fromkeys(one.skipped.values()):
            ids = ", ".join(rule for rule, why in one.skipped.items() if why == reason)
            say(f"Skipped {ids}: {reason}.")
    for note in one.notes:
        say(f"Note: {note}.")
    warned = sum(row.severity == "warning" for row in failed)
    counts = f"{len(one.findings) - len(failed)} passed, {len(failed) - warned} failed"
    counts += f", {warned} warning{'s' * (warned > 1)}" * bool(warned)
    say(
        counts
        + f", {len(one.skipped)} skipped" * bool(one.skipped)
        + ". --verbose shows more." * (not verbose)
    )


def _rank(row: Finding) -> tuple[bool, bool, int]:
    return row.id != "request", row.severity != "error", -len(row.runtimes)


def _answer(one: CheckReport, faults: Sequence[Finding]) -> str:
    """Whether it is fit for chat and for agents, in each runtime."""

    def fitness(runtime: str) -> str:
        ids = {row.id: row.severity for row in faults if runtime in row.runtimes}
        # What only llama.cpp meets is a warning, however grave.
        if ids.keys() & _FOR_ANY_USE or any(ids.get(rule) == "error" for rule in _FOR_CHAT):
            return "fit for neither chat nor agents"
        if ids.keys() - _NOT_ABOUT_REQUESTS:
            return "fit for chat, but some of what agents send goes wrong"
        return "fit for chat and for agents" + ", though it is not told of tools" * (
            "tools" in one.skipped
        )

    said: dict[str, str] = {
        runtime: fitness(runtime) for runtime in RUNTIMES if one.runtime in (None, runtime)
    }
    if len(set(said.values())) == 1:
        said = {" and in ".join(said): next(iter(said.values()))}
    sentences = [f"In {runtime} it is {verdict}." for runtime, verdict in said.items()]
    for row in one.findings:
        if row.id == "request":
            where = " and in ".join(row.runtimes)
            sentences.insert(
                0,
                "Your request renders whole." if row.passed else f"Your request fails in {where}.",
            )
    return " ".join(sentences)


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
        for step in ["sharp-gguf fix --installed"] if reports[0].listed_as else steps:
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


def _gist(finding: Finding) -> str:
    return finding.summary if finding.mismatches[0].problem else finding.title


def _failure(finding: Finding, names_runtimes: bool) -> None:
    more = f" (and {len(finding.mismatches) - 1} more)" * (len(finding.mismatches) > 1)
    only = (
        f", in {finding.runtimes[0]} only" * (names_runtimes and len(finding.runtimes) == 1)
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
            say(f"  {mismatch.probe}" + f": {mismatch.problem}" * bool(mismatch.problem))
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
        before = "..." * (start > _CONTEXT_CHARS) + text[:start][-_CONTEXT_CHARS:]
        span, after = _cut(text[start:end], _SPAN_CHARS), _cut(text[end:], _CONTEXT_CHARS)
        say(f"  {label} {before}«{span}»{after}")


def _same_chars(one: str, other: str) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(one), len(other)))


def _cut(text: str, count_chars: int) -> str:
    return text[:count_chars] + "..." * (len(text) > count_chars)
