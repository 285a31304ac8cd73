"""`result-pairing`: many templates print no ids, so order is all that the model has."""

from collections.abc import Iterator
from dataclasses import replace

from sharp_gguf.checks.findings import Effect, PromptFault
from sharp_gguf.checks.marks import LOOP, TWO_CALLS, TWO_TOOLS, changed, marked_chat, thinking_in
from sharp_gguf.checks.rule import Alternatives, Probe, Rule, reads_tools
from sharp_gguf.checks.template import Trial
from sharp_gguf.checks.wholeness import first_prompt_fault, replayed_field, survives
from sharp_gguf.jinja.chats import Chat, Message, user
from sharp_gguf.overlay import mends


def _judge(trial: Trial) -> Iterator[Probe]:
    yield from _odd_rounds()
    if reads_tools(trial):  # or else `tool-turns` makes every result a text
        yield from _strays(trial)


def _without(holder: Message, *keys: str) -> Message:
    return {key: value for key, value in holder.items() if key not in keys}


def _round(*turns: Message) -> Chat:
    """Return a chat of one question and these turns, with the usual tool."""
    return replace(TWO_CALLS, messages=[TWO_CALLS.messages[0], *turns])


def _loses_names(trial: Trial, chat: Chat, prompt: str) -> PromptFault | None:
    """Find a lost text, or a result without the name that an id would have given it."""
    fault = first_prompt_fault(trial, chat, prompt)
    if fault:
        return fault
    with_ids = changed(changed(TWO_TOOLS, 2, "name"), 3, "name")
    if prompt.count("clock") < trial.prompt(with_ids).count("clock"):
        return PromptFault("a tool result is printed without the name of its call", Effect.MISPAIRS)
    return None


def _odd_rounds() -> Iterator[Probe]:
    """Yield rounds of two calls whose results do not match them one to one, in order."""
    _, calling, first, second = TWO_CALLS.messages
    _, calling_two, *named = TWO_TOOLS.messages
    without_ids = [_without(result, "tool_call_id") for result in (first, second)]
    anonymous = [_without(result, "tool_call_id", "name") for result in named]
    idless_calls = [_without(call, "id") for call in calling_two["tool_calls"]]
    stray = second | {"tool_call_id": "call00009", "content": "Result-three"}
    with_a_stray = _round(calling, first, second, stray)
    for name, chat, way in (
        ("results that are out of order", _round(calling, second, first), "order"),
        ("results without ids", _round(calling, *without_ids), "ids"),
        ("two calls but only the second result", _round(calling, second), "gaps"),
        ("one result too many", with_a_stray, "strays"),
    ):
        yield Probe(name, chat, [mends.PAIR(way)], [TWO_CALLS])
    for name, turn in (
        ("results without ids or names", calling_two),
        ("calls and results without ids", calling_two | {"tool_calls": idless_calls}),
    ):
        yield Probe(name, _round(turn, *anonymous), [mends.PAIR("ids")], [TWO_TOOLS], _loses_names)
    chat = changed(with_a_stray, -1, "name")
    ways = [mends.NAMES("strays")]
    yield Probe("one result too many, without a name", chat, ways, [with_a_stray])
    chat = _round(calling_two, named[0], user("Question-two"), named[1])
    simpler = [TWO_TOOLS, marked_chat("user, call, result, user")]
    yield Probe("a user's message between two results", chat, [mends.DEFER("between")], simpler)


def _strays(trial: Trial) -> Iterator[Probe]:
    """Yield chats with a result whose call is gone, as it is after a client has trimmed them."""
    for place, before, turns in (
        ("after a question", "user", "user"),
        ("after an answer", "assistant", "user, answer"),
        ("after an interruption", "interruption", "user, call, result, user"),
        ("after a system message", "interruption", "user, call, result, system"),
    ):
        quoting = mends.RESULTS(before)
        ways: Alternatives = [quoting, (quoting, mends.JOIN("user", "user"))]
        chat = marked_chat(f"{turns}, stray")
        simpler = [LOOP, marked_chat(turns)]
        yield Probe(f"a result whose call was trimmed away ({place})", chat, ways, simpler)
    stray = marked_chat("user, answer, stray")
    if survives(trial, stray):  # or else a probe above has the same cause
        anonymous = changed(stray, -1, "name", "tool_call_id")
        yield Probe(
            "a result without its call, an id or a name", anonymous, [mends.NAMES("idless")]
        )
    field = replayed_field(trial)
    if field:  # a user's turn in its place may cost that reasoning
        turns = "user, call, result, answer, stray"
        chat = thinking_in(field, turns)
        simpler = [marked_chat(turns)]
        name = "a result whose call was trimmed away (after reasoning)"
        yield Probe(name, chat, [mends.RESULTS("assistant")], simpler)


RULE = Rule(
    id="result-pairing",
    title="matches each tool result with its call",
    symptom="a tool loop with {probe} {fails}",
    symptoms_of_loss={"Result": "a tool result is dropped if the chat has {probe}"},
    severity="warning",
    fails_if="a result gets an error, is lost or is taken for another call's, when results come "
    "in another order than their calls, without ids, without their call, or around a "
    "user's message.",
    advice="Make the template print every result, with the name or the id of its call. Or have "
    "the client send one result for each call, with its id, in the order of the calls.",
    judge=_judge,
    mends=[mends.PAIR, mends.NAMES, mends.DEFER, mends.RESULTS, mends.JOIN],
)
