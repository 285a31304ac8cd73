"""`two-systems`: clients send their own system prompt and the user's apart."""

from collections.abc import Iterator

from sharp_gguf.checks.marks import INSTRUCTION, QUESTION, REMINDER, losses, survives
from sharp_gguf.checks.rule import Fault, Rule
from sharp_gguf.checks.subject import Subject
from sharp_gguf.jinja.chats import Chat, chat, say, user


def _judge(subject: Subject) -> Iterator[Fault]:
    def after_one(role: str) -> Chat:
        return chat(say("system", INSTRUCTION), say(role, REMINDER), user(QUESTION))

    faults = list(losses(subject, "system, system, user", after_one("system"), "second system"))
    yield from faults
    if faults and survives(subject, chat(say("developer", REMINDER), user(QUESTION))):
        yield from losses(
            subject, "system, developer, user", after_one("developer"), "second developer"
        )


RULE = Rule(
    id="two-systems",
    title="takes two leading system messages",
    severity="warning",
    fails_when="Of two leading system messages, one raises or is lost.",
    advice="Join them into one.",
    judge=_judge,
    mend="They are joined by a blank line.",
)
