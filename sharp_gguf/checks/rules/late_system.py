"""`late-system`: agents put reminders in mid-conversation."""

from collections.abc import Iterator

from sharp_gguf.checks.marks import (
    HISTORY,
    INSTRUCTED,
    INSTRUCTION,
    REMINDER,
    losses,
    need_history,
    survives,
)
from sharp_gguf.checks.rule import Fault, Rule
from sharp_gguf.checks.subject import Subject
from sharp_gguf.jinja.chats import Chat, chat, say


def _judge(subject: Subject) -> Iterator[Fault]:
    need_history(subject)
    question, answer, follow_up = HISTORY.messages
    first = [say("system", INSTRUCTION)] if survives(subject, INSTRUCTED) else []

    def places(role: str) -> dict[str, Chat]:
        late = say(role, REMINDER)
        return {
            "between turns": chat(question, answer, late, follow_up),
            "after an earlier one": chat(*first, question, answer, late, follow_up),
            "last": chat(question, late),
        }

    for place, plain in places("system").items():
        faults = list(losses(subject, f"a system message, {place}", plain, "late system"))
        yield from faults
        if faults and survives(subject, chat(say("developer", REMINDER), question)):
            yield from losses(
                subject,
                f"a developer message, {place}",
                places("developer")[place],
                "late developer",
            )


RULE = Rule(
    id="late-system",
    title="takes a system message in mid-conversation",
    severity="warning",
    fails_when="A system message after the first user turn raises or is lost.",
    advice="Send it as part of a user message.",
    judge=_judge,
    mend="Its text stays where it is, as or inside a user turn, so earlier turns render as before.",
)
