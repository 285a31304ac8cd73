"""How one failed finding is shown: its symptom, the evidence for it, and what to do."""

from collections.abc import Collection, Sequence

from sharp_gguf.checks.findings import CheckReport, Effect, Finding
from sharp_gguf.checks.rules import TOKEN_RULES
from sharp_gguf.cli import evidence_views
from sharp_gguf.cli.evidence_views import INDENT
from sharp_gguf.cli.terminal import say, sentence
from sharp_gguf.commands.checker import BASE
from sharp_gguf.commands.origins import EDITED, TEMPLATE_TEXT
from sharp_gguf.commands.quant_sets import SIBLINGS
from sharp_gguf.phrases import listed
from sharp_gguf.runtimes.known import with_builds

MARKS = {"error": ("FAIL", "red"), "warning": ("warn", "yellow")}
"""By severity, the word before a failed finding and its colour."""
COMPARISONS_WITH_OTHER_MODELS = (SIBLINGS, BASE)
"""These findings say that a model differs from the other quants in its folder, or from its base."""
_OPAQUE_IDS = (EDITED, "guard")
"""These rules' ids would only puzzle a newcomer, so only JSON and `--verbose` show them."""
_ABOUT_TOKENS = [rule.id for rule in TOKEN_RULES]
_MISMATCHES_SHOWN = 5


def faults_of(report: CheckReport) -> list[Finding]:
    """Return the failed findings: first how it differs from other models, then the worst."""
    loaders = _loaders(report)

    def rank(finding: Finding) -> tuple[bool, ...]:
        return (
            finding.id not in COMPARISONS_WITH_OTHER_MODELS,
            loaders.isdisjoint(finding.runtimes),
            finding.severity != "error",
            finding.effect not in (Effect.NO_START, Effect.RAISES),
        )

    failed = (finding for finding in report.findings if not (finding.passed or finding.is_addition))
    return sorted(failed, key=rank)


def _loaders(report: CheckReport) -> set[str]:
    """Return the names of the real runtimes that the report is for."""
    return {verdict.runtime for verdict in report.verdicts if not verdict.is_stand_in}


def symptom_of(finding: Finding) -> str:
    """Say in a clause what a user would notice."""
    return finding.symptom or finding.summary


def named_runtimes(names: Collection[str], builds: Sequence[int]) -> str:
    """List runtimes, each with its builds among `builds`."""
    return listed(with_builds(name, builds) for name in names)


def in_brackets(finding: Finding, *details: str, verbose: bool = False) -> str:
    """Return a finding's id and these details as they follow its symptom, or nothing."""
    rule = "" if finding.id in _OPAQUE_IDS and not verbose else finding.id
    words = ", ".join(filter(None, [rule, *details]))
    return f" ({words})" if words else ""


def show_finding(report: CheckReport, finding: Finding, *, verbose: bool) -> None:
    """Print a failed finding, with evidence and advice only if the user has to act on it.

    A fault that `fix` mends takes one line, and one more if the template raises an error.
    """
    mark, colour = MARKS[finding.severity]
    brackets = in_brackets(finding, _only_in(report, finding), verbose=verbose)
    say(f"{mark}  {sentence(symptom_of(finding))}{brackets}", colour)
    is_left_to_the_user = finding.id in _ABOUT_TOKENS or not finding.mendable
    if verbose or is_left_to_the_user:
        _show_mismatches(finding, verbose=verbose)
    if verbose:
        evidence_views.show_origin(report)
    elif finding.error:
        evidence_views.show_error(finding.error, verbose=False)
    if finding.advice and is_left_to_the_user:
        say(f"{INDENT}advice: {finding.advice}")


def _only_in(report: CheckReport, finding: Finding) -> str:
    """Say which runtimes have a fault, or nothing if all that load the model have it."""
    loaders = _loaders(report)
    if not finding.runtimes or (loaders <= set(finding.runtimes) and not finding.builds):
        return ""
    names = [name for name in finding.runtimes if name in loaders] or finding.runtimes
    return f"only in {named_runtimes(names, finding.builds)}"


def _show_mismatches(finding: Finding, *, verbose: bool) -> None:
    """Print the smallest request that fails, or the first few where each tells something new."""
    count = _MISMATCHES_SHOWN if verbose or finding.id == BASE else 1
    for index, mismatch in enumerate(finding.mismatches[:count]):
        if mismatch.probe == TEMPLATE_TEXT:
            evidence_views.show_edit(mismatch.expected, mismatch.actual)
            continue
        is_the_headline = index == 0 and not finding.symptom
        is_told_by_its_error = mismatch.error and mismatch.stands_alone
        if not (is_the_headline or is_told_by_its_error):
            say(f"{INDENT}{mismatch.summary if index else finding.summary}")
        if verbose or not mismatch.problem:
            evidence_views.show_mismatch(mismatch, verbose=verbose)
