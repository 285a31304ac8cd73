"""Whether a prompt is the whole of a conversation of marks: every text, in its place."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, takewhile

from sharp_gguf.checks.findings import RAISES, Effect, Problem
from sharp_gguf.checks.marks import ASKED, INSTRUCTING, MARK, calls_of, marks_in, thinking_in, tool
from sharp_gguf.checks.structure import Layout, layout_of, misplaced
from sharp_gguf.checks.template import PerTemplate, Trial
from sharp_gguf.jinja.chats import Chat, Message
from sharp_gguf.jinja.parts import REASONING_FIELDS

_AS_DATA = re.compile(rf"""text\\?["']: ?\\?["']{MARK.pattern}""")
_NUMERAL = re.compile(r"(?<=[\[ ])703\d{5}(?=[,\]])")
_PROBLEMS = PerTemplate[tuple[str, str], Problem | None]()
"""By the conversation's key and the prompt. All runtimes and mends share them."""
_LEARNT = PerTemplate[None, tuple[frozenset[str], int | None, Layout]]()


def lost_in(trial: Trial, plain: Chat, prompt: str) -> Problem | None:
    """What keeps `prompt` from being the whole of `plain`, if anything does."""
    return _PROBLEMS.get(
        trial.template, (plain.key, prompt), lambda: next(_problems(trial, plain, prompt), None)
    )


def problem_with(trial: Trial, plain: Chat) -> Problem | None:
    prompt = trial.outcome(plain).text
    return RAISES if prompt is None else lost_in(trial, plain, prompt)


def survives(trial: Trial, plain: Chat) -> bool:
    return problem_with(trial, plain) is None


def _problems(trial: Trial, plain: Chat, prompt: str) -> Iterator[Problem]:
    """Each is looked for only if there is none before it."""
    tool_marks, thoughts, layout = _LEARNT.get(
        trial.template, None, lambda: (*_optional(trial.bare), layout_of(trial.bare))
    )
    calls = [made["function"] for message in plain.messages for made in calls_of(message)]
    offered = [offer for offer in plain.tools or () if "defer_loading" not in str(offer)]
    wanted = marks_in([[message.get("content") for message in plain.messages], calls])
    wanted += [mark for mark in marks_in(offered) if mark.partition("-")[0] in tool_marks]
    wanted += marks_in(list(_running_thoughts(plain.messages))[:thoughts])
    if lost := tuple(mark for mark in dict.fromkeys(wanted) if mark not in prompt):
        yield Problem(f"the prompt lacks {', '.join(lost[:6])}", Effect.LOSES, lost)
    listed = json.dumps(offered) if tool_marks else ""
    if "Choice" in tool_marks and any(number not in prompt for number in _NUMERAL.findall(listed)):
        yield Problem("the enum's numbers are lost", Effect.LOSES)
    if _AS_DATA.search(prompt) and _has_text_parts(plain.messages):
        yield Problem("the parts are printed as a data structure")
    names = Counter(str(function.get("name")) for function in calls)
    if any(prompt.count(name) < n + (f'"name": "{name}"' in listed) for name, n in names.items()):
        yield Problem("a call's name is lost", Effect.LOSES)
    for first, second in _in_order(plain.messages, trial.template.own_fields):
        if prompt.index(second) < prompt.index(first):
            yield Problem(f"{second} comes before {first}", Effect.MOVES)
    in_turn = replace(plain, messages=list(_paired_by_order(plain.messages)))
    if in_turn != plain and trial.prompt(in_turn) == trial.prompt(plain):
        yield Problem("a result reads as that of another call", Effect.MISPAIRS)
    yield from misplaced(layout, plain, prompt)


def _has_text_parts(messages: Sequence[Message]) -> bool:
    """A runtime may make such parts of a string. A tool's own data may have a `text` too."""
    contents = [message.get("content") for message in messages]
    entries = (entry for body in contents for entry in (body if type(body) is list else [body]))
    return not any(
        type(entry) is dict and "text" in entry and "type" not in entry for entry in entries
    )


def replayed_fields(trial: Trial) -> list[str]:
    """Those from which a running loop's latest reasoning reaches the prompt."""
    return [name for name in REASONING_FIELDS if "Thought-two" in trial.prompt(thinking_in(name))]


def _optional(trial: Trial) -> tuple[frozenset[str], int | None]:
    """What a vendor never prints is no loss.

    These are the kinds of mark that it prints of a tool, and for how many of a running loop's last
    rounds it prints the reasoning: none, one, or None for all.
    """
    described = tool(**{"Field-one": {"type": "string", "description": "", "enum": ["Choice-one"]}})
    prompt = trial.prompt(replace(ASKED, tools=[described]))
    kinds = frozenset(mark.partition("-")[0] for mark in marks_in(described) if mark in prompt)
    fields = replayed_fields(trial)
    keeps_all = any("Thought-one" in trial.prompt(thinking_in(name)) for name in fields)
    return kinds, None if keeps_all else min(len(fields), 1)


def _running_thoughts(messages: Sequence[Message]) -> Iterator[object]:
    """Latest first. A loop runs until an answer or a user's message follows it."""

    def is_running(message: Message) -> bool:
        return message["role"] in ("tool", *INSTRUCTING) or bool(message.get("tool_calls"))

    for message in takewhile(is_running, reversed(messages)):
        if message.get("tool_calls"):
            yield next(filter(None, map(message.get, REASONING_FIELDS)), None)


def _in_order(messages: Sequence[Message], own_fields: Sequence[str]) -> Iterator[tuple[str, str]]:
    """System text may be anywhere, and so may a user's text that interrupts a round. A round's
    calls may take turns with their results."""
    latest: list[str] = []
    was_result = was_a_call = False
    for message, following in pairwise([*messages, {"role": ""}]):
        if message["role"] == "user" and following["role"] == "tool":
            continue
        is_result = message["role"] == "tool"
        if message["role"] not in INSTRUCTING and not (is_result and was_result):
            said, called = marks_in(message.get("content")), marks_in(calls_of(message)[:1])[:1]
            # With a field of the vendor's own, a message may hold a call and the later answer.
            own = said if any(message.get(field) for field in own_fields) else said + called
            yield from pairwise(latest + own)
            latest = latest if was_a_call and called else own[-1:] or latest
        was_result, was_a_call = is_result, bool(message.get("tool_calls"))


def _paired_by_order(messages: Sequence[Message]) -> Iterator[Message]:
    """Each result with the id and the name of the call in whose place it stands."""
    waiting: list[Message] = []
    answered = {message.get("tool_call_id") for message in messages}
    was_a_call = False
    for message in messages:
        if message["role"] == "assistant":  # calls may be spread, and a result may come late
            waiting = [made for made in waiting if was_a_call or made["id"] in answered - {None}]
            waiting += calls_of(message)
        elif message["role"] == "tool" and waiting:
            ids = [made["id"] for made in waiting]
            names = [made["function"].get("name") for made in waiting]
            key, own = ("tool_call_id", ids) if message.get("tool_call_id") else ("name", names)
            if message.get(key) in own and message[key] != own[0]:
                placed = {"tool_call_id": ids[0], "name": names[0]}
                message = message | {key: placed[key] for key in placed if key in message}
            del waiting[0]
        was_a_call = bool(message.get("tool_calls"))
        yield message
