"""This module finds the rules that explain a client's failure.

The client's habits are taken out of its request, and put back one by one until it fails again.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from sharp_gguf.checks import rules
from sharp_gguf.checks.marks import tool
from sharp_gguf.checks.rule import Rule
from sharp_gguf.jinja.chats import Chat, Message
from sharp_gguf.jinja.parts import SYSTEM_ROLES

_BASIC_RULES = ("renders", "engines", "history", "system", "tools", "simple-requests")
"""These rules' requests are so plain that every client meets what they find."""


class Habit(NamedTuple):
    """A habit is something that a client does, and that a template may stumble over."""

    rule: Rule
    without: Callable[[Chat], Chat]
    """This function gives the conversation of a client that does not have the habit."""


def _keeping(is_kept: Callable[[Sequence[Message], Message], bool]) -> Callable[[Chat], Chat]:
    """Return a step that keeps a message if `is_kept`, given those that were kept before it."""

    def step(chat: Chat) -> Chat:
        kept: list[Message] = []
        for message in chat.messages:
            if is_kept(kept, message):
                kept.append(message)
        return replace(chat, messages=kept)

    return step


def _changing(change: Callable[[Message], Message]) -> Callable[[Chat], Chat]:
    """Return a step that applies `change` to each message of a conversation."""
    return lambda chat: replace(chat, messages=list(map(change, chat.messages)))


def _has_begun(earlier: Sequence[Message]) -> bool:
    """Tell whether the chat has got past its leading system messages."""
    return any(message["role"] not in SYSTEM_ROLES for message in earlier)


def _is_outside_a_loop(_earlier: Sequence[Message], message: Message) -> bool:
    return message["role"] != "tool" and not message.get("tool_calls")


def _is_no_second_system(earlier: Sequence[Message], message: Message) -> bool:
    return message["role"] not in SYSTEM_ROLES or not earlier or _has_begun(earlier)


def _is_no_late_system(earlier: Sequence[Message], message: Message) -> bool:
    return message["role"] not in SYSTEM_ROLES or not _has_begun(earlier)


def _is_no_second_question(earlier: Sequence[Message], message: Message) -> bool:
    roles = [turn["role"] for turn in earlier if turn["role"] not in SYSTEM_ROLES]
    return message["role"] != "user" or roles[-1:] != ["user"]


def _is_no_opening_answer(earlier: Sequence[Message], message: Message) -> bool:
    return message["role"] != "assistant" or _has_begun(earlier)


def _as_system(message: Message) -> Message:
    return message | {"role": "system"} if message["role"] == "developer" else message


def _with_joined_parts(message: Message) -> Message:
    parts = message.get("content")
    if not isinstance(parts, list):
        return message
    return message | {"content": "\n".join(part["text"] for part in parts)}


def _without_null(message: Message) -> Message:
    return message | {"content": message.get("content") or ""}


def _without_text_beside_a_call(message: Message) -> Message:
    has_both = message.get("tool_calls") and message.get("content")
    return message | {"content": ""} if has_both else message


def _without_reasoning(message: Message) -> Message:
    return {key: value for key, value in message.items() if key != "reasoning_content"}


def _with_short_ids(message: Message) -> Message:
    """Cut each id to nine characters, as Mistral's templates demand."""
    if message["role"] == "tool":
        return message | {"tool_call_id": message["tool_call_id"][-9:]}
    calls = [call | {"id": call["id"][-9:]} for call in message.get("tool_calls", ())]
    return message | {"tool_calls": calls} if calls else message


def _with_single_calls(chat: Chat) -> Chat:
    """Keep only the first of parallel calls, and its result."""
    kept = []
    dropped_ids: set[str] = set()
    for message in chat.messages:
        calls = message.get("tool_calls", [])
        dropped_ids.update(call["id"] for call in calls[1:])
        if calls:
            kept.append(message | {"tool_calls": calls[:1]})
        elif message.get("tool_call_id") not in dropped_ids:
            kept.append(message)
    return replace(chat, messages=kept)


def _with_results_in_order(chat: Chat) -> Chat:
    """Sort each round's results into the order of their calls."""
    messages = list(chat.messages)
    for start, message in enumerate(chat.messages, 1):
        ids = [call["id"] for call in message.get("tool_calls", ())]
        if ids:
            results = takewhile(lambda later: later["role"] == "tool", messages[start:])
            by_id = {result["tool_call_id"]: result for result in results}
            messages[start : start + len(ids)] = [by_id[call_id] for call_id in ids]
    return replace(chat, messages=messages)


def _with_a_plain_tool(chat: Chat) -> Chat:
    return replace(chat, tools=[tool()]) if chat.tools else chat


_HABITS = (
    Habit(rules.text_parts.RULE, _changing(_with_joined_parts)),
    Habit(rules.developer.RULE, _changing(_as_system)),
    Habit(rules.two_systems.RULE, _keeping(_is_no_second_system)),
    Habit(rules.late_system.RULE, _keeping(_is_no_late_system)),
    Habit(rules.repeated_role.RULE, _keeping(_is_no_second_question)),
    Habit(rules.role_order.RULE, _keeping(_is_no_opening_answer)),
    Habit(rules.tool_schemas.RULE, _with_a_plain_tool),
    Habit(rules.tool_turns.RULE, _keeping(_is_outside_a_loop)),
    Habit(rules.tool_loop.RULE, _keeping(_is_outside_a_loop)),
    Habit(rules.tool_loop.RULE, _with_single_calls),
    Habit(rules.null_content.RULE, _changing(_without_null)),
    Habit(rules.call_ids.RULE, _changing(_with_short_ids)),
    Habit(rules.result_pairing.RULE, _with_results_in_order),
    Habit(rules.call_text.RULE, _changing(_without_text_beside_a_call)),
    Habit(rules.reasoning_field.RULE, _changing(_without_reasoning)),
)
"""The habits are put back in this order, so that a loop is there before what happens in it."""


def rules_behind(chat: Chat, fails: Callable[[Chat], bool], failed: Collection[str]) -> list[str]:
    """Return those of the `failed` rules that explain why `chat` fails, which may be none."""
    absent = [habit for habit in _HABITS if habit.rule.id in failed and habit.without(chat) != chat]
    if fails(_without(chat, absent)):
        return [rule for rule in _BASIC_RULES if rule in failed]
    # A habit that can be put back without a failure is harmless. Those that stay absent are not.
    for habit in list(absent):
        others = [other for other in absent if other is not habit]
        if not fails(_without(chat, others)):
            absent = others
    return [habit.rule.id for habit in absent]


def _without(chat: Chat, habits: Sequence[Habit]) -> Chat:
    for habit in habits:
        chat = habit.without(chat)
    return chat
