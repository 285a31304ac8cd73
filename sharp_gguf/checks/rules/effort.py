"""`effort`: clients ask for seven levels of reasoning."""

from collections.abc import Iterator
from dataclasses import replace

from sharp_gguf.checks.marks import ASKED
from sharp_gguf.checks.rule import DoesNotApply, Probe, Rule
from sharp_gguf.checks.template import Trial
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.jinja.parts import EFFORTS
from sharp_gguf.overlay import mends


def _judge(trial: Trial) -> Iterator[Probe]:
    if "reasoning_effort" not in trial.template.program.reads:
        raise DoesNotApply("the template does not read `reasoning_effort`")
    for rank, level in enumerate(EFFORTS):
        distances = {
            other: (abs(at - rank), -at) for at, other in enumerate(EFFORTS) if other != level
        }
        taken = [other for other in distances if trial.bare.prompt(_asking(other))]
        ways = [mends.EFFORT(level, other) for other in sorted(taken, key=distances.__getitem__)]
        yield Probe(f"the level `{level}`", _asking(level), ways)


def _asking(level: str) -> Chat:
    return replace(ASKED, kwargs={"reasoning_effort": level})


RULE = Rule(
    id="effort",
    title="takes every level of `reasoning_effort`",
    symptom="a request with some levels of `reasoning_effort` {fails}",
    severity="warning",
    fails_if="one of `none`, `minimal`, `low`, `medium`, `high`, `xhigh` and `max` raises.",
    advice="Ask for a level that the template's error names.",
    judge=_judge,
    mends=[mends.EFFORT],
)
