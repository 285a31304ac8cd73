"""Writing a change's new file by the cheapest way that the system has: clone, kernel or chunks."""

import errno
import os
import shutil
import stat
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from sharp_gguf.errors import StorageError
from sharp_gguf.phrases import size
from sharp_gguf.storage import disk
from sharp_gguf.storage.names import beside
from sharp_gguf.storage.plan import BLOCK_BYTES, Change

CHUNK_BYTES = 1 << 20
_STEP_BYTES = 32 << 20
# How `copy_file_range` says that it does not work for this pair of files, or in this container.
_NO_KERNEL_COPY = {errno.EXDEV, errno.ENOSYS, errno.EINVAL, errno.ENOTSUP, errno.EPERM, errno.EBADF}

Advance = Callable[[int], None]


def write_new(change: Change, path: Path, advance: Advance) -> None:
    """Write the changed file at `path`, sync it and close it."""
    mode = stat.S_IMODE(os.stat(change.source).st_mode) & 0o777 | 0o600 if change.stamp else 0o666
    cloned = (
        change.stamp is not None and _keeps_offsets(change) and _clone(change.source, path, mode)
    )
    target = os.open(path, os.O_WRONLY | disk.BINARY) if cloned else disk.create(path, mode)
    try:
        if cloned:
            for splice in change.splices:
                disk.write_at(target, splice.offset, splice.new)
            advance(change.size_bytes)
        elif change.stamp is None:
            disk.write_at(target, 0, b"".join(splice.new for splice in change.splices))
        else:
            _copy_pieces(change, target, advance)
        disk.sync(target)
    finally:
        os.close(target)


def require_space(changes: Iterable[Change], advice: str = "", at_once: int | None = None) -> None:
    """Refuse changes that a disk has no room for.

    A file that replaces another frees that one's space, so of those only the `at_once` largest
    count. None means that all are written before any is renamed.
    """
    by_disk: dict[int, tuple[Path, list[Change]]] = {}
    for change in changes:
        if change.action == "write":
            folder = next(parent for parent in change.target.absolute().parents if parent.exists())
            by_disk.setdefault(folder.stat().st_dev, (folder, []))[1].append(change)
    for folder, on_disk in by_disk.values():
        free_bytes = shutil.disk_usage(folder).free
        if _needed_bytes(on_disk, at_once) <= free_bytes:
            continue
        copied = [change for change in on_disk if not _would_share(change, folder)]
        require_free(folder, _needed_bytes(copied, at_once), advice)


def require_free(folder: Path, needed_bytes: int, advice: str = "") -> None:
    """Refuse to go on unless the folder's disk has that much room."""
    if needed_bytes > (free_bytes := shutil.disk_usage(folder).free):
        cause = f"not enough free space: {size(needed_bytes)} needed, {size(free_bytes)} free"
        advice = f"Free some, or write to another disk. {advice}".strip()
        raise StorageError(cause, path=folder, advice=advice)


def _needed_bytes(changes: list[Change], at_once: int | None) -> int:
    new = [change.size_bytes for change in changes if not change.target.exists()]
    replacing = [change.size_bytes for change in changes if change.target.exists()]
    return sum(new) + sum(sorted(replacing, reverse=True)[:at_once])


def _keeps_offsets(change: Change) -> bool:
    return not any(splice.growth_bytes for splice in change.splices)


def _would_share(change: Change, folder: Path) -> bool:
    """Whether the new file would share its data with the source. Only a trial can tell."""
    aligned = hasattr(os, "copy_file_range") and change.growth_bytes % BLOCK_BYTES == 0
    if change.stamp is None or not (aligned or _keeps_offsets(change)):
        return False
    trial = beside(folder / change.target.name, ".", ".trial.sharp-tmp")
    try:
        disk.discard(trial)
        return _clone(change.source, trial, 0o600)
    finally:
        disk.discard(trial)


def _clone(source: Path, path: Path, mode: int) -> bool:
    from reflink_copy import reflink

    # A clone takes the source's mode. This finds the one that a new file gets from the umask.
    os.close(disk.create(path, mode))
    mode = stat.S_IMODE(os.stat(path).st_mode)
    os.unlink(path)
    try:
        reflink(source, path)
    except OSError:
        disk.discard(path)
        return False
    os.chmod(path, mode)
    return True


def _copy_pieces(change: Change, target: int, advance: Advance) -> None:
    source = os.open(change.source, os.O_RDONLY | disk.BINARY)
    try:
        position = 0
        for piece in change.pieces():
            if isinstance(piece, bytes):
                disk.write_at(target, position, piece)
                advance(len(piece))
            else:
                _copy_range(source, piece, target, position - piece.start, advance)
            position += len(piece)
    finally:
        os.close(source)


def _copy_range(source: int, span: range, target: int, shift: int, advance: Advance) -> None:
    in_kernel = hasattr(os, "copy_file_range")
    offset = span.start
    while offset < span.stop:
        # The kernel shares blocks only from a block's start, so a first short step gets there.
        count = min(-offset % BLOCK_BYTES or _STEP_BYTES, span.stop - offset)
        copied = 0
        if in_kernel:
            try:
                copied = os.copy_file_range(source, target, count, offset, offset + shift)
            except OSError as error:
                if error.errno not in _NO_KERNEL_COPY:
                    raise
            in_kernel = copied > 0
        if not copied:
            os.lseek(source, offset, os.SEEK_SET)
            chunk = os.read(source, min(count, CHUNK_BYTES))
            if not chunk:
                raise StorageError("the input became shorter while it was being copied")
            disk.write_at(target, offset + shift, chunk)
            copied = len(chunk)
        if hasattr(os, "posix_fadvise"):
            # Starts the write-back now, so that the disk works while we copy and not afterwards.
            os.posix_fadvise(target, offset + shift, copied, os.POSIX_FADV_DONTNEED)
        offset += copied
        advance(copied)


def inherit(new: Path, old: Path) -> None:
    """Copy the owner, group, extended attributes and mode, as far as this user may set them."""
    status = os.stat(old)
    if sys.platform != "win32" and hasattr(os, "chown"):
        # Apart, because only root may give a file away, but any member may set its group.
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(PermissionError):
                os.chown(new, owner, group)
    if sys.platform == "linux":
        _copy_extended(new, old)
    os.chmod(new, stat.S_IMODE(status.st_mode))  # last, since `chown` clears some mode bits


def _copy_extended(new: Path, old: Path) -> None:
    try:
        for name in os.listxattr(old):
            with suppress(PermissionError):  # `security.*` and `trusted.*` need privileges
                os.setxattr(new, name, os.getxattr(old, name))
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
