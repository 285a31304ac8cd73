"""Running the general rules on one template."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from sharp_gguf.checks import rules
from sharp_gguf.checks.findings import FamilyFindings, Finding
from sharp_gguf.checks.marks import ASKED, LOOP
from sharp_gguf.checks.rule import DoesNotApply, Rule, reads_tools
from sharp_gguf.checks.template import ChatTemplate, Trial
from sharp_gguf.checks.wholeness import survives
from sharp_gguf.jinja.baking import unbake
from sharp_gguf.runtimes.known import REFERENCE, builds_among
from sharp_gguf.runtimes.runtime import OTHER_HOSTS, Runtime


class Judgement(NamedTuple):
    findings: list[Finding]
    skipped: dict[str, str]
    """The rules that do not apply, each with the reason."""
    family: FamilyFindings | None = None

    @property
    def failed(self) -> dict[str, Finding]:
        return {finding.id: finding for finding in self.findings if not finding.passed}


def judge(trials: Sequence[Trial], leaving_out: Collection[str] = ()) -> Judgement:
    """`trials` are of one template, in one or more runtimes.

    What is met only where the model is not first meant to run is a warning: beside the reference
    runtime, or in other hosts that cannot run the template as it is.
    """
    found: dict[str, Finding] = {}
    skipped: dict[str, str] = {}
    met: dict[str, list[Runtime]] = {}
    tried = [trial.runtime for trial in trials]
    order = [runtime.name for runtime in tried]
    for trial in sorted(trials, key=lambda trial: trial.runtime is not REFERENCE):
        is_decisive = trial.runtime is REFERENCE or REFERENCE not in tried
        if trial.runtime is OTHER_HOSTS and len(tried) > 1:
            is_decisive = is_decisive and survives(trial, ASKED)
        for rule in rules.RULES if trial.requirements else rules.RULES[:1]:
            try:
                if rule.id not in leaving_out:
                    finding = _run(rule, trial)
                    found[rule.id] = _merged(found.get(rule.id), finding, is_decisive, order)
                    met.setdefault(rule.id, []).extend([] if finding.passed else [trial.runtime])
            except DoesNotApply as reason:
                skipped.setdefault(rule.id, str(reason))
    return Judgement(
        [
            replace(found[rule.id], builds=builds_among(met[rule.id], tried))
            for rule in rules.RULES
            if rule.id in found
        ],
        {rule: why for rule, why in skipped.items() if rule not in found},
    )


def _run(rule: Rule, trial: Trial) -> Finding:
    if rule not in (rules.renders.RULE, rules.engines.RULE) and not survives(trial, ASKED):
        raise DoesNotApply("`renders` fails")
    return rule.run(trial)


def _merged(known: Finding | None, new: Finding, is_decisive: bool, order: list[str]) -> Finding:
    if not (new.passed or is_decisive):
        new = replace(new, severity="warning")
    if known is None or known.passed or new.passed:
        return known if known and new.passed else new
    probes = {mismatch.probe for mismatch in known.mismatches}
    more = tuple(mismatch for mismatch in new.mismatches if mismatch.probe not in probes)
    return replace(
        known,
        mismatches=known.mismatches + more,
        severity="error" if "error" in (known.severity, new.severity) else "warning",
        runtimes=tuple(sorted({*known.runtimes, *new.runtimes}, key=order.index)),
        breaks_chat_in=tuple(dict.fromkeys(known.breaks_chat_in + new.breaks_chat_in)),
    )


def notes_on(template: ChatTemplate) -> Iterator[str]:
    """What is worth knowing, and no fault."""
    bare = template.trial()
    for key, value in unbake(template.program.text)[0].pins.items():
        yield f"`{key}` is pinned to {json.dumps(value)}"
    if template.requirements and template.requirements.tools is not None:
        yield "the template never tests for `tools`, so a request must have them"
    if not reads_tools(bare):
        yield "the template does not read `tools`, so the model is never told of its tools"
    if survives(bare, LOOP) and not bare.prompt(rules.string_arguments.AS_TEXT):
        yield "a call's arguments must be decoded, as servers do: JSON text raises"
    if "tag generation" in template.program.constructs:
        yield "some engines reject its `generation` tags: --portable removes them"
    if kwargs := template.switches:
        yield f"the template reads these kwargs: {', '.join(kwargs)}"
