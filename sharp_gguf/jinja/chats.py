"""Short ways to write a conversation, and the variables that a template gets for one."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sharp_gguf.lazy import lazy

Message = dict[str, Any]
BOS = "<|startoftext|>"
WEATHER_TOOL: dict[str, Any] = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": "Today's forecast, in °C",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string", "description": "The city's name"}},
            "required": ["city"],
        },
    },
}


@dataclass(frozen=True)
class Chat:
    """A conversation as a template gets it, with its tools and its kwargs."""

    messages: Sequence[Message]
    tools: Sequence[Any] | None = None
    kwargs: Mapping[str, Any] = field(default_factory=dict)

    @lazy
    def key(self) -> str:
        """Return a text that is equal for equal conversations, by which results are cached."""
        return repr((self.messages, self.tools, self.kwargs))

    def context(self, **defaults: Any) -> dict[str, Any]:
        """Return the template's variables: the usual ones, then `defaults`, then the kwargs."""
        return {
            "add_generation_prompt": True,
            "bos_token": BOS,
            "eos_token": "<|im_end|>",
            "messages": self.messages,
            "tools": self.tools,
            "documents": None,
            **defaults,
            **self.kwargs,
        }

    @classmethod
    def of(cls, request: Mapping[str, Any]) -> "Chat":
        """Read a conversation from the body of an OpenAI-style request."""
        kwargs = request.get("chat_template_kwargs", {})
        return cls(request["messages"], request.get("tools"), kwargs)

    def request(self) -> dict[str, Any]:
        """Return the conversation as the body of an OpenAI-style request."""
        body: dict[str, Any] = {"messages": list(self.messages)}
        if self.tools:
            body["tools"] = self.tools
        if self.kwargs:
            body["chat_template_kwargs"] = dict(self.kwargs)
        return body


def chat(*messages: Message, tools: Sequence[Any] | None = None, **kwargs: Any) -> Chat:
    """Make a conversation of these messages. Further keywords are the template's kwargs."""
    return Chat(list(messages), tools, kwargs)


def say(role: str, content: Any) -> Message:
    """Make a message of any role, with no other fields."""
    return {"role": role, "content": content}


def user(content: Any = "Hi") -> Message:
    """Make a user's message, by default a greeting."""
    return say("user", content)


def assistant(content: Any = "", *calls: Message, **fields: Any) -> Message:
    """Make an assistant's message. It has the field `tool_calls` only if it makes some."""
    message = say("assistant", content)
    if calls:
        message["tool_calls"] = list(calls)
    return message | fields


def call(name: str = "weather", arguments: Any = None, number: int = 1) -> Message:
    """Make a tool call, which the `result` with the same number answers."""
    if arguments is None:
        arguments = {}
    function = {"name": name, "arguments": arguments}
    return {"id": _call_id(number), "type": "function", "function": function}


def result(content: Any, name: str = "weather", number: int = 1) -> Message:
    """Make a tool's message, which answers the `call` with the same number."""
    return {**say("tool", content), "tool_call_id": _call_id(number), "name": name}


def _call_id(number: int) -> str:
    """Make an id of nine letters and digits, which some templates insist on."""
    return f"call{number:05}"


def text_part(text: str) -> Message:
    """Make a text for a message whose content is a list of parts."""
    return {"type": "text", "text": text}


def is_text_part(part: object) -> bool:
    """Tell whether an item of a message's content is a well-formed text."""
    if not isinstance(part, dict):
        return False
    return part.get("type") == "text" and isinstance(part.get("text"), str)


def with_text_arguments(message: Message, *, strings_too: bool = False) -> Message:
    """Return a message with its calls' arguments as JSON text, as the OpenAI API carries them.

    Without `strings_too`, arguments that are a string are taken to be JSON text already.
    """

    def encoded(call: Message) -> Message:
        function = call.get("function", {})
        arguments = function.get("arguments")
        if "arguments" not in function or (isinstance(arguments, str) and not strings_too):
            return call
        text = json.dumps(arguments, ensure_ascii=False)
        return {**call, "function": {**function, "arguments": text}}

    calls = message.get("tool_calls")
    if not calls:
        return message
    return {**message, "tool_calls": list(map(encoded, calls))}
