"""`history`: earlier turns reach the model."""

from collections.abc import Iterator

from sharp_gguf.checks.marks import HISTORY, lost_in
from sharp_gguf.checks.rule import Probe, Rule
from sharp_gguf.checks.template import TemplateUnderTest
from sharp_gguf.jinja.chats import Chat


def _once_each(template: TemplateUnderTest, plain: Chat, prompt: str) -> str | None:
    is_doubled = any(prompt.count(message["content"]) > 1 for message in plain.messages)
    return lost_in(template, plain, prompt) or ("a text is doubled" if is_doubled else None)


def _judge(_: TemplateUnderTest) -> Iterator[Probe]:
    yield Probe("three turns", HISTORY, problem_in=_once_each)


RULE = Rule(
    id="history",
    title="keeps a conversation's turns, once and in order",
    symptom="a chat of several turns {fails}",
    severity="error",
    fails_when="In user, assistant, user: it raises, or a text is lost, doubled or out of order.",
    advice="Embed the base model's template with `patch --template`.",
    judge=_judge,
    spoils="chat",
)
