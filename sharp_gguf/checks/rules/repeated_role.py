"""`repeated-role`: a user writes again before the answer comes."""

from collections.abc import Iterator

from sharp_gguf.checks.marks import marked_chat
from sharp_gguf.checks.rule import Probe, Rule
from sharp_gguf.checks.template import Trial
from sharp_gguf.overlay import mends


def _judge(_: Trial) -> Iterator[Probe]:
    yield Probe(
        "two user messages in a row", marked_chat("user, user"), [mends.JOIN("user", "user")]
    )


RULE = Rule(
    id="repeated-role",
    title="takes two user messages in a row",
    symptom="a chat with two user messages in a row {fails}",
    severity="warning",
    fails_if="two user messages in a row get an error, or one of them is lost.",
    advice="Make the template print both, and remove any test that the roles alternate. Or "
    "have the client join them into one.",
    judge=_judge,
    mends=[mends.JOIN],
)
