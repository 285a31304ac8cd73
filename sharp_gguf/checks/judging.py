"""Running the general rules on one template."""

import json
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from sharp_gguf.checks import rules
from sharp_gguf.checks.findings import Finding
from sharp_gguf.checks.marks import ASKED, HISTORY, LOOP, changed, survives
from sharp_gguf.checks.rule import DoesNotApply, reads_tools
from sharp_gguf.checks.subject import Subject
from sharp_gguf.jinja.baking import unbake
from sharp_gguf.runtimes.llama_requests import SUPPLIED
from sharp_gguf.runtimes.renderers import LLAMA_CPP

_NO_KWARGS = {"raise_exception", "datetime", "strftime_now", *ASKED.context()}
_FROM_THE_SOURCE = ("engines",)


class Judgement(NamedTuple):
    findings: list[Finding]
    skipped: dict[str, str]
    """The rules that do not apply, each with the reason."""


def judge(subject: Subject, leaving_out: Collection[str] = ()) -> Judgement:
    """In the subject's runtime."""
    findings, skipped = list[Finding](), {}
    for rule in rules.RULES if subject.dialect else [rules.renders.RULE]:
        try:
            if rule.id not in (*leaving_out, *_FROM_THE_SOURCE) and findings and _is_mute(subject):
                raise DoesNotApply("`renders` fails")
            if rule.id not in leaving_out:
                findings.append(rule.run(subject))
        except DoesNotApply as reason:
            skipped[rule.id] = str(reason)
    return Judgement(findings, skipped)


def judge_both(subject: Subject, leaving_out: Collection[str] = ()) -> Judgement:
    """What llama.cpp alone meets is a warning, as it is known without running it."""
    usual = judge(subject.as_sent, leaving_out)
    llama = judge(subject.in_runtime(LLAMA_CPP), leaving_out)
    found = {one.id: one for one in usual.findings}
    for theirs in llama.findings:
        ours = found.setdefault(theirs.id, replace(theirs, mismatches=(), runtimes=()))
        if theirs.passed:
            continue
        known = {one.probe for one in ours.mismatches}
        more = tuple(one for one in theirs.mismatches if one.probe not in known)
        found[theirs.id] = replace(
            theirs,
            mismatches=ours.mismatches + more,
            severity="warning" if ours.passed else ours.severity,
            runtimes=theirs.runtimes + ours.runtimes,
        )
    skipped = {rule: why for rule, why in usual.skipped.items() if rule not in found}
    return Judgement([found[rule.id] for rule in rules.RULES if rule.id in found], skipped)


def _is_mute(subject: Subject) -> bool:
    return not subject.prompt(ASKED)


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
    if cure := next(_keeping_reasoning(subject), None):
        yield f"dropping past reasoning costs the prompt cache. To keep it, patch with {cure}"
    if not reads_tools(subject):
        yield "the template does not read `tools`, so the model is never told of its tools"
    if survives(subject, LOOP) and not subject.prompt(rules.string_arguments.AS_TEXT):
        yield "a call's arguments must be decoded, as servers do: JSON text raises"
    if "tag generation" in subject.program.constructs:
        yield "some engines reject its `generation` tags: --portable removes them"
    if kwargs := kwargs_of(subject):
        yield f"the template reads these kwargs: {', '.join(kwargs)}"


def _keeping_reasoning(subject: Subject) -> Iterator[str]:
    """The flags that make the template print a past answer's reasoning, if it drops that."""
    reasoned = changed(HISTORY, 1, reasoning_content="Thought-one", thinking="Thought-one")
    for name in () if "Thought-one" in subject.prompt(reasoned) else kwargs_of(subject):
        for value in (True, False):
            if "Thought-one" in subject.prompt(replace(reasoned, kwargs={name: value})):
                yield f"{'--pin' if name in SUPPLIED else '--default'} {name}={json.dumps(value)}"
