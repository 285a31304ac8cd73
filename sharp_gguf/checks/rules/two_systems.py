"""`two-systems`: clients send their own system prompt and the user's apart."""

from collections.abc import Iterator

from sharp_gguf.checks.marks import marked_chat
from sharp_gguf.checks.rule import Probe, Rule
from sharp_gguf.checks.template import Trial
from sharp_gguf.overlay import mends


def _judge(_: Trial) -> Iterator[Probe]:
    ways = [mends.SECOND, mends.SYSTEM]
    yield Probe("two system messages", marked_chat("system, system, user"), ways)
    yield Probe(
        "two system messages (with tools)",
        marked_chat("system, system, user", with_tools=True),
        ways,
        rests_on=[marked_chat("system, user", with_tools=True)],
    )


RULE = Rule(
    id="two-systems",
    title="takes two leading system messages",
    symptom="a chat that opens with two system messages {fails}",
    symptoms_of_loss={"Instruction": "a system message is dropped if a chat opens with two"},
    severity="warning",
    fails_if="a chat that opens with two system messages gets an error, or loses one of them.",
    advice="Make the template print every system message at the start, and not only "
    "`messages[0]`. Or have the client join them into one.",
    judge=_judge,
    mends=[mends.SECOND, mends.SYSTEM],
)
