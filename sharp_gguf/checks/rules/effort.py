"""`effort`: clients ask for seven levels of reasoning."""

from collections.abc import Iterator
from dataclasses import replace

from sharp_gguf.checks.marks import (
    ASKED,
)
from sharp_gguf.checks.rule import (
    DoesNotApply,
    Probe,
    Rule,
)
from sharp_gguf.checks.subject import Subject
from sharp_gguf.jinja import mends
from sharp_gguf.jinja.chats import (
    Chat,
)
from sharp_gguf.jinja.parts import EFFORTS


def _judge(subject: Subject) -> Iterator[Probe]:
    if "reasoning_effort" not in subject.program.reads:
        raise DoesNotApply("the template does not read `reasoning_effort`")
    for rank, level in enumerate(EFFORTS):
        distances = {one: (abs(at - rank), -at) for at, one in enumerate(EFFORTS) if one != level}
        taken = [one for one in distances if subject.as_sent.prompt(_asking(one))]
        cures = [mends.EFFORT(level, one) for one in sorted(taken, key=distances.__getitem__)]
        yield Probe(f"the level `{level}`", _asking(level), cures)


def _asking(level: str) -> Chat:
    return replace(ASKED, kwargs={"reasoning_effort": level})


RULE = Rule(
    id="effort",
    title="takes every level of `reasoning_effort`",
    severity="warning",
    fails_when="One of `none`, `minimal`, `low`, `medium`, `high`, `xhigh` and `max` raises.",
    advice="Ask for a level that the template's error names.",
    judge=_judge,
    mends=[mends.EFFORT],
)
