"""`tool-loop`: an agent sends back its calls and their results."""

import json
from collections.abc import Iterator

from sharp_gguf.checks.marks import (
    ANSWER,
    FIRST_PART,
    FOLLOW_UP,
    QUESTION,
    SECOND_PART,
    losses,
    need_history,
    need_tools,
)
from sharp_gguf.checks.rule import DoesNotApply, Fault, Rule
from sharp_gguf.checks.subject import Subject
from sharp_gguf.jinja.chats import (
    WEATHER_TOOL,
    Chat,
    Message,
    assistant,
    call,
    chat,
    result,
    text_part,
    user,
)

_RESULT = "Result-one"
_ONE, _TWO = {"city": "Argument-one"}, {"city": "Argument-two"}


def _loop(*messages: Message) -> Chat:
    return chat(user(QUESTION), *messages, tools=[WEATHER_TOOL])


def _faults(subject: Subject, probe: str, plain: Chat) -> list[Fault]:
    prompt = subject.prompt(plain)
    if lost := list(losses(subject, probe, plain)):
        return lost
    calls = sum(len(message.get("tool_calls") or ()) for message in plain.messages)
    if prompt.count("weather") < subject.prompt(_loop()).count("weather") + calls:
        return [
            Fault(probe, subject.fit(plain), "each call's name", prompt, "a call's name is lost")
        ]
    return []


def _judge(subject: Subject) -> Iterator[Fault]:
    def probe(name: str, plain: Chat, mend: str, mended: Chat) -> list[Fault]:
        """The mend is offered only if the conversation that it would make does work."""
        faults = _faults(subject, name, plain)
        helps = faults and not _faults(subject, name, mended)
        return [fault._replace(mend=mend if helps else None) for fault in faults]

    need_tools(subject)
    need_history(subject)
    if not subject.prompt(_loop()):
        raise DoesNotApply("`tools` fails")
    without_calls = _loop(assistant(ANSWER), user(FOLLOW_UP))
    for name, calls in (("an empty list of calls", []), ("null for the calls", None)):
        plain = _loop(assistant(ANSWER, tool_calls=calls), user(FOLLOW_UP))
        yield from probe(name, plain, "no calls", without_calls)

    one, two, got = call("weather", _ONE), call("weather", _TWO, 2), result(_RESULT)
    as_text = [call("weather", json.dumps(each), n) for n, each in ((1, _ONE), (2, _TWO))]
    simplest = probe(
        "one call",
        _loop(assistant("", one), got),
        "arguments",
        _loop(assistant("", as_text[0]), got),
    )
    yield from simplest
    if simplest and not simplest[0].mend:
        return  # every other shape would fail for the same cause
    one, two = as_text if simplest else (one, two)
    calling, also = assistant("", one), result("Result-two", number=2)

    in_turn = _loop(calling, got, assistant("", two), also)
    yield from probe("two calls", _loop(assistant("", one, two), got, also), "split calls", in_turn)
    listed = result([text_part(FIRST_PART), text_part(SECOND_PART)])
    yield from probe(
        "a result as a list", _loop(calling, listed), "flatten tool", _loop(calling, got)
    )
    bridged = _loop(calling, got, assistant(""), user(FOLLOW_UP))
    yield from probe(
        "a user after the result", _loop(calling, got, user(FOLLOW_UP)), "bridge", bridged
    )
    yield from _faults(subject, "two rounds", in_turn)
    yield from _faults(
        subject, "a finished loop", _loop(calling, got, assistant(ANSWER), user(FOLLOW_UP))
    )


RULE = Rule(
    id="tool-loop",
    title="replays tool calls and their results",
    severity="warning",
    fails_when="In a template that reads `tools`, a call's name, arguments or result is lost "
    "or raises. It also tries `tool_calls: []`, two calls, a result as a list of "
    "parts, and a user turn after the result.",
    advice="Avoid that shape of request, or embed a newer template with `patch --template`.",
    judge=_judge,
    mend="An empty list of calls is dropped. Arguments become JSON text. Several calls "
    "become one turn each, with its result. A result's parts become a string. An "
    "empty assistant turn goes between a result and a user's message. Each is done "
    "only if the template needs it.",
)
