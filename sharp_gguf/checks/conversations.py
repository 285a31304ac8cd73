"""These ordinary conversations serve to compare one template or one engine with another."""

from dataclasses import replace

from sharp_gguf.checks.marks import LOOP, TWO_CALLS
from sharp_gguf.jinja.chats import (
    WEATHER_TOOL,
    Chat,
    assistant,
    call,
    chat,
    result,
    say,
    text_part,
    user,
)

_TOOLS = [WEATHER_TOOL]
_RESULT = result('{"celsius": 4}')
_OSLO = call("weather", {"city": "Oslo"})
_TWO_ROUNDS = (
    user(),
    assistant("Hello.", reasoning_content="Greet."),
    user("Weather?"),
    assistant("", _OSLO, reasoning_content="Look it up."),
    _RESULT,
    assistant("", call("weather", {"city": "Bergen"}), reasoning_content="One more."),
    _RESULT,
)


def _calling(**arguments: object) -> Chat:
    """Return a tool loop whose one call has these arguments."""
    return chat(user(), assistant("", call("run", arguments)), _RESULT, tools=_TOOLS)


COMMON: dict[str, Chat] = {
    "one question": chat(user()),
    "system text": chat(say("system", "Be kind."), user()),
    "empty system text": chat(say("system", ""), user()),
    "later system text": chat(user(), assistant("Hello."), say("system", "Be brief."), user()),
    "several turns": chat(user(), assistant(" Hello. "), user("Two\nlines"), assistant(""), user()),
    "other scripts": chat(
        user("こんにちは 🙂 <b>&amp; {{ x }}"), assistant("مرحبا"), user("Ελλάδα")
    ),
    "no generation prompt": chat(user(), assistant("Hello."), add_generation_prompt=False),
    "text parts": chat(
        say("system", [text_part("Be kind.")]), user([text_part("a"), text_part("b")])
    ),
    "unknown part": chat(user([{"type": "chart", "points": [1, 2]}, text_part("Explain.")])),
    "tools": chat(user(), tools=_TOOLS),
    "tools and system text": chat(say("system", "Be kind."), user(), tools=_TOOLS * 2),
    "no tools in the list": chat(user(), tools=[]),
    "a call with text": chat(user(), assistant("One moment.", _OSLO), _RESULT, tools=_TOOLS),
    "a tool loop": chat(
        user(), assistant("", _OSLO), _RESULT, assistant("Cold."), user("Thanks"), tools=_TOOLS
    ),
    "two calls": chat(user(), assistant("", _OSLO, call()), _RESULT, _RESULT, tools=_TOOLS),
    "string arguments": _calling(code='it\'s a "\\" \n\r\t'),
    "scalar arguments": _calling(count=3, ratio=-0.5, on=True, off=False, limit=None),
    "nested arguments": _calling(
        tags=["é", "it's", "'\"\\\n\t", 1, None, True, [{"k": "v"}], []], options={"a": [None]}
    ),
    "past reasoning": chat(user(), assistant("Hello.", reasoning_content="Greet."), user()),
    "past inline reasoning": chat(user(), assistant("<think>Greet.</think>\n Hello. "), user()),
    "inline reasoning in a loop": chat(user(), assistant("<think>Look.</think>", _OSLO), _RESULT),
    "reasoning in a loop": chat(*_TWO_ROUNDS, tools=_TOOLS),
    "preserved reasoning": chat(*_TWO_ROUNDS, tools=_TOOLS, preserve_thinking=True),
    "other reasoning fields": chat(
        user(),
        assistant("a", thinking="First.", reasoning="Unused."),
        assistant("b", thinking="", reasoning="Second."),
        user(),
        preserve_thinking=True,
    ),
    "continuation tag": chat(
        user(), assistant("So CONTINUE_FINAL_MESSAGE_TAG ", _OSLO), add_generation_prompt=False
    ),
}
"""Any client may send these conversations."""

ODD: dict[str, Chat] = {
    "no messages": chat(),
    "null content": chat(user(), assistant(None, _OSLO), _RESULT, tools=_TOOLS),
    "mapping content": chat(user(), assistant("", _OSLO), say("tool", {"celsius": 4})),
    "strings among parts": chat(user(["a", text_part("b")])),
    "no calls in the list": chat(user(), assistant("Hello.", tool_calls=[]), user()),
    "an unwrapped call": chat(user(), assistant("", _OSLO["function"]), _RESULT),
    "empty string arguments": chat(user(), assistant("", call("a", "{}"), call("b", "")), _RESULT),
}
"""These conversations are valid, but less usual."""


def _well_formed() -> dict[str, Chat]:
    question, both, first, second = TWO_CALLS.messages
    later = assistant("", call("weather", {"city": "Argument-three"}, 3))
    third = result("Result-three", number=3)
    waiting = assistant("Answer-one")
    listing = [{"type": "file", "name": "Result-one"}, {"type": "dir", "name": "Result-two"}]
    parts = [text_part("Instruction-one"), text_part("Instruction-two")]
    shapes = {
        "a result that comes a round late": [question, both, first, later, second, third],
        "a result that follows an answer": [question, both, first, waiting, second],
        "a result that follows a question": [question, both, first, user("Question-two"), second],
        "a listing as a result": [*LOOP.messages[:2], result(listing)],
        "a last system message in parts": [question, say("system", parts)],
        "text beside two calls": [question, both | {"content": "Remark-one"}, first, second],
    }
    return {name: replace(LOOP, messages=messages) for name, messages in shapes.items()}


WELL_FORMED = _well_formed()
"""No rule asks for these conversations, but a mend may not change one that renders correctly."""
