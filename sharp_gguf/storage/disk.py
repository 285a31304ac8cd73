"""Writing files so that they are on the disk itself before the next step begins."""

import errno
import os
import sys
from contextlib import suppress
from pathlib import Path

from sharp_gguf.storage.names import temporary_for

BINARY: int = getattr(os, "O_BINARY", 0)
"""The flag without which Windows would change the line ends in what is written."""


def create(path: Path, mode: int = 0o666) -> int:
    """Open a new file for writing, and fail if the name is taken."""
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | BINARY, mode)


def write_at(descriptor: int, offset: int, data: bytes) -> None:
    """Write all of `data` at an offset, however many calls that takes."""
    os.lseek(descriptor, offset, os.SEEK_SET)
    rest = memoryview(data)
    while rest:
        written = os.write(descriptor, rest)
        if not written:
            raise OSError(errno.EIO, "the disk accepted no bytes")
        rest = rest[written:]


def sync(descriptor: int) -> None:
    """Wait until the file's bytes are on the disk itself."""
    os.fsync(descriptor)
    if sys.platform == "darwin":  # there, `fsync` stops at the drive's cache
        import fcntl

        with suppress(OSError):  # network drives do not know this request
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def sync_folder(folder: Path) -> None:
    """Make renames durable. Windows cannot open a folder, and some filesystems cannot sync one."""
    if os.name == "nt":
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)


def write_whole(path: Path, data: bytes) -> None:
    """Replace a small file so that, whatever happens, it is the old one or the new one."""
    temporary = temporary_for(path)
    try:
        discard(temporary)
        descriptor = create(temporary)
        try:
            write_at(descriptor, 0, data)
            sync(descriptor)
        finally:
            os.close(descriptor)
        if temporary.read_bytes() != data:
            raise OSError(errno.EIO, "a file did not read back as it was written", temporary)
        os.replace(temporary, path)
    except BaseException:
        discard(temporary)
        raise
    sync_folder(path.parent)


def discard(path: Path) -> None:
    """Remove a file if that is possible. A failure must not hide the error being cleaned up."""
    with suppress(OSError):
        os.unlink(path)
