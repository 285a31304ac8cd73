"""`tool-loop`: an agent sends back its calls and their results."""

from collections.abc import Iterator

from sharp_gguf.checks.frames import MARKER
from sharp_gguf.checks.marks import LOOP, TWO_CALLS, changed, lost_in, marked_chat
from sharp_gguf.checks.rule import Alternatives, Probe, Rule, need_history, need_tools
from sharp_gguf.checks.rules.text_parts import in_parts
from sharp_gguf.checks.template import TemplateUnderTest
from sharp_gguf.jinja import mends
from sharp_gguf.jinja.chats import Chat

_NULL = mends.NULL("calling", "null")
_AS_TEXT: Alternatives = [mends.CALLS, mends.RESULTS("any"), (mends.CALLS, mends.RESULTS("any"))]
ALTERNATING: Alternatives = [
    mends.ALTERNATE(filler, counted)
    for counted in ("plain", "system")
    for filler in ("empty", "space")
]
MENDS = [mends.ARGUMENTS, mends.NULL, mends.CALLS, mends.RESULTS, mends.NO_CALLS, mends.NAMES]
MENDS += [mends.NO_IDS, mends.SPLIT, mends.FILL, mends.ALTERNATE]


def probes() -> Iterator[Probe]:
    answered = marked_chat("user, answer, user", True)

    def as_no_calls(template: TemplateUnderTest, plain: Chat, prompt: str) -> str | None:
        adds = set(MARKER.findall(prompt)) - set(MARKER.findall(template.prompt(answered)))
        return lost_in(template, plain, prompt) or ("it is printed as a call" if adds else None)

    for name, calls in (("an empty list of calls", []), ("null for the calls", None)):
        yield Probe(
            name, changed(answered, 1, tool_calls=calls), [mends.NO_CALLS], [answered], as_no_calls
        )
    in_its_own_form: Alternatives = [
        mends.ARGUMENTS,
        _NULL,
        (mends.ARGUMENTS, _NULL),
        mends.NULL("calling", "space"),
        mends.NO_IDS,
    ]
    yield Probe("one call", LOOP, in_its_own_form + _AS_TEXT, [marked_chat("user", True)])

    in_turn = marked_chat("user, call, result, call, result")
    bridges: Alternatives = [
        mends.FILL("tool", "user"),
        (mends.FILL("tool", "user"), mends.FILL("space")),
    ]
    for name, plain, ways in (
        ("two calls", TWO_CALLS, [mends.SPLIT]),
        ("a result without a name", changed(LOOP, 2, "name"), [mends.NAMES]),
        (
            "a user after the result",
            marked_chat("user, call, result, user"),
            [*bridges, *ALTERNATING],
        ),
        ("two rounds", in_turn, []),
        ("a finished loop", marked_chat("user, call, result, answer, user"), []),
        ("a second loop", marked_chat("user, call, result, answer, user, call, result"), []),
    ):
        yield Probe(name, plain, ways, [LOOP])


def _judge(template: TemplateUnderTest) -> Iterator[Probe]:
    need_tools(template)
    need_history(template)
    yield from probes()
    yield Probe("a result as a list", in_parts(LOOP, 2), [mends.FLATTEN("tool")], [LOOP])


RULE = Rule(
    id="tool-loop",
    title="replays tool calls and their results",
    symptom="a tool loop with {probe} {fails}",
    severity="warning",
    fails_when="In a template that reads `tools`, a call's name, arguments or result is lost "
    "or raises. It also tries `tool_calls: []`, two calls, a result as a list of "
    "parts or without a name, and a user turn after the result.",
    advice="Avoid that shape of request, or embed a newer template with `patch --template`.",
    judge=_judge,
    mends=[*MENDS, mends.FLATTEN],
)
