"""`call-ids`: each client has its own form of id."""

from collections.abc import Iterator

from sharp_gguf.checks.marks import LOOP, changed
from sharp_gguf.checks.rule import Probe, Rule
from sharp_gguf.checks.template import Trial
from sharp_gguf.overlay import mends

_IDS = {
    "in OpenAI's form": ("call_Zx81mQpL0aTe5RbnW2cYk7Hd", "length"),
    "in llama-server's form": ("Zx81mQpL0aTe5RbnW2cYk7Hd4uVf9GsJ", "length"),
    "that is short": ("call_0", "length"),
    "of nine characters with an underscore": ("call_1234", "signs"),
}
"""Each id comes with the trait of it that a template may reject."""


def _judge(_: Trial) -> Iterator[Probe]:
    (call,) = LOOP.messages[1]["tool_calls"]
    for name, (call_id, trait) in _IDS.items():
        chat = changed(LOOP, 1, tool_calls=[call | {"id": call_id}])
        chat = changed(chat, 2, tool_call_id=call_id)
        yield Probe(f"a call's id {name}", chat, [mends.IDS(trait)], rests_on=[LOOP])


RULE = Rule(
    id="call-ids",
    title="takes the ids that clients give their calls",
    symptom="a tool call with a client's own id {fails}",
    severity="warning",
    fails_if="a tool loop goes wrong with an id such as `call_` and 24 characters, or "
    "llama-server's 32.",
    advice="Make the template shorten or pad an id, instead of rejecting it. Or have the "
    "client give each call an id of nine letters and digits.",
    judge=_judge,
    mends=[mends.IDS],
)
