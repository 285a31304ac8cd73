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
    turns_in_words,
)
from sharp_gguf.checks.rule import Probe, Rule, reads_tools
from sharp_gguf.checks.rules.attachments import flattening
from sharp_gguf.checks.template import Trial
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.jinja.parts import REASONING_FIELDS
from sharp_gguf.overlay import mends

_ROLES = {
    "user": (ASKED, 0, "input_text"),
    "system": (INSTRUCTED, 0, "input_text"),
    "assistant": (HISTORY, 1, "output_text"),
    "tool": (LOOP, 2, "input_text"),
}
"""Each role has a chat, its message's index there, and its type of part in the Responses API."""
_AFTER_REASONING = changed(HISTORY, 1, **dict.fromkeys(REASONING_FIELDS, "Thought-one"))


def with_two_parts(chat: Chat, index: int, kind: str = "text") -> Chat:
    """Return the conversation with two parts of this type as the content of one message."""
    parts = [{"type": kind, "text": text} for text in (FIRST_PART, SECOND_PART)]
    return changed(chat, index, content=parts)


def _judge(trial: Trial) -> Iterator[Probe]:
    """Yield chats in which one message, of each role in turn, has its text in parts."""
    if trial.bare.requirements and trial.bare.requirements.parts_only:
        yield Probe("content that is a plain string", ASKED, [mends.WRAP], fault_in=_needs_parts)
    for role, (chat, index, responses_type) in _ROLES.items():
        flatten = flattening(trial, role)
        with_parts = with_two_parts(chat, index)
        if role != "tool" or not reads_tools(trial):  # or else `tool-loop` tries this
            yield Probe(
                f"`text` parts in the {role} message", with_parts, [flatten], rests_on=[chat]
            )
        yield Probe(
            f"`{responses_type}` parts in the {role} message",
            with_two_parts(chat, index, responses_type),
            mends=[mends.RETYPE, flatten],
            rests_on=[with_parts],
        )
    for place, turns, index in (
        ("second", "system, system, user", 1),
        ("reminder", "user, answer, system, user", 2),
        ("reminder", "user, system", 1),
    ):
        chat = marked_chat(turns)
        ways = [mends.FLATTEN(place)]
        name = f"a system message in parts, in {turns_in_words(turns)}"
        yield Probe(name, with_two_parts(chat, index), ways, rests_on=[chat])
    text_beside_a_call = marked_chat("user, call with text, result")
    yield Probe(
        "text parts beside a call",
        with_two_parts(text_beside_a_call, 1),
        mends=[flattening(trial, "assistant")],
        rests_on=[text_beside_a_call, with_two_parts(HISTORY, 1)],
    )
    yield from _questions_after_reasoning(trial)


def _questions_after_reasoning(trial: Trial) -> Iterator[Probe]:
    """Yield the chats in which a mend is held back if it would cost the earlier reasoning."""
    flatten = flattening(trial, "user")
    for kind in ("text", "input_text"):
        parts = [{"type": kind, "text": "Followup-one"}]
        yield Probe(
            f"`{kind}` parts after an answer with reasoning",
            changed(_AFTER_REASONING, 2, content=parts),
            mends=[flatten] if kind == "text" else [mends.RETYPE, flatten],
            rests_on=[_AFTER_REASONING, with_two_parts(HISTORY, 2, kind)],
        )


def _needs_parts(trial: Trial, chat: Chat, _prompt: str) -> PromptFault | None:
    """Find out whether a content that is a plain string still fails to reach the prompt."""
    with_a_string = replace(trial.fit(chat), messages=chat.messages)
    if QUESTION in str(trial.render(with_a_string)):
        return None
    return PromptFault("the template takes only lists of parts, and no plain string")


RULE = Rule(
    id="text-parts",
    title="takes content as a list of text parts",
    symptom="a message that is a list of text parts {fails}",
    symptoms_of_loss={
        "Part": "a message is dropped if its content is a list of text parts",
        "Followup": "a user's message is dropped if it is a list of text parts and follows an "
        "answer with reasoning",
    },
    severity="warning",
    fails_if="a list of `text`, `input_text` or `output_text` parts gets an error, is lost, or "
    "is printed as raw data. It also fails if the template takes nothing but lists, and "
    "loses a plain string.",
    advice="Make the template test `content is string`, and otherwise print the `text` of each "
    "part. Or have the client send the form that the template takes, which for most is a "
    "plain string.",
    judge=_judge,
    mends=[mends.FLATTEN, mends.RETYPE, mends.WRAP],
)
