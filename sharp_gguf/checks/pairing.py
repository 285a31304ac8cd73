"""This module finds the call that each result of a conversation belongs to.

An id belongs to its own round. A result without one goes by its name, and else by order.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sharp_gguf.checks.marks import calls_of
from sharp_gguf.jinja.chats import Message


class Call(NamedTuple):
    """This is one tool call. Its turn and position tell it from another with its id and name."""

    turn: int
    position: int
    id: Any
    name: Any
    arguments: Any


def calls_at(messages: Sequence[Message], turn: int) -> list[Call]:
    """Return the calls of the message with this index."""
    calls = []
    for position, call in enumerate(calls_of(messages[turn])):
        name = call["function"].get("name")
        arguments = call["function"].get("arguments")
        calls.append(Call(turn, position, call["id"], name, arguments))
    return calls


def calls_answered(messages: Sequence[Message]) -> dict[int, Call]:
    """Return the call of each result that has one, by the result's index."""
    answered: dict[int, Call] = {}
    owed: list[Call] = []  # the calls of earlier rounds that have no result yet
    for calls, result_indexes in _rounds(messages):
        unanswered = list(calls)
        for find_call in (_by_id, _by_name, _by_order):
            for index in result_indexes:
                if index in answered:
                    continue
                # Only an id can reach back into an earlier round.
                earlier = reversed(owed) if find_call is _by_id else []
                call = find_call(messages[index], [*unanswered, *earlier])
                if call is None:
                    continue
                answered[index] = call
                waiting = unanswered if call in unanswered else owed
                waiting.remove(call)
        owed += unanswered
    return answered


def _by_id(result: Message, calls: Sequence[Call]) -> Call | None:
    result_id = result.get("tool_call_id")
    return next((call for call in calls if result_id and call.id == result_id), None)


def _by_name(result: Message, calls: Sequence[Call]) -> Call | None:
    return _by_order(result, [call for call in calls if call.name == result.get("name")])


def _by_order(result: Message, calls: Sequence[Call]) -> Call | None:
    """Return the first call that ids do not rule out, as they do if both sides have one."""
    return next((call for call in calls if not (call.id and result.get("tool_call_id"))), None)


def _rounds(messages: Sequence[Message]) -> Iterator[tuple[list[Call], list[int]]]:
    """Yield the calls of turns in a row, and the indexes of the results up to the next reply."""
    calls: list[Call] = []
    indexes: list[int] = []
    for index, message in enumerate(messages):
        if message["role"] == "tool":
            indexes.append(index)
        elif message["role"] == "assistant":
            if indexes or not message.get("tool_calls"):
                yield calls, indexes
                calls, indexes = [], []
            calls += calls_at(messages, index)
    yield calls, indexes


def paired_by_order(messages: Sequence[Message]) -> list[Message]:
    """Return the messages as a model reads them that has nothing but their order to go by.

    Each result gets the id and the name of the call in whose place it stands.
    """
    answered = calls_answered(messages)
    places_answered = {(call.turn, call.position) for call in answered.values()}
    as_read = list(messages)
    waiting: list[Call] = []
    for index, message in enumerate(messages):
        if message["role"] == "assistant":
            # Calls may be spread over turns, and a result may come late.
            if not (index and messages[index - 1].get("tool_calls")):
                waiting = [
                    call for call in waiting if (call.turn, call.position) in places_answered
                ]
            waiting += calls_at(messages, index)
        elif message["role"] == "tool" and waiting:
            due = waiting.pop(0)
            if answered.get(index) in waiting:
                identity = {"tool_call_id": due.id, "name": due.name}
                present = {key: value for key, value in identity.items() if message.get(key)}
                as_read[index] = message | present
    return as_read
