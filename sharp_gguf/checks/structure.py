"""Whether a prompt's calls, results and end lie where the template's plain chats have them."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from sharp_gguf.checks.findings import Effect, PromptFault
from sharp_gguf.checks.marks import (
    ANSWER,
    ASKED,
    FOLLOW_UP,
    HISTORY,
    INSTRUCTING,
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

_ROLE = re.compile(r"(?i)assistant|model|bot(?![a-z])")


class OpenTurn(NamedTuple):
    """Where a template's plain chats have something lie in an open turn of the assistant's."""

    after_result: bool = False
    after_others: bool = False

    def is_due(self, follows_a_result: bool) -> bool:
        """Tell whether the turn must be open at a place that does or does not follow a result."""
        return self.after_result if follows_a_result else self.after_others


class Layout(NamedTuple):
    """What has been learnt of a template. Nothing is asked of a prompt that its plain ones lack."""

    closer: str = ""
    header: re.Pattern[str] | None = None
    around_calls: OpenTurn = OpenTurn()
    at_the_end: OpenTurn = OpenTurn()
    after_a_name: str | None = None
    """What stands between a result and the name that is printed before it."""

    def is_open(self, prompt: str, index: int) -> bool:
        """Tell whether `index` lies in a turn of the assistant's."""
        start = max(prompt.rfind(self.closer, 0, index), 0)
        return bool(self.header and self.header.search(prompt, start, index))


def role_header(before_answer: str, after_answer: str) -> tuple[str, str] | None:
    """Return the marker, if any, and the role's name that together open a past answer."""
    past, for_user = units(before_answer), set(units(after_answer))
    for index, unit in enumerate(past):
        role = _ROLE.search(unit)
        if role and unit not in for_user:
            previous = past[index - 1] if index else ""
            is_marked = not MARKER.match(unit) and previous in for_user and MARKER.match(previous)
            return previous if is_marked else "", role[0]
    return None


def layout_of(bare: Trial) -> Layout:
    """Learn from four plain chats how a template opens turns and names results."""
    bare.expect([ASKED, HISTORY, LOOP, TWO_ROUNDS])
    history, loop, rounds = map(bare.prompt, (HISTORY, LOOP, TWO_ROUNDS))
    before_answer = after(history, QUESTION).partition(ANSWER)[0]
    after_answer = after(history, ANSWER).partition(FOLLOW_UP)[0]
    gap, has_result, _ = after(loop, "Argument-one").partition("Result-one")
    layout = Layout(after_a_name=after(gap, "weather") if has_result and "weather" in gap else None)
    markers = sorted(MARKER.findall(after_answer), key=lambda marker: marker not in before_answer)
    header = role_header(before_answer, after_answer)
    if not (markers and header):
        return layout
    pattern = re.compile(r"\s*".join(map(re.escape, header)), re.IGNORECASE)
    layout = layout._replace(closer=markers[0], header=pattern)

    def is_open_at(prompt: str, mark: str) -> bool:
        return prompt.find(mark) > 0 and layout.is_open(prompt, prompt.find(mark))

    asked = bare.prompt(ASKED)
    return layout._replace(
        around_calls=OpenTurn(
            after_result=is_open_at(rounds, "Argument-two"),
            after_others=is_open_at(loop, "Argument-one"),
        ),
        at_the_end=OpenTurn(
            after_result=bool(has_result) and layout.is_open(loop, len(loop)),
            after_others=layout.is_open(asked, len(asked)),
        ),
    )


def misplaced(layout: Layout, plain: Chat, prompt: str) -> Iterator[PromptFault]:
    """Yield what lies in the wrong place in a prompt that holds every mark of `plain`."""
    answered = calls_answered(plain.messages)
    names: set[str] = set()
    follows_a_result = False
    for index, message in enumerate(plain.messages):
        for call in calls_at(plain.messages, index):
            names.add(str(call.name))
            called_at = _place_of(call.arguments, prompt)
            must_be_open = called_at is not None and layout.around_calls.is_due(follows_a_result)
            if must_be_open and not layout.is_open(prompt, called_at or 0):
                yield PromptFault("a call lies in no turn of the assistant's", Effect.OUT_OF_TURN)
        if index in answered:
            yield from _misplaced_result(layout, message, answered[index], names, prompt)
        if message["role"] not in INSTRUCTING and not message.get("tool_calls"):
            follows_a_result = message["role"] == "tool"
    must_be_open = _asks_for_a_reply(plain) and layout.at_the_end.is_due(follows_a_result)
    if must_be_open and not layout.is_open(prompt, len(prompt)):
        yield PromptFault("the prompt ends in no turn of the assistant's", Effect.OUT_OF_TURN)


def _misplaced_result(
    layout: Layout, result: Message, call: Call, names: Collection[str], prompt: str
) -> Iterator[PromptFault]:
    for mark in marks_in(result.get("content"))[:1]:
        place = prompt.index(mark)
        if place < (_place_of(call.arguments, prompt) or 0):
            yield PromptFault(f"{mark} comes before its call", Effect.MOVES, moved=(mark,))
        if layout.after_a_name is not None:
            borne = [
                name for name in names if prompt.endswith(name + layout.after_a_name, 0, place)
            ]
            if borne and str(call.name) not in borne:
                yield PromptFault("a result bears the name of another call", Effect.MISPAIRS)


def _place_of(value: object, prompt: str) -> int | None:
    """Return where the first mark of `value` lies in the prompt, or None if it has no mark."""
    marks = marks_in(value)
    return prompt.index(marks[0]) if marks else None


def _asks_for_a_reply(plain: Chat) -> bool:
    if plain.kwargs.get("continue_final_message"):
        return False
    last_roles = [message["role"] for message in plain.messages[-1:]]
    return bool(plain.kwargs.get("add_generation_prompt", True)) and last_roles != ["assistant"]
