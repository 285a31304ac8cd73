"""Users' own requests, from files or as values."""

import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TypeAlias

from sharp_gguf.decoding import json_records
from sharp_gguf.errors import FormatError, StorageError, concerning
from sharp_gguf.phrases import size
from sharp_gguf.runtimes.openai_requests import MAX_REQUEST_BYTES, Request, request_in
from sharp_gguf.targets.locations import Address

Requests: TypeAlias = Address | Mapping[str, Any] | Iterable[Address | Mapping[str, Any]]


def read_requests(given: Requests) -> list[tuple[str, Request]]:
    """Each with a name for messages. A file holds one body, one a line, or a list of them."""
    found = []
    sources = [given] if isinstance(given, str | os.PathLike | Mapping) else given
    for number, source in enumerate(sources, 1):
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else f"request {number}"
        name = "standard input" if name == "-" else name
        with concerning(name):
            if not (
                records := json_records(_bytes_in(os.fspath(source)))
                if isinstance(source, str | os.PathLike)
                else [("", source)]
            ):
                raise FormatError("is empty")
        for place, body in _unlisted(records):
            with concerning(label := f"{name}, {place}".strip(", ")):
                found.append((label, request := request_in(body, {})))
                if not request.chat.messages:
                    raise FormatError("the request has no messages")
    return found


def only_body(name: str) -> Any:
    if len(records := json_records(_bytes_in(name))) != 1:
        raise FormatError("holds several requests, where one is needed" if records else "is empty")
    return records[0][1]


def _unlisted(records: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
    """A lone list holds either one request's messages, or several bodies."""
    match records:
        case [("", [{"messages": _} | {"input": _}, *_] as bodies)]:
            return [(f"item {number}", body) for number, body in enumerate(bodies, 1)]
    return records


def _bytes_in(name: str) -> bytes:
    """A file or a pipe. `-` is standard input."""
    if name == "-" and sys.stdin is None:
        raise StorageError("is closed", advice="Pipe a request in, or name a file.")
    opened = nullcontext(sys.stdin.buffer) if name == "-" else Path(name).expanduser().open("rb")
    with opened as file:
        if len(data := file.read(MAX_REQUEST_BYTES + 1)) > MAX_REQUEST_BYTES:
            raise FormatError(f"is over the limit of {size(MAX_REQUEST_BYTES)} for requests")
    return data
