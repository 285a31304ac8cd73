"""Requests in the Responses and Anthropic Messages formats, as `llama-server` converts them."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

from sharp_gguf.errors import FormatError
from sharp_gguf.jinja.chats import Message, say, text_part
from sharp_gguf.runtimes.request_faults import CHAT, MESSAGES, RESPONSES, RequestFault

_AS_TEXT = "Have the client send what it holds as text."
BILLING_HEADER = "x-anthropic-billing-header:"
"""Claude Code starts its system text with this. The stamp in it changes with each request."""
_STAMP = re.compile(rf"\A({BILLING_HEADER}(?:(?!cch=).)*cch=).{{5}};", re.DOTALL)


class ConvertedRequest(NamedTuple):
    body: dict[str, Any]
    """In the Chat Completions format."""
    route: str = CHAT
    warnings: tuple[str, ...] = ()
    """What the conversion leaves out."""
    conversion_faults: tuple[RequestFault, ...] = ()
    """Those of llama-server's own conversion."""
    unknown: str | None = None
    """Something in it that has no form as a chat message."""


def converted(body: dict[str, Any], route: str | None = None) -> ConvertedRequest:
    """Without a `route`, the format is told from the body."""
    route = route or _route_of(body)
    if route == CHAT:
        return ConvertedRequest(body)
    reader = (_Responses if route == RESPONSES else _Anthropic)(body)
    try:
        return reader.result()._replace(route=route)
    except KeyError as error:
        raise FormatError(f"an item of this {reader.name} request lacks {error}") from None
    except (TypeError, AttributeError):
        cause = f"an item of this {reader.name} request has a value of the wrong type"
        raise FormatError(cause) from None


def _route_of(body: dict[str, Any]) -> str:
    items = _objects(body.get("messages"))
    parts = [part for message in items for part in _objects(message.get("content"))]
    if "messages" not in body and "contents" in body:
        advice = "The Chat Completions, Responses and Anthropic Messages formats are read."
        raise FormatError("the request is in the Gemini format", advice=advice)
    if "messages" not in body:
        return RESPONSES if "input" in body else CHAT
    if body.get("instructions") or any(
        str(item.get("type")).startswith("function_call") for item in items
    ):
        advice = "Put its items in `input`, or write them all as chat messages."
        raise FormatError("the request mixes the Responses format with `messages`", advice=advice)
    is_anthropics = (
        body.get("system")
        or any("input_schema" in tool for tool in _objects(body.get("tools")))
        or any(part.get("type") in ("tool_use", "tool_result") for part in parts)
        or any(part.keys() & {"signature", "source"} for part in parts)
    )
    return MESSAGES if is_anthropics else CHAT


def _objects(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _picture(url: str) -> Message:
    return {"type": "image_url", "image_url": {"url": url}}


def _call(id_: str, name: str, arguments: str) -> Message:
    return {"id": id_, "type": "function", "function": {"name": name, "arguments": arguments}}


class _Reader(ABC):
    name: str

    def __init__(self, body: dict[str, Any]) -> None:
        self._body, self._messages = body, list[Message]()
        self._warnings: list[str] = []
        self._objections: list[RequestFault] = []
        self._unknown: str | None = None

    def result(self) -> ConvertedRequest:
        messages, tools = self._read()
        messages = [message | {"content": message["content"] or ""} for message in messages]
        more = {key: self._body[key] for key in ("chat_template_kwargs",) if key in self._body}
        if effort := (self._body.get("reasoning") or {}).get("effort"):
            more["reasoning_effort"] = effort
        return ConvertedRequest(
            {"messages": messages, "tools": tools or None, **more},
            warnings=tuple(dict.fromkeys(self._warnings)),
            conversion_faults=tuple(dict.fromkeys(self._objections)),
            unknown=self._unknown,
        )

    def _refuse(self, what: str, advice: str, *, is_unknown: bool = False) -> None:
        self._objections.append(RequestFault(f"llama-server refuses {what}", "server", advice))
        self._unknown = self._unknown or (what if is_unknown else None)

    def _leave_out(self, what: str, advice: str) -> None:
        self._warnings.append(f"llama-server's conversion leaves out {what}, and so does ours")
        problem = f"llama-server drops {what} without a word"
        self._objections.append(RequestFault(problem, "server", advice, refuses=False))

    @abstractmethod
    def _read(self) -> tuple[list[Message], list[Message]]:
        """The messages, and the tools."""


class _Responses(_Reader):
    name = "Responses"

    def _read(self) -> tuple[list[Message], list[Message]]:
        body = self._body
        if body.get("previous_response_id"):
            advice = "Have the client send the earlier turns again."
            self._refuse("a `previous_response_id`", advice, is_unknown=True)
        if body.get("instructions") is not None:
            self._messages.append(say("system", body["instructions"]))
        given = body["input"]
        for item in [say("user", given)] if isinstance(given, str) else given:
            self._add(item)
        tools, lost = [], dict[str, list[str]]()
        for tool in body.get("tools") or ():
            if tool["type"] == "function":
                function = {key: value for key, value in tool.items() if key != "type"}
                tools.append({"type": "function", "function": function})
            else:
                named = (inner.get("name") for inner in _objects(tool.get("tools")) or [tool])
                lost.setdefault(tool["type"], []).extend(f"`{name}`" for name in named if name)
        for kind, names in lost.items():
            what = f"tools of type `{kind}`" + (f" ({', '.join(names)})" if names else "")
            self._leave_out(what, "Have the client send each as a tool of type `function`.")
        return self._messages, tools

    def _add(self, item: Message) -> None:
        match item:
            case {"role": "assistant", "content": content}:
                if "type" not in item:
                    self._refuse(
                        "an assistant's item without a `type`", "Give it the type `message`."
                    )
                self._reply()["content"] += self._parts(content, "input_text", "output_text")
            case {"role": "user" | "system" | "developer" as role, "content": content}:
                self._messages.append(say(role, self._parts(content, "input_text", "input_image")))
            case {"type": "function_call", "call_id": id_, "name": name, "arguments": str(given)}:
                self._reply().setdefault("tool_calls", []).append(_call(id_, name, given))
            case {"type": "function_call_output", "call_id": id_, "output": str() | list() as got}:
                content = got if isinstance(got, str) else self._parts(got, "input_text")
                self._messages.append(say("tool", content) | {"tool_call_id": id_})
            case {"type": "reasoning"}:
                if content := item.get("content"):
                    self._reply()["reasoning_content"] = content[0]["text"]
                else:
                    self._warnings.append("reasoning without `content` is left out")
                if not content or "summary" not in item:
                    what = "a `reasoning` item that lacks `content` or `summary`"
                    self._refuse(what, "Have the client leave such items out.")
            case _:
                kind = item.get("type", "message")
                is_known = kind in ("message", "function_call", "function_call_output")
                what = f"{'a malformed' if is_known else 'an'} item of type `{kind}`"
                advice = "Have the client send only messages, function calls and their outputs."
                self._refuse(what, advice, is_unknown=True)

    def _reply(self) -> Message:
        """Items of the assistant's that follow each other are one message."""
        if not self._messages or self._messages[-1]["role"] != "assistant":
            self._messages.append(say("assistant", []))
        return self._messages[-1]

    def _parts(self, content: Any, *taken: str) -> list[Message]:
        parts = [text_part(content)] if isinstance(content, str) else []
        for given in () if parts else content:
            kind, count = given["type"], len(parts)
            if kind == "input_image":
                parts.append(_picture(given["image_url"]))
            elif kind in ("input_text", "output_text", "text", "refusal"):
                parts.append(text_part(given["refusal" if kind == "refusal" else "text"]))
            if kind not in taken:
                advice = f"Have the client send it as `{taken[0]}`."
                self._refuse(
                    f"a part of type `{kind}` in that item", advice, is_unknown=count == len(parts)
                )
        return parts


class _Anthropic(_Reader):
    name = "Anthropic Messages"

    def _read(self) -> tuple[list[Message], list[Message]]:
        system = self._body.get("system")
        messages = []
        if system is not None:  # the server fixes the stamp, so that its prompt cache holds
            messages.append(say("system", _STAMP.sub(r"\1fffff;", self._joined(system))))
        for message in self._body["messages"]:
            is_plain = isinstance(message["content"], str)
            messages += (
                [say(message["role"], message["content"])] if is_plain else self._turns(message)
            )
        tools = [
            {
                "type": "function",
                "function": {
                    "name": tool["name"],
                    "description": tool.get("description", ""),
                    "parameters": tool.get("input_schema", {}),
                },
            }
            for tool in self._body.get("tools") or ()
        ]
        return messages, tools

    def _turns(self, message: Message) -> Iterator[Message]:
        """A user's text comes before the results that it was sent with."""
        turn, results = say(message["role"], []), []
        for block in message["content"]:
            match block["type"]:
                case "text":
                    turn["content"].append(text_part(block["text"]))
                case "thinking":
                    turn["reasoning_content"] = (
                        turn.get("reasoning_content", "") + block["thinking"]
                    )
                case "image":
                    source = block["source"]
                    url = (
                        source.get("url") or f"data:{source['media_type']};base64,{source['data']}"
                    )
                    turn["content"].append(_picture(url))
                case "tool_use":
                    made = _call(block["id"], block["name"], json.dumps(block["input"]))
                    turn.setdefault("tool_calls", []).append(made)
                case "tool_result":
                    text = self._joined(block.get("content", ""))
                    results.append(
                        say("tool", text) | {"tool_call_id": block.get("tool_use_id", "")}
                    )
                case "redacted_thinking":
                    self._warnings.append(
                        "redacted thinking is left out, as llama-server leaves it"
                    )
                case kind:
                    self._leave_out(f"a block of type `{kind}`", _AS_TEXT)
        if turn["content"] or len(turn) > 2:
            yield turn
        yield from results

    def _joined(self, content: Any) -> str:
        if isinstance(content, str):
            return content
        for kind in sorted({block["type"] for block in content} - {"text"}):
            self._leave_out(f"a result's block of type `{kind}`", _AS_TEXT)
        return "".join(block["text"] for block in content if block["type"] == "text")
