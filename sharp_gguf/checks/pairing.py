"""Which call each result of a conversation belongs to.

An id belongs to its own round. A result without one goes by its name, and else by order.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sharp_gguf.checks.marks import calls_of
from sharp_gguf.jinja.chats import Message


class Call(NamedTuple):
    """One call of a conversation. Its place tells it from another with the same id and name."""

    turn: int
    position: int
    id: Any
    name: Any
    arguments: Any


def calls_at(messages: Sequence[Message], turn: int) -> list[Call]:
    """Return the calls of the message with this index."""
    calls = []
    for position, made in enumerate(calls_of(messages[turn])):
        name, arguments = made["function"].get("name"), made["function"].get("arguments")
        calls.append(Call(turn, position, made["id"], name, arguments))
    return calls


def calls_answered(messages: Sequence[Message]) -> dict[int, Call]:
    """Return the call of each result that has one, by the result's index."""
    answered: dict[int, Call] = {}
    owed: list[Call] = []
    for calls, indexes in _rounds(messages):
        unanswered = list(calls)
        for index in indexes:
            result_id = messages[index].get("tool_call_id")
            for call in (*unanswered, *reversed(owed)):
                if result_id and call.id == result_id:
                    answered[index] = call
                    (unanswered if call in unanswered else owed).remove(call)
                    break
        for by_name in (True, False):
            for index in indexes:
                if index not in answered and (call := _free(messages[index], unanswered, by_name)):
                    answered[index] = call
                    unanswered.remove(call)
        owed += unanswered
    return answered


def _free(result: Message, unanswered: Sequence[Call], by_name: bool) -> Call | None:
    """Return the first call that a result can take although their ids do not say so."""
    for call in unanswered:
        ids_differ = call.id and result.get("tool_call_id")
        if not ids_differ and (call.name == result.get("name") or not by_name):
            return call
    return None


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
    read = list(messages)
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
                labels = {"tool_call_id": due.id, "name": due.name}
                read[index] = message | {key: labels[key] for key in labels if message.get(key)}
    return read
