"""`two-systems`: clients send their own system prompt and the user's apart."""

from collections.abc import Iterator

from sharp_gguf.checks.marks import (
    talk,
)
from sharp_gguf.checks.rule import (
    Probe,
    Rule,
)
from sharp_gguf.checks.subject import Subject
from sharp_gguf.jinja import mends


def _judge(_: Subject) -> Iterator[Probe]:
    cures = [mends.SECOND, mends.SYSTEM]
    yield Probe("system, system, user", talk("system, system, user"), cures)
    with_tools, given = talk("system, system, user", True), [talk("system, user", True)]
    yield Probe("system, system, user, with tools", with_tools, cures, given)


RULE = Rule(
    id="two-systems",
    title="takes two leading system messages",
    severity="warning",
    fails_when="Of two leading system messages, one raises or is lost.",
    advice="Join them into one.",
    judge=_judge,
    mends=[mends.SECOND, mends.SYSTEM],
)
