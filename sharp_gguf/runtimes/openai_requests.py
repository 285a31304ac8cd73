"""Reading a chat request into what a template is given."""

import copy
import json
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from sharp_gguf.decoding import MAX_JSON_DEPTH, is_deeper, parse_json
from sharp_gguf.errors import FormatError, TooDeepError
from sharp_gguf.jinja.chats import Chat, Message
from sharp_gguf.runtimes.conversions import ConvertedRequest, convert
from sharp_gguf.runtimes.request_faults import RequestFault

MAX_REQUEST_BYTES = 16 << 20
SEND_JSON_ARGUMENTS = "Send a call's arguments as JSON text, and `{}` if it has none."
PASSED_ON = {"add_generation_prompt": bool, "reasoning_effort": str, "documents": list}
"""Servers hand these top-level fields to the template. Each must have the type beside it."""
_TOP_LEVEL_FIELDS = {
    "messages",
    "tools",
    "continue_final_message",
    "model",
    "stream",
    "tool_choice",
    "response_format",
    "parallel_tool_calls",
    *PASSED_ON,
}
"""These belong at the top of a body, even if a template reads a kwarg of the same name."""
_OFTEN_MISPLACED = {
    "terse",
    "enable_thinking",
    "preserve_thinking",
    "keep_past_thinking",
    "think",
    "suppress_tool_instructions",
    "keep_cache",
}
"""Users put these at the top of a body, though they belong in `chat_template_kwargs`."""
_CONTINUE_TAG = "CONTINUE_FINAL_MESSAGE_TAG "
_TYPES_IN_WORDS = {list: "a list", dict: "an object", bool: "true or false", str: "a string"}


class UndecodableArguments(NamedTuple):
    """The arguments of one tool call, where they are not JSON."""

    message_number: int
    text: str


class Request(NamedTuple):
    """A client's request, both as it came and as the conversation that it holds."""

    sent: Mapping[str, Any]
    """This is the body as it came."""
    route: str
    body: Mapping[str, Any]
    """This is the body in the Chat Completions format."""
    chat: Chat
    """Its calls' arguments are decoded. Empty ones have become an empty object."""
    undecodable: tuple[UndecodableArguments, ...]
    warnings: tuple[str, ...]
    """Each warning names something that the conversion has left out."""
    conversion_faults: tuple[RequestFault, ...]
    """These are what `llama-server` refuses or drops as it converts the body."""
    unknown: str | None
    """This names the first thing in the request that no chat message can hold, if there is one."""

    def without(self, *fields: str) -> Chat:
        """Return the conversation in a server that does not pass these top-level fields on."""
        explicit_kwargs = self.body.get("chat_template_kwargs") or {}
        dropped = {name for name in fields if name in self.body and name not in explicit_kwargs}
        kwargs = {key: value for key, value in self.chat.kwargs.items() if key not in dropped}
        return Chat(self.chat.messages, self.chat.tools, kwargs)


def request_in(body: Any, overrides: Mapping[str, Any], route: str | None = None) -> Request:
    """Read a body or a list of messages, and raise `FormatError` if it is neither.

    `overrides` are kwargs that overrule the request's own. Without a `route`, the format is told
    from the body.
    """
    if isinstance(body, list):
        body = {"messages": body}
    _check_is_json([body, dict(overrides)])
    converted = convert(body, route) if isinstance(body, dict) else ConvertedRequest({})
    messages = copy.deepcopy(converted.body.get("messages"))
    if not isinstance(messages, list):
        raise FormatError(
            "the request is neither a list of messages nor an object with `messages` or `input`"
        )
    undecodable = []
    for number, message in enumerate(messages, 1):
        if not (isinstance(message, dict) and isinstance(message.get("role"), str)):
            raise FormatError(f"message {number} of the request is not an object with a `role`")
        for call in _optional(message, "tool_calls", list) or []:
            text = _decode_arguments(call, number)
            if text is not None:
                undecodable.append(UndecodableArguments(number, text))
    kwargs = {**_kwargs_in(converted.body), **overrides}
    return Request(
        sent=body,
        route=converted.route,
        body=converted.body,
        chat=Chat(messages, _optional(converted.body, "tools", list), kwargs),
        undecodable=tuple(undecodable),
        warnings=converted.warnings,
        conversion_faults=converted.faults,
        unknown=converted.unknown,
    )


def _check_is_json(values: list[Any]) -> None:
    """Raise `FormatError` unless each value could be sent as JSON of a depth that we read."""
    if is_deeper(values, MAX_JSON_DEPTH + 1):
        raise FormatError(f"the request is nested more than {MAX_JSON_DEPTH} deep")
    try:
        json.dumps(values, ensure_ascii=False).encode()
    except (TypeError, ValueError) as error:
        raise FormatError(f"the request is not JSON text: {error}") from None


def _kwargs_in(body: dict[str, Any]) -> dict[str, Any]:
    """Collect a body's kwargs for the template. Those in `chat_template_kwargs` come out on top."""
    kwargs = {}
    for key, expected_type in PASSED_ON.items():
        value = _optional(body, key, expected_type)
        if value is not None:
            kwargs[key] = value
    if _optional(body, "continue_final_message", bool):
        kwargs["continue_final_message"] = True
    kwargs.update(_optional(body, "chat_template_kwargs", dict) or {})
    return kwargs


def misplaced_fields(request: Request, kwargs: Collection[str]) -> list[str]:
    """Return the top-level fields that are meant for a template with these kwargs, and miss it."""
    unknown_fields = request.body.keys() - _TOP_LEVEL_FIELDS
    return sorted(unknown_fields & {*_OFTEN_MISPLACED, *kwargs})


def with_continue_tag(chat: Chat) -> Chat:
    """Tag the end of the last message's text, as transformers does for `continue_final_message`."""
    if chat.kwargs.get("add_generation_prompt"):
        raise FormatError("`continue_final_message` and `add_generation_prompt` are both true")
    last: Message = copy.deepcopy(chat.messages[-1]) if chat.messages else {}
    content = last.get("content")
    text_parts = _parts_with_text(content)
    if isinstance(content, str):
        last["content"] += _CONTINUE_TAG
    elif text_parts:
        text_parts[-1]["text"] += _CONTINUE_TAG
    else:
        raise FormatError("`continue_final_message` is true, but the last message has no text")
    kwargs = {**chat.kwargs, "add_generation_prompt": False}
    return Chat([*chat.messages[:-1], last], chat.tools, kwargs)


def _parts_with_text(content: Any) -> list[Message]:
    if not isinstance(content, list):
        return []
    parts = [part for part in content if isinstance(part, dict)]
    return [part for part in parts if isinstance(part.get("text"), str)]


def cut_at_continue_tag(prompt: str) -> str | None:
    """Return a prompt up to the tag, or None if the template has dropped the tagged text."""
    before, tag, after = prompt.rpartition(_CONTINUE_TAG.strip())
    if not tag:
        return None
    was_trimmed = not after.startswith(" ")  # the tag has lost its space, so the text must too
    return before.rstrip() if was_trimmed else before


def _optional(fields: dict[str, Any], key: str, expected_type: type) -> Any:
    """Return a field that may be null or missing, and raise `FormatError` at a wrong type."""
    value = fields.get(key)
    if not isinstance(value, expected_type | None):
        raise FormatError(f"`{key}` in the request must be {_TYPES_IN_WORDS[expected_type]}")
    return value


def _decode_arguments(call: Any, message_number: int) -> str | None:
    """Decode a call's arguments in place, as servers do. If they are not JSON, return that text."""
    function = call.get("function", call) if isinstance(call, dict) else None
    if not isinstance(function, dict):
        raise FormatError(f"message {message_number} has a tool call that is not an object")
    text = function.get("arguments")
    if not isinstance(text, str):
        return None
    try:
        function["arguments"] = parse_json(text.encode())
    except TooDeepError:
        raise
    except FormatError:
        if not text.strip():
            function["arguments"] = {}
        return text
    return None
