"""Conversations whose texts are unique marks, and looking for those marks in a prompt."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise, takewhile
from typing import Any

from sharp_gguf.checks.template import TemplateUnderTest
from sharp_gguf.jinja.chats import Chat, Message, assistant, call, chat, result, say
from sharp_gguf.jinja.parts import REASONING_FIELDS

QUESTION, ANSWER, FOLLOW_UP = "Question-one", "Answer-one", "Question-two"
INSTRUCTION, FIRST_PART, SECOND_PART = "Instruction-one", "Part-one", "Part-two"
RAISES = "the template raises an error"
INSTRUCTING = ("system", "developer")
_MARK = re.compile(r"[A-Z][a-z]+-[a-z0-9]+")
_AS_DATA = re.compile(rf"""text\\?["']: ?\\?["']{_MARK.pattern}""")
_NUMERAL = re.compile(r"(?<=[\[ ])703\d{5}(?=[,\]])")
_COUNT = ("one", "two", "three", "four", "five")


def tool(**fields: Message) -> Message:
    """Its marks are of the kinds `Purpose` and `Detail`. Others have `Field` and `Choice`."""
    fields = {"city": {"type": "string", "description": "Detail-one"}, **fields}
    schema = {"type": "object", "properties": fields, "required": ["city"]}
    function = {"name": "weather", "description": "Purpose-one", "parameters": schema}
    return {"type": "function", "function": function}


@lru_cache(maxsize=256)
def marked_chat(turns: str, with_tools: bool = False) -> Chat:
    """From a list such as `system, user, call with text and reasoning, result, answer`."""
    counts, messages = Counter[str](), []

    def mark(kind: str) -> str:
        counts[kind] += 1
        return f"{kind}-{_COUNT[counts[kind] - 1]}"

    for turn in turns.split(", "):
        role, *details = turn.split()
        if role == "call":
            made = call("weather", {"city": mark("Argument")}, counts["Argument"])
            thought = {"reasoning_content": mark("Thought")} if "reasoning" in details else {}
            messages.append(assistant(mark("Remark") if "text" in details else "", made, **thought))
        elif role == "result":
            messages.append(result(mark("Result"), number=counts["Argument"]))
        elif role == "answer":
            messages.append(assistant(mark("Answer")))
        else:
            kinds = {"user": "Question", "system": "Instruction", "developer": "Instruction"}
            messages.append(say(role, mark(kinds[role])))
    return chat(*messages, tools=[tool()] if with_tools or counts["Result"] else None)


def changed(plain: Chat, index: int, *gone: str, **fields: Any) -> Chat:
    """With one message given other fields, and without those in `gone`."""
    messages = list(plain.messages)
    messages[index] = {
        key: value for key, value in messages[index].items() if key not in gone
    } | fields
    return replace(plain, messages=messages)


ASKED, HISTORY, INSTRUCTED = (
    marked_chat("user"),
    marked_chat("user, answer, user"),
    marked_chat("system, user"),
)
LOOP = marked_chat("user, call, result")
_ASKING, _FIRST, _GOT, _SECOND, _ALSO = marked_chat("user, call, result, call, result").messages
_BOTH = _FIRST | {"tool_calls": _FIRST["tool_calls"] + _SECOND["tool_calls"]}
TWO_CALLS = replace(LOOP, messages=[_ASKING, _BOTH, _GOT, _ALSO])


def marks_in(value: object) -> list[str]:
    return _MARK.findall(value if isinstance(value, str) else json.dumps(value))


def numeral(count: int) -> int:
    """A mark for an enum of numbers."""
    return 70_300_000 + count


def lost_in(template: TemplateUnderTest, plain: Chat, prompt: str) -> str | None:
    """What keeps `prompt` from being the whole of `plain`, if anything does."""
    tool_marks, thoughts = _optional(template.as_sent)
    calls = [made for message in plain.messages for made in _calls(message)]
    wanted = marks_in([[message.get("content") for message in plain.messages], calls])
    wanted += [mark for mark in marks_in(plain.tools) if mark.partition("-")[0] in tool_marks]
    wanted += marks_in(list(_running_thoughts(plain.messages))[:thoughts])
    if lost := [mark for mark in dict.fromkeys(wanted) if mark not in prompt]:
        return f"the prompt lacks {', '.join(lost[:6])}"
    listed = json.dumps(plain.tools) if tool_marks else ""
    if "Choice" in tool_marks and any(number not in prompt for number in _NUMERAL.findall(listed)):
        return "the enum's numbers are lost"
    if _AS_DATA.search(prompt):
        return "the parts are printed as a data structure"
    names = Counter(str(call.get("function", call).get("name")) for call in calls)
    if any(prompt.count(name) < n + (f'"name": "{name}"' in listed) for name, n in names.items()):
        return "a call's name is lost"
    for first, second in _in_order(plain.messages):
        if prompt.index(second) < prompt.index(first):
            return f"{second} comes before {first}"
    in_turn = replace(plain, messages=list(_paired_by_order(plain.messages)))
    if in_turn != plain and template.prompt(in_turn) == template.prompt(plain):
        return "a result reads as that of another call"
    return None


def problem_with(template: TemplateUnderTest, plain: Chat) -> str | None:
    if (prompt := template.outcome(plain).text) is None:
        return RAISES
    if (key := (plain.key, prompt)) not in template.problems:
        template.problems[key] = lost_in(template, plain, prompt)
    return template.problems[key]


def survives(template: TemplateUnderTest, plain: Chat) -> bool:
    return problem_with(template, plain) is None


def thinking_in(field: str, turns: str = "user, call, result, call, result") -> Chat:
    plain = marked_chat(turns)
    calling = (index for index, message in enumerate(plain.messages) if "tool_calls" in message)
    for count, index in zip(_COUNT, calling, strict=False):
        plain = changed(plain, index, **{field: f"Thought-{count}"})
    return plain


def replayed_fields(template: TemplateUnderTest) -> list[str]:
    """Those from which a running loop's latest reasoning reaches the prompt."""
    return [
        name for name in REASONING_FIELDS if "Thought-two" in template.prompt(thinking_in(name))
    ]


@lru_cache(maxsize=8)
def _optional(template: TemplateUnderTest) -> tuple[frozenset[str], int | None]:
    """What a vendor never prints is no loss.

    These are the kinds of mark that it prints of a tool, and for how many of a running loop's last
    rounds it prints the reasoning: none, one, or None for all.
    """
    described = tool(**{"Field-one": {"type": "string", "description": "", "enum": ["Choice-one"]}})
    prompt = template.prompt(replace(ASKED, tools=[described]))
    kinds = frozenset(mark.partition("-")[0] for mark in marks_in(described) if mark in prompt)
    fields = replayed_fields(template)
    keeps_all = any("Thought-one" in template.prompt(thinking_in(name)) for name in fields)
    return kinds, None if keeps_all else min(len(fields), 1)


def _calls(message: Message) -> list[Message]:
    return [{"function": made.get("function", made)} for made in message.get("tool_calls") or ()]


def _running_thoughts(messages: Sequence[Message]) -> Iterator[object]:
    """Latest first. A loop runs until an answer or a user's message follows it."""

    def is_running(message: Message) -> bool:
        return message["role"] in ("tool", *INSTRUCTING) or bool(message.get("tool_calls"))

    for message in takewhile(is_running, reversed(messages)):
        if message.get("tool_calls"):
            yield next(filter(None, map(message.get, REASONING_FIELDS)), None)


def _in_order(messages: Sequence[Message]) -> Iterator[tuple[str, str]]:
    """System text may be anywhere, and so may a user's text that interrupts a round. A round's
    calls may take turns with their results."""
    latest: list[str] = []
    was_result = False
    for message, following in pairwise([*messages, {"role": ""}]):
        if message["role"] == "user" and following["role"] == "tool":
            continue
        is_result = message["role"] == "tool"
        if message["role"] not in INSTRUCTING and not (is_result and was_result):
            own = marks_in(message.get("content")) + marks_in(_calls(message)[:1])[:1]
            yield from pairwise(latest + own)
            latest = own[-1:] or latest
        was_result = is_result


def _paired_by_order(messages: Sequence[Message]) -> Iterator[Message]:
    """Each result with the id and the name of the call in whose place it stands."""
    calls: list[Message] = []
    count = 0
    for message in messages:
        if message["role"] == "assistant":
            calls, count = message.get("tool_calls") or [], 0
        elif message["role"] == "tool" and (count := count + 1) <= len(calls):
            ids = [made.get("id") for made in calls]
            names = [made.get("function", made).get("name") for made in calls]
            key, own = ("tool_call_id", ids) if message.get("tool_call_id") else ("name", names)
            if message.get(key) in own and message[key] != own[count - 1]:
                placed = {"tool_call_id": ids[count - 1], "name": names[count - 1]}
                message = message | {key: placed[key] for key in placed if key in message}
        yield message
