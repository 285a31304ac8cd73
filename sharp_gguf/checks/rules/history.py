"""`history`: earlier turns reach the model."""

import re
from collections.abc import Iterator

from sharp_gguf.checks.marks import ANSWER, FOLLOW_UP, HISTORY, QUESTION, losses
from sharp_gguf.checks.rule import Fault, Rule
from sharp_gguf.checks.subject import Subject


def _judge(subject: Subject) -> Iterator[Fault]:
    if lost := list(losses(subject, "three turns", HISTORY)):
        yield from lost
        return
    prompt, expected = subject.prompt(HISTORY), [QUESTION, ANSWER, FOLLOW_UP]
    if (found := re.findall("|".join(expected), prompt)) != expected:
        problem = "a text is doubled" if len(found) > len(expected) else "the order is wrong"
        yield Fault("three turns", subject.fit(HISTORY), ", then ".join(expected), prompt, problem)


RULE = Rule(
    id="history",
    title="keeps a conversation's turns, once and in order",
    severity="error",
    fails_when="In user, assistant, user: it raises, or a text is lost, doubled or out of order.",
    advice="Embed the base model's template with `patch --template`.",
    judge=_judge,
)
