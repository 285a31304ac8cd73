"""`null-content`: OpenAI's own replies have null content beside their tool calls."""

import re
from collections.abc import Iterator

from sharp_gguf.checks.findings import PromptFault
from sharp_gguf.checks.marks import HISTORY, LOOP, changed
from sharp_gguf.checks.rule import Probe, Rule, need_history
from sharp_gguf.checks.template import Trial
from sharp_gguf.checks.wholeness import first_prompt_fault
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.overlay import mends

_NULL = re.compile(r"\bNone|\bnull")


def _judge(trial: Trial) -> Iterator[Probe]:
    need_history(trial)
    for place, subject, usual in (
        ("alone", "an answer", HISTORY),
        ("calling", "a tool call", LOOP),
    ):
        for kind, chat, least_filler in (
            ("null", changed(usual, 1, content=None), "empty"),
            ("missing", changed(usual, 1, "content"), "missing"),
        ):
            yield Probe(
                f"{subject} whose content is {kind}",
                chat,
                mends=[mends.NULL(place, filler) for filler in (least_filler, "space", "null")],
                rests_on=[usual],
                fault_in=_printed_or_lost,
            )


def _printed_or_lost(trial: Trial, chat: Chat, prompt: str) -> PromptFault | None:
    """Find a `None` or `null` that the same chat with a text lacks, or else a lost text."""
    usual_prompt = trial.prompt(changed(chat, 1, content="a")) or trial.prompt(LOOP)
    if len(_NULL.findall(prompt)) > len(_NULL.findall(usual_prompt)):
        return PromptFault("the missing text is printed as `None` or `null`")
    return first_prompt_fault(trial, chat, prompt)


RULE = Rule(
    id="null-content",
    title="takes an assistant turn with null content",
    symptom="a chat in which an assistant's message has no text {fails}",
    severity="warning",
    fails_if="an assistant's message with null content gets an error or is printed as `None`, "
    "with or without a tool call.",
    advice="Make the template read `message.content or ''`. Or have the client send an empty "
    "string.",
    judge=_judge,
    mends=[mends.NULL],
)
