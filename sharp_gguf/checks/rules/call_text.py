"""`call-text`: a model often says something as it calls a tool."""

from collections.abc import Iterator

from sharp_gguf.checks.marks import marked_chat, thinking_in
from sharp_gguf.checks.rule import Probe, Rule
from sharp_gguf.checks.template import Trial
from sharp_gguf.checks.wholeness import replayed_field, survives
from sharp_gguf.overlay import mends


def loops() -> Iterator[tuple[str, str, str]]:
    """Yield each loop's name, kind and turns. The longer is first, since its cure serves both."""
    for when, ending in (("running", ""), ("past", ", answer, user")):
        for name, rounds in (("two rounds", 2), ("one round", 1)):
            yield (
                f"{name} of a {when} loop",
                when,
                f"user{', call with text, result' * rounds}{ending}",
            )


def ways_with_reasoning(when: str) -> list[mends.Mend]:
    """Return the mends to try for text beside a call that also has reasoning."""
    ways = ("behind", "turn", "ahead", "later", "thought")
    return [mends.CALL_TEXT(when, "reasoned", way) for way in ways]


def _judge(trial: Trial) -> Iterator[Probe]:
    field = replayed_field(trial)
    for name, when, turns in loops():
        ways = [mends.CALL_TEXT(when, "plain", way) for way in ("behind", "turn", "later")]
        plain, given = marked_chat(turns), [marked_chat(turns.replace(" with text", ""))]
        yield Probe(f"text in {name}", plain, ways, given)
        # Text that has no place of its own may still have one after the call's reasoning.
        if field and when == "running" and not survives(trial, plain):
            reasoned = thinking_in(field, turns)
            yield Probe(f"text and reasoning in {name}", reasoned, ways_with_reasoning(when), given)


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
