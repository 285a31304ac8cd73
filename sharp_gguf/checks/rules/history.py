"""`history`: earlier turns reach the model."""

from collections.abc import Iterator

from sharp_gguf.checks.findings import PromptFault
from sharp_gguf.checks.marks import HISTORY
from sharp_gguf.checks.rule import Probe, Rule
from sharp_gguf.checks.template import Trial
from sharp_gguf.checks.wholeness import first_prompt_fault
from sharp_gguf.jinja.chats import Chat


def _lost_or_doubled(trial: Trial, chat: Chat, prompt: str) -> PromptFault | None:
    fault = first_prompt_fault(trial, chat, prompt)
    if fault is None and any(prompt.count(message["content"]) > 1 for message in chat.messages):
        return PromptFault("a message is printed twice")
    return fault


def _judge(_: Trial) -> Iterator[Probe]:
    yield Probe("three turns", HISTORY, fault_in=_lost_or_doubled)


RULE = Rule(
    id="history",
    title="keeps a conversation's turns, once and in order",
    symptom="a chat of several turns {fails}",
    severity="error",
    fails_if="a chat of a question, an answer and another question gets an error, or if one of "
    "the three is lost, printed twice or out of order.",
    advice="Make the template's loop over `messages` print each message once, in order.",
    judge=_judge,
    spoils="chat",
)
