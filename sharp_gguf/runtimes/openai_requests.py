"""Reading a chat request into what a template is given."""

import copy
import json
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from sharp_gguf.decoding import MAX_JSON_DEPTH, is_deeper, parse_json
from sharp_gguf.errors import FormatError, TooDeepError
from sharp_gguf.jinja.chats import Chat, Message
from sharp_gguf.runtimes.conversions import ConvertedRequest, converted
from sharp_gguf.runtimes.request_faults import RequestFault

PASSED_ON = {"add_generation_prompt": bool, "reasoning_effort": str, "documents": list}
"""The top-level fields that servers hand to the template."""
_UNDERSTOOD = {"messages", "tools", "continue_final_message", "model", "stream", "tool_choice"}
_UNDERSTOOD |= {"response_format", "parallel_tool_calls", *PASSED_ON}
_OFTEN_ASTRAY = {"terse", "enable_thinking", "preserve_thinking", "keep_past_thinking", "think"}
_OFTEN_ASTRAY |= {"suppress_tool_instructions", "keep_cache"}
_CONTINUE_TAG = "CONTINUE_FINAL_MESSAGE_TAG "
MAX_REQUEST_BYTES = 16 << 20
_KINDS = {list: "a list", dict: "an object", bool: "true or false", str: "a string"}


class UndecodableArguments(NamedTuple):
    """The arguments of one tool call, where they are not JSON."""

    message_number: int
    text: str


class Request(NamedTuple):
    sent: Mapping[str, Any]
    """The body as it came."""
    route: str
    body: Mapping[str, Any]
    """In the Chat Completions format."""
    chat: Chat
    """With its calls' arguments decoded. Empty ones have become an empty object."""
    undecodable: tuple[UndecodableArguments, ...]
    """The arguments that are not JSON, each with its place."""
    warnings: tuple[str, ...]
    conversion_faults: tuple[RequestFault, ...]
    """Those of `llama-server`'s conversion."""
    unknown: str | None
    """Something in it that has no form as a chat message."""

    def without(self, *fields: str) -> Chat:
        """For a server that does not hand these top-level fields to the template."""
        dropped = (self.body.keys() & fields) - (self.body.get("chat_template_kwargs") or {}).keys()
        kwargs = {key: value for key, value in self.chat.kwargs.items() if key not in dropped}
        return Chat(self.chat.messages, self.chat.tools, kwargs)


def request_in(body: Any, overrides: Mapping[str, Any], route: str | None = None) -> Request:
    """`body` may be a list of messages."""
    body = {"messages": body} if isinstance(body, list) else body
    if is_deeper([body, dict(overrides)], MAX_JSON_DEPTH + 1):
        raise FormatError(f"the request is nested more than {MAX_JSON_DEPTH} deep")
    try:
        json.dumps([body, dict(overrides)], ensure_ascii=False).encode()
    except (TypeError, ValueError) as error:
        raise FormatError(f"the request is not JSON text: {error}") from None
    sent, read = body, converted(body, route) if isinstance(body, dict) else ConvertedRequest({})
    body, messages, undecodable = read.body, copy.deepcopy(read.body.get("messages")), []
    if not isinstance(messages, list):
        raise FormatError(
            "the request is neither a list of messages nor an object with `messages` or `input`"
        )
    for number, message in enumerate(messages, 1):
        if not (isinstance(message, dict) and isinstance(message.get("role"), str)):
            raise FormatError(f"message {number} of the request is not an object with a `role`")
        for call in _optional(message, "tool_calls", list) or []:
            if (text := _decode_arguments(call, number)) is not None:
                undecodable.append(UndecodableArguments(number, text))
    passed = {key: _optional(body, key, kind) for key, kind in PASSED_ON.items()}
    kwargs = {key: value for key, value in passed.items() if value is not None}
    if _optional(body, "continue_final_message", bool):
        kwargs["continue_final_message"] = True
    kwargs |= {**(_optional(body, "chat_template_kwargs", dict) or {}), **overrides}
    chat = Chat(messages, _optional(body, "tools", list), kwargs)
    return Request(
        sent,
        read.route,
        body,
        chat,
        tuple(undecodable),
        read.warnings,
        read.conversion_faults,
        read.unknown,
    )


def misplaced_fields(request: Request, kwargs: Collection[str]) -> list[str]:
    """The top-level fields that are meant for a template with these kwargs, and never reach it."""
    return sorted((request.body.keys() - _UNDERSTOOD) & {*_OFTEN_ASTRAY, *kwargs})


def left_open(chat: Chat) -> Chat:
    """For `continue_final_message`: as transformers does, tag the place where the prompt ends."""
    if chat.kwargs.get("add_generation_prompt"):
        raise FormatError("`continue_final_message` and `add_generation_prompt` are both true")
    last: Message = copy.deepcopy(chat.messages[-1]) if chat.messages else {}
    content = last.get("content")
    parts = (
        [part for part in content if isinstance(part, dict)] if isinstance(content, list) else []
    )
    texts = [(last, "content"), *((part, "text") for part in reversed(parts))]
    for holder, key in texts:
        if isinstance(holder.get(key), str):
            holder[key] += _CONTINUE_TAG
            kwargs = {**chat.kwargs, "add_generation_prompt": False}
            return Chat([*chat.messages[:-1], last], chat.tools, kwargs)
    raise FormatError("`continue_final_message` is true, but the last message has no text")


def cut_at_tag(prompt: str) -> str | None:
    """None if the template dropped the text that was to be continued."""
    before, tag, after = prompt.rpartition(_CONTINUE_TAG.strip())
    if not tag:
        return None
    return before if after.startswith(" ") else before.rstrip()


def _optional(holder: dict[str, Any], key: str, kind: type) -> Any:
    if not isinstance(holder.get(key), kind | None):
        raise FormatError(f"`{key}` in the request must be {_KINDS[kind]}")
    return holder.get(key)


def _decode_arguments(call: Any, number: int) -> str | None:
    """Servers decode the JSON text for the template. Text that is not JSON is returned."""
    function = call.get("function", call) if isinstance(call, dict) else None
    if not isinstance(function, dict):
        raise FormatError(f"message {number} has a tool call that is not an object")
    if isinstance(arguments := function.get("arguments"), str):
        try:
            function["arguments"] = parse_json(arguments.encode())
        except TooDeepError:
            raise
        except FormatError:
            function["arguments"] = arguments if arguments.strip() else {}
            return arguments
    return None
