"""`text-parts`: many clients send even plain text as a list of parts."""

from collections.abc import Iterator
from dataclasses import replace

from sharp_gguf.checks.findings import PromptFault
from sharp_gguf.checks.marks import (
    ASKED,
    FIRST_PART,
    HISTORY,
    INSTRUCTED,
    LOOP,
    QUESTION,
    SECOND_PART,
    changed,
    marked_chat,
)
from sharp_gguf.checks.rule import Probe, Rule, reads_tools
from sharp_gguf.checks.rules.attachments import flattening
from sharp_gguf.checks.template import Trial
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.overlay import mends

_ROLES = {
    "user": (ASKED, 0, "input_text"),
    "system": (INSTRUCTED, 0, "input_text"),
    "assistant": (HISTORY, 1, "output_text"),
    "tool": (LOOP, 2, "input_text"),
}


def in_parts(plain: Chat, index: int, kind: str = "text") -> Chat:
    parts = [{"type": kind, "text": text} for text in (FIRST_PART, SECOND_PART)]
    return changed(plain, index, content=parts)


def _judge(trial: Trial) -> Iterator[Probe]:
    if trial.bare.requirements and trial.bare.requirements.parts_only:
        yield Probe("a string", ASKED, [mends.WRAP], problem_in=_needs_parts)
    for role, (plain, index, other) in _ROLES.items():
        flatten, usual = flattening(trial, role), in_parts(plain, index)
        if role != "tool" or not reads_tools(trial):  # or else `tool-loop` tries this
            yield Probe(f"text parts from the {role}", usual, [flatten], [plain])
        name, ways = f"{other} parts from the {role}", (mends.RETYPE, flatten)
        yield Probe(name, in_parts(plain, index, other), ways, [usual])
    for place, turns, index in (
        ("second", "system, system, user", 1),
        ("reminder", "user, answer, system, user", 2),
        ("reminder", "user, system", 1),
    ):
        plain, later = marked_chat(turns), mends.FLATTEN(place)
        yield Probe(f"text parts in {turns}", in_parts(plain, index), [later], [plain])
    beside = marked_chat("user, call with text, result")
    way, given = flattening(trial, "assistant"), [beside, in_parts(HISTORY, 1)]
    yield Probe("text parts beside a call", in_parts(beside, 1), [way], given)


def _needs_parts(trial: Trial, plain: Chat, _: str) -> PromptFault | None:
    with_a_string = replace(trial.fit(plain), messages=plain.messages)
    is_taken = QUESTION in str(trial.render(with_a_string))
    return None if is_taken else PromptFault("it takes only lists of parts")


RULE = Rule(
    id="text-parts",
    title="takes content as a list of text parts",
    symptom="a message that is a list of text parts {fails}",
    severity="warning",
    fails_if="a list of `text`, `input_text` or `output_text` parts raises, is lost, or is "
    "printed as data. It also fails if it takes nothing but lists, and loses a string.",
    advice="Send the form that the template takes.",
    judge=_judge,
    mends=[mends.FLATTEN, mends.RETYPE, mends.WRAP],
)
