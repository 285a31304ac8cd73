"""The finding for a user's own requests."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

from sharp_gguf.checks.findings import Finding, Mismatch
from sharp_gguf.checks.marks import RAISES, marks_in
from sharp_gguf.checks.rules.attachments import lost_or_leaked
from sharp_gguf.checks.shrinking import marked, shrunk
from sharp_gguf.checks.template import TemplateUnderTest
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.runtimes.openai_requests import Request
from sharp_gguf.runtimes.rendering import served
from sharp_gguf.runtimes.runtime import Runtime

ID = "request"


class Failure(NamedTuple):
    problem: str
    actual: str

    def is_like(self, first: "Failure") -> bool:
        if first.problem == RAISES or self.problem == RAISES:
            return self.problem == first.problem and _gist(self.actual) == _gist(first.actual)
        lacks = "lacks" in first.problem and "lacks" in self.problem
        return (
            marks_in(first.problem)[0] in self.problem if lacks else self.problem == first.problem
        )


class Preview(Protocol):
    """What `fix` would make of the template."""

    def mended(self, runtime: Runtime) -> TemplateUnderTest | None: ...

    def rule_for(self, runtime: Runtime, least: Chat) -> str | None: ...


def failure_of(template: TemplateUnderTest, plain: Chat) -> Failure | None:
    outcome = served(template.renderer, plain)
    if outcome.text is None:
        return Failure(RAISES, str(outcome))
    if template.runtime.prefills and plain.messages[-1]["role"] == "assistant":
        plain = replace(plain, messages=plain.messages[:-1])
    problem = lost_or_leaked(template, plain, outcome.text)
    return Failure(problem, outcome.text) if problem else None


def judge_requests(
    requests: Sequence[tuple[str, Request]], variants: Sequence[TemplateUnderTest], preview: Preview
) -> Finding:
    """`variants` are one template in each runtime. Each cause is given once, with its runtimes."""
    found: dict[object, Mismatch] = {}
    for name, request in requests:
        for variant in variants:
            if mismatch := _judged(name, request, variant, preview):
                cause = name, mismatch.problem, mismatch.rule, mismatch.cured
                known = found.get(cause, mismatch)
                runtimes = tuple(dict.fromkeys([*known.runtimes, variant.runtime.name]))
                found[cause] = replace(known, runtimes=runtimes)
    title = "renders your request whole"
    if len(requests) > 1:
        title = f"renders your {len(requests)} requests whole"
    mismatches = tuple(found.values())
    names = dict.fromkeys(variant.runtime.name for variant in variants)
    met = tuple(name for name in names if any(name in mismatch.runtimes for mismatch in mismatches))
    is_cured = bool(found) and all(mismatch.cured for mismatch in mismatches)
    advice = "Change the client so that it avoids this shape of request." if found else None
    if is_cured:
        advice = "The template is at fault, and its mends cure this. The client can stay as it is."
    return Finding(ID, title, mismatches, "error", advice, mendable=is_cured, runtimes=met)


def _judged(
    name: str, request: Request, template: TemplateUnderTest, preview: Preview
) -> Mismatch | None:
    expected, runtime = "a prompt with every text, call and result", template.runtime
    if refusal := runtime.cannot_convert(request):
        return Mismatch(name, expected, refusal, refusal, cured=False)
    sent = runtime.receive(request)
    in_marks = marked(sent)

    def failure_in(tried: TemplateUnderTest) -> Failure | None:
        """A template may raise at something in the user's own texts."""
        if failure := failure_of(tried, in_marks):
            return failure
        if (outcome := served(tried.renderer, sent)).text is None:
            return Failure(f"{RAISES} at one of your own texts", str(outcome))
        return None

    if (first := failure_in(template)) is None:
        return None
    mended, note = preview.mended(runtime), ""
    left = mended and failure_in(mended)
    cured = mended is not None and left is None
    if mended and left and not left.is_like(first):
        # The mends get past the first fault, and another lies behind it.
        note, template, first = " once it is mended", mended, left
    if not (alike := failure_of(template, in_marks)):
        return Mismatch(name, expected, first.actual, first.problem + note, cured=cured)
    least = shrunk(
        in_marks, lambda less: bool((now := failure_of(template, less)) and now.is_like(alike))
    )
    problem, actual = failure_of(template, least) or first
    rule = preview.rule_for(runtime, least)
    return Mismatch(name, expected, actual, problem + note, least.request(), rule, cured)


def _gist(error: str) -> str:
    """A message may give the place of the message that it is about."""
    return re.sub(r"\d+", "", error)
