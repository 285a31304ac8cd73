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
    """The changes that the server may make to each message. Their values are shown to users."""

    DEVELOPER = "turns `developer` into `system`"
    NULL = "turns null content into an empty string"
    PARTS = "joins text parts with a newline (newer builds only if the template needs it)"
    FIELDS = "takes reasoning from `reasoning_content` alone"
    REASONING = "copies `reasoning_content` to `thinking` (newer builds for more templates)"


class LlamaTrait(Enum):
    """The facts about a template, and about the build, by which the server adapts a request."""

    NEWER_BUILD = auto()
    NO_STRINGS = auto()
    """The template does not take content that is a string."""
    NO_PARTS = auto()
    """The template does not take content that is a list of parts."""
    NO_SYSTEM_ROLE = auto()
    NO_OBJECT_ARGUMENTS = auto()
    """The template wants a call's arguments as JSON text."""
    NO_REASONING = auto()
    """The template reads `enable_thinking`, but the server finds no reasoning in it."""
    CALLS_IN_JSON = auto()
    CALLS_IN_TAGS = auto()
    """A grammar for such calls leaves a parameter that is a string free."""
    HARMONY = auto()
    """The template is in gpt-oss's format."""
    MINISTRAL = auto()
    GEMMA_4 = auto()
    EARLY_GEMMA_4 = auto()
    """The template is Gemma 4's first, which wants a call and its results in one message."""


_TRAIT_BY_PARSER = {
    "GPT-OSS": LlamaTrait.HARMONY,
    "Ministral": LlamaTrait.MINISTRAL,
    "Gemma 4": LlamaTrait.GEMMA_4,
}
_TRAIT_WITHOUT_CAPABILITY = {
    "supports_string_content": LlamaTrait.NO_STRINGS,
    "supports_typed_content": LlamaTrait.NO_PARTS,
    "supports_system_role": LlamaTrait.NO_SYSTEM_ROLE,
    "supports_object_arguments": LlamaTrait.NO_OBJECT_ARGUMENTS,
}
"""The keys are the names under which a server reports what a template takes."""
SPECIAL_TOKENS = ("bos_token", "eos_token")
"""The server gives a template no other special tokens."""
_KNOWN_FIELDS = ("role", "content", "reasoning_content", "name", "tool_call_id", "tool_calls")


def dates(today: datetime) -> dict[str, str]:
    """Return the two variables in which the server gives every template the date."""
    return {"date_string": f"{today:%d %b %Y}", "datetime": f"{today:%b %d %Y}"}


def _developer_as_system(message: Message) -> Message:
    if message["role"] == "developer":
        return {**message, "role": "system"}
    return message


def _null_as_empty(message: Message) -> Message:
    if message.get("content") is None:
        return {**message, "content": ""}
    return message


def _parts_as_string(message: Message) -> Message:
    parts = message.get("content")
    if isinstance(parts, list) and all(map(is_text_part, parts)):
        return {**message, "content": "\n".join(part["text"] for part in parts)}
    return message


def _known_fields_only(message: Message) -> Message:
    """Drop each field that the server does not know, and each empty one but `content`."""
    present = [key for key in _KNOWN_FIELDS if key in message]
    return {key: message[key] for key in present if message[key] or key == "content"}


def _reasoning_as_thinking(message: Message) -> Message:
    if message.get("reasoning_content"):
        return {**message, "thinking": message["reasoning_content"]}
    return message


_REWRITES: dict[Rewrite, Callable[[Message], Message]] = {
    Rewrite.DEVELOPER: _developer_as_system,
    Rewrite.NULL: _null_as_empty,
    Rewrite.PARTS: _parts_as_string,
    Rewrite.FIELDS: _known_fields_only,
    Rewrite.REASONING: _reasoning_as_thinking,
}
"""The server makes them in this order."""


def function_of(tool_or_call: Any) -> Message:
    """Return the `function` of a tool or a call, or an empty one if the server would find none."""
    match tool_or_call:
        case {"type": "function", "function": dict(function)}:
            return function
    return {}


def traits_of(template: str, found: Collection[LlamaTrait] = ()) -> Traits:
    """Add to the traits `found` by trials those in the source, and the rewrites that apply."""
    traits: set[Enum] = {*found, *Rewrite}
    parser = llama_cpp_parser(template)
    if parser in _TRAIT_BY_PARSER:
        traits.add(_TRAIT_BY_PARSER[parser])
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


def as_llama_cpp_sees(chat: Chat, rewrites: Collection[Rewrite] = _REWRITES.keys()) -> Chat:
    """Make these rewrites to each message of a conversation, or all of them by default."""
    messages = chat.messages
    for rewrite in rewrites:
        messages = [_REWRITES[rewrite](message) for message in messages]
    return replace(chat, messages=messages)


def as_handed_over(chat: Chat, traits: Traits) -> Chat:
    """Return a conversation as the server hands it to a template with these traits."""
    rewrites = [rewrite for rewrite in _REWRITES if rewrite in traits]
    messages = list(as_llama_cpp_sees(chat, rewrites).messages)
    if LlamaTrait.NO_SYSTEM_ROLE in traits:
        messages = _without_system_role(messages)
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
    tools = [_rebuilt_tool(tool) for tool in chat.tools or ()]
    return Chat(messages, tools or None, chat.kwargs)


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


def with_model_turn_opened(prompt: str, chat: Chat, traits: Traits) -> str:
    """Open the model's turn, as the server does where Gemma 4's template leaves it closed."""
    is_closed = LlamaTrait.GEMMA_4 in traits and prompt.endswith("<turn|>\n")
    if is_closed and chat.kwargs.get("add_generation_prompt", True):
        return f"{prompt}<|turn>model\n"
    return prompt


def possible_traits(template: str, capabilities: object) -> Iterator[Traits]:
    """Yield each set of traits that a server of unknown build may have, given what it reports."""
    reported = capabilities if isinstance(capabilities, dict) else {}
    found = [
        trait
        for capability, trait in _TRAIT_WITHOUT_CAPABILITY.items()
        if not reported.get(capability, True)
    ]
    traits = traits_of(template, found) | {Rewrite.REASONING}
    # Builds differ in these two rewrites, and a server does not report them.
    yield traits
    yield traits - {Rewrite.PARTS}
    yield traits - {Rewrite.REASONING}
    yield traits - {Rewrite.PARTS, Rewrite.REASONING}


def _rebuilt_tool(tool: Any) -> Any:
    """Rebuild a tool from the three fields that the server keeps of it."""
    function = function_of(tool)
    if not function:
        return tool
    kept = {
        "name": function.get("name", ""),
        "description": function.get("description", ""),
        "parameters": function.get("parameters", {}),
    }
    return {"type": "function", "function": kept}


def _without_system_role(messages: list[Message]) -> list[Message]:
    """Move the text of a first system message to the start of the message after it."""
    if not messages or messages[0]["role"] != "system":
        return messages
    if len(messages) == 1:
        return []
    system, second, *rest = messages
    joined = {**second, "content": f"{system['content']}\n{second['content']}"}
    return [joined, *rest]


def _for_harmony(message: Message) -> Message:
    """Drop the content of a message with a call and reasoning, as the template refuses both."""
    if message.get("tool_calls") and message.get("reasoning_content"):
        return {key: value for key, value in message.items() if key != "content"}
    return message


def _for_ministral(message: Message) -> Message:
    """Turn the system's and the assistant's content into parts, with any reasoning as the first."""
    if message["role"] not in ("system", "assistant"):
        return message
    converted = dict(in_parts(message))
    parts = converted["content"] or [text_part("")]
    reasoning = converted.pop("reasoning_content", None)
    if reasoning:
        parts = [{"type": "thinking", "thinking": reasoning}, *parts]
    return {**converted, "content": parts}


def _for_early_gemma(messages: list[Message]) -> list[Message]:
    """Join a call, its results and the answer into one turn, without the text beside the call."""
    turns: list[Message] = []
    open_turn: Message | None = None
    for message in messages:
        if open_turn is not None and message["role"] == "tool":
            _add_gemma_response(open_turn, message["content"])
        elif message.get("tool_calls"):
            kept = ("role", "tool_calls", "reasoning_content")
            open_turn = {key: message[key] for key in kept if key in message}
            turns.append(open_turn)
        elif open_turn is not None and message["role"] == "assistant" and message["content"]:
            open_turn["content"] = message["content"]
            open_turn = None
        else:
            turns.append(message)
            open_turn = None
    return turns


def _add_gemma_response(turn: Message, content: Any) -> None:
    """Add a result to a turn, decoded if it is JSON, and named after the next unanswered call."""
    responses = turn.setdefault("tool_responses", [])
    unanswered = turn["tool_calls"][len(responses) :]
    name = unanswered[0]["function"]["name"] if unanswered else ""
    with suppress(ValueError, TypeError, RecursionError):
        content = json.loads(content)
    responses.append({"name": name, "response": content})
