"""`odd-arguments`: a model can write a call whose arguments are no JSON object."""

from collections.abc import Iterator

from sharp_gguf.checks.marks import LOOP, changed
from sharp_gguf.checks.rule import Probe, Rule
from sharp_gguf.checks.template import Trial
from sharp_gguf.jinja.chats import call
from sharp_gguf.overlay import mends

_SHAPES = (("a list", ["Argument-one"], "data"), ("a string", "Argument-one", "text"))


def _judge(_: Trial) -> Iterator[Probe]:
    for name, arguments, way in _SHAPES:
        chat = changed(LOOP, 1, tool_calls=[call("weather", arguments)])
        yield Probe(f"arguments that are {name}", chat, [mends.OBJECT(way)], rests_on=[LOOP])


RULE = Rule(
    id="odd-arguments",
    title="takes a call whose arguments are no object",
    symptom="a tool call with {probe} {fails}",
    severity="warning",
    fails_if="arguments that are a JSON list or string get an error, or are lost.",
    advice="Make the template test `arguments is mapping`, and print anything else with "
    "`tojson`. Or have the client put such arguments in an object.",
    judge=_judge,
    mends=[mends.OBJECT],
)
