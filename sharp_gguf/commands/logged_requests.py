"""Picking the requests that are worth judging out of a server's log, which may be of any size."""

import codecs
import json
import zlib
from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, pairwise
from typing import IO, Any

from sharp_gguf.checks.requests import UserRequest
from sharp_gguf.checks.successive import ConversationTracker, RequestPair, RequestsToCheck
from sharp_gguf.errors import FormatError
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.runtimes import llama_log
from sharp_gguf.runtimes.openai_requests import MAX_REQUEST_BYTES, Request, request_in

CHUNK_BYTES = 1 << 20
_MOST_REQUESTS = 500
_SUCCESSIONS_OF_A_KIND = 4
_KEYS_WHOSE_VALUES_COUNT = (
    "type",
    "role",
    "pattern",
    "$ref",
    "tool_choice",
    "reasoning_effort",
    "effort",
)
"""The keys whose values are a part of a request's shape."""
_NAMED_BY_THE_USER = ("properties", "input")
"""The keys of objects whose own keys are the parameters of a tool, and so no part of a shape."""


def requests_in_a_log(name: str, start: bytes, file: IO[bytes]) -> RequestsToCheck:
    """Return each request with a new shape or error, and a few successions of each kind.

    `start` is what has been read of the file already. The bodies are kept compressed.
    """
    log = llama_log.ServerLog(_lines(start, file))
    requests: list[UserRequest] = []
    seen: set[Hashable] = set()
    successions = _SampledSuccessions()
    for line, route, text, error in log:
        request = UserRequest(f"{name}, line {line}", None, error, is_logged=True)
        body = None
        shapes: set[Hashable] = set()
        with suppress(ValueError, RecursionError, FormatError):  # a log may cut a body short
            body = json.loads(text or "")
            shapes = set(_shapes(body))
            chat = request_in(body, {}, route).chat
            if text and chat.messages:
                packed = zlib.compress(text.encode(errors="replace"), 1)
                request = request._replace(read=partial(_unpacked, packed, route))
                successions.add(request, chat)
        gist = error and llama_log.gist_of(error)
        # A request whose body was not logged still counts, by its route and its error.
        traits = {(route, shape, gist) for shape in shapes or {""}}
        is_nothing_new = traits <= seen
        if is_nothing_new or not (body or error):
            continue
        if len(requests) == _MOST_REQUESTS:
            cause = f"has over {_MOST_REQUESTS} different kinds of request by line {line}"
            raise FormatError(cause, advice="Give the part of it in which the failure lies.")
        seen |= traits
        if request.read or error:
            requests.append(request)
    has_errors_to_go_by = log.is_verbose and requests
    if not (has_errors_to_go_by or any(request.read for request in requests)):
        advice = "Start llama-server with -v, send the request again, and give the new log."
        raise FormatError("is a log of llama-server with no request's body in it", advice=advice)
    return RequestsToCheck(requests, successions.kept())


class _SampledSuccessions:
    """The first few successions of each kind in a log, and the last."""

    def __init__(self) -> None:
        self._conversations = ConversationTracker()
        self._by_kind: defaultdict[Hashable, list[RequestPair]] = defaultdict(list)

    def add(self, request: UserRequest, chat: Chat) -> None:
        """Take the log's next request."""
        succession = self._conversations.add(request, chat)
        if succession:
            has_tool_results = any(message["role"] == "tool" for message in chat.messages)
            alike = self._by_kind[succession.change, succession.has_new_question, has_tool_results]
            if len(alike) == _SUCCESSIONS_OF_A_KIND:
                alike.pop()
            alike.append(succession)

    def kept(self) -> list[RequestPair]:
        """Return the samples, one kind after another."""
        return [succession for alike in self._by_kind.values() for succession in alike]


def _lines(start: bytes, file: IO[bytes]) -> Iterator[str]:
    """Yield the file's lines. What one has beyond the limit for a request is left out."""
    chunks = chain([start], iter(partial(file.read, CHUNK_BYTES), b""))
    line = ""
    for text in codecs.iterdecode(chunks, json.detect_encoding(start), "replace"):
        rest_of_line, *new_lines = text.replace("\r", "").split("\n")
        if len(line) < MAX_REQUEST_BYTES:
            line += rest_of_line
        for new_line in new_lines:
            yield line
            line = new_line
    yield line


def _unpacked(packed: bytes, route: str) -> Request:
    """Parse a request from the compressed body that was kept of it."""
    return request_in(json.loads(zlib.decompress(packed)), {}, route)


def _shapes(value: Any, key: str = "") -> Iterator[Hashable]:
    """Yield the kinds of value under each key, and the kinds of turn that follow each other.

    No text counts, so two requests with the same shapes very likely fare alike.
    """
    if isinstance(value, dict):
        yield from _shapes_of_an_object(value, key)
    elif isinstance(value, list):
        yield from _shapes_of_a_list(value, key)
    elif key == "arguments" and isinstance(value, str):
        is_an_object = value.strip().startswith("{") and value.strip().endswith("}")
        yield key, is_an_object, bool(value)
    elif key in _KEYS_WHOSE_VALUES_COUNT:
        yield key, type(value).__name__, str(value)[:200]
    else:
        yield key, type(value).__name__, bool(value)


def _shapes_of_an_object(fields: dict[str, Any], key: str) -> Iterator[Hashable]:
    """Yield which keys an object has, and then the shapes of its values."""
    yield key, () if key in _NAMED_BY_THE_USER else tuple(sorted(fields))
    # `input` holds a call's arguments in Anthropic's format, and the items in Responses.
    if key == "input" and fields.keys().isdisjoint(["type", "role"]):
        return
    for name, value in fields.items():
        yield from _shapes(value, "parameter" if key == "properties" else name)


def _shapes_of_a_list(items: list[Any], key: str) -> Iterator[Hashable]:
    """Yield whether a list has none, one or more items, their order, and then their shapes."""
    yield key, min(len(items), 2)
    turns = [item for item in items if isinstance(item, dict)]
    kinds = [(str(turn.get("role") or turn.get("type")), "tool_calls" in turn) for turn in turns]
    for neighbours in pairwise([None, *kinds, None]):
        yield key, neighbours
    call_ids = [call_id for turn in turns for call_id in _ids(turn.get("tool_calls"), "id")]
    are_results_in_order = call_ids == _ids(turns, "tool_call_id")
    yield key, are_results_in_order
    for item in items:
        yield from _shapes(item, key)


def _ids(holders: Any, key: str) -> list[str]:
    """Return the value of `key` in each object of a list that has one."""
    if not isinstance(holders, list):
        return []
    return [str(holder[key]) for holder in holders if isinstance(holder, dict) and key in holder]
