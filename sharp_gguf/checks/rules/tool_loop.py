"""`tool-loop`: an agent sends back its calls and their results."""

from collections.abc import Iterator
from dataclasses import replace

from sharp_gguf.checks.frames import MARKER
from sharp_gguf.checks.marks import (
    LOOP,
    changed,
    lost_in,
    talk,
)
from sharp_gguf.checks.rule import (
    Cures,
    Probe,
    Rule,
    need_history,
    need_tools,
)
from sharp_gguf.checks.rules.text_parts import in_parts
from sharp_gguf.checks.subject import Subject
from sharp_gguf.jinja import mends
from sharp_gguf.jinja.chats import Chat

_NULL = mends.NULL("calling", "null")
_AS_TEXT: Cures = [mends.CALLS, mends.RESULTS("any"), (mends.CALLS, mends.RESULTS("any"))]
ALTERNATING: Cures = [
    mends.ALTERNATE(filler, counted)
    for counted in ("plain", "system")
    for filler in ("empty", "space")
]
MENDS = [mends.ARGUMENTS, mends.NULL, mends.CALLS, mends.RESULTS, mends.NO_CALLS, mends.NAMES]
MENDS += [mends.NO_IDS, mends.SPLIT, mends.FILL, mends.ALTERNATE]


def probes() -> Iterator[Probe]:
    answered = talk("user, answer, user", True)

    def as_no_calls(subject: Subject, plain: Chat, prompt: str) -> str | None:
        adds = set(MARKER.findall(prompt)) - set(MARKER.findall(subject.prompt(answered)))
        return lost_in(subject, plain, prompt) or ("it is printed as a call" if adds else None)

    for name, calls in (("an empty list of calls", []), ("null for the calls", None)):
        yield Probe(
            name, changed(answered, 1, tool_calls=calls), [mends.NO_CALLS], [answered], as_no_calls
        )
    in_its_own_form: Cures = [
        mends.ARGUMENTS,
        _NULL,
        (mends.ARGUMENTS, _NULL),
        mends.NULL("calling", "space"),
        mends.NO_IDS,
    ]
    yield Probe("one call", LOOP, in_its_own_form + _AS_TEXT, [talk("user", True)])

    in_turn = talk("user, call, result, call, result")
    question, one, got, two, also = in_turn.messages
    both = one | {"tool_calls": one["tool_calls"] + two["tool_calls"]}
    bridges: Cures = [mends.FILL("tool", "user"), (mends.FILL("tool", "user"), mends.FILL("space"))]
    for name, plain, cures in (
        ("two calls", replace(LOOP, messages=[question, both, got, also]), [mends.SPLIT]),
        ("a result without a name", changed(LOOP, 2, "name"), [mends.NAMES]),
        ("a user after the result", talk("user, call, result, user"), [*bridges, *ALTERNATING]),
        ("two rounds", in_turn, []),
        ("a finished loop", talk("user, call, result, answer, user"), []),
        ("a second loop", talk("user, call, result, answer, user, call, result"), []),
    ):
        yield Probe(name, plain, cures, [LOOP])


def _judge(subject: Subject) -> Iterator[Probe]:
    need_tools(subject)
    need_history(subject)
    yield from probes()
    yield Probe("a result as a list", in_parts(LOOP, 2), [mends.FLATTEN("tool")], [LOOP])


RULE = Rule(
    id="tool-loop",
    title="replays tool calls and their results",
    severity="warning",
    fails_when="In a template that reads `tools`, a call's name, arguments or result is lost "
    "or raises. It also tries `tool_calls: []`, two calls, a result as a list of "
    "parts or without a name, and a user turn after the result.",
    advice="Avoid that shape of request, or embed a newer template with `patch --template`.",
    judge=_judge,
    mends=[*MENDS, mends.FLATTEN],
)
