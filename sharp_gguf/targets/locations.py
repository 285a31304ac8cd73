"""Local and remote paths, read through one small interface."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from sharp_gguf.errors import FormatError, UnsupportedError, UsageError, concerning
from sharp_gguf.phrases import size

if TYPE_CHECKING:
    from sharp_gguf.targets.hub import HubPath

Location: TypeAlias = "Path | HubPath"
Address: TypeAlias = str | os.PathLike[str]
"""A path, or `hf://owner/repo/path`."""


def locate(address: Address) -> Location:
    if not isinstance(address, str | os.PathLike):
        raise UsageError(f"a path was expected, not a value of type {type(address).__name__}")
    text = os.fspath(address)
    if text.startswith("hf://"):
        from sharp_gguf.targets.hub import HubPath

        return HubPath.parse(text)
    if not text:
        raise UsageError("an empty path was given")
    return Path(os.path.expanduser(text))


def local(location: Location) -> Path:
    if not isinstance(location, Path):
        advice = "Download it first, with `hf download --local-dir`."
        raise UnsupportedError("is on the hub, which is only read", path=location, advice=advice)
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
