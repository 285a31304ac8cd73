"""`call-text`: a model often says something as it calls a tool."""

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
    for when, ending in (("running", ""), ("past", ", answer, user")):
        turns = f"user, call with text, result, call with text, result{ending}"
        cures = [mends.CALL_TEXT(when, "plain", way) for way in ("turn", "later", "thought")]
        once = f"user, call with text, result{ending}"
        yield Probe(
            f"text beside the only call of a {when} loop",
            talk(once),
            cures,
            [talk(once.replace(" with text", ""))],
        )
        given = [talk(turns.replace(" with text", ""))]
        yield Probe(f"text beside a call, in a {when} loop", talk(turns), cures, given)


RULE = Rule(
    id="call-text",
    title="keeps the text beside a call",
    severity="warning",
    fails_when="The text beside a call raises, is lost, or comes after the call.",
    advice="Send the text as an assistant's turn of its own.",
    judge=_judge,
    mends=[mends.CALL_TEXT],
)
