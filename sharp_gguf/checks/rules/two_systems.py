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
    for turns in ("system, system, user", "developer, system, user"):
        given = [talk(turns.replace(", system", ""), True)]
        yield Probe(f"{turns}, with tools", talk(turns, True), cures, given)


RULE = Rule(
    id="two-systems",
    title="takes two leading system messages",
    severity="warning",
    fails_when="Of two leading system messages, one raises or is lost.",
    advice="Join them into one.",
    judge=_judge,
    mends=[mends.SECOND, mends.SYSTEM],
)
