"""Reading files back, to see whether they are what a change should give."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from sharp_gguf.storage.copying import CHUNK_BYTES, Advance
from sharp_gguf.storage.plan import Change


def is_result_of(change: Change, path: Path, advance: Advance) -> bool:
    """Whether `path` holds, byte for byte, the file that `change` makes."""
    if not path.is_file() or path.stat().st_size != change.size_bytes:
        return False
    with path.open("rb") as file:
        for piece in change.pieces():
            for chunk in [piece] if isinstance(piece, bytes) else _chunks(change.source, piece):
                if file.read(len(chunk)) != chunk:
                    return False
                advance(len(chunk))
    return True


def data_digest(path: Path, data_offset: int, advance: Advance) -> bytes:
    """A hash of the tensor data as the disk has it, where the system lets us pass its cache."""
    if hasattr(os, "posix_fadvise"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    digest = hashlib.sha256()
    for chunk in _chunks(path, range(data_offset, path.stat().st_size)):
        digest.update(chunk)
        advance(len(chunk))
    return digest.digest()


def _chunks(path: Path, span: range) -> Iterator[bytes]:
    if not span:  # a file that is made anew has no source to open
        return
    with path.open("rb") as file:
        file.seek(span.start)
        for offset in span[::CHUNK_BYTES]:
            yield file.read(min(CHUNK_BYTES, span.stop - offset))
