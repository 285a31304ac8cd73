"""What llama.cpp changes in a request before the template sees it."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

from sharp_gguf.jinja.chats import Chat, Message, is_text_part, text_part, with_text_arguments
from sharp_gguf.jinja.requirements import in_parts
from sharp_gguf.runtimes.llama_parsers import COPYING_REASONING, llama_cpp_parser

JOINS_PARTS = "joins text parts with a newline (newer builds only if the template needs it)"
RENAMES_DEVELOPER = "turns `developer` into `system`"
COPIES_REASONING = "copies `reasoning_content` to `thinking` (newer builds for more templates)"
DROPS_FIELDS = "takes reasoning from `reasoning_content` alone"
KEEPS_PARTS, NEWER = "keeps lists of parts", "a newer build"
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


REWRITES: dict[str, Callable[[Message], Message]] = {
    RENAMES_DEVELOPER: _developer,
    "turns null content into an empty string": _null,
    JOINS_PARTS: _parts,
    DROPS_FIELDS: _known_fields,
    COPIES_REASONING: _reasoning,
}


def function_of(holder: Any) -> Message:
    is_typed = isinstance(holder, dict) and holder.get("type") == "function"
    return holder["function"] if is_typed and isinstance(holder.get("function"), dict) else {}


def traits_of(
    template: str, capabilities: Mapping[str, object], more: Collection[str] = ()
) -> frozenset[str]:
    """What the server makes of a template: its parser, and the capabilities that it lacks."""
    traits = {f"lacks {name}" for name, has in capabilities.items() if not has} | {*more}
    traits.add(parser := llama_cpp_parser(template))
    if parser == "Gemma 4" and "{#- OpenAI Chat Completions:" not in template:
        traits.add("early Gemma 4")
    # Harmony's templates have a `developer` role of their own, and read `thinking`.
    left_out = {RENAMES_DEVELOPER if "<|channel|>" in template else COPIES_REASONING}
    if NEWER in traits and parser in COPYING_REASONING:
        left_out.discard(COPIES_REASONING)
    if "lacks supports_string_content" in traits or KEEPS_PARTS in traits:
        left_out.add(JOINS_PARTS)
    return frozenset(traits | REWRITES.keys() - left_out)


def as_llama_cpp_sees(chat: Chat, rewrites: Collection[str] = REWRITES.keys()) -> Chat:
    messages = chat.messages
    for name in rewrites:
        messages = [REWRITES[name](message) for message in messages]
    return replace(chat, messages=messages)


def as_handed_over(chat: Chat, traits: frozenset[str]) -> Chat:
    messages = list(as_llama_cpp_sees(chat, [name for name in REWRITES if name in traits]).messages)
    if "lacks supports_system_role" in traits:
        messages = _without_system(messages)
    if "lacks supports_object_arguments" in traits:
        messages = [with_text_arguments(message) for message in messages]
    if "lacks supports_string_content" in traits and "lacks supports_typed_content" not in traits:
        messages = [in_parts(message) for message in messages]
    if "GPT-OSS" in traits:
        messages = [_for_harmony(message) for message in messages]
    elif "Ministral" in traits:
        messages = [_for_ministral(message) for message in messages]
    elif "early Gemma 4" in traits:
        messages = _for_early_gemma(messages)
    return Chat(messages, list(map(_known_tool, chat.tools or ())) or None, chat.kwargs)


def finished(prompt: str, chat: Chat, traits: frozenset[str]) -> str:
    """It opens the model's turn where Gemma 4's template has closed it and opened none."""
    is_closed = "Gemma 4" in traits and prompt.endswith("<turn|>\n")
    opens = is_closed and chat.kwargs.get("add_generation_prompt", True)
    return f"{prompt}<|turn>model\n" if opens else prompt


def readings(template: str, capabilities: object) -> Iterator[frozenset[str]]:
    """The traits that some build may find, given what a server says the template takes."""
    traits = traits_of(template, capabilities if isinstance(capabilities, dict) else {})
    for left_out in ((), (JOINS_PARTS,), (COPIES_REASONING,), (JOINS_PARTS, COPIES_REASONING)):
        yield (traits | {COPIES_REASONING}).difference(left_out)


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
            names = [made["function"]["name"] for made in turn["tool_calls"]]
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
