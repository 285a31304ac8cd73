"""This module tests whether a prompt holds every text of a conversation of marks, in its place."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, takewhile
from typing import NamedTuple

from sharp_gguf.checks.findings import Effect, PromptFault
from sharp_gguf.checks.marks import (
    ASKED,
    MARK,
    calls_of,
    in_words,
    kind_of,
    marks_in,
    thinking_in,
    tool,
)
from sharp_gguf.checks.pairing import paired_by_order
from sharp_gguf.checks.structure import Layout, layout_of, misplaced
from sharp_gguf.checks.template import PerTemplate, Trial
from sharp_gguf.jinja.chats import Chat, Message
from sharp_gguf.jinja.parts import REASONING_FIELDS, SYSTEM_ROLES
from sharp_gguf.phrases import listed

_AS_DATA = re.compile(rf"""text\\?["']: ?\\?["']{MARK.pattern}""")
_NUMERAL = re.compile(r"(?<=[\[ ])703\d{5}(?=[,\]])")
_FAULTS = PerTemplate[tuple[str, str], PromptFault | None]()
"""This caches faults by a conversation's key and its prompt, for all runtimes and mends."""


class _Printed(NamedTuple):
    """This holds what a template prints in plain chats. What it never prints is no loss."""

    tool_marks: frozenset[str]
    """The template prints these kinds of a tool's marks."""
    reasoned_rounds: int | None
    """It prints the reasoning of this many of a running loop's last rounds. None means all."""
    layout: Layout


_PRINTED = PerTemplate[None, _Printed]()


def first_prompt_fault(trial: Trial, chat: Chat, prompt: str) -> PromptFault | None:
    """Find the first text of `chat` that is lost, moved or garbled in `prompt`, if one is."""
    return _FAULTS.get(
        trial.template, (chat.key, prompt), lambda: next(_faults(trial, chat, prompt), None)
    )


def survives(trial: Trial, chat: Chat) -> bool:
    """Tell whether a conversation of marks renders with every text in its place."""
    prompt = trial.outcome(chat).text
    return prompt is not None and first_prompt_fault(trial, chat, prompt) is None


def _move_in_words(chat: Chat, *, moved: str, passed: str) -> str:
    """Say that the text with the mark `moved` now stands before the one with the mark `passed`."""
    what, ahead_of = in_words(chat, moved), in_words(chat, passed)
    if what == ahead_of:
        ahead_of = "one that came before it"
    return f"{what} is moved ahead of {ahead_of}"


def _faults(trial: Trial, chat: Chat, prompt: str) -> Iterator[PromptFault]:
    """Yield a prompt's faults. Take only the first, since each test presumes the earlier ones."""
    printed = _PRINTED.get(trial.template, None, lambda: _printed_by(trial.bare))
    yield from _missing(printed, chat, prompt)
    for first, second in _in_order(chat.messages, trial.template.own_fields):
        if prompt.index(second) < prompt.index(first):
            text = _move_in_words(chat, moved=second, passed=first)
            yield PromptFault(text, Effect.MOVES, moved=(second, first))
    as_read = replace(chat, messages=paired_by_order(chat.messages))
    if as_read != chat and trial.prompt(as_read) == trial.prompt(chat):
        yield PromptFault(
            "the model cannot tell which call a tool result belongs to", Effect.MISPAIRS
        )
    yield from misplaced(printed.layout, chat, prompt)


def _missing(printed: _Printed, chat: Chat, prompt: str) -> Iterator[PromptFault]:
    """Yield a fault for the marks, numbers and names of calls that the prompt lacks."""
    calls = [call["function"] for message in chat.messages for call in calls_of(message)]
    offered = [offer for offer in chat.tools or () if "defer_loading" not in str(offer)]
    wanted = marks_in([[message.get("content") for message in chat.messages], calls])
    wanted += [mark for mark in marks_in(offered) if kind_of(mark) in printed.tool_marks]
    wanted += marks_in(list(_running_thoughts(chat.messages))[: printed.reasoned_rounds])
    lost = tuple(mark for mark in dict.fromkeys(wanted) if mark not in prompt)
    if lost:
        yield loss_of(chat, lost)
    tools_text = json.dumps(offered) if printed.tool_marks else ""
    numbers = _NUMERAL.findall(tools_text) if "Choice" in printed.tool_marks else []
    if any(number not in prompt for number in numbers):
        yield PromptFault("the numbers of an enum never reach the model", Effect.LOSES)
    if _AS_DATA.search(prompt) and _has_text_parts(chat.messages):
        yield PromptFault("a list of text parts is printed as raw data, not as its text")
    for name, count in Counter(str(function.get("name")) for function in calls).items():
        times_listed = 1 if f'"name": "{name}"' in tools_text else 0
        if prompt.count(name) < count + times_listed:
            yield PromptFault("the name of a called tool never reaches the model", Effect.LOSES)


def loss_of(chat: Chat, marks: tuple[str, ...]) -> PromptFault:
    """Return the fault of a prompt that lacks these marks, which names each kind of text once."""
    subjects = list(dict.fromkeys(in_words(chat, mark) for mark in marks))
    verb = "reaches" if len(subjects) == 1 else "reach"
    return PromptFault(f"{listed(subjects)} never {verb} the model", Effect.LOSES, marks)


def _has_text_parts(messages: Sequence[Message]) -> bool:
    """Tell whether a `text` key can only be a part's. A tool's own data may have one too."""
    for message in messages:
        content = message.get("content")
        for entry in content if isinstance(content, list) else [content]:
            if isinstance(entry, dict) and "text" in entry and "type" not in entry:
                return False
    return True


def replayed_fields(trial: Trial) -> list[str]:
    """Return the fields from which a running loop's latest reasoning reaches the prompt."""
    return [name for name in REASONING_FIELDS if "Thought-two" in trial.prompt(thinking_in(name))]


def replayed_field(trial: Trial) -> str | None:
    """Return a field of reasoning that the runtime hands on and that the bare template prints."""
    handed_on = trial.runtime.reasoning_fields
    return next((name for name in replayed_fields(trial.bare) if name in handed_on), None)


def _printed_by(trial: Trial) -> _Printed:
    """Learn from plain chats which parts of tools and of reasoning a template prints at all."""
    described = tool(**{"Field-one": {"type": "string", "description": "", "enum": ["Choice-one"]}})
    prompt = trial.prompt(replace(ASKED, tools=[described]))
    kinds = frozenset(kind_of(mark) for mark in marks_in(described) if mark in prompt)
    fields = replayed_fields(trial)
    keeps_all = any("Thought-one" in trial.prompt(thinking_in(name)) for name in fields)
    last_round_only = 1 if fields else 0
    return _Printed(
        tool_marks=kinds,
        reasoned_rounds=None if keeps_all else last_round_only,
        layout=layout_of(trial),
    )


def _running_thoughts(messages: Sequence[Message]) -> Iterator[object]:
    """Yield a loop's reasoning, latest first, unless an answer or a user's message has ended it."""

    def is_running(message: Message) -> bool:
        return message["role"] in ("tool", *SYSTEM_ROLES) or bool(message.get("tool_calls"))

    for message in takewhile(is_running, reversed(messages)):
        if message.get("tool_calls"):
            yield next(filter(None, map(message.get, REASONING_FIELDS)), None)


def _in_order(messages: Sequence[Message], own_fields: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield the pairs of marks of which the first must come before the second.

    System text may be anywhere, and so may a user's text that interrupts a round. A round's calls
    may take turns with their results.
    """
    latest: list[str] = []
    was_result = was_a_call = False
    for index, message in enumerate(messages):
        if _interrupts_a_round(messages, index):
            continue
        is_result = message["role"] == "tool"
        if message["role"] not in SYSTEM_ROLES and not (is_result and was_result):
            marks = marks_in(message.get("content"))
            first_call_mark = marks_in(calls_of(message)[:1])[:1]
            # With a field of the vendor's own, a message may hold a call and the later answer.
            if not any(message.get(field) for field in own_fields):
                marks += first_call_mark
            yield from pairwise(latest + marks)
            if marks and not (was_a_call and first_call_mark):
                latest = marks[-1:]
        was_result = is_result
        was_a_call = bool(message.get("tool_calls"))


def _interrupts_a_round(messages: Sequence[Message], index: int) -> bool:
    """Tell whether a message is one of a user's, in a row, that a result follows."""
    while index < len(messages) and messages[index]["role"] == "user":
        index += 1
        if index < len(messages) and messages[index]["role"] == "tool":
            return True
    return False
