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


def ways_for(turns: str, when: str, kind: str) -> list[mends.Mend]:
    """Return the mends to try for the text in one of the loops, by whether it has reasoning."""
    ways = ["turn", "later"] if kind == "plain" else ["turn", "ahead", "later", "thought"]
    if turns.count("call") > 1:  # only a second call shows what becomes of a text behind the first
        ways.insert(0, "behind")
    return [mends.CALL_TEXT(when, kind, way) for way in ways]


def _judge(trial: Trial) -> Iterator[Probe]:
    field = replayed_field(trial)
    for name, when, turns in loops():
        ways = ways_for(turns, when, "plain")
        chat = marked_chat(turns)
        simpler = [marked_chat(turns.replace(" with text", ""))]
        yield Probe(f"text in {name}", chat, ways, simpler)
        # Text that has no place of its own may still have one after the call's reasoning.
        if field and when == "running" and not survives(trial, chat):
            reasoned = thinking_in(field, turns)
            ways = ways_for(turns, when, "reasoned")
            yield Probe(f"text and reasoning in {name}", reasoned, ways, simpler)


RULE = Rule(
    id="call-text",
    title="keeps the text beside a tool call",
    symptom="text beside a tool call {fails}",
    symptoms_of_loss={"Remark": "text that the assistant wrote beside a tool call is dropped"},
    severity="warning",
    fails_if="the text beside a call gets an error, is lost, comes after the call, or leaves the "
    "call outside the assistant's turn.",
    advice="Make the template print a message's `content` before its `tool_calls`, in the same "
    "turn. Or have the client send the text as an assistant's message of its own.",
    judge=_judge,
    mends=[mends.CALL_TEXT],
)
