"""Whether a prompt is the whole of a conversation of marks: every text, in its place."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, takewhile
from typing import NamedTuple

from sharp_gguf.checks.findings import RAISES, Effect, PromptFault
from sharp_gguf.checks.marks import ASKED, INSTRUCTING, MARK, calls_of, marks_in, thinking_in, tool
from sharp_gguf.checks.pairing import paired_by_order
from sharp_gguf.checks.structure import Layout, layout_of, misplaced
from sharp_gguf.checks.template import PerTemplate, Trial
from sharp_gguf.jinja.chats import Chat, Message
from sharp_gguf.jinja.parts import REASONING_FIELDS

_AS_DATA = re.compile(rf"""text\\?["']: ?\\?["']{MARK.pattern}""")
_NUMERAL = re.compile(r"(?<=[\[ ])703\d{5}(?=[,\]])")
_PROBLEMS = PerTemplate[tuple[str, str], PromptFault | None]()
"""By the conversation's key and the prompt. All runtimes and mends share them."""


class _Printed(NamedTuple):
    """What a template prints in plain chats. What a vendor never prints is no loss."""

    tool_marks: frozenset[str]
    """The kinds of mark that it prints of a tool."""
    reasoned_rounds: int | None
    """For how many of a running loop's last rounds it prints the reasoning. None is all."""
    layout: Layout


_PRINTED = PerTemplate[None, _Printed]()


def lost_in(trial: Trial, plain: Chat, prompt: str) -> PromptFault | None:
    """Return what keeps `prompt` from being the whole of `plain`, if anything does."""
    return _PROBLEMS.get(
        trial.template, (plain.key, prompt), lambda: next(_problems(trial, plain, prompt), None)
    )


def problem_with(trial: Trial, plain: Chat) -> PromptFault | None:
    """Render a conversation of marks, and return what is wrong with the outcome."""
    prompt = trial.outcome(plain).text
    return RAISES if prompt is None else lost_in(trial, plain, prompt)


def survives(trial: Trial, plain: Chat) -> bool:
    """Tell whether a conversation of marks renders with every text in its place."""
    return problem_with(trial, plain) is None


def _problems(trial: Trial, plain: Chat, prompt: str) -> Iterator[PromptFault]:
    """Yield a prompt's problems. Only the first may be taken: the others presume that it is not."""
    printed = _PRINTED.get(trial.template, None, lambda: _printed_by(trial.bare))
    yield from _missing(printed, plain, prompt)
    for first, second in _in_order(plain.messages, trial.template.own_fields):
        if prompt.index(second) < prompt.index(first):
            yield PromptFault(f"{second} comes before {first}", Effect.MOVES, moved=(second, first))
    as_read = replace(plain, messages=paired_by_order(plain.messages))
    if as_read != plain and trial.prompt(as_read) == trial.prompt(plain):
        yield PromptFault("a result reads as that of another call", Effect.MISPAIRS)
    yield from misplaced(printed.layout, plain, prompt)


def _missing(printed: _Printed, plain: Chat, prompt: str) -> Iterator[PromptFault]:
    calls = [made["function"] for message in plain.messages for made in calls_of(message)]
    offered = [offer for offer in plain.tools or () if "defer_loading" not in str(offer)]
    wanted = marks_in([[message.get("content") for message in plain.messages], calls])
    wanted += [mark for mark in marks_in(offered) if _kind_of(mark) in printed.tool_marks]
    wanted += marks_in(list(_running_thoughts(plain.messages))[: printed.reasoned_rounds])
    if lost := tuple(mark for mark in dict.fromkeys(wanted) if mark not in prompt):
        yield PromptFault(f"the prompt lacks {', '.join(lost[:6])}", Effect.LOSES, lost)
    listed = json.dumps(offered) if printed.tool_marks else ""
    numbers = _NUMERAL.findall(listed) if "Choice" in printed.tool_marks else []
    if any(number not in prompt for number in numbers):
        yield PromptFault("the enum's numbers are lost", Effect.LOSES)
    if _AS_DATA.search(prompt) and _has_text_parts(plain.messages):
        yield PromptFault("the parts are printed as a data structure")
    for name, count in Counter(str(function.get("name")) for function in calls).items():
        times_listed = 1 if f'"name": "{name}"' in listed else 0
        if prompt.count(name) < count + times_listed:
            yield PromptFault("a call's name is lost", Effect.LOSES)


def _kind_of(mark: str) -> str:
    return mark.partition("-")[0]


def _has_text_parts(messages: Sequence[Message]) -> bool:
    """Tell whether a `text` key can only be a part's. A tool's own data may have one too."""
    contents = [message.get("content") for message in messages]
    entries = (entry for body in contents for entry in (body if type(body) is list else [body]))
    return not any(
        type(entry) is dict and "text" in entry and "type" not in entry for entry in entries
    )


def replayed_fields(trial: Trial) -> list[str]:
    """Return the fields from which a running loop's latest reasoning reaches the prompt."""
    return [name for name in REASONING_FIELDS if "Thought-two" in trial.prompt(thinking_in(name))]


def replayed_field(trial: Trial) -> str | None:
    """Return a field of reasoning that the runtime hands on and that the bare template prints."""
    handed_on = trial.runtime.reasoning_fields
    return next((name for name in replayed_fields(trial.bare) if name in handed_on), None)


def _printed_by(trial: Trial) -> _Printed:
    described = tool(**{"Field-one": {"type": "string", "description": "", "enum": ["Choice-one"]}})
    prompt = trial.prompt(replace(ASKED, tools=[described]))
    kinds = frozenset(_kind_of(mark) for mark in marks_in(described) if mark in prompt)
    fields = replayed_fields(trial)
    keeps_all = any("Thought-one" in trial.prompt(thinking_in(name)) for name in fields)
    return _Printed(kinds, None if keeps_all else min(len(fields), 1), layout_of(trial))


def _running_thoughts(messages: Sequence[Message]) -> Iterator[object]:
    """Yield a loop's reasoning, latest first, unless an answer or a user's message has ended it."""

    def is_running(message: Message) -> bool:
        return message["role"] in ("tool", *INSTRUCTING) or bool(message.get("tool_calls"))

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
        if message["role"] not in INSTRUCTING and not (is_result and was_result):
            said, called = marks_in(message.get("content")), marks_in(calls_of(message)[:1])[:1]
            # With a field of the vendor's own, a message may hold a call and the later answer.
            marks = said if any(message.get(field) for field in own_fields) else said + called
            yield from pairwise(latest + marks)
            if marks and not (was_a_call and called):
                latest = marks[-1:]
        was_result, was_a_call = is_result, bool(message.get("tool_calls"))


def _interrupts_a_round(messages: Sequence[Message], index: int) -> bool:
    """Tell whether a message is one of a user's, in a row, that a result follows."""
    while index < len(messages) and messages[index]["role"] == "user":
        index += 1
        if index < len(messages) and messages[index]["role"] == "tool":
            return True
    return False
