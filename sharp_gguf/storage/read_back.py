"""Reading files back, to see whether they are what a change should give."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from sharp_gguf.storage.copying import CHUNK_BYTES, Advance
from sharp_gguf.storage.plan import Change


def is_result_of(change: Change, path: Path, advance: Advance) -> bool:
    """Whether `path` holds, byte for byte, the file that `change` makes."""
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
        yield from [piece] if isinstance(piece, bytes) else _chunks(change.source, piece)


def data_digests(files: Sequence[tuple[Path, int]], advance: Advance) -> tuple[list[str], str]:
    """Return the SHA-256 of each file from its offset on, and that of them all together.

    The bytes are read as the disk has them, where the system lets us pass its cache.
    """
    digests, whole = list[str](), hashlib.sha256()
    for path, offset in files:
        if hasattr(os, "posix_fadvise"):
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        own = hashlib.sha256() if digests else whole
        for chunk in _chunks(path, range(offset, path.stat().st_size)):
            for digest in {own, whole}:
                digest.update(chunk)
            advance(len(chunk))
        digests.append(own.hexdigest())
    return digests, whole.hexdigest()


def _chunks(path: Path, span: range) -> Iterator[bytes]:
    if not span:  # a file that is made anew has no source to open
        return
    with path.open("rb") as file:
        file.seek(span.start)
        for offset in span[::CHUNK_BYTES]:
            yield file.read(min(CHUNK_BYTES, span.stop - offset))


def hub_digest(path: Path, like: str, advance: Advance = lambda _: None) -> str:
    """SHA-256; or, if `like` is as long as that, the SHA-1 that git gives a small file."""
    size_bytes = path.stat().st_size
    digest = hashlib.sha1(b"blob %d\0" % size_bytes) if len(like) == 40 else hashlib.sha256()
    for chunk in _chunks(path, range(size_bytes)):
        digest.update(chunk)
        advance(len(chunk))
    return digest.hexdigest()
