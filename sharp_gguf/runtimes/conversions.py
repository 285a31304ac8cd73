"""Requests in the Responses and Anthropic Messages formats, as `llama-server` converts them."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from sharp_gguf.errors import FormatError
from sharp_gguf.jinja.chats import Message, say, text_part
from sharp_gguf.runtimes.request_faults import CHAT, MESSAGES, RESPONSES, RequestFault

BILLING_HEADER = "x-anthropic-billing-header:"
"""Claude Code starts its system text with this. The stamp in it changes with each request."""
_STAMP = re.compile(rf"\A({BILLING_HEADER}(?:(?!cch=).)*cch=).{{5}};", re.DOTALL)
_SEND_AS_TEXT = "Have the client send its content as text."


class ConvertedRequest(NamedTuple):
    """A request in the Chat Completions format, with all that went wrong on the way there."""

    body: dict[str, Any]
    route: str = CHAT
    """The route names the format in which the request came."""
    warnings: tuple[str, ...] = ()
    """Each warning names something that the conversion leaves out."""
    faults: tuple[RequestFault, ...] = ()
    """These are what llama-server's own conversion would refuse or drop."""
    unknown: str | None = None
    """This names the first thing in the request that no chat message can hold, if there is one."""


def convert(body: dict[str, Any], route: str | None = None) -> ConvertedRequest:
    """Turn a body into Chat Completions. Without a `route`, its format is told from its fields."""
    route = route or _route_of(body)
    if route == CHAT:
        return ConvertedRequest(body)
    converter = _FromResponses(body) if route == RESPONSES else _FromAnthropic(body)
    try:
        return converter.convert()
    except KeyError as error:
        raise FormatError(f"an item of this {converter.name} request lacks {error}") from None
    except (TypeError, AttributeError):
        cause = f"an item of this {converter.name} request has a value of the wrong type"
        raise FormatError(cause) from None


def _route_of(body: dict[str, Any]) -> str:
    """Tell a body's format from its fields, and raise `FormatError` if we do not read that."""
    if "messages" not in body:
        if "contents" in body:
            advice = "Give it in the Chat Completions, Responses or Anthropic Messages format."
            raise FormatError("the request is in the Gemini format", advice=advice)
        return RESPONSES if "input" in body else CHAT
    messages = _objects_in(body["messages"])
    has_call_items = any(str(item.get("type")).startswith("function_call") for item in messages)
    if body.get("instructions") or has_call_items:
        advice = "Put its items in `input`, or write them all as chat messages."
        raise FormatError("the request mixes the Responses format with `messages`", advice=advice)
    parts = [part for message in messages for part in _objects_in(message.get("content"))]
    is_anthropic = (
        body.get("system")
        or any("input_schema" in tool for tool in _objects_in(body.get("tools")))
        or any(part.get("type") in ("tool_use", "tool_result") for part in parts)
        or any("signature" in part or "source" in part for part in parts)
    )
    return MESSAGES if is_anthropic else CHAT


def _objects_in(value: object) -> list[dict[str, Any]]:
    """Return the JSON objects in a list. Any other value holds none."""
    if not isinstance(value, list):
        return []
    return [item for item in value if isinstance(item, dict)]


def _image_part(url: str) -> Message:
    return {"type": "image_url", "image_url": {"url": url}}


def _tool_call(call_id: str, name: str, arguments: str) -> Message:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _tool_result(call_id: str, content: Any) -> Message:
    return say("tool", content) | {"tool_call_id": call_id}


class _Converter(ABC):
    """The conversion of one body, which collects its warnings and faults as it goes."""

    name: str
    route: str

    def __init__(self, body: dict[str, Any]) -> None:
        self._body = body
        self._warnings: list[str] = []
        self._faults: list[RequestFault] = []
        self._unknown: str | None = None

    def convert(self) -> ConvertedRequest:
        """Return the converted body. A malformed one raises Python's own errors."""
        messages = [message | {"content": message["content"] or ""} for message in self._messages()]
        body: dict[str, Any] = {"messages": messages, "tools": self._tools() or None}
        if "chat_template_kwargs" in self._body:
            body["chat_template_kwargs"] = self._body["chat_template_kwargs"]
        reasoning = self._body.get("reasoning") or {}
        if reasoning.get("effort"):
            body["reasoning_effort"] = reasoning["effort"]
        return ConvertedRequest(
            body=body,
            route=self.route,
            warnings=tuple(dict.fromkeys(self._warnings)),
            faults=tuple(dict.fromkeys(self._faults)),
            unknown=self._unknown,
        )

    def _refuse(self, what: str, advice: str, *, is_unknown: bool = False) -> None:
        """Note what llama-server refuses. `is_unknown` says that we cannot convert it either."""
        self._faults.append(RequestFault(f"llama-server refuses {what}", "server", advice))
        if is_unknown and self._unknown is None:
            self._unknown = what

    def _leave_out(self, what: str, advice: str) -> None:
        """Note what llama-server drops while it answers the rest."""
        self._warnings.append(f"the prompt leaves out {what}, as llama-server does")
        cause = f"llama-server silently drops {what}"
        self._faults.append(RequestFault(cause, "server", advice, refuses=False))

    @abstractmethod
    def _messages(self) -> list[Message]:
        """Return the body's conversation as chat messages."""

    @abstractmethod
    def _tools(self) -> list[Message]:
        """Return the body's tools as Chat Completions lists them."""


class _FromResponses(_Converter):
    """The conversion from OpenAI's Responses format, in which each call is an item of its own."""

    name = "Responses"
    route = RESPONSES

    def _messages(self) -> list[Message]:
        if self._body.get("previous_response_id"):
            advice = "Have the client send the earlier turns again."
            self._refuse("a `previous_response_id`", advice, is_unknown=True)
        messages = []
        if self._body.get("instructions") is not None:
            messages.append(say("system", self._body["instructions"]))
        items = self._body["input"]
        if isinstance(items, str):
            items = [say("user", items)]
        for item in items:
            self._add_item(item, messages)
        return messages

    def _tools(self) -> list[Message]:
        tools = []
        dropped_names: dict[str, list[str]] = {}
        for tool in self._body.get("tools") or ():
            if tool["type"] == "function":
                function = {key: value for key, value in tool.items() if key != "type"}
                tools.append({"type": "function", "function": function})
                continue
            members = _objects_in(tool.get("tools")) or [tool]  # a namespace holds several tools
            names = [f"`{member['name']}`" for member in members if member.get("name")]
            dropped_names.setdefault(tool["type"], []).extend(names)
        for tool_type, names in dropped_names.items():
            what = f"tools of type `{tool_type}`"
            if names:
                what += f" ({', '.join(names)})"
            self._leave_out(what, "Have the client send each as a tool of type `function`.")
        return tools

    def _add_item(self, item: Message, messages: list[Message]) -> None:
        """Add an item to `messages`, as a new message or as a part of the assistant's last one."""
        match item:
            case {"role": "assistant", "content": content}:
                if "type" not in item:
                    what = "an assistant's item without a `type`"
                    self._refuse(what, "Have the client give it the type `message`.")
                parts = self._parts(content, accepted=("input_text", "output_text"))
                _open_reply(messages)["content"] += parts
            case {"role": "user" | "system" | "developer" as role, "content": content}:
                parts = self._parts(content, accepted=("input_text", "input_image"))
                messages.append(say(role, parts))
            case {"type": "function_call", "call_id": id_, "name": name, "arguments": str(text)}:
                calls = _open_reply(messages).setdefault("tool_calls", [])
                calls.append(_tool_call(id_, name, text))
            case {"type": "function_call_output", "call_id": id_, "output": str(text)}:
                messages.append(_tool_result(id_, text))
            case {"type": "function_call_output", "call_id": id_, "output": list(content)}:
                messages.append(_tool_result(id_, self._parts(content, accepted=("input_text",))))
            case {"type": "reasoning"}:
                self._add_reasoning(item, messages)
            case _:
                self._refuse_item(item.get("type", "message"))

    def _add_reasoning(self, item: Message, messages: list[Message]) -> None:
        """Put the first text of a `reasoning` item into the assistant's message."""
        content = item.get("content")
        if content:
            _open_reply(messages)["reasoning_content"] = content[0]["text"]
        else:
            self._warnings.append("reasoning without `content` is left out")
        if not content or "summary" not in item:
            what = "a `reasoning` item that lacks `content` or `summary`"
            self._refuse(what, "Have the client leave such items out.")

    def _refuse_item(self, item_type: object) -> None:
        """Note an item that is of an unknown type, or lacks a field that its type needs."""
        if item_type in ("message", "function_call", "function_call_output"):
            what = f"a malformed item of type `{item_type}`"
        else:
            what = f"an item of type `{item_type}`"
        advice = "Have the client send only messages, function calls and their outputs."
        self._refuse(what, advice, is_unknown=True)

    def _parts(self, content: Any, accepted: Sequence[str]) -> list[Message]:
        """Convert an item's content. `accepted` are the types that llama-server takes there."""
        if isinstance(content, str):
            return [text_part(content)]
        parts = []
        for part in content:
            chat_part = _as_chat_part(part)
            if chat_part:
                parts.append(chat_part)
            if part["type"] not in accepted:
                what = f"a part of type `{part['type']}` in that item"
                advice = f"Have the client send it as `{accepted[0]}`."
                self._refuse(what, advice, is_unknown=chat_part is None)
        return parts


def _as_chat_part(part: Message) -> Message | None:
    """Convert one part of a Responses item, or return None if no chat message can hold it."""
    match part["type"]:
        case "input_image":
            return _image_part(part["image_url"])
        case "input_text" | "output_text" | "text":
            return text_part(part["text"])
        case "refusal":
            return text_part(part["refusal"])
    return None


def _open_reply(messages: list[Message]) -> Message:
    """Return the assistant's message at the end of `messages`, and add one if there is none."""
    if not messages or messages[-1]["role"] != "assistant":
        messages.append(say("assistant", []))
    return messages[-1]


class _FromAnthropic(_Converter):
    """The conversion from Anthropic's Messages format, in which calls and results are blocks."""

    name = "Anthropic Messages"
    route = MESSAGES

    def _messages(self) -> list[Message]:
        messages = []
        if self._body.get("system") is not None:
            system = self._text_of(self._body["system"])
            # The server makes the stamp constant, so that its prompt cache holds.
            messages.append(say("system", _STAMP.sub(r"\1fffff;", system)))
        for message in self._body["messages"]:
            if isinstance(message["content"], str):
                messages.append(say(message["role"], message["content"]))
            else:
                messages += self._from_blocks(message)
        return messages

    def _tools(self) -> list[Message]:
        tools = []
        for tool in self._body.get("tools") or ():
            function = {
                "name": tool["name"],
                "description": tool.get("description", ""),
                "parameters": tool.get("input_schema", {}),
            }
            tools.append({"type": "function", "function": function})
        return tools

    def _from_blocks(self, message: Message) -> list[Message]:
        """Split a message into a turn and its tool results. The user's text comes before those."""
        turn = say(message["role"], [])
        results = []
        for block in message["content"]:
            match block["type"]:
                case "text":
                    turn["content"].append(text_part(block["text"]))
                case "thinking":
                    earlier = turn.get("reasoning_content", "")
                    turn["reasoning_content"] = earlier + block["thinking"]
                case "image":
                    turn["content"].append(_image_part(_url_of(block["source"])))
                case "tool_use":
                    call = _tool_call(block["id"], block["name"], json.dumps(block["input"]))
                    turn.setdefault("tool_calls", []).append(call)
                case "tool_result":
                    text = self._text_of(block.get("content", ""))
                    results.append(_tool_result(block.get("tool_use_id", ""), text))
                case "redacted_thinking":
                    warning = "the prompt leaves out redacted thinking, as llama-server does"
                    self._warnings.append(warning)
                case block_type:
                    self._leave_out(f"a block of type `{block_type}`", _SEND_AS_TEXT)
        if turn["content"] or "reasoning_content" in turn or "tool_calls" in turn:
            return [turn, *results]
        return results

    def _text_of(self, content: Any) -> str:
        """Join the text blocks of a system prompt or a tool result, and leave out all others."""
        if isinstance(content, str):
            return content
        for block_type in sorted({block["type"] for block in content} - {"text"}):
            self._leave_out(
                f"a block of type `{block_type}` in a tool result or the system prompt",
                _SEND_AS_TEXT,
            )
        return "".join(block["text"] for block in content if block["type"] == "text")


def _url_of(image: Message) -> str:
    """Return the address of an Anthropic image, or its bytes as a `data:` address."""
    return image.get("url") or f"data:{image['media_type']};base64,{image['data']}"
