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

_PREFIX = r"(?:\[ *\d+\] )?(?:\x1b\[[\d;]*m|[\d.]+ |[A-Z] )*"
"""A line of the log may start with a router's port, colours, the time and the level."""
_ROUTER_PORT = re.compile(r"^\[ *\d+\] ")
_COLOUR_OFF = "\x1b[0m"
_LOG_LINE = re.compile(rf"(?m)^{_PREFIX}(?:srv  |slot |build: |main: |(?:llama|common|ggml)_\w+: )")
_DEBUG_LINE = re.compile(rf"{_PREFIX}D ")
_EVENT = re.compile(
    rf"{_PREFIX}srv +\S+: (?P<kind>done request|(?:converted )?request|response|got exception): *"
)
_ROUTES_BY_ENDING = {"/chat/completions": CHAT, "/responses": RESPONSES, "/messages": MESSAGES}
_AROUND_AN_ERROR = re.compile(r"Unable to generate parser[^:]*:|-{4,}|\[json\.[^]]*\]")
_MAX_GIST_CHARS = 200


class LogEntry(NamedTuple):
    """A request's body, an error, or both, with the number of the line on which that starts."""

    line: int
    route: str = CHAT
    body: str | None = None
    error: str | None = None


def is_a_log(start: str) -> bool:
    """Tell from the start of a file whether llama-server has written it."""
    return bool(_LOG_LINE.search(start))


class ServerLog:
    """A log whose entries are found one by one, as it is iterated."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._lines = lines
        self.is_verbose = False
        """Whether the server was started with `-v`. That is known once the log has been read."""
        self._route: str | None = None
        """The route of the request that is being logged, or None if that is no chat request."""
        self._request_line = 0
        self._body_lines: list[str] = []
        self._errors_without_body: dict[str, LogEntry] = {}
        """These are kept by their gist, until an answer with the same error turns up."""

    def __iter__(self) -> Iterator[LogEntry]:
        """Yield each request. Errors without a body come at the end, once for each wording."""
        for number, line in enumerate(self._lines, 1):
            self.is_verbose = self.is_verbose or bool(_DEBUG_LINE.match(line))
            event = _EVENT.match(line) if "srv " in line[:80] else None  # a quick test first
            if event:
                text = line[event.end() :].removesuffix(_COLOUR_OFF)
                yield from self._read_event(event["kind"], text, number)
            elif self._body_lines and not _LOG_LINE.match(line):  # JSON may span several lines
                self._body_lines.append(_ROUTER_PORT.sub("", line))
        yield from self._errors_without_body.values()

    def _read_event(self, kind: str, text: str, line_number: int) -> Iterator[LogEntry]:
        """Take note of one event, and yield the entry that it completes, if there is one."""
        match kind:
            case "done request":  # despite its name, it is logged before the body
                self._route = _route_in(text)
            case "request":
                self._request_line = line_number
                self._body_lines = [text] if self._route else []
            case "response":
                yield from self._read_answer(text)
            case "converted request" if not self._request_line:  # the log has no original bodies
                yield LogEntry(line_number, CHAT, text)
            case "got exception":
                error = _error_in(text)
                if error:
                    entry = LogEntry(line_number, error=error)
                    self._errors_without_body.setdefault(gist_of(error), entry)

    def _read_answer(self, text: str) -> Iterator[LogEntry]:
        """Yield the request that this answer belongs to, if its body was logged."""
        error = _error_in(text)
        self._errors_without_body.pop(gist_of(error or ""), None)
        if self._body_lines:
            body = "".join(self._body_lines)
            yield LogEntry(self._request_line, self._route or "", body, error)
        self._body_lines = []


def _route_in(summary: str) -> str | None:
    """Return the route in a text like "POST /v1/messages 127.0.0.1 200", if it is one of ours."""
    words = summary.split()
    path = words[1] if len(words) > 1 else ""
    for ending, route in _ROUTES_BY_ENDING.items():
        if path.endswith(ending):
            return route
    return None


def _error_in(answer: str) -> str | None:
    """Return the message of an answer that is an error, and None for any other."""
    if not answer.startswith('{"error"'):
        return None
    try:
        return str(json.loads(answer)["error"]["message"])
    except (ValueError, KeyError, TypeError):
        return None


def is_from_template(error: str) -> bool:
    """Tell whether llama-server met this error while it ran the template."""
    return "While executing" in error or "Jinja Exception" in error


def read_error(error: str) -> ServerError:
    """Take apart an error that llama-server has answered or logged."""
    position = re.search(r"While executing \w+ at line (\d+)", error)
    line = int(position[1]) if position else None
    return ServerError(gist_of(error), is_from_template(error), line)


def gist_of(error: str) -> str:
    """Return a server's error without its numbers, and without what may quote the request."""
    if is_from_template(error):
        error = re.split(r"Error: (?:Jinja Exception: )?", error)[-1]
    message = _AROUND_AN_ERROR.sub("", error).strip()
    first_clause = re.split(r"[:;{\n]", message)[0]
    return re.sub(r"\d+", "N", first_clause).strip()[:_MAX_GIST_CHARS]
