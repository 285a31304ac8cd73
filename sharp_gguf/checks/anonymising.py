"""This module replaces every private text of a user's request with a mark, such as `Text-00013`.

The result has the request's shape, so it meets the same faults and can be shown to anyone.
"""

import itertools
import re
from typing import Any

from sharp_gguf.checks.marks import numeral
from sharp_gguf.checks.rules.attachments import part_of
from sharp_gguf.jinja.chats import Chat, Message
from sharp_gguf.jinja.parts import REASONING_FIELDS, TEXTS, is_attachment

_STEERING_TAG = re.compile(
    r"(</?think>|</?tool_response>|<\|[\w:]{1,30}\|>|<__media__>|/(?:no_)?think\b)"
)
"""A template may look for these tags in a text, so they stay."""
_MOST_STEERING_TAGS = 8
_KEYWORD_NAMES = ("description", "items", "type", "properties", "required")
"""A template may take a field with one of these names for a schema's keyword, so they stay."""
_MESSAGE_FIELDS = ("role", "content", "tool_calls", "tool_call_id", *REASONING_FIELDS)
_SCHEMA_TEXTS = ("description", "title", "default", "examples", "enum", "const")
_SUBSCHEMAS = ("items", "anyOf", "oneOf", "allOf", "additionalProperties")
_PARAMETER_DEPTH = 1
_ALTERNATIVE_DEPTH = 3
"""A parameter's items and alternatives lie at this depth, and its own fields one above."""
_UNMARKED = "text"
"""This stands for a text that a template may leave out."""
_ONE_WORD = re.compile(r"[a-z_-]{1,20}")


def marked(chat: Chat) -> Chat:
    """Return the conversation with a mark in place of each text.

    The names of its tools and their arguments, its ids, and kwargs of one word stay.
    """
    anonymiser = _Anonymiser()
    tools = chat.tools
    if tools:
        tools = [anonymiser.tool(tool) for tool in tools]
    messages = [anonymiser.message(message) for message in chat.messages]
    kwargs = dict(chat.kwargs)
    for key, value in chat.kwargs.items():
        if type(value) is not int and not _ONE_WORD.fullmatch(str(value)):
            kwargs[key] = _blanked(value)
    return Chat(messages, tools, kwargs)


class _Anonymiser:
    """An anonymiser numbers the marks of one conversation, so that no two are the same."""

    def __init__(self) -> None:
        self._numbers = itertools.count(1)

    def _mark(self, kind: str) -> str:
        return f"{kind}-{next(self._numbers):05}"

    def message(self, message: Message) -> Message:
        """Mark a message's reasoning, content and calls, and blank any unusual field."""
        known_fields = list(_MESSAGE_FIELDS)
        if message["role"] == "tool":
            known_fields.append("name")
        anonymous = {
            key: value if key in known_fields else _blanked(value) for key, value in message.items()
        }
        reasoning_fields = [name for name in REASONING_FIELDS if message.get(name)]
        if reasoning_fields:
            anonymous |= dict.fromkeys(reasoning_fields, self._mark("Thought"))
        content = message.get("content")
        if isinstance(content, list):
            anonymous["content"] = [self._part(part, message) for part in content]
        elif content and isinstance(content, str):
            anonymous["content"] = self._text(content, message)
        elif content:
            anonymous["content"] = self._data(content)
        if message.get("tool_calls"):
            anonymous["tool_calls"] = [self._call(call) for call in message["tool_calls"]]
        return anonymous

    def _text(self, text: str, message: Message) -> str:
        """Mark a text of `message`. Inline reasoning gets no mark, since it may be dropped."""
        pieces = []
        if _may_hold_reasoning(text, message):
            reasoning, closing_tag, text = text.rpartition("</think>")
            if "<think>" in reasoning:
                pieces.append("<think>")
            if reasoning:
                pieces.append(_UNMARKED)
            pieces.append(closing_tag)
        for index, piece in enumerate(_STEERING_TAG.split(text, _MOST_STEERING_TAGS)):
            is_a_tag = index % 2 == 1
            pieces.append(piece if is_a_tag or not piece.strip() else self._mark("Text"))
        return "".join(pieces)

    def _part(self, part: Any, message: Message) -> Any:
        """Mark one entry of a content that is a list. A tool may send its own data as a list."""
        kind = part.get("type") if isinstance(part, dict) else None
        if kind in TEXTS and isinstance(part.get("text"), str):
            return {"type": kind, "text": self._text(part["text"], message)}
        if is_attachment(part):
            return part_of(str(kind))
        if not isinstance(kind, str):
            return self._data(part)
        if kind == "tool_reference":  # it names a tool
            return _blanked(part) | {"type": kind, "name": part.get("name")}
        if message["role"] != "tool" or kind in part:
            return _blanked(part) | {"type": kind}
        if _ONE_WORD.fullmatch(kind):
            return self._data(part) | {"type": kind}
        return self._data(part)

    def _data(self, value: Any, *, keeps_keys: bool = False) -> Any:
        """Mark any JSON value. A number or a key may be as private as a text."""
        if isinstance(value, dict):
            anonymous = {}
            for number, (key, inner) in enumerate(value.items(), 1):
                new_key = key if keeps_keys or key in _KEYWORD_NAMES else f"key{number}"
                anonymous[new_key] = self._data(inner)
            return anonymous
        if isinstance(value, list):
            return [self._data(item) for item in value]
        if isinstance(value, str) and value.strip():
            return self._mark("Value")
        return _blanked(value)

    def _call(self, call: Message) -> Message:
        if "function" in call:
            return call | {"function": self._call(call["function"])}
        if "arguments" in call:
            return call | {"arguments": self._data(call["arguments"], keeps_keys=True)}
        return call

    def tool(self, tool: Any) -> Any:
        """Mark a tool's description and schema, whether it is wrapped in `function` or not."""
        if not isinstance(tool, dict):
            return _blanked(tool)
        if "function" in tool:
            return tool | {"function": self.tool(tool["function"])}
        anonymous = dict(tool)
        if tool.get("description"):
            anonymous["description"] = self._mark("Purpose")
        if "parameters" in tool:
            anonymous["parameters"] = self._schema(tool["parameters"], depth=0)
        return anonymous

    def _schema(self, schema: Any, depth: int) -> Any:
        """Mark a JSON Schema. Deeper texts are only blanked, since a template may omit them."""
        if isinstance(schema, list):
            return [self._schema(item, depth) for item in schema]
        if not isinstance(schema, dict):
            return schema
        anonymous = {
            key: _blanked(value) if key in _SCHEMA_TEXTS else value for key, value in schema.items()
        }
        if depth == _PARAMETER_DEPTH and schema.get("description"):
            anonymous["description"] = self._mark("Detail")
        if depth in (_PARAMETER_DEPTH, _ALTERNATIVE_DEPTH) and isinstance(schema.get("enum"), list):
            anonymous["enum"] = [self._enum_value(value) for value in schema["enum"]]
        anonymous |= self._inner_schemas(schema, depth)
        return self._with_marked_field_names(anonymous)

    def _inner_schemas(self, schema: Message, depth: int) -> Message:
        """Return those keys of a schema that hold further schemas, with these marked."""
        inner = {key: self._schema(schema[key], depth + 2) for key in _SUBSCHEMAS if key in schema}
        for key, levels in (("$defs", 2), ("definitions", 2), ("properties", 1)):
            by_name = schema.get(key)
            if isinstance(by_name, dict):
                inner[key] = {name: self._schema(by_name[name], depth + levels) for name in by_name}
        return inner

    def _with_marked_field_names(self, schema: Message) -> Message:
        """Rename a schema's fields to marks, in its `required` list too."""
        fields = schema.get("properties")
        if not isinstance(fields, dict):
            return schema
        marks = {name: name if name in _KEYWORD_NAMES else self._mark("Field") for name in fields}
        renamed = schema | {"properties": {marks[name]: field for name, field in fields.items()}}
        if isinstance(schema.get("required"), list):
            renamed["required"] = [marks[name] for name in fields if name in schema["required"]]
        return renamed

    def _enum_value(self, value: Any) -> Any:
        """Mark one choice of an enum. A number stays a number, and null stays null."""
        if type(value) is int:
            return numeral(next(self._numbers))
        if isinstance(value, str):
            return self._mark("Choice")
        return value


def _may_hold_reasoning(text: str, message: Message) -> bool:
    """Tell whether a `</think>` in this text would end reasoning, and not be a mere mention."""
    if message["role"] != "assistant":
        return False
    has_a_reasoning_field = any(message.get(name) for name in REASONING_FIELDS)
    return not has_a_reasoning_field or text.lstrip().startswith("<think>")


def _blanked(value: Any) -> Any:
    """Replace each text and number in a JSON value with one that is no mark, and keep its keys."""
    if isinstance(value, dict):
        return {key: _blanked(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_blanked(item) for item in value]
    if value and type(value) in (int, float):
        return type(value)(7.5)
    if value and isinstance(value, str):
        return _UNMARKED
    return value
