"""This module runs the rules on one template in each runtime, and merges what they find."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from sharp_gguf.checks import rules
from sharp_gguf.checks.findings import Finding, Mismatch
from sharp_gguf.checks.marks import ASKED, LOOP
from sharp_gguf.checks.rule import DoesNotApply, FamilyRules, Rule, reads_tools
from sharp_gguf.checks.template import ChatTemplate, Trial
from sharp_gguf.checks.wholeness import survives
from sharp_gguf.jinja.baking import unbake
from sharp_gguf.jinja.constructs import GENERATION_TAG
from sharp_gguf.runtimes.known import builds_among, names_among
from sharp_gguf.runtimes.runtime import Runtime


class Judgement(NamedTuple):
    """What the rules say of one template."""

    findings: list[Finding]
    skipped: dict[str, str]
    """The rules that do not apply, each with the reason."""
    family: FamilyRules | None = None

    @property
    def failed(self) -> dict[str, Finding]:
        """The findings that have not passed, by their rule's id."""
        return {finding.id: finding for finding in self.findings if not finding.passed}


def judge(
    trials: Sequence[Trial], leaving_out: Collection[str] = (), family: FamilyRules | None = None
) -> Judgement:
    """Run the general rules and the family's on one template, which `trials` have in each runtime.

    A fault is only a warning if it is met in no runtime that decides, as `_is_decisive` has it.
    """
    in_force = [rule for rule in _rules_with(family) if rule.id not in leaving_out]
    tried = [trial.runtime for trial in trials]
    results: dict[str, list[tuple[Runtime, Finding]]] = {rule.id: [] for rule in in_force}
    reasons: dict[str, str] = {}
    for trial in sorted(trials, key=lambda trial: not trial.runtime.is_reference):
        is_decisive = _is_decisive(trial, tried)
        for rule in in_force:
            if not trial.requirements and rule is not rules.renders.RULE:
                continue
            try:
                finding = _run(rule, trial)
            except DoesNotApply as reason:
                reasons.setdefault(rule.id, str(reason))
                continue
            if not (finding.passed or is_decisive or rule.keeps_severity):
                finding = replace(finding, severity="warning")
            results[rule.id].append((trial.runtime, finding))
    findings = [_merged(by_runtime, tried) for by_runtime in results.values() if by_runtime]
    skipped = {rule: reason for rule, reason in reasons.items() if not results[rule]}
    return Judgement(findings, skipped, family)


def _rules_with(family: FamilyRules | None) -> list[Rule]:
    """Put the family's rules after `renders`, and leave out the general ones that they replace."""
    added = family.rules if family else ()
    replaced = {rule.id for rule in added}
    first, *others = rules.RULES
    return [first, *added, *(rule for rule in others if rule.id not in replaced)]


def _is_decisive(trial: Trial, tried: Sequence[Runtime]) -> bool:
    """Tell whether a fault in this runtime keeps its severity.

    If the reference runtime is tried, that alone decides. The stand-in for other hosts does not
    decide about a template that it cannot run at all.
    """
    if any(runtime.is_reference for runtime in tried):
        return trial.runtime.is_reference
    if trial.runtime.is_stand_in and len(tried) > 1:
        return survives(trial, ASKED)
    return True


def _run(rule: Rule, trial: Trial) -> Finding:
    if rule.needs_a_prompt and not survives(trial, ASKED):
        raise DoesNotApply("`renders` fails")
    return rule.run(trial)


def _merged(results: Sequence[tuple[Runtime, Finding]], tried: Sequence[Runtime]) -> Finding:
    """Make one finding of a rule's results in several runtimes. Each probe is given once."""
    failed = [finding for _, finding in results if not finding.passed]
    if not failed:
        return results[0][1]
    mismatches: list[Mismatch] = []
    for finding in failed:
        known = {mismatch.probe for mismatch in mismatches}
        mismatches += [mismatch for mismatch in finding.mismatches if mismatch.probe not in known]
    affected = [runtime for runtime, finding in results if not finding.passed]
    breaks_chat_in = (name for finding in failed for name in finding.breaks_chat_in)
    has_error = any(finding.severity == "error" for finding in failed)
    return replace(
        failed[0],
        mismatches=tuple(mismatches),
        severity="error" if has_error else "warning",
        runtimes=names_among(affected, tried),
        builds=builds_among(affected, tried),
        breaks_chat_in=tuple(dict.fromkeys(breaks_chat_in)),
    )


def notes_on(template: ChatTemplate) -> Iterator[str]:
    """Yield what is worth knowing about a template, and is no fault."""
    bare = template.trial()
    baked, _ = unbake(template.program.text)
    for key, value in baked.pins.items():
        yield f"`{key}` is pinned to {json.dumps(value)}"
    if not reads_tools(bare):
        yield "the template does not read `tools`, so the model is never told of its tools"
    if survives(bare, LOOP) and not bare.prompt(rules.string_arguments.AS_TEXT):
        yield "a call's arguments must be an object, as servers pass them: JSON text gets an error"
    if GENERATION_TAG in template.program.constructs:
        yield "some engines reject its `generation` tags: --portable removes them"
    if template.switches:
        yield f"the template reads these kwargs: {', '.join(template.switches)}"
