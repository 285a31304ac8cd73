"""What llama.cpp changes in a request before the template sees it."""

import json
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

from sharp_gguf.jinja.chats import Chat, Message
from sharp_gguf.jinja.dialect import in_parts

JOINS_PARTS = "joins text parts with a newline (newer builds only if the template needs it)"
RENAMES_DEVELOPER = "turns `developer` into `system`"
COPIES_REASONING = "takes reasoning from `reasoning_content` alone, and copies it to `thinking`"
SPECIAL_TOKENS = ("bos_token", "eos_token")
"""The only ones that it gives a template."""


def _developer(message: Message) -> Message:
    return {**message, "role": "system"} if message["role"] == "developer" else message


def _null(message: Message) -> Message:
    return {**message, "content": ""} if message.get("content") is None else message


def _parts(message: Message) -> Message:
    parts = message.get("content")
    if isinstance(parts, list) and all(map(is_text_part, parts)):
        return {**message, "content": "\n".join(part["text"] for part in parts)}
    return message


def _reasoning(message: Message) -> Message:
    kept = {key: value for key, value in message.items() if key not in ("thinking", "reasoning")}
    return kept | ({"thinking": kept["reasoning_content"]} if "reasoning_content" in kept else {})


REWRITES: dict[str, Callable[[Message], Message]] = {
    RENAMES_DEVELOPER: _developer,
    "turns null content into an empty string": _null,
    JOINS_PARTS: _parts,
    COPIES_REASONING: _reasoning,
}


def is_text_part(part: object) -> bool:
    return (
        isinstance(part, dict) and part.get("type") == "text" and isinstance(part.get("text"), str)
    )


def rewrites_for(template: str) -> list[str]:
    """Harmony's templates have a `developer` role of their own."""
    return [name for name in REWRITES if name != RENAMES_DEVELOPER or "<|channel|>" not in template]


def as_llama_cpp_sees(chat: Chat, rewrites: Collection[str] = REWRITES.keys()) -> Chat:
    messages = chat.messages
    for name in rewrites:
        messages = [REWRITES[name](message) for message in messages]
    return replace(chat, messages=messages)


def readings(chat: Chat, template: str, capabilities: object) -> Iterator[Chat]:
    """The ways in which builds hand `chat` to a template, given what they have found it to take."""
    lacks = (
        {name for name, has in capabilities.items() if not has}
        if isinstance(capabilities, dict)
        else set()
    )
    every = rewrites_for(template)
    for left_out in ((), (JOINS_PARTS,), (COPIES_REASONING,), (JOINS_PARTS, COPIES_REASONING)):
        seen = as_llama_cpp_sees(chat, [name for name in every if name not in left_out])
        messages = list(seen.messages)
        if "supports_system_role" in lacks:
            messages = _without_system(messages)
        if "supports_object_arguments" in lacks:
            messages = [with_text_arguments(message) for message in messages]
        if "supports_string_content" in lacks:
            messages = [in_parts(message) for message in messages]
        yield replace(seen, messages=messages)


def with_text_arguments(message: Message) -> Message:
    """As the OpenAI API carries them."""

    def spelt(call: Message) -> Message:
        function = call["function"]
        return {**call, "function": {**function, "arguments": json.dumps(function["arguments"])}}

    calls = message.get("tool_calls")
    return {**message, "tool_calls": list(map(spelt, calls))} if calls else message


def _without_system(messages: list[Message]) -> list[Message]:
    if len(messages) < 2 or messages[0]["role"] != "system":
        return messages
    first, second, *rest = messages
    return [{**second, "content": f"{first['content']}\n{second['content']}"}, *rest]
