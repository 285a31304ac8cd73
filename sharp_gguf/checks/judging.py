"""Running the general rules on one template."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from sharp_gguf.checks import rules
from sharp_gguf.checks.findings import Finding
from sharp_gguf.checks.marks import ASKED, HISTORY, LOOP, changed, survives
from sharp_gguf.checks.rule import DoesNotApply, Rule, reads_tools
from sharp_gguf.checks.template import TemplateUnderTest
from sharp_gguf.jinja.baking import unbake
from sharp_gguf.runtimes.known import REFERENCE, RUNTIMES, builds_among, supplier_of
from sharp_gguf.runtimes.runtime import AS_SENT, Runtime

_NO_KWARGS = {"raise_exception", "datetime", "strftime_now", *ASKED.context()}


class Judgement(NamedTuple):
    findings: list[Finding]
    skipped: dict[str, str]
    """The rules that do not apply, each with the reason."""

    @property
    def failed(self) -> dict[str, Finding]:
        return {finding.id: finding for finding in self.findings if not finding.passed}


def everywhere(template: TemplateUnderTest) -> list[TemplateUnderTest]:
    """In each runtime, and in the hosts that pass messages on unchanged."""
    return [template.in_runtime(runtime) for runtime in (*RUNTIMES, AS_SENT)]


def judge(
    variants: Sequence[TemplateUnderTest],
    leaving_out: Collection[str] = (),
    other_hosts: bool = False,
    form: str = "folder",
) -> Judgement:
    """`variants` are one template in one or more runtimes.

    Among several, what the reference runtime does not meet is a warning. With `other_hosts`, the
    source is also searched for what their engines reject. A finding first shows what a runtime
    meets that loads a model of this `form`.
    """
    found: dict[str, Finding] = {}
    skipped: dict[str, str] = {}
    met: dict[str, list[Runtime]] = {}
    tried = [variant.runtime for variant in variants]
    order = [*(variant.runtime.name for variant in variants), AS_SENT.name]

    def rank(variant: TemplateUnderTest) -> tuple[bool, bool]:
        return form not in variant.runtime.formats, variant.runtime is not REFERENCE

    for variant in sorted(variants, key=rank):
        is_decisive = variant.runtime is REFERENCE or REFERENCE.name not in order
        for rule in rules.RULES if variant.requirements else rules.RULES[:1]:
            try:
                if rule.id not in leaving_out:
                    finding = _run(rule, variant)
                    found[rule.id] = _merged(found.get(rule.id), finding, is_decisive, order)
                    met.setdefault(rule.id, []).extend([] if finding.passed else [variant.runtime])
            except DoesNotApply as reason:
                skipped.setdefault(rule.id, str(reason))
    rule = rules.engines.RULE
    if other_hosts and rule.id in found:
        found[rule.id] = _merged(found[rule.id], rule.run(variants[0].as_sent), False, order)
    return Judgement(
        [
            replace(found[rule.id], builds=builds_among(met[rule.id], tried))
            for rule in rules.RULES
            if rule.id in found
        ],
        {rule: why for rule, why in skipped.items() if rule not in found},
    )


def mended_rules(before: Judgement, after: Sequence[TemplateUnderTest]) -> list[str]:
    """The one proof of a mend: the rules that failed before, and now pass in every runtime."""
    now = judge(after, {rule.id for rule in rules.RULES} - before.failed.keys())
    return [finding.id for finding in now.findings if finding.passed]


def _run(rule: Rule, template: TemplateUnderTest) -> Finding:
    if rule not in (rules.renders.RULE, rules.engines.RULE) and not survives(template, ASKED):
        raise DoesNotApply("`renders` fails")
    return rule.run(template)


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


def kwargs_of(template: TemplateUnderTest) -> list[str]:
    reads = template.program.kwargs | template.tool_program.kwargs
    return sorted(name for name in reads - _NO_KWARGS if not name.endswith("_token"))


def notes_on(template: TemplateUnderTest) -> Iterator[str]:
    """What is worth knowing, and no fault."""
    for key, value in unbake(template.program.text)[0].pins.items():
        yield f"`{key}` is pinned to {json.dumps(value)}"
    if template.requirements and template.requirements.tools is not None:
        yield "the template never tests for `tools`, so a request must have them"
    if survives(template, HISTORY) and not template.prompt(HISTORY).startswith(
        template.prompt(ASKED)
    ):
        yield "a turn's prompt is no prefix of the next one's, so the server reads some of it again"
    if flag := next(_keeping_reasoning(template), None):
        yield f"dropping past reasoning costs the prompt cache. To keep it, patch with {flag}"
    if not reads_tools(template):
        yield "the template does not read `tools`, so the model is never told of its tools"
    if survives(template, LOOP) and not template.prompt(rules.string_arguments.AS_TEXT):
        yield "a call's arguments must be decoded, as servers do: JSON text raises"
    if "tag generation" in template.program.constructs:
        yield "some engines reject its `generation` tags: --portable removes them"
    if kwargs := kwargs_of(template):
        yield f"the template reads these kwargs: {', '.join(kwargs)}"


def _keeping_reasoning(template: TemplateUnderTest) -> Iterator[str]:
    """The flags that make the template print a past answer's reasoning, if it drops that."""
    reasoned = changed(HISTORY, 1, reasoning_content="Thought-one", thinking="Thought-one")
    for name in () if "Thought-one" in template.prompt(reasoned) else kwargs_of(template):
        for value in (True, False):
            if "Thought-one" in template.prompt(replace(reasoned, kwargs={name: value})):
                yield f"{'--pin' if supplier_of(name) else '--default'} {name}={json.dumps(value)}"
