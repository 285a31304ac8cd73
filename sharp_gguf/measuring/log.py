"""The log of a measurement: JSON Lines, appended to as each reply comes.

The first line holds the format, its version and the settings. Every later release must keep
reading version 1.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from sharp_gguf.decoding import parse_json
from sharp_gguf.errors import FormatError, RefusedError, concerning
from sharp_gguf.servers.endpoint import without_key

_FORMAT, _VERSION = "sharp-gguf measure log", 1
_START_OF_A_REPLY = b'{"task":'
_ANOTHER = "Give --log another file."


class PlannedRequest(NamedTuple):
    """One request of a measurement: which task, which repeat of it, and on which side."""

    task: int
    repeat: int
    terse: bool


class ScoredReply(NamedTuple):
    """What is counted of one reply. `cut` says that it ran into the limit on tokens."""

    prompt_tokens: int
    completion_tokens: int
    reasoning_tokens: int | None
    cut: bool
    correct: bool | None


class MeasurementLog:
    """The replies of earlier runs, and the file to which this run adds its own."""

    def __init__(self, path: Path, api_key: str | None) -> None:
        """Read what is there. Nothing is written before `begin`."""
        self._path, self._api_key = path, api_key
        self.settings: dict[str, Any] | None = None
        self.answers: dict[PlannedRequest, ScoredReply] = {}
        self._whole_bytes = 0
        with concerning(path, "The log is unchanged."):
            if path.exists() and not path.is_file():
                raise RefusedError("is not a regular file", advice=_ANOTHER)
            lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
            self._read(lines)

    def _read(self, lines: list[bytes]) -> None:
        """Take in every line, but for a last one that a stopped run left unfinished."""
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    self._take(parse_json(line))
            except (FormatError, KeyError, TypeError, ValueError):
                if number == len(lines) and self._was_cut_off(line):
                    return
                if self.settings:
                    raise FormatError(f"is damaged on line {number}", advice=_ANOTHER) from None
                raise FormatError("is not a log of `measure`", advice=_ANOTHER) from None
            self._whole_bytes += len(line)

    def require(self, settings: Mapping[str, Any]) -> None:
        """Refuse to mix in replies that were asked for in another way."""
        earlier = self.settings or settings
        differing = [name for name in settings if earlier.get(name) != settings[name]]
        if differing:
            cause = f"is from a run with other settings: {', '.join(differing).replace('_', ' ')}"
            raise RefusedError(
                cause, path=self._path, advice=f"Use the same ones. Or {_ANOTHER.lower()}"
            )

    def begin(self, settings: Mapping[str, Any]) -> None:
        """Make the file ready to add to: drop an unfinished line, and give a new log its first."""
        with concerning(self._path), self._path.open("a+b") as file:
            file.truncate(self._whole_bytes)
            file.seek(max(self._whole_bytes - 1, 0))
            if file.read(1) not in (b"", b"\n"):
                file.write(b"\n")
        if self.settings is None:
            self._append({"format": _FORMAT, "version": _VERSION, "settings": settings})

    def add(self, ask: PlannedRequest, answer: ScoredReply, content: str) -> None:
        """Write one reply down, with the API key taken out of its text."""
        content = without_key(content, self._api_key)
        self._append({**ask._asdict(), **answer._asdict(), "content": content})

    def add_failure(self, ask: PlannedRequest, cause: str) -> None:
        """Write a failed request down, for the record only: a rerun asks again."""
        self._append({**ask._asdict(), "error": cause})

    def _take(self, fields: Any) -> None:
        """Take in one line's JSON. A line of the wrong shape raises KeyError or TypeError."""
        if self.settings is None:
            if fields["format"] != _FORMAT:
                raise KeyError
            if fields["version"] > _VERSION:
                raise RefusedError(
                    f"is a log of version {fields['version']}", advice="Upgrade sharp-gguf."
                )
            self.settings = dict(fields["settings"])
        elif "error" not in fields:
            ask = PlannedRequest._make(fields[name] for name in PlannedRequest._fields)
            answer = ScoredReply._make(fields[name] for name in ScoredReply._fields)
            are_numbers = all(isinstance(value, int | None) for value in (*ask, *answer))
            if not are_numbers or None in (answer.prompt_tokens, answer.completion_tokens):
                raise TypeError
            self.answers[ask] = answer

    def _was_cut_off(self, line: bytes) -> bool:
        """Tell whether a bad last line begins as ours do. A crash may leave zeros after it."""
        if self.settings is None:
            start = json.dumps({"format": _FORMAT}).encode()[:-1]
            return start.startswith(line.strip()[: len(start)])
        return _START_OF_A_REPLY.startswith(line.strip().rstrip(b"\0")[: len(_START_OF_A_REPLY)])

    def _append(self, fields: Mapping[str, Any]) -> None:
        with concerning(self._path), self._path.open("ab") as file:
            file.write(json.dumps(fields).encode() + b"\n")
