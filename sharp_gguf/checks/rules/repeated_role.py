"""`repeated-role`: a user writes again before the answer comes."""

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
    yield Probe("user, user", talk("user, user"), [mends.JOIN("user", "user")])


RULE = Rule(
    id="repeated-role",
    title="takes two user messages in a row",
    severity="warning",
    fails_when="Two user messages in a row raise, or one is lost.",
    advice="Join them into one.",
    judge=_judge,
    mends=[mends.JOIN],
)
