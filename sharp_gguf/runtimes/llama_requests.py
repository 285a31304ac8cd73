"""What llama.cpp changes in a request before the template sees it."""

from collections.abc import Callable, Collection
from dataclasses import replace

from sharp_gguf.jinja.chats import Chat, Message

JOINS_PARTS = "joins text parts with a newline (newer builds only if the template needs it)"
RENAMES_DEVELOPER = "turns `developer` into `system`"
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
    "takes reasoning from `reasoning_content` alone, and copies it to `thinking`": _reasoning,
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
