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
_ANOTHER = "Give --log another file."


class Ask(NamedTuple):
    task: int
    repeat: int
    terse: bool


class Answer(NamedTuple):
    prompt_tokens: int
    completion_tokens: int
    reasoning_tokens: int | None
    cut: bool
    correct: bool | None


class Log:
    def __init__(self, path: Path, api_key: str | None) -> None:
        """Reads what is there, and as yet writes nothing."""
        self._path, self._api_key = path, api_key
        self.settings: dict[str, Any] | None = None
        self.answers: dict[Ask, Answer] = {}
        self._whole_bytes = 0
        with concerning(path, "The log is unchanged."):
            if path.exists() and not path.is_file():
                raise RefusedError("is not a regular file", advice=_ANOTHER)
            lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
            for number, line in enumerate(lines, 1):
                try:
                    if line.strip():
                        self._take(parse_json(line))
                except (FormatError, KeyError, TypeError, ValueError):
                    if number == len(lines) and self._was_cut_off(line):
                        break
                    cause = (
                        f"is damaged on line {number}"
                        if self.settings
                        else "is not a log of `measure`"
                    )
                    raise FormatError(cause, advice=_ANOTHER) from None
                self._whole_bytes += len(line)

    def require(self, settings: Mapping[str, Any]) -> None:
        """Refuse to mix in replies that were asked for in another way."""
        earlier = self.settings or settings
        if differing := [name for name in settings if earlier.get(name) != settings[name]]:
            cause = f"is from a run with other settings: {', '.join(differing).replace('_', ' ')}"
            raise RefusedError(
                cause, path=self._path, advice=f"Use the same ones. Or {_ANOTHER.lower()}"
            )

    def begin(self, settings: Mapping[str, Any]) -> None:
        with concerning(self._path), self._path.open("a+b") as file:
            file.truncate(self._whole_bytes)
            file.seek(max(self._whole_bytes - 1, 0))
            if file.read(1) not in (b"", b"\n"):
                file.write(b"\n")
        if self.settings is None:
            self._append({"format": _FORMAT, "version": _VERSION, "settings": settings})

    def add(self, ask: Ask, answer: Answer, content: str) -> None:
        content = without_key(content, self._api_key)
        self._append({**ask._asdict(), **answer._asdict(), "content": content})

    def add_failure(self, ask: Ask, cause: str) -> None:
        """For the record only: a rerun asks again."""
        self._append({**ask._asdict(), "error": cause})

    def _take(self, fields: Any) -> None:
        if self.settings is None:
            if fields["format"] != _FORMAT:
                raise KeyError
            if fields["version"] > _VERSION:
                raise RefusedError(
                    f"is a log of version {fields['version']}", advice="Upgrade sharp-gguf."
                )
            self.settings = dict(fields["settings"])
        elif "error" not in fields:
            ask, answer = ([fields[name] for name in kind._fields] for kind in (Ask, Answer))
            if (
                not all(isinstance(value, int | None) for value in ask + answer)
                or None in answer[:2]
            ):
                raise TypeError
            self.answers[Ask(*ask)] = Answer(*answer)

    def _was_cut_off(self, line: bytes) -> bool:
        start = json.dumps({"format": _FORMAT}).encode()[:-1]
        return self.settings is not None or start.startswith(line.strip()[: len(start)])

    def _append(self, fields: Mapping[str, Any]) -> None:
        with concerning(self._path), self._path.open("ab") as file:
            file.write(json.dumps(fields).encode() + b"\n")
