"""`call-text`: a model often says something as it calls a tool."""

from collections.abc import Iterator

from sharp_gguf.checks.marks import marked_chat
from sharp_gguf.checks.rule import Probe, Rule
from sharp_gguf.checks.template import Trial
from sharp_gguf.overlay import mends


def loops() -> Iterator[tuple[str, str, str]]:
    """Each one's name, kind and turns. The longer comes first, since its cure serves both."""
    for when, ending in (("running", ""), ("past", ", answer, user")):
        for name, rounds in (("two rounds", 2), ("one round", 1)):
            yield (
                f"{name} of a {when} loop",
                when,
                f"user{', call with text, result' * rounds}{ending}",
            )


def _judge(_: Trial) -> Iterator[Probe]:
    for name, when, turns in loops():
        ways = [mends.CALL_TEXT(when, "plain", way) for way in ("turn", "later")]
        yield Probe(
            f"text in {name}",
            marked_chat(turns),
            ways,
            [marked_chat(turns.replace(" with text", ""))],
        )


RULE = Rule(
    id="call-text",
    title="keeps the text beside a call",
    symptom="text beside a tool call {fails}",
    severity="warning",
    fails_if="the text beside a call raises, is lost, comes after the call, or leaves the call "
    "outside the assistant's turn.",
    advice="Send the text as an assistant's turn of its own.",
    judge=_judge,
    mends=[mends.CALL_TEXT],
)
