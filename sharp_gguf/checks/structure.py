"""This module finds calls, results and endings that lie in the wrong turn of a prompt.

We know no template's format in advance. Its `Layout` is learnt from its own plain chats, and other
prompts are then held to that.
"""

import re
from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import NamedTuple

from sharp_gguf.checks.findings import Effect, PromptFault
from sharp_gguf.checks.marks import (
    ANSWER,
    ASKED,
    FOLLOW_UP,
    HISTORY,
    LOOP,
    MARKER,
    QUESTION,
    TWO_ROUNDS,
    after,
    marks_in,
    units,
)
from sharp_gguf.checks.pairing import Call, calls_answered, calls_at
from sharp_gguf.checks.template import Trial
from sharp_gguf.jinja.chats import Chat, Message
from sharp_gguf.jinja.parts import SYSTEM_ROLES

_ROLE = re.compile(r"(?i)assistant|model|bot(?![a-z])")


class OpenTurn(NamedTuple):
    """This says when a template's plain chats have the assistant's turn open at some point."""

    after_result: bool = False
    """It is open there if a tool's result came last."""
    after_others: bool = False
    """It is open there if a question or an answer came last."""

    def is_due(self, follows_a_result: bool) -> bool:
        """Tell whether the turn must be open at a place that does or does not follow a result."""
        return self.after_result if follows_a_result else self.after_others


class Layout(NamedTuple):
    """A layout says how a template frames turns. What could not be learnt is not checked."""

    closer: str = ""
    """This marker ends a turn of the assistant's."""
    header: re.Pattern[str] | None = None
    """This matches what opens a turn of the assistant's."""
    around_calls: OpenTurn = OpenTurn()
    at_the_end: OpenTurn = OpenTurn()
    after_a_name: str | None = None
    """This text stands between a tool's name and its result, if results are printed with names."""

    def is_open(self, prompt: str, index: int) -> bool:
        """Tell whether `index` lies in a turn of the assistant's."""
        if self.header is None:
            return False
        last_closer = max(prompt.rfind(self.closer, 0, index), 0)
        return bool(self.header.search(prompt, last_closer, index))


def role_header(before_answer: str, after_answer: str) -> tuple[str, str] | None:
    """Return the marker, if any, and the role's name that together open a past answer."""
    opening_an_answer = units(before_answer)
    opening_a_question = set(units(after_answer))
    for previous, unit in pairwise(["", *opening_an_answer]):
        role = _ROLE.search(unit)
        if not role or unit in opening_a_question:
            continue
        # In `<|im_start|>assistant` the marker is shared by all roles. `<|assistant|>` needs none.
        follows_a_shared_marker = previous in opening_a_question and MARKER.match(previous)
        if follows_a_shared_marker and not MARKER.match(unit):
            return previous, role[0]
        return "", role[0]
    return None


def layout_of(bare: Trial) -> Layout:
    """Learn from four plain chats how a template opens turns and names results."""
    bare.render_ahead([ASKED, HISTORY, LOOP, TWO_ROUNDS])
    history = bare.prompt(HISTORY)
    before_answer = after(history, QUESTION).partition(ANSWER)[0]
    after_answer = after(history, ANSWER).partition(FOLLOW_UP)[0]
    after_a_name = _between_name_and_result(bare.prompt(LOOP))
    markers = MARKER.findall(after_answer)
    header = role_header(before_answer, after_answer)
    if not (markers and header):
        return Layout(after_a_name=after_a_name)
    # A marker that also follows a question is the likeliest to close any turn.
    closer = next((marker for marker in markers if marker in before_answer), markers[0])
    header_pattern = re.compile(r"\s*".join(map(re.escape, header)), re.IGNORECASE)
    layout = Layout(closer=closer, header=header_pattern, after_a_name=after_a_name)
    return _with_open_turns(layout, bare)


def _between_name_and_result(loop_prompt: str) -> str | None:
    """Return the text from the tool's name to its result, or None if a result bears no name."""
    gap, result, _ = after(loop_prompt, "Argument-one").partition("Result-one")
    if result and "weather" in gap:
        return after(gap, "weather")
    return None


def _with_open_turns(layout: Layout, bare: Trial) -> Layout:
    """Add to a layout where the plain chats have the assistant's turn open."""

    def is_open_at(chat: Chat, mark: str) -> bool:
        prompt = bare.prompt(chat)
        offset = prompt.find(mark)
        return offset > 0 and layout.is_open(prompt, offset)

    def ends_open(chat: Chat) -> bool:
        prompt = bare.prompt(chat)
        return layout.is_open(prompt, len(prompt))

    prints_results = "Result-one" in after(bare.prompt(LOOP), "Argument-one")
    return layout._replace(
        around_calls=OpenTurn(
            after_result=is_open_at(TWO_ROUNDS, "Argument-two"),
            after_others=is_open_at(LOOP, "Argument-one"),
        ),
        at_the_end=OpenTurn(
            after_result=prints_results and ends_open(LOOP),
            after_others=ends_open(ASKED),
        ),
    )


def misplaced(layout: Layout, chat: Chat, prompt: str) -> Iterator[PromptFault]:
    """Yield what lies in the wrong place in a prompt that holds every mark of `chat`."""
    answered = calls_answered(chat.messages)
    names_called: set[str] = set()
    follows_a_result = False
    for index, message in enumerate(chat.messages):
        for call in calls_at(chat.messages, index):
            names_called.add(str(call.name))
            offset = _offset_of(call.arguments, prompt)
            if offset is None or not layout.around_calls.is_due(follows_a_result):
                continue
            if not layout.is_open(prompt, offset):
                yield PromptFault(
                    "a tool call is printed outside the assistant's turn", Effect.OUT_OF_TURN
                )
        if index in answered:
            yield from _misplaced_result(layout, message, answered[index], names_called, prompt)
        if message["role"] not in SYSTEM_ROLES and not message.get("tool_calls"):
            follows_a_result = message["role"] == "tool"
    must_end_open = _asks_for_a_reply(chat) and layout.at_the_end.is_due(follows_a_result)
    if must_end_open and not layout.is_open(prompt, len(prompt)):
        yield PromptFault("the prompt does not open the assistant's turn", Effect.OUT_OF_TURN)


def _misplaced_result(
    layout: Layout, result: Message, call: Call, names_called: Collection[str], prompt: str
) -> Iterator[PromptFault]:
    """Yield a fault if a result comes before its call, or is printed under another's name."""
    marks = marks_in(result.get("content"))
    if not marks:
        return
    mark = marks[0]
    result_offset = prompt.index(mark)
    call_offset = _offset_of(call.arguments, prompt)
    if call_offset is not None and result_offset < call_offset:
        yield PromptFault("a tool result is printed before its call", Effect.MOVES, moved=(mark,))
    gap = layout.after_a_name
    if gap is None:
        return
    printed_names = [name for name in names_called if prompt.endswith(name + gap, 0, result_offset)]
    if printed_names and str(call.name) not in printed_names:
        yield PromptFault(
            "a tool result is printed under the name of another call", Effect.MISPAIRS
        )


def _offset_of(value: object, prompt: str) -> int | None:
    """Return where the first mark of `value` lies in the prompt, or None if it has no mark."""
    marks = marks_in(value)
    return prompt.index(marks[0]) if marks else None


def _asks_for_a_reply(chat: Chat) -> bool:
    """Tell whether the prompt should end by opening a new turn of the assistant's."""
    if chat.kwargs.get("continue_final_message"):
        return False
    if chat.messages and chat.messages[-1]["role"] == "assistant":
        return False
    return bool(chat.kwargs.get("add_generation_prompt", True))
