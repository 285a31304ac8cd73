"""Local and remote paths, read through one small interface."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, Protocol, Self, TypeAlias

from sharp_gguf.errors import FormatError, UnsupportedError, UsageError, concerning
from sharp_gguf.phrases import size


class Readable(Protocol):
    """The part of a binary file's interface that our readers use."""

    def __enter__(self) -> Self: ...
    def __exit__(self, kind: None, error: None, trace: None, /) -> object: ...
    def read(self, count_bytes: int, /) -> bytes: ...
    def seek(self, offset: int, whence: int = 0, /) -> int: ...


class Remote(ABC):
    """A file that is named by an address. It has the part of `Path` that our readers use."""

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def __str__(self) -> str: ...

    @abstractmethod
    def is_file(self) -> bool: ...

    @abstractmethod
    def open(self, mode: Literal["rb"], /) -> Readable: ...

    @property
    def parent(self) -> Self:
        return self

    def __truediv__(self, name: str) -> Self:
        raise FormatError(f"needs another file, {name}, which this kind of address cannot name")

    def is_dir(self) -> bool:
        return False

    def iterdir(self) -> Iterable[Self]:
        return ()

    def resolve(self) -> Self:
        """The one file or folder that the address stands for."""
        return self

    def on_disk(self) -> Path | None:
        """Where its bytes are on this machine, if they are."""
        return None


Location: TypeAlias = Path | Remote
Address: TypeAlias = str | os.PathLike[str]
"""What a user types for a model: a path, an installed model's name, or an address in a store."""


def on_disk(location: Location) -> Path:
    """Where to read its bytes from."""
    if (path := location if isinstance(location, Path) else location.on_disk()) is None:
        advice = "`sharp-gguf patch ADDRESS FILE` downloads one model, and patches it."
        raise UnsupportedError("is not on this machine", path=location, advice=advice)
    return path


def plain_path(location: Location) -> Path:
    if not isinstance(location, Path):
        raise UsageError("is an address, where only a path on this machine will do", path=location)
    return location


def read_small(location: Location, limit_bytes: int = 64 << 20) -> bytes:
    with concerning(location):
        # Opening a named pipe would wait for a writer.
        if isinstance(location, Path) and location.exists() and not location.is_file():
            raise FormatError("is not a regular file")
        with location.open("rb") as file:
            if (size_bytes := file.seek(0, os.SEEK_END)) > limit_bytes:
                raise FormatError(f"is {size(size_bytes)}, over the limit of {size(limit_bytes)}")
            file.seek(0)
            return file.read(size_bytes)


def first_bytes(location: Location, count_bytes: int) -> bytes:
    with location.open("rb") as file:
        return file.read(count_bytes)
