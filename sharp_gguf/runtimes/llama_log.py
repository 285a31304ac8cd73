"""The requests and the errors in a log of `llama-server -v`, read as a stream.

Build 9222 logs each body and its answer. Newer builds log each error, but a body only after they
have converted it from another format.
"""

import json
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sharp_gguf.runtimes.request_faults import CHAT, MESSAGES, RESPONSES
from sharp_gguf.runtimes.runtime import ServerError

_START = r"(?:\[ *\d+\] )?(?:\x1b\[[\d;]*m|[\d.]+ |[A-Z] )*"
"""A router's port, colours, the time and the level."""
_A_LOG = re.compile(rf"(?m)^{_START}(?:srv  |slot |build: |main: |(?:llama|common|ggml)_\w+: )")
_DETAILED = re.compile(rf"{_START}D ")
_ENTRY = re.compile(
    rf"{_START}srv +\S+: (?P<kind>done request|(?:converted )?request|response|got exception): *"
)
_ROUTES = {"/chat/completions": CHAT, "/responses": RESPONSES, "/messages": MESSAGES}
_WRAPPING = re.compile(r"Unable to generate parser[^:]*:|-{4,}|\[json\.[^]]*\]")


class LogEntry(NamedTuple):
    line: int
    route: str = CHAT
    body: str | None = None
    error: str | None = None


def is_a_log(start: str) -> bool:
    return bool(_A_LOG.search(start))


class ServerLog:
    def __init__(self, lines: Iterable[str]) -> None:
        self._lines = lines
        self.is_verbose = False
        """Known once it has been read."""

    def __iter__(self) -> Iterator[LogEntry]:
        """An error without a body comes at the end, once for each wording."""
        route, start, body = "", 0, list[str]()
        unclaimed: dict[str, LogEntry] = {}
        for number, line in enumerate(self._lines, 1):
            self.is_verbose = self.is_verbose or bool(_DETAILED.match(line))
            if not (entry := "srv " in line[:80] and _ENTRY.match(line)):
                if body and not _A_LOG.match(line):  # JSON may be laid out on several lines
                    body.append(re.sub(r"^\[ *\d+\] ", "", line))
                continue
            text = line[entry.end() :].removesuffix("\x1b[0m")
            match entry["kind"]:
                case "done request":
                    path = "".join(text.split()[1:2])
                    route = next((_ROUTES[end] for end in _ROUTES if path.endswith(end)), "")
                case "request":
                    start, body = number, [text] if route else []
                case "response":
                    error = _error_in(text)
                    unclaimed.pop((error and gist_of(error)) or "", None)
                    if body:
                        yield LogEntry(start, route, "".join(body), error)
                    body = []
                case "converted request" if not start:
                    yield LogEntry(number, CHAT, text)
                case "got exception" if error := _error_in(text):
                    unclaimed.setdefault(gist_of(error), LogEntry(number, error=error))
        yield from unclaimed.values()


def _error_in(text: str) -> str | None:
    try:
        return str(json.loads(text)["error"]["message"]) if text.startswith('{"error"') else None
    except (ValueError, KeyError, TypeError):
        return None


def is_from_template(error: str) -> bool:
    return "While executing" in error or "Jinja Exception" in error


def read_error(error: str) -> ServerError:
    """Take apart an error that llama-server has answered or logged."""
    place = re.search(r"While executing \w+ at line (\d+)", error)
    return ServerError(gist_of(error), is_from_template(error), int(place[1]) if place else None)


def gist_of(error: str) -> str:
    """A server's error without its numbers, and without the part that may quote the request."""
    if is_from_template(error):
        error = re.split(r"Error: (?:Jinja Exception: )?", error)[-1]
    clause = re.split(r"[:;{\n]", _WRAPPING.sub("", error).strip())[0]
    return re.sub(r"\d+", "N", clause).strip()[:200]
