"""Reading a model as it will be after a restore, so that the next step can be planned first."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

from sharp_gguf.container.splices import read_span
from sharp_gguf.models.locations import Readable, Remote
from sharp_gguf.storage.plan import Change


@dataclass(frozen=True)
class RestoredView(Remote):
    """A file or a folder on this machine, which reads as if `changes` had been made."""

    path: Path
    changes: Mapping[Path, Change]
    """The changes that a restore would make, each by the path of its source."""

    def __str__(self) -> str:
        return str(self.path)

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=self.path / name)

    @property
    def name(self) -> str:
        """The last part of its path."""
        return self.path.name

    @property
    def parent(self) -> Self:
        """The folder that it is in, read in the same way."""
        return replace(self, path=self.path.parent)

    def is_file(self) -> bool:
        """Tell whether it is a file that the changes leave there."""
        change = self.changes.get(self.path)
        return self.path.is_file() and not (change and change.action == "remove")

    def is_dir(self) -> bool:
        """Tell whether it is a folder. The changes make and remove none."""
        return self.path.is_dir()

    def iterdir(self) -> Iterable[Self]:
        """Return what the changes leave in this folder."""
        children = (self / name for name in os.listdir(self.path))
        return [child for child in children if child.is_file() or child.is_dir()]

    def on_disk(self) -> Path:
        """Return the path at which it will be."""
        return self.path

    def open(self, mode: Literal["rb"], /) -> Readable:
        """Open it for reading, with its splices applied."""
        change = self.changes.get(self.path)
        return _Spliced(change) if change else self.path.open(mode)


class _Spliced:
    """The file that a change would write, read from its source and its splices."""

    def __init__(self, change: Change) -> None:
        self._change = change
        self._source = change.source.open("rb")
        self._offset = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._source.close()

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        self._offset = offset + (self._change.size_bytes if whence == os.SEEK_END else 0)
        return self._offset

    def read(self, count_bytes: int, /) -> bytes:
        """Read across the pieces of the new file: new bytes, and ranges of the source."""
        data = b""
        start = self._offset  # counted from the start of each piece in turn
        for piece in self._change.pieces():
            part = piece[max(start, 0) : max(start + count_bytes, 0)]
            if isinstance(part, bytes):
                data += part
            elif part:
                data += read_span(self._source, part.start, part.stop)
            start -= len(piece)
        self._offset += len(data)
        return data
