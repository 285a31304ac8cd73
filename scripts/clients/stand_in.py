"""A server on loopback that plays one scripted tool loop, in the three formats of `llama-server`.

Its replies have the fields and the form of ids that `llama-server` gives them, since clients send
those back.
"""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any, NamedTuple

Json = dict[str, Any]
CONTEXT_TOKENS = 100_000
"""The clients are told that the model has this much context."""
FILES = ("first.txt", "second.txt", "third.txt")
"""The files that the model asks to read."""


class Call(NamedTuple):
    """A tool call in a reply."""

    id: str
    name: str
    arguments: Json


class Reply(NamedTuple):
    """What the model says to one request."""

    number: int
    reasoning: str
    text: str
    calls: list[Call]
    prompt_tokens: int


@dataclass
class Script:
    """The model's part in one client's session, and the requests that it has got."""

    reading: Callable[[str], tuple[str, Json]]
    """It gives the name and the arguments of the client's tool that reads a file."""
    requests: list[Json] = field(default_factory=list)
    _steps: int = 0

    def reply(self, route: str, body: Json) -> Reply:
        """Note a request, and return the next reply.

        Two parallel calls come first, then a call with text beside it, and then only answers. The
        second answer reports a full context, so that the client compacts the chat.
        """
        self.requests.append({"route": route, "body": body})
        number = len(self.requests)
        if not body.get("tools"):  # such as a request for a title, or for a summary
            return Reply(number, f"Thought {number}.", f"Summary {number}.", [], 100)
        self._steps += 1
        files = {1: FILES[:2], 2: FILES[2:]}.get(self._steps, ())
        calls = [Call(f"Xk{FILES.index(name):030}", *self.reading(name)) for name in files]
        text = "" if self._steps == 1 else f"Reply {number}."
        prompt_tokens = CONTEXT_TOKENS if self._steps == 4 else 100
        return Reply(number, f"Thought {number}.", text, calls, prompt_tokens)


def _chat(reply: Reply) -> tuple[Json, list[Json]]:
    calls = [
        {
            "index": index,
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
        }
        for index, call in enumerate(reply.calls)
    ]
    deltas: list[Json] = [{"role": "assistant", "reasoning_content": reply.reasoning}]
    if reply.text:
        deltas.append({"content": reply.text})
    if calls:
        deltas.append({"tool_calls": calls})
    message = {"content": ""} | {key: delta[key] for delta in deltas for key in delta}
    end = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    usage = {
        "prompt_tokens": reply.prompt_tokens,
        "completion_tokens": 9,
        "total_tokens": reply.prompt_tokens + 9,
    }
    head = {"id": f"chatcmpl-{reply.number}", "created": 1, "model": "local"}
    chunk = head | {"object": "chat.completion.chunk"}
    events = [chunk | {"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    events.append(chunk | {"choices": [end | {"delta": {}}], "usage": usage})
    whole = {"object": "chat.completion", "choices": [end | {"message": message}], "usage": usage}
    return head | whole, events


def _responses(reply: Reply) -> tuple[Json, list[Json]]:
    items: list[Json] = [
        {
            "type": "reasoning",
            "id": f"rs_{reply.number}",
            "summary": [],
            "content": [{"type": "reasoning_text", "text": reply.reasoning}],
            "encrypted_content": "",
        }
    ]
    if reply.text:
        part = {"type": "output_text", "text": reply.text, "annotations": [], "logprobs": []}
        message = {"type": "message", "id": f"msg_{reply.number}", "status": "completed"}
        items.append(message | {"role": "assistant", "content": [part]})
    items += [
        {
            "type": "function_call",
            "status": "completed",
            "call_id": f"fc_{call.id}",
            "name": call.name,
            "arguments": json.dumps(call.arguments),
        }
        for call in reply.calls
    ]
    usage = {
        "input_tokens": reply.prompt_tokens,
        "output_tokens": 9,
        "total_tokens": reply.prompt_tokens + 9,
    }
    head = {"id": f"resp_{reply.number}", "object": "response"}
    whole = head | {"status": "completed", "output": items, "usage": usage}
    events: list[Json] = [{"type": "response.created", "response": head}]
    events += [{"type": "response.output_item.done", "item": item} for item in items]
    return whole, [*events, {"type": "response.completed", "response": whole}]


def _messages(reply: Reply) -> tuple[Json, list[Json]]:
    blocks: list[Json] = [{"type": "thinking", "thinking": reply.reasoning, "signature": ""}]
    deltas: list[Json] = [{"type": "thinking_delta", "thinking": reply.reasoning}]
    if reply.text:
        blocks.append({"type": "text", "text": reply.text})
        deltas.append({"type": "text_delta", "text": reply.text})
    for call in reply.calls:
        blocks.append(
            {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}
        )
        deltas.append({"type": "input_json_delta", "partial_json": json.dumps(call.arguments)})
    usage = {"input_tokens": reply.prompt_tokens, "output_tokens": 9}
    head = {"id": f"chatcmpl-{reply.number}", "type": "message", "role": "assistant"}
    start = head | {"model": "local", "content": [], "usage": usage}
    end = {"stop_reason": "tool_use" if reply.calls else "end_turn", "stop_sequence": None}
    empty: Json = {"thinking": "", "text": "", "input": {}}
    events: list[Json] = [{"type": "message_start", "message": start}]
    for index, (block, delta) in enumerate(zip(blocks, deltas, strict=True)):
        opened = {key: empty.get(key, value) for key, value in block.items()}
        events += [
            {"type": "content_block_start", "index": index, "content_block": opened},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    events += [{"type": "message_delta", "delta": end, "usage": usage}, {"type": "message_stop"}]
    return start | end | {"content": blocks}, events


_FORMATS = {"/v1/chat/completions": _chat, "/v1/responses": _responses, "/v1/messages": _messages}
"""By route, what turns a reply into its JSON body and into the events of a stream."""


def _stream(events: list[Json]) -> str:
    """Return the events as server-sent ones. Only Chat Completions leaves them without names."""
    if "type" in events[0]:
        return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events) + "data: [DONE]\n\n"


@contextmanager
def serving(script: Script) -> Iterator[str]:
    """Play `script` on a free port of loopback while the context lasts, and give the address."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            route = self.path.partition("?")[0]
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if route not in _FORMATS:
                self.send_error(404)
                return
            body = json.loads(sent)
            whole, events = _FORMATS[route](script.reply(route, body))
            kind, text = "application/json", json.dumps(whole)
            if body.get("stream"):
                kind, text = "text/event-stream", _stream(events)
            self.send_response(200)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text.encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
