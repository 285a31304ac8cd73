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
    messages: Sequence[Message]
    tools: Sequence[Any] | None = None
    kwargs: Mapping[str, Any] = field(default_factory=dict)

    @lazy
    def key(self) -> str:
        """Equal for conversations that are the same."""
        return repr((self.messages, self.tools, self.kwargs))

    def context(self, **defaults: Any) -> dict[str, Any]:
        """The template's variables: transformers' own, then `defaults`, then the chat's kwargs."""
        usual = {"add_generation_prompt": True, "bos_token": BOS, "eos_token": "<|im_end|>"}
        given = {"messages": self.messages, "tools": self.tools, "documents": None}
        return {**usual, **given, **defaults, **self.kwargs}

    @classmethod
    def of(cls, request: Mapping[str, Any]) -> "Chat":
        """From what `request` gives."""
        return cls(
            request["messages"], request.get("tools"), request.get("chat_template_kwargs", {})
        )

    def request(self) -> dict[str, Any]:
        """As the body of an OpenAI-style request."""
        optional = {"tools": self.tools, "chat_template_kwargs": dict(self.kwargs)}
        return {"messages": list(self.messages)} | {k: v for k, v in optional.items() if v}


def chat(*messages: Message, tools: Sequence[Any] | None = None, **kwargs: Any) -> Chat:
    return Chat(list(messages), tools, kwargs)


def say(role: str, content: Any) -> Message:
    return {"role": role, "content": content}


def user(content: Any = "Hi") -> Message:
    return say("user", content)


def assistant(content: Any = "", *calls: Message, **fields: Any) -> Message:
    made = {"tool_calls": list(calls)} if calls else {}
    return {**say("assistant", content), **made, **fields}


def call(name: str = "weather", arguments: Any = None, number: int = 1) -> Message:
    """Its id has nine letters and digits, which some templates insist on."""
    given = {} if arguments is None else arguments
    function = {"name": name, "arguments": given}
    return {"id": f"call{number:05}", "type": "function", "function": function}


def result(content: Any, name: str = "weather", number: int = 1) -> Message:
    return {**say("tool", content), "tool_call_id": f"call{number:05}", "name": name}


def text_part(text: str) -> Message:
    return {"type": "text", "text": text}


def with_text_arguments(message: Message, strings_too: bool = False) -> Message:
    """As the OpenAI API carries them. Without `strings_too`, a string is taken for that already."""

    def spelt(call: Message) -> Message:
        function = call.get("function", {})
        arguments = function.get("arguments")
        if "arguments" not in function or (isinstance(arguments, str) and not strings_too):
            return call
        text = json.dumps(arguments, ensure_ascii=False)
        return {**call, "function": {**function, "arguments": text}}

    calls = message.get("tool_calls")
    return {**message, "tool_calls": list(map(spelt, calls))} if calls else message


def is_text_part(part: object) -> bool:
    return (
        isinstance(part, dict) and part.get("type") == "text" and isinstance(part.get("text"), str)
    )
