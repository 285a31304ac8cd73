"""Sizes and command lines, as messages spell them."""

import os
import re
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Self

_PLAIN = re.compile(r"[\w.=/:-]+", re.ASCII)


class FileText(str):
    """A file's content as one word of a command. A shell is told to read it from that file."""

    path: Path

    def __new__(cls, text: str, path: Path) -> Self:
        """Make the word for `text`, which is what the file at `path` holds."""
        word = super().__new__(cls, text)
        word.path = path
        return word

    def __reduce__(self) -> tuple[type, tuple[str, Path]]:
        return FileText, (str(self), self.path)


def size(count_bytes: int) -> str:
    """Spell a size in the largest binary unit that it fills, as in "1.5 MiB"."""
    for power, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if count_bytes >> power:
            return f"{count_bytes / (1 << power):.1f} {unit}"
    return f"{count_bytes} bytes"


def listed(words: Iterable[object]) -> str:
    """Join one or more words, as in "a, b and c"."""
    *others, last = map(str, words)
    return f"{', '.join(others)} and {last}" if others else last


def shell_word(path: object) -> str:
    """Spell a path or an address as it must be typed in this system's shell."""
    text = str(path)
    if text.startswith(("-", "~")):  # or it would be read as an option, or as a home folder
        text = os.path.join(os.curdir, text)
    return _quoted(text)


def command(*words: object) -> str:
    """Spell a command line to paste. A string stays that very text, and all else is a path."""
    return " ".join(map(_spelt, words))


def our_command(*words: object) -> str:
    """Spell a line of `sharp-gguf`. Code above `planning` builds a `Command` instead."""
    return command("sharp-gguf", *words)


def _spelt(word: object) -> str:
    """Spell one word of a command line, with quotes only if it needs them."""
    if isinstance(word, FileText):
        return f'"$(cat {shell_word(word.path)})"'
    if not isinstance(word, str):
        return shell_word(word)
    return word if _PLAIN.fullmatch(word) else _quoted(word)


def _quoted(text: str) -> str:
    """Quote text so that the shell hands it on unchanged, and a terminal can show all of it."""
    if os.name == "nt":
        return f'"{text}"'
    if text.isprintable():
        return shlex.quote(text)
    escaped = "".join(map(_escaped, os.fsencode(text)))
    return f"$'{escaped}'"


def _escaped(byte: int) -> str:
    """Spell one byte inside a shell's `$'...'`."""
    is_plain = ord(" ") <= byte <= ord("~") and byte not in b"'\\"
    return chr(byte) if is_plain else f"\\{byte:03o}"
