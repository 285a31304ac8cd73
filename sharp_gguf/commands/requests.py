"""Users' own requests: from files, from a server's log, or as values."""

import codecs
import json
import os
import sys
import zlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeAlias

from sharp_gguf.checks.requests import UserRequest
from sharp_gguf.checks.successive import Conversations, Succession
from sharp_gguf.decoding import json_records
from sharp_gguf.errors import FormatError, StorageError, concerning
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.models.locations import Address
from sharp_gguf.phrases import size
from sharp_gguf.runtimes import llama_log
from sharp_gguf.runtimes.openai_requests import MAX_REQUEST_BYTES, Request, request_in

Requests: TypeAlias = Address | Mapping[str, Any] | Iterable[Address | Mapping[str, Any]]
_CHUNK_BYTES, _MOST_FROM_A_LOG = 1 << 20, 500
_SUCCESSIONS_OF_A_KIND = 4
_WHAT_TO_SAVE = (
    'The file should hold a request\'s JSON body, such as {"messages": [...]}, or a log of '
    "`llama-server -v`. Of a curl command, save only what follows -d."
)
_TELLING = ("type", "role", "pattern", "$ref", "tool_choice", "reasoning_effort", "effort")
"""The keys whose values are a part of a request's shape."""


class RequestsToCheck(NamedTuple):
    requests: list[UserRequest]
    successions: list[Succession]


def read_requests(given: Requests) -> RequestsToCheck:
    """A file holds one body, one a line, a list of them, or a server's log."""
    found, conversations = RequestsToCheck([], []), Conversations()

    def add(name: str, records: list[tuple[str, Any]]) -> None:
        for sent, chat in _each(name, records):
            found.requests.append(sent)
            found.successions.extend(filter(None, [conversations.add(sent, chat)]))

    sources = [given] if isinstance(given, str | os.PathLike | Mapping) else given
    for number, source in enumerate(sources, 1):
        if not isinstance(source, str | os.PathLike):
            add(f"request {number}", [("", source)])
            continue
        name = "standard input" if os.fspath(source) == "-" else os.fspath(source)
        with concerning(name), _opened(os.fspath(source)) as file:
            start = file.read(_CHUNK_BYTES)
            if llama_log.is_a_log(start.decode(json.detect_encoding(start), "replace")):
                logged = _in_a_log(name, llama_log.ServerLog(_lines(start, file)))
                found.requests.extend(logged.requests)
                found.successions.extend(logged.successions)
            else:
                add(name, _records(start, file))
    return found


def only_body(name: str) -> Any:
    with _opened(name) as file:
        if len(records := _records(b"", file)) > 1:
            raise FormatError("holds several requests, where one is needed")
    return records[0][1]


def _opened(name: str) -> AbstractContextManager[IO[bytes]]:
    """A file or a pipe. `-` is standard input."""
    if name == "-" and sys.stdin is None:
        raise StorageError("is closed", advice="Pipe a request in, or name a file.")
    return nullcontext(sys.stdin.buffer) if name == "-" else Path(name).expanduser().open("rb")


def _records(start: bytes, file: IO[bytes]) -> list[tuple[str, Any]]:
    if len(data := start + file.read(MAX_REQUEST_BYTES + 1 - len(start))) > MAX_REQUEST_BYTES:
        raise FormatError(f"is over the limit of {size(MAX_REQUEST_BYTES)} for requests")
    try:
        records = json_records(data)
    except FormatError as error:
        raise FormatError(error.cause, advice=_WHAT_TO_SAVE) from None
    if not records:
        raise FormatError("is empty")
    return records


def _each(name: str, records: list[tuple[str, Any]]) -> Iterator[tuple[UserRequest, Chat]]:
    match records:  # a lone list holds either one request's messages, or several bodies
        case [("", [{"messages": _} | {"input": _}, *_] as bodies)]:
            records = [(f"item {number}", body) for number, body in enumerate(bodies, 1)]
    for place, body in records:
        with concerning(label := f"{name}, {place}".strip(", ")):
            request = request_in(body, {})
            if not (request.chat.messages or request.conversion_faults):
                raise FormatError("the request has no messages")
        yield UserRequest(label, partial(request_in, body, {})), request.chat


def _lines(start: bytes, file: IO[bytes]) -> Iterator[str]:
    """What a line has beyond the limit for a request is left out."""
    chunks, line = chain([start], iter(partial(file.read, _CHUNK_BYTES), b"")), ""
    for text in codecs.iterdecode(chunks, json.detect_encoding(start), "replace"):
        first, *others = text.replace("\r", "").split("\n")
        line += first if len(line) < MAX_REQUEST_BYTES else ""
        if others:
            yield from (line, *others[:-1])
            line = others[-1]
    yield line


def _in_a_log(name: str, log: llama_log.ServerLog) -> RequestsToCheck:
    """Each request that has a shape or an error that none before it had, and a few
    successions of each kind. They wait compressed."""
    found, seen = list[UserRequest](), set[Hashable]()
    conversations, pairs = Conversations(), defaultdict[Hashable, list[Succession]](list)
    for line, route, text, error in log:
        body, shapes, sent = (
            None,
            set[Hashable](),
            UserRequest(f"{name}, line {line}", None, error, True),
        )
        with suppress(ValueError, RecursionError, FormatError):
            shapes = set(_shapes(body := json.loads(text or "")))
            if text and (chat := request_in(body, {}, route).chat).messages:
                packed = zlib.compress(text.encode(errors="replace"), 1)
                sent = sent._replace(read=partial(_unpacked, packed, route))
                if pair := conversations.add(sent, chat):
                    after_a_loop = any(said["role"] == "tool" for said in chat.messages)
                    alike = pairs[pair.change, pair.asks, after_a_loop]
                    alike[_SUCCESSIONS_OF_A_KIND - 1 :] = [pair]
        shapes = {(route, shape, error and llama_log.gist_of(error)) for shape in shapes or {""}}
        if shapes <= seen or not (body or error):
            continue
        if len(found) == _MOST_FROM_A_LOG:
            cause = f"has over {_MOST_FROM_A_LOG} different kinds of request by line {line}"
            raise FormatError(cause, advice="Give the part of it in which the failure lies.")
        seen |= shapes
        if sent.read or error:
            found.append(sent)
    if not (log.is_verbose and found) and not any(sent.read for sent in found):
        advice = "Start llama-server with -v, send the request again, and give the new log."
        raise FormatError("is a log of llama-server with no request's body in it", advice=advice)
    return RequestsToCheck(found, [pair for alike in pairs.values() for pair in alike])


def _unpacked(packed: bytes, route: str) -> Request:
    return request_in(json.loads(zlib.decompress(packed)), {}, route)


def _shapes(value: Any, key: str = "") -> Iterator[Hashable]:
    """The kinds of value under each key, and of turn that follow each other. No text counts."""
    if isinstance(value, dict):
        yield key, () if key in ("properties", "input") else tuple(sorted(value))
        for name, held in (
            () if key == "input" and "type" not in value and "role" not in value else value.items()
        ):
            yield from _shapes(held, "parameter" if key == "properties" else name)
    elif isinstance(value, list):
        yield key, min(len(value), 2)
        turns = [item for item in value if isinstance(item, dict)]
        kinds = [
            (str(turn.get("role") or turn.get("type")), "tool_calls" in turn) for turn in turns
        ]
        yield from ((key, pair) for pair in pairwise([None, *kinds, None]))
        made = [str(call) for turn in turns for call in _ids(turn.get("tool_calls"), "id")]
        yield key, made == _ids(turns, "tool_call_id")
        for item in value:
            yield from _shapes(item, key)
    elif key == "arguments" and isinstance(value, str):
        yield key, value.strip()[:1] == "{" and value.strip()[-1:] == "}", bool(value)
    else:
        yield key, type(value).__name__, str(value)[:200] if key in _TELLING else bool(value)


def _ids(holders: Any, key: str) -> list[str]:
    listed = holders if isinstance(holders, list) else []
    return [str(holder[key]) for holder in listed if isinstance(holder, dict) and key in holder]
