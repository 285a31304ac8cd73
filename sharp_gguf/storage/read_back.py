"""Reading files back, to see whether they are what a change should give."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from sharp_gguf.container.splices import read_span
from sharp_gguf.errors import StorageError
from sharp_gguf.storage.copying import CHUNK_BYTES, Advance
from sharp_gguf.storage.plan import Change

_SHA1_HEX_DIGITS = 40


class DataDigests(NamedTuple):
    """The SHA-256 of the tensor data in each of several files, and in all of them together."""

    of_each: list[str]
    of_all: str


def check_splices(change: Change, path: Path) -> None:
    """Raise unless a written file has the planned size and splices, and passes its own check."""
    if path.stat().st_size != change.size_bytes:
        raise StorageError("the written file has the wrong size")
    shift_bytes = 0
    with path.open("rb") as file:
        for splice in change.splices:
            offset = splice.offset + shift_bytes
            if read_span(file, offset, offset + len(splice.new)) != splice.new:
                raise StorageError(f"`{splice.what}` did not read back as it was written")
            shift_bytes += splice.growth_bytes
    if change.check:
        change.check(path)


def check_carried_over(
    change: Change, path: Path, data_digest: str | None, advance: Advance
) -> None:
    """Raise unless a written file's tensor data has this digest. Other files are compared whole."""
    if change.data_offset is None:
        if not is_result_of(change, path, advance):
            raise StorageError("the file read back differs from what was written")
        return
    new_data_offset = change.data_offset + change.growth_bytes
    if data_digests([(path, new_data_offset)], advance).of_all != data_digest:
        raise StorageError("the tensor data read back differs from the input's")


def is_result_of(change: Change, path: Path, advance: Advance) -> bool:
    """Tell whether `path` holds, byte for byte, the file that `change` makes."""
    if not path.is_file() or path.stat().st_size != change.size_bytes:
        return False
    with path.open("rb") as file:
        for chunk in chunks_of(change):
            if file.read(len(chunk)) != chunk:
                return False
            advance(len(chunk))
    return True


def chunks_of(change: Change) -> Iterator[bytes]:
    """Yield the file that `change` makes, without making it."""
    for piece in change.pieces():
        if isinstance(piece, bytes):
            yield piece
        else:
            yield from _chunks(change.source, piece)


def data_digests(files: Sequence[tuple[Path, int]], advance: Advance) -> DataDigests:
    """Return the SHA-256 of each file from its offset on, and that of them all together.

    The bytes are read as the disk has them, where the system lets us pass its cache.
    """
    of_each: list[str] = []
    of_all = hashlib.sha256()
    for path, offset in files:
        if hasattr(os, "posix_fadvise"):
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        # Until a second file comes, the two digests are the same, so one pass gives both.
        of_this_file = hashlib.sha256() if of_each else of_all
        for chunk in _chunks(path, range(offset, path.stat().st_size)):
            of_all.update(chunk)
            if of_this_file is not of_all:
                of_this_file.update(chunk)
            advance(len(chunk))
        of_each.append(of_this_file.hexdigest())
    return DataDigests(of_each, of_all.hexdigest())


def _chunks(path: Path, span: range) -> Iterator[bytes]:
    """Yield a span of a file in pieces that are small enough to hold in memory."""
    if not span:  # a file that is made anew has no source to open
        return
    with path.open("rb") as file:
        file.seek(span.start)
        for offset in span[::CHUNK_BYTES]:
            yield file.read(min(CHUNK_BYTES, span.stop - offset))


def hub_digest(path: Path, like: str, advance: Advance = lambda _: None) -> str:
    """Hash a file as the hub does: by SHA-256, or as git does if `like` is a SHA-1."""
    size_bytes = path.stat().st_size
    if len(like) == _SHA1_HEX_DIGITS:
        digest = hashlib.sha1(b"blob %d\0" % size_bytes, usedforsecurity=False)
    else:
        digest = hashlib.sha256()
    for chunk in _chunks(path, range(size_bytes)):
        digest.update(chunk)
        advance(len(chunk))
    return digest.hexdigest()
