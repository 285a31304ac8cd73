"""Local and remote paths, read through one small interface."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from importlib import import_module
from pathlib import Path
from typing import Literal, NamedTuple, Protocol, Self, TypeAlias

from sharp_gguf.errors import FormatError, UnsupportedError, UsageError, concerning
from sharp_gguf.phrases import size

SCHEMES = {
    r"hf://|(https?://)?(www\.)?(huggingface\.co|hf\.co)/": "sharp_gguf.stores.hub.address",
    r"ollama://": "sharp_gguf.stores.ollama.layout",
}
"""By how an address starts: the module whose `parse` makes a `Remote` of it."""


class Readable(Protocol):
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

    def obstacles(self, architecture: str | None, template: str) -> tuple[str, ...]:
        """Why the program that keeps it would not use its template."""
        return ()

    def copy_at(self) -> "Location":
        """Where a patched copy would go, apart from that of any other model."""
        return Path(f"{self.name.removesuffix('.gguf')}-sharp.gguf")

    def copy_warnings(self, output: Path) -> tuple[str, ...]:
        """What to know of a copy in a file."""
        return ()

    def as_model(self) -> Self:
        """The one model that the address stands for, where only one will do."""
        return self.resolve()

    def offer(self) -> "Offer":
        """How to download it, if it is not on this machine."""
        advice = "Save it to a file, and give that."
        raise UnsupportedError("can be read, but not downloaded", path=self, advice=advice)


class Offer(NamedTuple):
    """A file that can be downloaded."""

    size_bytes: int
    digest: str
    """SHA-256. For a small file that git keeps itself, git's SHA-1."""
    stream: Callable[[int], Iterable[bytes]]
    """Its bytes from an offset on."""
    cached: Path | None = None
    """What may be a copy of it on this machine."""


Location: TypeAlias = Path | Remote
Address: TypeAlias = str | os.PathLike[str]
"""A path, `ollama://NAME[:TAG]`, or `hf://owner/repo` with `:QUANT` or a file's path."""


def locate(address: Address) -> Location:
    if not isinstance(address, str | os.PathLike):
        raise UsageError(f"a path was expected, not a value of type {type(address).__name__}")
    text = os.fspath(address)
    if not text:
        raise UsageError("an empty path was given")
    if "://" in text or not os.path.lexists(text):
        for start, module in SCHEMES.items():
            if "/" in text and re.match(start, text):
                remote: Remote = import_module(module).parse(text)
                return remote
        if text.startswith(("http://", "https://")):
            raise UsageError("is a web address, but not one on huggingface.co", path=text)
    return Path(os.path.expanduser(text))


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
