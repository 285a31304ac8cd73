"""What llama.cpp changes in a request before the template sees it."""

import json
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from enum import Enum, auto
from functools import lru_cache
from typing import Any

from sharp_gguf.jinja.chats import Chat, Message, is_text_part, text_part, with_text_arguments
from sharp_gguf.jinja.requirements import in_parts
from sharp_gguf.runtimes.llama_parsers import COPYING_REASONING, llama_cpp_parser
from sharp_gguf.runtimes.runtime import Traits


class Rewrite(Enum):
    """What it does to each message, in words."""

    DEVELOPER = "turns `developer` into `system`"
    NULL = "turns null content into an empty string"
    PARTS = "joins text parts with a newline (newer builds only if the template needs it)"
    FIELDS = "takes reasoning from `reasoning_content` alone"
    REASONING = "copies `reasoning_content` to `thinking` (newer builds for more templates)"


class LlamaTrait(Enum):
    NEWER_BUILD = auto()
    NO_STRINGS = auto()
    NO_PARTS = auto()
    NO_SYSTEM_ROLE = auto()
    NO_OBJECT_ARGUMENTS = auto()
    CALLS_IN_JSON = auto()
    CALLS_IN_TAGS = auto()
    """A grammar for such calls leaves a parameter that is a string free."""
    HARMONY = auto()
    MINISTRAL = auto()
    GEMMA_4 = auto()
    EARLY_GEMMA_4 = auto()


_BY_PARSER = {
    "GPT-OSS": LlamaTrait.HARMONY,
    "Ministral": LlamaTrait.MINISTRAL,
    "Gemma 4": LlamaTrait.GEMMA_4,
}
_LACKING = {
    "supports_string_content": LlamaTrait.NO_STRINGS,
    "supports_typed_content": LlamaTrait.NO_PARTS,
    "supports_system_role": LlamaTrait.NO_SYSTEM_ROLE,
    "supports_object_arguments": LlamaTrait.NO_OBJECT_ARGUMENTS,
}
"""By the names under which a server reports its capabilities."""
SPECIAL_TOKENS = ("bos_token", "eos_token")
"""The only ones that it gives a template."""
_FIELDS = ("role", "content", "reasoning_content", "name", "tool_call_id", "tool_calls")


def dates(today: datetime) -> dict[str, str]:
    """It passes these to every template."""
    return {"date_string": f"{today:%d %b %Y}", "datetime": f"{today:%b %d %Y}"}


def _developer(message: Message) -> Message:
    return {**message, "role": "system"} if message["role"] == "developer" else message


def _null(message: Message) -> Message:
    return {**message, "content": ""} if message.get("content") is None else message


def _parts(message: Message) -> Message:
    parts = message.get("content")
    if isinstance(parts, list) and all(map(is_text_part, parts)):
        return {**message, "content": "\n".join(part["text"] for part in parts)}
    return message


def _known_fields(message: Message) -> Message:
    return {key: message[key] for key in _FIELDS if message.get(key) or key == "content" in message}


def _reasoning(message: Message) -> Message:
    thought = message.get("reasoning_content")
    return {**message, "thinking": thought} if thought else message


REWRITES: dict[Rewrite, Callable[[Message], Message]] = {
    Rewrite.DEVELOPER: _developer,
    Rewrite.NULL: _null,
    Rewrite.PARTS: _parts,
    Rewrite.FIELDS: _known_fields,
    Rewrite.REASONING: _reasoning,
}


def function_of(holder: Any) -> Message:
    is_typed = isinstance(holder, dict) and holder.get("type") == "function"
    return holder["function"] if is_typed and isinstance(holder.get("function"), dict) else {}


def traits_of(template: str, found: Collection[LlamaTrait] = ()) -> Traits:
    """What the server has `found` by trials, with what it reads in the source, and its rewrites."""
    traits: set[Enum] = {*found, *Rewrite}
    if (parser := llama_cpp_parser(template)) in _BY_PARSER:
        traits.add(_BY_PARSER[parser])
    if LlamaTrait.GEMMA_4 in traits and "{#- OpenAI Chat Completions:" not in template:
        traits.add(LlamaTrait.EARLY_GEMMA_4)
    is_newer = LlamaTrait.NEWER_BUILD in traits
    if "<|channel|>" in template:  # Harmony has a `developer` role, and reads `thinking`
        traits.remove(Rewrite.DEVELOPER)
    elif not (is_newer and parser in COPYING_REASONING):
        traits.remove(Rewrite.REASONING)
    if LlamaTrait.NO_STRINGS in traits or (is_newer and LlamaTrait.NO_PARTS not in traits):
        traits.remove(Rewrite.PARTS)
    return frozenset(traits)


def as_llama_cpp_sees(chat: Chat, rewrites: Collection[Rewrite] = REWRITES.keys()) -> Chat:
    messages = chat.messages
    for name in rewrites:
        messages = [REWRITES[name](message) for message in messages]
    return replace(chat, messages=messages)


def as_handed_over(chat: Chat, traits: Traits) -> Chat:
    messages = list(as_llama_cpp_sees(chat, [name for name in REWRITES if name in traits]).messages)
    if LlamaTrait.NO_SYSTEM_ROLE in traits:
        messages = _without_system(messages)
    if LlamaTrait.NO_OBJECT_ARGUMENTS in traits:
        messages = [with_text_arguments(message) for message in messages]
    if LlamaTrait.NO_STRINGS in traits and LlamaTrait.NO_PARTS not in traits:
        messages = [in_parts(message) for message in messages]
    if LlamaTrait.HARMONY in traits:
        messages = [_for_harmony(message) for message in messages]
    elif LlamaTrait.MINISTRAL in traits:
        messages = [_for_ministral(message) for message in messages]
    elif LlamaTrait.EARLY_GEMMA_4 in traits:
        messages = _for_early_gemma(messages)
    return Chat(messages, list(map(_known_tool, chat.tools or ())) or None, chat.kwargs)


def without_dropped_text(chat: Chat, traits: Traits) -> Chat:
    """Take out the text beside a call where the server drops that. If none is, return `chat`."""
    if LlamaTrait.HARMONY not in traits and LlamaTrait.EARLY_GEMMA_4 not in traits:
        return chat

    def loses_text(message: Message) -> bool:
        has_text = bool(str(message.get("content") or "").strip())
        is_dropped = LlamaTrait.EARLY_GEMMA_4 in traits or message.get("reasoning_content")
        return bool(has_text and is_dropped and message.get("tool_calls"))

    if not any(map(loses_text, chat.messages)):
        return chat
    messages = [
        message | {"content": ""} if loses_text(message) else message for message in chat.messages
    ]
    return replace(chat, messages=messages)


_traits_in_source = lru_cache(maxsize=16)(traits_of)


def withhold(chat: Chat, template: str) -> Chat:
    """Take out the texts that the server keeps from a template with this source."""
    return without_dropped_text(chat, _traits_in_source(template))


def finished(prompt: str, chat: Chat, traits: Traits) -> str:
    """It opens the model's turn where Gemma 4's template has closed it and opened none."""
    is_closed = LlamaTrait.GEMMA_4 in traits and prompt.endswith("<turn|>\n")
    opens = is_closed and chat.kwargs.get("add_generation_prompt", True)
    return f"{prompt}<|turn>model\n" if opens else prompt


def possible_traits(template: str, capabilities: object) -> Iterator[Traits]:
    """The traits that some build may find, given what a server says the template takes."""
    said = capabilities if isinstance(capabilities, dict) else {}
    traits = traits_of(template, [lack for name, lack in _LACKING.items() if not said.get(name, 1)])
    by_build = Rewrite.PARTS, Rewrite.REASONING
    for left_out in ((), by_build[:1], by_build[1:], by_build):
        yield (traits | {Rewrite.REASONING}).difference(left_out)


def _known_tool(tool: Any) -> Any:
    if not (given := function_of(tool)):
        return tool
    usual = {"name": "", "description": "", "parameters": {}}
    return {"type": "function", "function": {key: given.get(key, usual[key]) for key in usual}}


def _without_system(messages: list[Message]) -> list[Message]:
    if not messages or messages[0]["role"] != "system":
        return messages
    first, *rest = messages
    joined = [
        {**message, "content": f"{first['content']}\n{message['content']}"} for message in rest[:1]
    ]
    return joined + rest[1:]


def _for_harmony(message: Message) -> Message:
    both = message.get("tool_calls") and message.get("reasoning_content")
    return {key: value for key, value in message.items() if not (both and key == "content")}


def _for_ministral(message: Message) -> Message:
    if message["role"] not in ("system", "assistant"):
        return message
    kept = dict(in_parts(message))
    thought = kept.pop("reasoning_content", None)
    thoughts = [{"type": "thinking", "thinking": thought}] if thought else []
    return {**kept, "content": thoughts + (kept["content"] or [text_part("")])}


def _for_early_gemma(messages: list[Message]) -> list[Message]:
    """A call, its results and the answer become one turn, and the text beside the call is gone."""
    made: list[Message] = []
    turn: Message | None = None
    for message in messages:
        if turn is not None and message["role"] == "tool":
            names = [call["function"]["name"] for call in turn["tool_calls"]]
            answers, response = turn.setdefault("tool_responses", []), message["content"]
            with suppress(ValueError, TypeError, RecursionError):
                response = json.loads(response)
            answers.append({"name": [*names[len(answers) :], ""][0], "response": response})
        elif message.get("tool_calls"):
            kept = ("role", "tool_calls", "reasoning_content")
            made.append(turn := {key: message[key] for key in kept if key in message})
        elif turn is not None and message["role"] == "assistant" and message["content"]:
            turn["content"], turn = message["content"], None
        else:
            made.append(message)
            turn = None
    return made
