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
        made = super().__new__(cls, text)
        made.path = path
        return made

    def __reduce__(self) -> tuple[type, tuple[str, Path]]:
        return FileText, (str(self), self.path)


def size(count_bytes: int) -> str:
    for power, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if count_bytes >> power:
            return f"{count_bytes / (1 << power):.1f} {unit}"
    return f"{count_bytes} bytes"


def listed(words: Iterable[object]) -> str:
    """As in "a, b and c"."""
    *others, last = map(str, words)
    return f"{', '.join(others)} and {last}" if others else last


def shell_word(word: object) -> str:
    """A path or an address as it must be typed in this system's shell."""
    text = str(word)
    if text.startswith(("-", "~")):  # or it would be read as an option, or as a home folder
        text = os.path.join(os.curdir, text)
    if os.name == "nt":
        return f'"{text}"'
    if text.isprintable():
        return shlex.quote(text)
    spelt = (
        chr(b) if 31 < b < 127 and b not in b"'\\" else f"\\{b:03o}" for b in os.fsencode(text)
    )
    return f"$'{''.join(spelt)}'"


def command(*words: object) -> str:
    """A command line to paste. Paths are quoted, and so is any other word that needs it."""

    def spelt(word: object) -> str:
        if isinstance(word, FileText):
            return f'"$(cat {shell_word(word.path)})"'
        return word if isinstance(word, str) and _PLAIN.fullmatch(word) else shell_word(word)

    return " ".join(map(spelt, words))


def our_command(*words: object) -> str:
    return command("sharp-gguf", *words)
