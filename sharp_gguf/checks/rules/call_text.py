"""`call-text`: a model often says something as it calls a tool."""

from collections.abc import Iterator
from typing import NamedTuple

from sharp_gguf.checks.marks import marked_chat, thinking_in
from sharp_gguf.checks.rule import Probe, Rule
from sharp_gguf.checks.template import Trial
from sharp_gguf.checks.wholeness import replayed_field, survives
from sharp_gguf.overlay import mends


class LoopWithText(NamedTuple):
    """This describes a tool loop in which the assistant writes a text beside each call."""

    name: str
    stage: str
    """This is `running`, or `past` if an answer and a new question follow the loop."""
    turns: str


def loops() -> Iterator[LoopWithText]:
    """Yield the loops to try. The longer one is first, since its cure serves both."""
    for stage, in_words, ending in (
        ("running", "an unfinished", ""),
        ("past", "a finished", ", answer, user"),
    ):
        for calls, count in (("two calls", 2), ("one call", 1)):
            turns = "user" + ", call with text, result" * count + ending
            yield LoopWithText(f"{calls} in {in_words} tool loop", stage, turns)


def ways_for(turns: str, stage: str, kind: str) -> list[mends.Mend]:
    """Return the mends to try for the text in one of the loops, by whether it has reasoning."""
    ways = ["turn", "later"] if kind == "plain" else ["turn", "ahead", "later", "thought"]
    if turns.count("call") > 1:  # only a second call shows what becomes of a text behind the first
        ways.insert(0, "behind")
    return [mends.CALL_TEXT(stage, kind, way) for way in ways]


def _judge(trial: Trial) -> Iterator[Probe]:
    field = replayed_field(trial)
    for name, stage, turns in loops():
        ways = ways_for(turns, stage, "plain")
        chat = marked_chat(turns)
        simpler = [marked_chat(turns.replace(" with text", ""))]
        yield Probe(f"text beside {name}", chat, ways, simpler)
        # Text that has no place of its own may still have one after the call's reasoning.
        if field and stage == "running" and not survives(trial, chat):
            reasoned = thinking_in(field, turns)
            ways = ways_for(turns, stage, "reasoned")
            yield Probe(f"text and reasoning beside {name}", reasoned, ways, simpler)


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
