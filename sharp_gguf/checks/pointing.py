"""This module says where in a user's request a fault lies, by the number of the message."""

import re
from collections.abc import Iterable, Sequence

from sharp_gguf.checks.marks import kind_of, marks_in
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.phrases import listed

_MARK = re.compile(r"[A-Z][a-z]+-\d{5}")
"""This matches a mark that `anonymising.py` has put in place of a user's text."""
_PARTS_OF_A_MESSAGE = {"Thought": "the reasoning", "Value": "a call's argument or a result's data"}
_NUMBERS_SHOWN = 5


def message_numbers(marked_chat: Chat, marks: Iterable[str]) -> tuple[int, ...]:
    """Return the numbers, counted from 1, of the messages that hold any of these marks."""
    wanted = set(marks)
    return tuple(
        number
        for number, message in enumerate(marked_chat.messages, 1)
        if not wanted.isdisjoint(marks_in(message))
    )


def named_messages(numbers: Sequence[int]) -> str:
    """Spell "message 4", or "messages 2 and 4". Of a long list, only the first few are given."""
    if len(numbers) == 1:
        return f"message {numbers[0]}"
    shown: list[object] = list(numbers[:_NUMBERS_SHOWN])
    if len(numbers) > _NUMBERS_SHOWN:
        shown.append(f"{len(numbers) - _NUMBERS_SHOWN} more")
    return f"messages {listed(shown)}"


def about_lost(marked_chat: Chat, lost: Sequence[str]) -> str:
    """Say what never reaches the model. The first lost mark decides which kind of text is meant."""
    kind = kind_of(lost[0])
    numbers = message_numbers(marked_chat, (mark for mark in lost if kind_of(mark) == kind))
    if numbers:
        what = f"{_PARTS_OF_A_MESSAGE.get(kind, 'the text')} of {named_messages(numbers)}"
    else:
        part = "the description" if kind == "Purpose" else "a part of the parameters"
        what = f"{part} of {_tool_with(marked_chat, lost[0])}"
    return f"{what} never reaches the model"


def about_moved(marked_chat: Chat, moved: Sequence[str]) -> str | None:
    """Say which messages reach the model out of order, or return None if the marks are in none."""
    numbers = message_numbers(marked_chat, moved)
    if not numbers:
        return None
    return f"the parts of {named_messages(numbers)} reach the model in the wrong order"


def without_marks(marked_chat: Chat, text: str) -> str:
    """Replace each mark in a sentence, or in an engine's error, with where it stands."""

    def where(mark: re.Match[str]) -> str:
        numbers = message_numbers(marked_chat, [mark[0]])
        holder = named_messages(numbers) if numbers else _tool_with(marked_chat, mark[0])
        return f"a text of {holder}"

    return _MARK.sub(where, text)


def _tool_with(marked_chat: Chat, mark: str) -> str:
    """Name the tool whose description or parameters hold a mark."""
    for tool in marked_chat.tools or ():
        if mark in marks_in(tool):
            return f"the tool `{tool.get('function', tool).get('name')}`"
    return "a tool"
