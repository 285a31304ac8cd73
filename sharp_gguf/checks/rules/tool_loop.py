"""`tool-loop`: an agent sends back its calls and their results."""

from collections import Counter
from collections.abc import Iterator

from sharp_gguf.checks.findings import Effect, PromptFault
from sharp_gguf.checks.marks import (
    LOOP,
    MARKER,
    TWO_CALLS,
    TWO_ROUNDS,
    calls_in_two_turns,
    changed,
    marked_chat,
)
from sharp_gguf.checks.rule import Alternatives, Probe, Rule, need_history, need_tools
from sharp_gguf.checks.rules.text_parts import with_two_parts
from sharp_gguf.checks.template import Trial
from sharp_gguf.checks.wholeness import first_prompt_fault
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.overlay import mends
from sharp_gguf.overlay.mends import Mend
from sharp_gguf.runtimes.known import parsers_for

_CALL_IN_WORDS = "Called weather with"
"""The mend `calls` writes this into the prompt for the call in `LOOP`, if it knows no format."""
_NULL = mends.NULL("calling", "null")
ALTERNATING: Alternatives = [
    mends.ALTERNATE(filler, counted)
    for counted in ("plain", "system")
    for filler in ("empty", "space")
]
"""These are the ways to add filler turns, for a template that wants the roles to alternate."""
MENDS = [
    mends.ARGUMENTS,
    mends.NULL,
    mends.CALLS,
    mends.PYTHON_CALLS,
    mends.RESULTS,
    mends.NO_CALLS,
    mends.NAMES,
    mends.NO_IDS,
    mends.SPLIT,
    mends.INTERLEAVE,
    mends.FILL,
    mends.ALTERNATE,
    mends.JOIN,
]


def _form_of_calls(trial: Trial) -> Mend:
    """Return the mend that spells past calls in the form that the template asks the model for."""
    if any(parser.calls_in_python for parser in parsers_for(trial.template.tool_program.text)):
        return mends.PYTHON_CALLS
    asked = trial.bare.prompt(marked_chat("user", with_tools=True))
    return mends.CALLS("json" if "<tool_call>" in asked and '"arguments"' in asked else "words")


def _without_calls(name: str, plain: Chat, index: int, no_calls: list[object] | None) -> Probe:
    """Return a probe in which the answer at `index` of `plain` says that it has no calls."""

    def lost_or_shown_as_a_call(trial: Trial, chat: Chat, prompt: str) -> PromptFault | None:
        """Find a lost text, or the markers of a call around an answer that has none."""
        fault = first_prompt_fault(trial, chat, prompt)
        # They are counted, since the instructions about tools may hold the same markers.
        new_markers = Counter(MARKER.findall(prompt)) - Counter(MARKER.findall(trial.prompt(plain)))
        if fault is None and new_markers:
            return PromptFault("an answer without calls is printed as if it had one")
        return fault

    chat = changed(plain, index, tool_calls=no_calls)
    return Probe(name, chat, [mends.NO_CALLS], [plain], lost_or_shown_as_a_call)


def probes(trial: Trial) -> Iterator[Probe]:
    """Yield the tool loops that any template should take, whether it reads `tools` or not."""
    answered = marked_chat("user, answer, user", with_tools=True)
    opening = marked_chat("answer, user")
    yield _without_calls("an empty list of calls", answered, 1, [])
    yield _without_calls("null in place of a list of calls", answered, 1, None)
    yield _without_calls("an empty list of calls in an answer that opens the chat", opening, 0, [])

    in_its_own_form: Alternatives = [
        mends.ARGUMENTS,
        _NULL,
        (mends.ARGUMENTS, _NULL),
        mends.NULL("calling", "space"),
        mends.NO_IDS,
    ]
    calls = _form_of_calls(trial)
    results = mends.RESULTS("any")
    as_text: Alternatives = [calls, results, (calls, results)]
    yield Probe("one call", LOOP, in_its_own_form + as_text, [marked_chat("user", with_tools=True)])

    spreading: Alternatives = [mends.INTERLEAVE("any"), mends.JOIN("assistant", "assistant")]
    bridges: Alternatives = [
        mends.FILL("tool", "user"),
        (mends.FILL("tool", "user"), mends.FILL("space")),
    ]
    for name, chat, ways in (
        ("two calls", TWO_CALLS, [mends.SPLIT]),
        ("a result without a name", changed(LOOP, 2, "name"), [mends.NAMES("any")]),
        (
            "a user's message after the result",
            marked_chat("user, call, result, user"),
            [*bridges, *ALTERNATING],
        ),
        ("calls in two turns", calls_in_two_turns("weather"), spreading),
        (
            "calls of two tools in two turns",
            calls_in_two_turns("clock"),
            [mends.INTERLEAVE("named")],
        ),
        ("two rounds", TWO_ROUNDS, []),
        ("an answer and a follow-up question", marked_chat("user, call, result, answer, user"), []),
        (
            "a follow-up question and more calls",
            marked_chat("user, call, result, answer, user, call, result"),
            [],
        ),
    ):
        yield Probe(name, chat, ways, [LOOP])


def _unparsable_call(_trial: Trial, _plain: Chat, prompt: str) -> PromptFault | None:
    """Find a past call that a mend has put in words, which a model would take as an example.

    Only the prompt shows this for certain: the mend may be in the trial or in a stored overlay,
    and an overlay may run it in one engine alone. A test holds the words to those of the mend.
    """
    problem = PromptFault("the template has no format for an earlier tool call", Effect.UNPARSED)
    return problem if _CALL_IN_WORDS in prompt else None


def _judge(trial: Trial) -> Iterator[Probe]:
    need_tools(trial)
    need_history(trial)
    yield from probes(trial)
    yield Probe("an earlier call", LOOP, [], [LOOP], _unparsable_call)
    yield Probe("a result as a list", with_two_parts(LOOP, 2), [mends.FLATTEN("tool")], [LOOP])


RULE = Rule(
    id="tool-loop",
    title="shows the model its earlier tool calls and their results",
    symptom="a tool loop with {probe} {fails}",
    severity="warning",
    fails_if="the template reads `tools`, and a call or a result gets an error, is lost or lies "
    "outside its turn. It is also tried with `tool_calls: []`, two calls, calls in two "
    "turns, a result in parts or without a name, and a question after the result.",
    advice="Make the template print every entry of `tool_calls`, which may be empty, and every "
    "`tool` message. Or have the client avoid that kind of request.",
    judge=_judge,
    mends=[*MENDS, mends.FLATTEN],
)
