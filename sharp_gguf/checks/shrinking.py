"""From a user's request to the smallest one, made of marks alone, that fails in the same way."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from sharp_gguf.checks.marks import INSTRUCTING, numeral
from sharp_gguf.checks.rules.attachments import part_of
from sharp_gguf.jinja.chats import Chat, Message
from sharp_gguf.jinja.parts import REASONING_FIELDS, TEXTS, is_attachment

Item = TypeVar("Item")
_STEERING = re.compile(
    r"(</?think>|</?tool_response>|<\|[\w:]{1,30}\|>|<__media__>|/(?:no_)?think\b)"
)
"""What a template may look for in a text. It stays."""
_TELLING_NAMES = ("description", "items", "type", "properties", "required")
_UNMARKED = "text"
"""It stands for a text that a template may leave out."""
_A_SWITCH = re.compile(r"[a-z_-]{1,20}")
_MOST_TRIALS = 150


class _Marker:
    def __init__(self) -> None:
        self._numbers = itertools.count(1)

    def mark(self, kind: str) -> str:
        return f"{kind}-{next(self._numbers):05}"

    def text(self, text: str, has_inline_reasoning: bool = False) -> str:
        thought, tag, answer = (
            text.rpartition("</think>") if has_inline_reasoning else ("", "", text)
        )
        pieces = enumerate(_STEERING.split(answer, 8))
        said = (
            piece if odd % 2 or not piece.strip() else self.mark("Text") for odd, piece in pieces
        )
        return (
            ("<think>" if "<think>" in thought else "")
            + _UNMARKED * bool(thought)
            + tag
            + "".join(said)
        )

    def data(self, value: Any, keeps_keys: bool = False) -> Any:
        """A number or a key may be as private as a text."""
        if isinstance(value, dict):
            return {
                key if keeps_keys or key in _TELLING_NAMES else f"key{number}": self.data(held)
                for number, (key, held) in enumerate(value.items(), 1)
            }
        if isinstance(value, list):
            return [self.data(item) for item in value]
        return self.mark("Value") if isinstance(value, str) and value.strip() else _blanked(value)

    def message(self, given: Message) -> Message:
        thoughts = [name for name in REASONING_FIELDS if given.get(name)]
        marked = given | dict.fromkeys(thoughts, self.mark("Thought") if thoughts else "")

        def text(said: str) -> str:
            is_inline = not thoughts or said.lstrip().startswith("<think>")
            return self.text(said, given["role"] == "assistant" and is_inline)

        def part(given_part: Any) -> Any:
            kind = given_part.get("type") if isinstance(given_part, dict) else None
            if kind in TEXTS and isinstance(given_part.get("text"), str):
                return {"type": kind, "text": text(given_part["text"])}
            if is_attachment(given_part):
                return part_of(str(kind))
            if kind == "tool_reference":  # it names a tool
                return _blanked(given_part) | {"type": kind, "name": given_part.get("name")}
            if isinstance(kind, str) and (given["role"] != "tool" or kind in given_part):
                return _blanked(given_part) | {"type": kind}
            is_named = isinstance(kind, str) and _A_SWITCH.fullmatch(kind)
            return self.data(given_part) | {"type": kind} if is_named else self.data(given_part)

        if isinstance(content := given.get("content"), list):
            marked["content"] = list(map(part, content))
        elif content:
            marked["content"] = text(content) if isinstance(content, str) else self.data(content)
        if calls := given.get("tool_calls"):
            marked["tool_calls"] = list(map(self._call, calls))
        known = ["role", "content", "tool_calls", "tool_call_id", *REASONING_FIELDS]
        known += ["name"] if given["role"] == "tool" else []
        return {key: value if key in known else _blanked(value) for key, value in marked.items()}

    def _call(self, made: Message) -> Message:
        if "function" in made:
            return made | {"function": self._call(made["function"])}
        return (
            made | {"arguments": self.data(made["arguments"], True)}
            if "arguments" in made
            else made
        )

    def tool(self, given: Any) -> Any:
        if not isinstance(given, dict):
            return _blanked(given)
        if "function" in given:
            return given | {"function": self.tool(given["function"])}
        marked = given | ({"description": self.mark("Purpose")} if given.get("description") else {})
        return marked | {key: self._schema(given[key], 0) for key in given.keys() & {"parameters"}}

    def _choice(self, given: Any) -> Any:
        if type(given) is int:
            return numeral(next(self._numbers))
        return self.mark("Choice") if isinstance(given, str) else given

    def _schema(self, given: Any, depth: int) -> Any:
        if not isinstance(given, dict):
            return (
                [self._schema(item, depth) for item in given] if isinstance(given, list) else given
            )
        texts = given.keys() & {"description", "title", "default", "examples", "enum", "const"}
        marked = {key: _blanked(value) if key in texts else value for key, value in given.items()}
        if depth == 1 and given.get("description"):
            marked["description"] = self.mark("Detail")
        if depth in (1, 3) and isinstance(choices := given.get("enum"), list):
            marked["enum"] = list(map(self._choice, choices))
        for key in given.keys() & {"items", "anyOf", "oneOf", "allOf", "additionalProperties"}:
            marked[key] = self._schema(given[key], depth + 2)
        for key in ("$defs", "definitions", "properties"):
            if isinstance(held := given.get(key), dict):
                marked[key] = {
                    name: self._schema(value, depth + 1 + (key != "properties"))
                    for name, value in held.items()
                }
        if isinstance(fields := marked.get("properties"), dict):
            names = {
                name: name if name in _TELLING_NAMES else self.mark("Field") for name in fields
            }
            marked["properties"] = {names[name]: value for name, value in fields.items()}
            if isinstance(required := given.get("required"), list):
                marked["required"] = [names[name] for name in names if name in required]
        return marked


def _blanked(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _blanked(held) for key, held in value.items()}
    if isinstance(value, list):
        return [_blanked(item) for item in value]
    if type(value) in (int, float):
        return type(value)(7.5) if value else value
    return _UNMARKED if isinstance(value, str) and value else value


def marked(plain: Chat) -> Chat:
    """The names of its tools and their arguments, its ids, and kwargs of one word stay."""
    marker = _Marker()
    tools = plain.tools and list(map(marker.tool, plain.tools))
    kwargs = {
        key: value if _A_SWITCH.fullmatch(str(value)) or type(value) is int else _blanked(value)
        for key, value in plain.kwargs.items()
    }
    return Chat(list(map(marker.message, plain.messages)), tools, kwargs)


def shrunk(plain: Chat, fails: Callable[[Chat], bool]) -> Chat:
    """No two roles come to meet that did not meet before: that could be another fault."""
    meetings, trials = _meetings(plain.messages), itertools.count()

    def still(smaller: Chat) -> bool:
        is_alike = smaller.messages and _meetings(smaller.messages) <= meetings
        return bool(is_alike) and next(trials) < _MOST_TRIALS and fails(smaller)

    def having(rounds: Sequence[list[Message]]) -> Chat:
        return replace(plain, messages=[message for turns in rounds for message in turns])

    plain = having(_least(_rounds(plain.messages), lambda rounds: still(having(rounds))))
    for key in list(plain.kwargs):
        fewer = replace(
            plain, kwargs={name: value for name, value in plain.kwargs.items() if name != key}
        )
        plain = fewer if still(fewer) else plain
    tools = _least(list(plain.tools or ()), lambda some: still(replace(plain, tools=some or None)))
    plain = replace(plain, tools=tools or None)
    while smaller := next(filter(still, _with_less_inside(plain)), None):
        plain = smaller
    return plain


def _least(items: list[Item], suffice: Callable[[list[Item]], bool]) -> list[Item]:
    """Leave out ever shorter stretches, from the end."""
    span = len(items)
    while span:
        end = len(items)
        while end > 0:
            fewer = items[: max(end - span, 0)] + items[end:]
            items, end = (
                (fewer, end - span) if suffice(fewer) else (items, end - (span if span > 4 else 1))
            )
        span = span - 1 if span <= 4 else max(span // 2, 4)
    return items


def _rounds(messages: Sequence[Message]) -> list[list[Message]]:
    """A call and its results stay or go together."""
    rounds: list[list[Message]] = []
    for message in messages:
        if message["role"] != "tool" or not rounds:
            rounds.append([])
        rounds[-1].append(message)
    return rounds


def _meetings(messages: Sequence[Message]) -> set[tuple[str, str]]:
    kinds = ["call" if message.get("tool_calls") else message["role"] for message in messages]
    usual = {("", "user"), ("user", ""), ("tool", ""), *((role, "user") for role in INSTRUCTING)}
    usual |= {("user", "assistant"), ("assistant", "user")}
    return set(itertools.pairwise(["", *kinds, ""])) - usual


def _with_less_inside(plain: Chat) -> Iterator[Chat]:
    """Without reasoning, with one call fewer, or with half of a tool's parameters."""
    unreasoned = [
        {key: value for key, value in message.items() if key not in REASONING_FIELDS}
        for message in plain.messages
    ]
    if unreasoned != plain.messages:
        yield replace(plain, messages=unreasoned)
    for index, message in enumerate(plain.messages):
        calls = message.get("tool_calls") or []
        for gone in calls if len(calls) > 1 else ():
            messages = list(plain.messages)
            messages[index] = message | {"tool_calls": [call for call in calls if call is not gone]}
            yield replace(
                plain,
                messages=[
                    message
                    for message in messages
                    if message.get("tool_call_id", 0) != gone.get("id")
                ],
            )
    for index, tool in enumerate(tools := list(plain.tools or ())):
        function = tool.get("function") if isinstance(tool, dict) else None
        schema = function.get("parameters") if isinstance(function, dict) else None
        fields = schema.get("properties") if isinstance(schema, dict) else None
        if isinstance(function, dict) and isinstance(schema, dict) and isinstance(fields, dict):
            names = list(fields)
            for kept in (names[: len(names) // 2], names[len(names) // 2 :]) if names[1:] else ():
                less = schema | {"properties": {name: fields[name] for name in kept}}
                if isinstance(required := less.get("required"), list):
                    less["required"] = [name for name in required if name in kept]
                if "$ref" not in str(less["properties"]):
                    less.pop("$defs", None)
                fewer = tool | {"function": function | {"parameters": less}}
                yield replace(plain, tools=[*tools[:index], fewer, *tools[index + 1 :]])
