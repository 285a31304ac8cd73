"""The row for a user's own requests."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from sharp_gguf.checks.findings import Finding, Mismatch
from sharp_gguf.checks.marks import RAISES, marks_in
from sharp_gguf.checks.rules.attachments import lost_or_leaked
from sharp_gguf.checks.shrinking import marked, shrunk
from sharp_gguf.checks.subject import Subject
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.runtimes.openai_requests import Request
from sharp_gguf.runtimes.renderers import LLAMA_CPP, RUNTIMES, as_served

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


class Cure(NamedTuple):
    """What the mends come to in one runtime."""

    mended: Subject | None
    rule_for: Callable[[Chat], str | None]


def failure_of(subject: Subject, plain: Chat) -> Failure | None:
    outcome = as_served(subject.renderer, plain)
    if outcome.text is None:
        return Failure(RAISES, str(outcome))
    if subject.runtime == LLAMA_CPP and plain.messages[-1]["role"] == "assistant":
        plain = replace(plain, messages=plain.messages[:-1])
    problem = lost_or_leaked(subject, plain, outcome.text)
    return Failure(problem, outcome.text) if problem else None


def judge_requests(
    requests: Sequence[tuple[str, Request]],
    subjects: Iterable[Subject],
    cure_in: Callable[[Subject], Cure],
) -> Finding:
    """`subjects` are one template in each runtime."""
    found: dict[str, Mismatch] = {}
    runtimes = set()
    for subject in subjects:
        for name, request in requests:
            if mismatch := _judged(name, request, subject, cure_in):
                runtimes.add(subject.runtime)
                if found.setdefault(name, mismatch).cured and not mismatch.cured:
                    found[name] = mismatch  # what is left is what the user must see
    title = (
        "renders your request whole"
        if len(requests) == 1
        else f"renders your {len(requests)} requests whole"
    )
    advice = "Change the client so that it avoids this shape of request." if found else None
    met = tuple(one for one in RUNTIMES if one in runtimes)
    is_cured = bool(found) and all(one.cured for one in found.values())
    return Finding(
        ID, title, tuple(found.values()), "error", advice, mendable=is_cured, runtimes=met
    )


def _judged(
    name: str, request: Request, subject: Subject, cure_in: Callable[[Subject], Cure]
) -> Mismatch | None:
    expected = "a prompt with every text, call and result"
    if subject.runtime == LLAMA_CPP and request.refusal:
        return Mismatch(name, expected, request.refusal, request.refusal, cured=False)
    sent = request.for_llama_cpp() if subject.runtime == LLAMA_CPP else request.chat
    in_marks = marked(sent)

    def failure_in(tried: Subject) -> Failure | None:
        """A template may raise at something in the user's own texts."""
        if failure := failure_of(tried, in_marks):
            return failure
        outcome = as_served(tried.renderer, sent)
        return (
            Failure(f"{RAISES} at one of your own texts", str(outcome))
            if outcome.text is None
            else None
        )

    if (first := failure_in(subject)) is None:
        return None
    cure = cure_in(subject)
    cured = cure.mended is not None and failure_in(cure.mended) is None
    if not cured and cure.mended and (left := failure_in(cure.mended)) and not left.is_like(first):
        # The mends get past the first fault, and another lies behind it.
        note, subject, first = " once it is mended", cure.mended, left
    else:
        note = ""
    if not (alike := failure_of(subject, in_marks)):
        return Mismatch(name, expected, first.actual, first.problem + note, cured=cured)
    least = shrunk(
        in_marks, lambda one: bool((now := failure_of(subject, one)) and now.is_like(alike))
    )
    problem, actual = failure_of(subject, least) or first
    return Mismatch(
        name, expected, actual, problem + note, least.request(), cure.rule_for(least), cured
    )


def _gist(error: str) -> str:
    """A message may give the place of the message that it is about."""
    return re.sub(r"\d+", "", error)
