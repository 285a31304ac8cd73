"""`system`: the system prompt reaches the model."""

from collections.abc import Iterator

from sharp_gguf.checks.marks import (
    ASKED,
    HISTORY,
    INSTRUCTED,
    LOOP,
    talk,
)
from sharp_gguf.checks.rule import (
    Probe,
    Rule,
)
from sharp_gguf.checks.subject import Subject
from sharp_gguf.jinja import mends


def _judge(subject: Subject) -> Iterator[Probe]:
    for name, plain, given in (
        ("system, user", INSTRUCTED, ASKED),
        ("system, three turns", talk("system, user, answer, user"), HISTORY),
        ("system, user, with tools", talk("system, user", True), talk("user", True)),
    ):
        probe = Probe(name, plain, [mends.SYSTEM], [given])
        yield probe if subject.prompt(plain) else probe._replace(severity="warning")
    in_a_loop, cures = talk("system, user, call, result"), [mends.SYSTEM_IN_LOOP, mends.SYSTEM]
    yield Probe("system, in a tool loop", in_a_loop, cures, [INSTRUCTED, LOOP], severity="warning")


RULE = Rule(
    id="system",
    title="keeps the system prompt",
    severity="error",
    fails_when="A leading system message is not in the prompt. If it raises instead, that is a"
    " warning, because the caller is at "
    "least told. So is losing it only in a tool loop.",
    advice="Put the instructions in the first user message.",
    judge=_judge,
    mends=[mends.SYSTEM, mends.SYSTEM_IN_LOOP],
)
