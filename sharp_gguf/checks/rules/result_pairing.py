"""`result-pairing`: many templates print no ids, so order is all that the model has."""

from collections.abc import Iterator
from dataclasses import replace

from sharp_gguf.checks.marks import LOOP, TWO_CALLS, changed, marked_chat
from sharp_gguf.checks.rule import Alternatives, Probe, Rule, reads_tools
from sharp_gguf.checks.template import Trial
from sharp_gguf.jinja.chats import Chat, Message
from sharp_gguf.overlay import mends


def _judge(trial: Trial) -> Iterator[Probe]:
    question, calling, first, second = TWO_CALLS.messages

    def answered(*results: Message, made: Message = calling) -> Chat:
        return replace(TWO_CALLS, messages=[question, made, *results])

    def without(key: str, holder: Message) -> Message:
        return {name: value for name, value in holder.items() if name != key}

    nameless = calling | {"tool_calls": [without("id", made) for made in calling["tool_calls"]]}
    one, two = (without("tool_call_id", result) for result in (first, second))
    stray = second | {"tool_call_id": "call00009", "content": "Result-three"}
    with_a_stray = answered(first, second, stray)
    for name, plain, way in (
        ("results in another order", answered(second, first), "order"),
        ("results without ids", answered(one, two), "ids"),
        (
            "results without ids or names",
            answered(*(without("name", got) for got in (one, two))),
            "ids",
        ),
        ("calls and results without ids", answered(one, two, made=nameless), "ids"),
        ("a result for the second call alone", answered(second), "gaps"),
        ("one result too many", with_a_stray, "strays"),
    ):
        yield Probe(name, plain, [mends.PAIR(way)], [TWO_CALLS])
    plain = changed(with_a_stray, -1, "name")
    yield Probe("one result too many, without a name", plain, [mends.NAMES], [with_a_stray])
    if not reads_tools(trial):  # `tool-turns` then makes every result a text
        return
    strays = [("user", "user"), ("assistant", "user, answer")]
    strays += [("interruption", f"user, call, result, {role}") for role in ("user", "system")]
    for before, turns in strays:
        ways: Alternatives = [
            mends.RESULTS(before),
            (mends.RESULTS(before), mends.JOIN("user", "user")),
        ]
        plain = changed(
            marked_chat(f"{turns}, result"), -1, tool_call_id="call00009", content="Result-three"
        )
        yield Probe(f"a result without its call ({turns})", plain, ways, [LOOP, marked_chat(turns)])


RULE = Rule(
    id="result-pairing",
    title="gives each result to its own call",
    symptom="a tool loop with {probe} {fails}",
    severity="warning",
    fails_if="a result raises, is lost or reads as another call's, when results come in another "
    "order than their calls, without ids, or without their call.",
    advice="Send one result for each call, with its id, in the order of the calls.",
    judge=_judge,
    mends=[mends.PAIR, mends.NAMES, mends.RESULTS, mends.JOIN],
)
