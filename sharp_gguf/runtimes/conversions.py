"""Requests in the Responses and Anthropic Messages formats, as `llama-server` converts them."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

from sharp_gguf.errors import FormatError
from sharp_gguf.jinja.chats import Message, say, text_part


class Converted(NamedTuple):
    body: dict[str, Any]
    """In the Chat Completions format."""
    warnings: tuple[str, ...] = ()
    """What the conversion leaves out."""
    refusal: str | None = None
    """Why llama-server's own conversion stops at it."""


def converted(body: dict[str, Any]) -> Converted:
    items = _objects(body.get("messages"))
    parts = [part for message in items for part in _objects(message.get("content"))]
    if "messages" not in body and "contents" in body:
        advice = "The Chat Completions, Responses and Anthropic Messages formats are read."
        raise FormatError("the request is in the Gemini format", advice=advice)
    if "messages" in body and (
        body.get("instructions")
        or any(str(item.get("type")).startswith("function_call") for item in items)
    ):
        advice = "Put its items in `input`, or write them all as chat messages."
        raise FormatError("the request mixes the Responses format with `messages`", advice=advice)
    reader: type[_Reader]
    name, reader = "Responses", _Responses
    if "messages" in body or "input" not in body:
        if not (
            (body.get("system") and "messages" in body)
            or any("input_schema" in tool for tool in _objects(body.get("tools")))
            or any(
                part.get("type") in ("tool_use", "tool_result") or "signature" in part
                for part in parts
            )
        ):
            return Converted(body)
        name, reader = "Anthropic Messages", _Anthropic
    try:
        return reader(body).result()
    except KeyError as error:
        raise FormatError(f"an item of this {name} request lacks {error}") from None
    except (TypeError, AttributeError):
        raise FormatError(f"an item of this {name} request has a value of the wrong type") from None


def _objects(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _picture(url: str) -> Message:
    return {"type": "image_url", "image_url": {"url": url}}


def _call(id_: str, name: str, arguments: str) -> Message:
    return {"id": id_, "type": "function", "function": {"name": name, "arguments": arguments}}


def _unknown(what: str, kind: object) -> FormatError:
    return FormatError(f"the request has {what} of type `{kind}`, which cannot be converted")


class _Reader(ABC):
    def __init__(self, body: dict[str, Any]) -> None:
        self._body, self._messages = body, list[Message]()
        self._warnings: list[str] = []
        self._refusal: str | None = None

    def result(self) -> Converted:
        messages, tools = self._read()
        messages = [message | {"content": message["content"] or ""} for message in messages]
        more = {key: self._body[key] for key in ("chat_template_kwargs",) if key in self._body}
        if effort := (self._body.get("reasoning") or {}).get("effort"):
            more["reasoning_effort"] = effort
        body = {"messages": messages, "tools": tools or None, **more}
        return Converted(body, tuple(dict.fromkeys(self._warnings)), self._refusal)

    @abstractmethod
    def _read(self) -> tuple[list[Message], list[Message]]:
        """The messages, and the tools."""


class _Responses(_Reader):
    def _read(self) -> tuple[list[Message], list[Message]]:
        body = self._body
        if body.get("previous_response_id"):
            raise FormatError("the request has a `previous_response_id`, and not its earlier turns")
        if body.get("instructions") is not None:
            self._messages.append(say("system", body["instructions"]))
        given = body["input"]
        for item in [say("user", given)] if isinstance(given, str) else given:
            self._add(item)
        tools = []
        for tool in body.get("tools") or ():
            if tool["type"] == "function":
                function = {key: value for key, value in tool.items() if key != "type"}
                tools.append({"type": "function", "function": function})
            else:
                self._warnings.append(
                    f"tools of type `{tool['type']}` are left out, as llama-server leaves them"
                )
        return self._messages, tools

    def _add(self, item: Message) -> None:
        match item.get("type", "message"):
            case "message" if item["role"] == "assistant":
                self._reply()["content"] += self._parts(item["content"])
            case "message":
                self._messages.append(say(item["role"], self._parts(item["content"])))
            case "function_call":
                made = _call(item["call_id"], item["name"], item["arguments"])
                self._reply().setdefault("tool_calls", []).append(made)
            case "function_call_output":
                output = item["output"]
                if not isinstance(output, str):
                    output = self._parts(output)
                    if any(part["type"] != "text" for part in output):
                        self._refusal = "llama-server 9222 refuses an image in a call's output"
                self._messages.append(say("tool", output) | {"tool_call_id": item["call_id"]})
            case "reasoning" if item.get("content"):
                self._reply()["reasoning_content"] = item["content"][0]["text"]
            case "reasoning":
                self._warnings.append("reasoning without `content` is left out")
                self._refusal = "llama-server 9222 refuses reasoning without `content`"
            case kind:
                raise _unknown("an item", kind)

    def _reply(self) -> Message:
        """Items of the assistant's that follow each other are one message."""
        if not self._messages or self._messages[-1]["role"] != "assistant":
            self._messages.append(say("assistant", []))
        return self._messages[-1]

    def _parts(self, content: Any) -> list[Message]:
        def part(given: Message) -> Message:
            match given["type"]:
                case "input_text" | "output_text":
                    return text_part(given["text"])
                case "refusal":
                    return text_part(given["refusal"])
                case "input_image":
                    return _picture(given["image_url"])
            raise _unknown("a part", given["type"])

        return [text_part(content)] if isinstance(content, str) else list(map(part, content))


class _Anthropic(_Reader):
    def _read(self) -> tuple[list[Message], list[Message]]:
        system = self._body.get("system")
        messages = [] if system is None else [say("system", self._joined(system))]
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
                    results.append(say("tool", text) | {"tool_call_id": block["tool_use_id"]})
                case "redacted_thinking":
                    self._warnings.append(
                        "redacted thinking is left out, as llama-server leaves it"
                    )
                case kind:
                    raise _unknown("a block", kind)
        if turn["content"] or len(turn) > 2:
            yield turn
        yield from results

    def _joined(self, content: Any) -> str:
        if isinstance(content, str):
            return content
        for kind in {block["type"] for block in content} - {"text"}:
            self._warnings.append(
                f"a result's block of type `{kind}` is left out, as llama-server leaves it"
            )
        return "".join(block["text"] for block in content if block["type"] == "text")
