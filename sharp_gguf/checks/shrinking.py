"""This module cuts a failing conversation down to a small one that fails in the same way."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from sharp_gguf.jinja.chats import Chat, Message
from sharp_gguf.jinja.parts import REASONING_FIELDS, SYSTEM_ROLES
from sharp_gguf.jinja.requirements import fewest_variables

Item = TypeVar("Item")
_MOST_TRIALS = 150
_SHORT_SPAN = 4
"""A stretch of at most this many items is left out at every position in turn."""
_EDGE = ""
"""This stands for a conversation's start or end, among the kinds of its messages."""
_USUAL_NEIGHBOURS = {
    (_EDGE, "user"),
    ("user", _EDGE),
    ("tool", _EDGE),
    ("user", "assistant"),
    ("assistant", "user"),
    *((role, "user") for role in SYSTEM_ROLES),
}


def shrunk(chat: Chat, fails: Callable[[Chat], bool]) -> Chat:
    """Leave out rounds, kwargs, tools and details for as long as the conversation `fails`.

    No two roles become neighbours that were none before, since that could be another fault.
    """
    neighbours = _odd_neighbours(chat.messages)
    trials = itertools.count()

    def still_fails(smaller: Chat) -> bool:
        if not smaller.messages or not _odd_neighbours(smaller.messages) <= neighbours:
            return False
        return next(trials) < _MOST_TRIALS and fails(smaller)

    chat = _with_fewest_rounds(chat, still_fails)
    chat = _with_fewest_kwargs(chat, still_fails)
    chat = _with_fewest_tools(chat, still_fails)
    while True:
        smaller = next(filter(still_fails, _with_one_detail_less(chat)), None)
        if smaller is None:
            return chat
        chat = smaller


def _with_fewest_rounds(chat: Chat, fails: Callable[[Chat], bool]) -> Chat:
    """Leave out each message, with its results, that the failure does not need."""

    def having(rounds: Sequence[list[Message]]) -> Chat:
        return replace(chat, messages=list(itertools.chain.from_iterable(rounds)))

    return having(_fewest(_rounds(chat.messages), lambda rounds: fails(having(rounds))))


def _with_fewest_kwargs(chat: Chat, fails: Callable[[Chat], bool]) -> Chat:
    needed = fewest_variables(chat.kwargs, lambda fewer: fails(replace(chat, kwargs=fewer)))
    return replace(chat, kwargs=needed)


def _with_fewest_tools(chat: Chat, fails: Callable[[Chat], bool]) -> Chat:
    def having(tools: list[Any]) -> Chat:
        return replace(chat, tools=tools or None)

    return having(_fewest(list(chat.tools or ()), lambda tools: fails(having(tools))))


def _fewest(items: list[Item], suffice: Callable[[list[Item]], bool]) -> list[Item]:
    """Leave out ever shorter stretches, from the end, wherever the remaining items `suffice`."""
    span = len(items)
    while span:
        end = len(items)
        while end > 0:
            fewer = items[: max(end - span, 0)] + items[end:]
            if suffice(fewer):
                items = fewer
                end -= span
            elif span > _SHORT_SPAN:
                end -= span
            else:
                end -= 1
        span = max(span // 2, _SHORT_SPAN) if span > _SHORT_SPAN else span - 1
    return items


def _rounds(messages: Sequence[Message]) -> list[list[Message]]:
    """Group each message with the results that follow it, so that they stay or go together."""
    rounds: list[list[Message]] = []
    for message in messages:
        if message["role"] != "tool" or not rounds:
            rounds.append([])
        rounds[-1].append(message)
    return rounds


def _odd_neighbours(messages: Sequence[Message]) -> set[tuple[str, str]]:
    """Return the kinds of message that follow each other here, but not in every plain chat."""
    kinds = ["call" if message.get("tool_calls") else message["role"] for message in messages]
    return set(itertools.pairwise([_EDGE, *kinds, _EDGE])) - _USUAL_NEIGHBOURS


def _with_one_detail_less(chat: Chat) -> Iterator[Chat]:
    """Yield the chat without reasoning, with one call fewer, or with half a tool's parameters."""
    without_reasoning = [
        {key: value for key, value in message.items() if key not in REASONING_FIELDS}
        for message in chat.messages
    ]
    if without_reasoning != chat.messages:
        yield replace(chat, messages=without_reasoning)
    for index, message in enumerate(chat.messages):
        calls = message.get("tool_calls") or []
        if len(calls) > 1:
            for call in calls:
                yield _without_call(chat, index, call)
    tools = list(chat.tools or ())
    for index, tool in enumerate(tools):
        for smaller_tool in _halves_of(tool):
            yield replace(chat, tools=[*tools[:index], smaller_tool, *tools[index + 1 :]])


def _without_call(chat: Chat, index: int, left_out: Message) -> Chat:
    """Return the conversation without one call of the message at `index`, and its result."""
    messages = list(chat.messages)
    calls = [call for call in messages[index]["tool_calls"] if call is not left_out]
    messages[index] = messages[index] | {"tool_calls": calls}

    def is_its_result(message: Message) -> bool:
        return "tool_call_id" in message and message["tool_call_id"] == left_out.get("id")

    return replace(chat, messages=list(itertools.filterfalse(is_its_result, messages)))


def _halves_of(tool: Any) -> Iterator[Message]:
    """Yield the tool with each half of its parameters, if it has at least two."""
    fields = tool
    for key in ("function", "parameters", "properties"):
        fields = fields.get(key) if isinstance(fields, dict) else None
    if not isinstance(fields, dict) or len(fields) < 2:
        return
    names = list(fields)
    middle = len(names) // 2
    for kept in (names[:middle], names[middle:]):
        kept_fields = {name: fields[name] for name in kept}
        schema = tool["function"]["parameters"] | {"properties": kept_fields}
        if isinstance(schema.get("required"), list):
            schema["required"] = [name for name in schema["required"] if name in kept]
        if "$ref" not in str(schema["properties"]):
            schema.pop("$defs", None)
        yield tool | {"function": tool["function"] | {"parameters": schema}}
