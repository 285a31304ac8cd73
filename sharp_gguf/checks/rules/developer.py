"""`developer`: the role that newer OpenAI clients send in place of `system`."""

import re
from collections.abc import Iterator

from sharp_gguf.checks.marks import (
    ANSWER,
    FOLLOW_UP,
    INSTRUCTION,
    QUESTION,
    REMINDER,
    losses,
    survives,
)
from sharp_gguf.checks.rule import Fault, Rule
from sharp_gguf.checks.subject import Subject
from sharp_gguf.jinja.chats import Chat, assistant, chat, say, user
from sharp_gguf.jinja.overlay import vendors_text

_AS_A_ROLE = re.compile(r"""(?i)['"<|>_]developer|developer['"|<>_:\\]""")


def _judge(subject: Subject) -> Iterator[Fault]:
    def places(role: str) -> dict[str, Chat]:
        said = say(role, REMINDER)
        return {
            "first": chat(said, user(QUESTION)),
            "second": chat(say("system", INSTRUCTION), said, user(QUESTION)),
            "late": chat(user(QUESTION), assistant(ANSWER), said, user(FOLLOW_UP)),
        }

    for place, plain in places("developer").items():
        as_system = places("system")[place]
        if place != "first" and not survives(subject, as_system):
            continue  # then the place is at fault, which has a rule of its own
        probe, mend = f"a developer message, {place}", f"developer {place}"
        prompt = subject.prompt(plain)
        named = prompt.lower().count("developer") > subject.prompt(as_system).lower().count(
            "developer"
        )
        if lost := list(losses(subject, probe, plain, mend)):
            yield from lost
        elif named and not _AS_A_ROLE.search(vendors_text(subject.program.text)):
            problem = "it is printed under a role name that the template never mentions"
            yield Fault(
                probe, subject.fit(plain), "a role that the model knows", prompt, problem, mend
            )


RULE = Rule(
    id="developer",
    title="takes a developer message",
    severity="warning",
    fails_when="A `developer` message raises, is lost, or is printed under a role name that "
    "the template never mentions.",
    advice="Send it as `system`.",
    judge=_judge,
    mend="It becomes `system`.",
)
