"""Users' own requests: from files, from a server's log, or as values."""

import json
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeAlias

from sharp_gguf.checks.requests import UserRequest
from sharp_gguf.checks.successive import ConversationTracker, RequestsToCheck
from sharp_gguf.commands.logged_requests import CHUNK_BYTES, requests_in_a_log
from sharp_gguf.decoding import json_records
from sharp_gguf.errors import FormatError, StorageError, concerning
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.models.locations import Address
from sharp_gguf.phrases import size
from sharp_gguf.runtimes import llama_log
from sharp_gguf.runtimes.openai_requests import MAX_REQUEST_BYTES, request_in

Requests: TypeAlias = Address | Mapping[str, Any] | Iterable[Address | Mapping[str, Any]]
_Records: TypeAlias = list[tuple[str, Any]]
"""JSON values, each with its position in its file, in words."""
_WHAT_TO_SAVE = (
    'The file should hold a request\'s JSON body, such as {"messages": [...]}, or a log of '
    "`llama-server -v`. Of a curl command, save only what follows -d."
)


def read_requests(sources: Requests) -> RequestsToCheck:
    """Read bodies and files. A file holds one body, one a line, a list, or a server's log."""
    to_check, conversations = RequestsToCheck([], []), ConversationTracker()

    def add(name: str, records: _Records) -> None:
        for request, chat in _requests_in(name, records):
            to_check.requests.append(request)
            succession = conversations.add(request, chat)
            if succession:
                to_check.successions.append(succession)

    listed = [sources] if isinstance(sources, str | os.PathLike | Mapping) else sources
    for number, source in enumerate(listed, 1):
        if not isinstance(source, str | os.PathLike):
            add(f"request {number}", [("", source)])
            continue
        path = os.fspath(source)
        name = "standard input" if path == "-" else path
        with concerning(name), _opened(path) as file:
            start = file.read(CHUNK_BYTES)
            if llama_log.is_a_log(start.decode(json.detect_encoding(start), "replace")):
                logged = requests_in_a_log(name, start, file)
                to_check.requests.extend(logged.requests)
                to_check.successions.extend(logged.successions)
            else:
                add(name, _records(start, file))
    return to_check


def only_body(path: str) -> Any:
    """Return the one JSON value in a file, or on standard input if the path is `-`."""
    with _opened(path) as file:
        (_, body), *others = _records(b"", file)
    if others:
        raise FormatError("holds several requests, where one is needed")
    return body


def _opened(path: str) -> AbstractContextManager[IO[bytes]]:
    """Open a file or a pipe. `-` is standard input, which stays open afterwards."""
    if path != "-":
        return Path(path).expanduser().open("rb")
    if sys.stdin is None:
        raise StorageError("is closed", advice="Pipe a request in, or name a file.")
    return nullcontext(sys.stdin.buffer)


def _records(start: bytes, file: IO[bytes]) -> _Records:
    """Parse a file of which `start` has been read already."""
    data = start + file.read(MAX_REQUEST_BYTES + 1 - len(start))
    if len(data) > MAX_REQUEST_BYTES:
        raise FormatError(f"is over the limit of {size(MAX_REQUEST_BYTES)} for requests")
    try:
        records = json_records(data)
    except FormatError as error:
        raise FormatError(error.cause, advice=_WHAT_TO_SAVE) from None
    if not records:
        raise FormatError("is empty")
    return records


def _requests_in(name: str, records: _Records) -> Iterator[tuple[UserRequest, Chat]]:
    """Yield each request with its conversation, and refuse any value that is no request."""
    match records:  # a lone list holds either one request's messages, or several bodies
        case [("", [{"messages": _} | {"input": _}, *_] as bodies)]:
            records = [(f"item {number}", body) for number, body in enumerate(bodies, 1)]
    for position, body in records:
        full_name = f"{name}, {position}" if position else name
        with concerning(full_name):
            request = request_in(body, {})
            if not (request.chat.messages or request.conversion_faults):
                raise FormatError("the request has no messages")
        yield UserRequest(full_name, partial(request_in, body, {})), request.chat
