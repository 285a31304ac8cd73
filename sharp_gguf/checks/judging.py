"""Running the general rules on one template."""

import json
from collections.abc import Collection, Iterator
from typing import NamedTuple

from sharp_gguf.checks import rules
from sharp_gguf.checks.findings import Finding
from sharp_gguf.checks.marks import ASKED, HISTORY, survives
from sharp_gguf.checks.rule import DoesNotApply
from sharp_gguf.checks.subject import Subject
from sharp_gguf.jinja.baking import unbake

_NO_KWARGS = {"raise_exception", "strftime_now", *ASKED.context()}


class Judgement(NamedTuple):
    findings: list[Finding]
    skipped: dict[str, str]
    """The rules that do not apply, each with the reason."""


def judge(subject: Subject, leaving_out: Collection[str] = ()) -> Judgement:
    findings, skipped = [], {}
    for rule in rules.RULES if subject.dialect else [rules.renders.RULE]:
        try:
            if rule.id not in leaving_out:
                findings.append(rule.run(subject))
        except DoesNotApply as reason:
            skipped[rule.id] = str(reason)
    return Judgement(findings, skipped)


def kwargs_of(subject: Subject) -> list[str]:
    reads = subject.program.kwargs | subject.tool_program.kwargs
    return sorted(name for name in reads - _NO_KWARGS if not name.endswith("_token"))


def notes_on(subject: Subject) -> Iterator[str]:
    """What is worth knowing, and no fault."""
    for key, value in unbake(subject.program.text)[0].pins.items():
        yield f"`{key}` is pinned to {json.dumps(value)}"
    if subject.dialect and subject.dialect.tools is not None:
        yield "the template never tests for `tools`, so a request must have them"
    if survives(subject, HISTORY) and not subject.prompt(HISTORY).startswith(subject.prompt(ASKED)):
        yield "a turn's prompt is no prefix of the next one's, so the server reads some of it again"
    if "tag generation" in subject.program.constructs:
        yield "some engines reject its `generation` tags: --portable removes them"
    if kwargs := kwargs_of(subject):
        yield f"the template reads these kwargs: {', '.join(kwargs)}"
