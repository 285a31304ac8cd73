"""This module builds conversations whose texts are marks, and looks for marks in a prompt.

A mark is a unique word, such as `Question-one`, whose first half is its kind. A marker is something
else: a tag of the template's, such as `<|im_end|>`.
"""

import json
import re
from collections import Counter
from dataclasses import replace
from functools import lru_cache
from itertools import groupby
from typing import Any

from sharp_gguf.jinja.chats import Chat, Message, assistant, call, chat, result, say
from sharp_gguf.phrases import listed

QUESTION, ANSWER, FOLLOW_UP = "Question-one", "Answer-one", "Question-two"
INSTRUCTION, FIRST_PART, SECOND_PART = "Instruction-one", "Part-one", "Part-two"
MARK = re.compile(r"[A-Z][a-z]+-[a-z0-9]+")
MARKER = re.compile(r"<[^<>\s]{1,60}>|\[/?[A-Za-z_]{2,30}\]")
"""This matches whatever has the shape of a control token."""
_UNIT = re.compile(rf"{MARKER.pattern}|[^\W_]+|\S")
_COUNT = ("one", "two", "three", "four", "five")
_WORDS_BY_KIND = {
    "Thought": "the assistant's reasoning",
    "Purpose": "the description of a tool",
    "Detail": "the description of a parameter",
    "Field": "the name of a parameter",
    "Choice": "a value of an enum",
}
_WORDS_BY_ROLE = {
    "system": "a system message",
    "developer": "a developer message",
    "user": "a user message",
    "assistant": "an earlier answer",
    "tool": "a tool result",
}
_NOUNS_BY_TURN = {
    "system": "system message",
    "developer": "developer message",
    "user": "user message",
    "call": "tool call",
    "result": "tool result",
}
_OF_NO_CALL = 9
"""No call has this number in its id."""


def tool(**fields: Message) -> Message:
    """Return the tool `weather`, with marks of the kinds `Purpose` and `Detail`, and `fields`."""
    fields = {"city": {"type": "string", "description": "Detail-one"}, **fields}
    schema = {"type": "object", "properties": fields, "required": ["city"]}
    function = {"name": "weather", "description": "Purpose-one", "parameters": schema}
    return {"type": "function", "function": function}


@lru_cache(maxsize=256)
def marked_chat(turns: str, with_tools: bool = False) -> Chat:
    """Build a conversation from a list such as `user, call with text and reasoning, result`.

    The other turns are `system`, `developer`, `answer`, and `stray`: a result without a call.
    """
    counts = Counter[str]()
    messages = [_marked_message(turn.split(), counts) for turn in turns.split(", ")]
    return chat(*messages, tools=[tool()] if with_tools or counts["Result"] else None)


def turns_in_words(turns: str, *, with_tools: bool = False) -> str:
    """Name a chat for a report, as in "a chat of two system messages and a user message".

    `turns` is a list such as `marked_chat` takes.
    """
    phrases = []
    for turn, run in groupby(turns.split(", ")):
        kind, *details = turn.split()
        noun = _NOUNS_BY_TURN.get(kind, kind)
        count = len(list(run))
        if count > 1:
            counted = f"{_COUNT[count - 1]} {noun}s"
        else:
            counted = f"an {noun}" if kind == "answer" else f"a {noun}"
        phrases.append(" ".join([counted, *details]))
    name = f"a chat of {listed(phrases)}"
    return f"{name} (with tools)" if with_tools else name


def _marked_message(words: list[str], counts: Counter[str]) -> Message:
    """Build the message for one turn. `counts` numbers each kind of mark, and is updated."""

    def mark(kind: str) -> str:
        counts[kind] += 1
        return f"{kind}-{_COUNT[counts[kind] - 1]}"

    role, *details = words
    thought = {"reasoning_content": mark("Thought")} if "reasoning" in details else {}
    if role == "call":
        tool_call = call("weather", {"city": mark("Argument")}, counts["Argument"])
        return assistant(mark("Remark") if "text" in details else "", tool_call, **thought)
    if role == "result":
        return result(mark("Result"), number=counts["Argument"])
    if role == "stray":
        return result(mark("Result"), number=_OF_NO_CALL)
    if role == "answer":
        return assistant(mark("Answer"), **thought)
    return say(role, mark("Question" if role == "user" else "Instruction"))


def changed(conversation: Chat, index: int, *left_out: str, **fields: Any) -> Chat:
    """Return the conversation with `fields` set in one message, and `left_out` removed."""
    messages = list(conversation.messages)
    kept = {key: value for key, value in messages[index].items() if key not in left_out}
    messages[index] = kept | fields
    return replace(conversation, messages=messages)


ASKED = marked_chat("user")
HISTORY = marked_chat("user, answer, user")
INSTRUCTED = marked_chat("system, user")
LOOP = marked_chat("user, call, result")
TWO_ROUNDS = marked_chat("user, call, result, call, result")
_QUESTION_TURN, _FIRST_CALL, _FIRST_RESULT, _SECOND_CALL, _SECOND_RESULT = TWO_ROUNDS.messages
_BOTH_CALLS = _FIRST_CALL | {"tool_calls": _FIRST_CALL["tool_calls"] + _SECOND_CALL["tool_calls"]}
TWO_CALLS = replace(LOOP, messages=[_QUESTION_TURN, _BOTH_CALLS, _FIRST_RESULT, _SECOND_RESULT])
_CLOCK = call("clock", {"city": "Argument-two"}, 2)
TWO_TOOLS = changed(
    changed(TWO_CALLS, 1, tool_calls=[*_FIRST_CALL["tool_calls"], _CLOCK]), 3, name="clock"
)
"""Its two calls have different names, so a result that bears the wrong one shows."""


def calls_in_two_turns(second_name: str) -> Chat:
    """Return a loop with two calls, each in a turn of its own, and then their results."""
    second = assistant("", call(second_name, {"city": "Argument-two"}, 2))
    return replace(
        LOOP,
        messages=[
            _QUESTION_TURN,
            _FIRST_CALL,
            second,
            _FIRST_RESULT,
            _SECOND_RESULT | {"name": second_name},
        ],
    )


def marks_in(value: object) -> list[str]:
    """Return the marks in a text or in any JSON value, in order."""
    return MARK.findall(value if isinstance(value, str) else json.dumps(value))


def kind_of(mark: str) -> str:
    """Return the first half of a mark, such as `Question`."""
    return mark.partition("-")[0]


def in_words(conversation: Chat, mark: str) -> str:
    """Say what a mark stands for, as in "the text of a tool result", since users never see marks.

    No message's number is given, so the words stay true when the conversation is shrunk.
    """
    if kind_of(mark) in _WORDS_BY_KIND:
        return _WORDS_BY_KIND[kind_of(mark)]
    for message in conversation.messages:
        if mark not in str(message.get("content")):
            continue
        if message.get("tool_calls"):
            return "the text beside a tool call"
        return f"the text of {_WORDS_BY_ROLE.get(message['role'], 'a message')}"
    return "an argument of a tool call"


def units(text: str) -> list[str]:
    """Split a text into markers, words and signs."""
    return _UNIT.findall(text)


def after(prompt: str, mark: str) -> str:
    """Return what follows the last `mark` in a prompt, or nothing if it has none."""
    return prompt.rpartition(mark)[2] if mark in prompt else ""


def numeral(count: int) -> int:
    """Return a number that can serve as a mark, for an enum of numbers."""
    return 70_300_000 + count


def thinking_in(field: str, turns: str = "user, call, result, call, result") -> Chat:
    """Return a conversation in which each call brings reasoning in `field`."""
    conversation = marked_chat(turns)
    calling = (
        index for index, message in enumerate(conversation.messages) if "tool_calls" in message
    )
    for count, index in zip(_COUNT, calling, strict=False):
        conversation = changed(conversation, index, **{field: f"Thought-{count}"})
    return conversation


def calls_of(message: Message) -> list[Message]:
    """Return a message's calls, each with a `function`, whether it came wrapped in one or not."""
    calls = message.get("tool_calls") or ()
    return [{"id": entry.get("id"), "function": entry.get("function", entry)} for entry in calls]
