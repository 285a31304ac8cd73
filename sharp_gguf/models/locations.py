"""Local and remote paths, read through one small interface."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, Protocol, Self, TypeAlias

from sharp_gguf.container.constants import MAGIC
from sharp_gguf.errors import FormatError, UnsupportedError, UsageError, concerning
from sharp_gguf.phrases import size


class Readable(Protocol):
    """The part of a binary file's interface that our readers use."""

    def __enter__(self) -> Self: ...
    def __exit__(self, kind: None, error: None, trace: None, /) -> object: ...
    def read(self, count_bytes: int, /) -> bytes:
        """Return up to that many bytes, and fewer only at the end."""

    def seek(self, offset: int, whence: int = 0, /) -> int:
        """Go to an offset from the start or from the end, and return it as one from the start."""


class Remote(ABC):
    """A file that is named by an address. It has the part of `Path` that our readers use."""

    @property
    @abstractmethod
    def name(self) -> str:
        """A file name for it, as a copy could have."""

    @abstractmethod
    def __str__(self) -> str: ...

    @abstractmethod
    def is_file(self) -> bool:
        """Tell whether it can be opened."""

    @abstractmethod
    def open(self, mode: Literal["rb"], /) -> Readable:
        """Open it for reading bytes, at any offset."""

    @property
    def parent(self) -> Self:
        """The folder that it is in, or itself if this kind of address has no folders."""
        return self

    def __truediv__(self, name: str) -> Self:
        raise FormatError(f"needs another file, {name}, which this kind of address cannot name")

    def is_dir(self) -> bool:
        """Tell whether other files lie below it."""
        return False

    def iterdir(self) -> Iterable[Self]:
        """Return what lies directly below it."""
        return ()

    def resolve(self) -> Self:
        """Return the one file or folder that the address stands for."""
        return self

    def on_disk(self) -> Path | None:
        """Return where its bytes are on this machine, if they are."""
        return None


Location: TypeAlias = Path | Remote
Address: TypeAlias = str | os.PathLike[str]
"""What a user types for a model: a path, an installed model's name, or an address in a store."""


def on_disk(location: Location) -> Path:
    """Return the path to read its bytes from, and refuse what is not on this machine."""
    path = location if isinstance(location, Path) else location.on_disk()
    if path is None:
        advice = "`sharp-gguf patch ADDRESS FILE` downloads one model, and patches it."
        raise UnsupportedError("is not on this machine", path=location, advice=advice)
    return path


def plain_path(location: Location) -> Path:
    """Return a location that is a path, and refuse an address."""
    if not isinstance(location, Path):
        raise UsageError("is an address, where only a path on this machine will do", path=location)
    return location


def read_small(location: Location, limit_bytes: int = 64 << 20) -> bytes:
    """Read a whole file, and refuse one that is too large or is no regular file."""
    with concerning(location):
        # Opening a named pipe would wait for a writer.
        if isinstance(location, Path) and location.exists() and not location.is_file():
            raise FormatError("is not a regular file")
        with location.open("rb") as file:
            size_bytes = file.seek(0, os.SEEK_END)
            if size_bytes > limit_bytes:
                raise FormatError(f"is {size(size_bytes)}, over the limit of {size(limit_bytes)}")
            file.seek(0)
            return file.read(size_bytes)


def first_bytes(location: Location, count_bytes: int) -> bytes:
    """Read the start of a file, which may be shorter than that."""
    with location.open("rb") as file:
        return file.read(count_bytes)


def looks_like_gguf(file: Location) -> bool:
    """Go by the file's magic, or by its name, so that a broken download is reported as one."""
    return file.name.lower().endswith(".gguf") or first_bytes(file, len(MAGIC)) == MAGIC
