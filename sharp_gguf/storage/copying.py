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
"""A function that is told how many more bytes are done."""


def write_new(change: Change, path: Path, advance: Advance) -> None:
    """Write the file that `change` makes at `path`, sync it and close it."""
    mode = _mode_for(change)
    has_source = change.stamp is not None
    is_cloned = has_source and change.keeps_offsets and _clone(change.source, path, mode)
    target = os.open(path, os.O_WRONLY | disk.BINARY) if is_cloned else disk.create(path, mode)
    try:
        if is_cloned:
            for splice in change.splices:
                disk.write_at(target, splice.offset, splice.new)
            advance(change.size_bytes)
        elif has_source:
            _copy_pieces(change, target, advance)
        else:
            disk.write_at(target, 0, b"".join(splice.new for splice in change.splices))
        disk.sync(target)
    finally:
        os.close(target)


def _mode_for(change: Change) -> int:
    """Return the source's permissions, and let the owner read and write in any case."""
    if change.stamp is None:
        return 0o666
    permissions = stat.S_IMODE(os.stat(change.source).st_mode) & 0o777
    return permissions | 0o600


def require_space(changes: Iterable[Change], advice: str = "", at_once: int | None = None) -> None:
    """Refuse changes that a disk has no room for.

    A file that replaces another frees that one's space, so of those only the `at_once` largest
    count. None means that all are written before any is renamed.
    """
    folders: dict[int, Path] = {}
    writes: dict[int, list[Change]] = {}
    for change in changes:
        if change.action == "write":
            folder = _nearest_existing_folder(change.target)
            device = folder.stat().st_dev
            folders.setdefault(device, folder)
            writes.setdefault(device, []).append(change)
    for device, folder in folders.items():
        if _needed_bytes(writes[device], at_once) <= shutil.disk_usage(folder).free:
            continue
        copied = [change for change in writes[device] if not _would_share(change, folder)]
        require_free(folder, _needed_bytes(copied, at_once), advice)


def require_free(folder: Path, needed_bytes: int, advice: str = "") -> None:
    """Refuse to go on unless the folder's disk has that much room."""
    free_bytes = shutil.disk_usage(folder).free
    if needed_bytes > free_bytes:
        cause = f"not enough free space: {size(needed_bytes)} needed, {size(free_bytes)} free"
        advice = f"Free some, or write to another disk. {advice}".strip()
        raise StorageError(cause, path=folder, advice=advice)


def _nearest_existing_folder(path: Path) -> Path:
    return next(parent for parent in path.absolute().parents if parent.exists())


def _needed_bytes(changes: list[Change], at_once: int | None) -> int:
    """Add up the sizes of all new files, and of the `at_once` largest that replace another."""
    new_sizes = [change.size_bytes for change in changes if not change.target.exists()]
    replacing_sizes = [change.size_bytes for change in changes if change.target.exists()]
    replacing_sizes.sort(reverse=True)
    return sum(new_sizes) + sum(replacing_sizes[:at_once])


def _would_share(change: Change, folder: Path) -> bool:
    """Tell, by a trial, whether the new file would share its blocks with the source."""
    shifts_by_blocks = hasattr(os, "copy_file_range") and change.growth_bytes % BLOCK_BYTES == 0
    if change.stamp is None or not (shifts_by_blocks or change.keeps_offsets):
        return False
    trial = beside(folder / change.target.name, ".", ".trial.sharp-tmp")
    try:
        disk.discard(trial)
        return _clone(change.source, trial, 0o600)
    finally:
        disk.discard(trial)


def _clone(source: Path, path: Path, mode: int) -> bool:
    """Make `path` a file that shares the source's blocks. Return whether the disk can do that."""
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
    """Fill the open file `target` with the source's bytes and the splices between them."""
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


def _copy_range(source: int, span: range, target: int, shift_bytes: int, advance: Advance) -> None:
    """Copy a span of the source to the same offsets in the target, plus `shift_bytes`."""
    kernel_can_copy = True
    offset = span.start
    while offset < span.stop:
        # The kernel shares blocks only from a block's start, so a first short step gets there.
        bytes_to_next_block = -offset % BLOCK_BYTES
        count_bytes = min(bytes_to_next_block or _STEP_BYTES, span.stop - offset)
        target_offset = offset + shift_bytes
        copied_bytes = 0
        if kernel_can_copy:
            copied_bytes = _copy_in_kernel(source, target, count_bytes, offset, target_offset)
            kernel_can_copy = copied_bytes > 0
        if not copied_bytes:
            copied_bytes = _copy_chunk(source, target, count_bytes, offset, target_offset)
        if hasattr(os, "posix_fadvise"):
            # Starts the write-back now, so that the disk works while we copy and not afterwards.
            os.posix_fadvise(target, target_offset, copied_bytes, os.POSIX_FADV_DONTNEED)
        offset += copied_bytes
        advance(copied_bytes)


def _copy_in_kernel(
    source: int, target: int, count_bytes: int, source_offset: int, target_offset: int
) -> int:
    """Return how many bytes the kernel has copied, which is 0 if it cannot copy these files."""
    if not hasattr(os, "copy_file_range"):
        return 0
    try:
        return os.copy_file_range(source, target, count_bytes, source_offset, target_offset)
    except OSError as error:
        if error.errno not in _NO_KERNEL_COPY:
            raise
    return 0


def _copy_chunk(
    source: int, target: int, count_bytes: int, source_offset: int, target_offset: int
) -> int:
    """Copy at most one chunk through our own memory, and return its size."""
    os.lseek(source, source_offset, os.SEEK_SET)
    chunk = os.read(source, min(count_bytes, CHUNK_BYTES))
    if not chunk:
        raise StorageError("the input became shorter while it was being copied")
    disk.write_at(target, target_offset, chunk)
    return len(chunk)


def inherit(new: Path, old: Path) -> None:
    """Give `new` the owner, group, attributes and mode of `old`, as far as this user may."""
    status = os.stat(old)
    if sys.platform != "win32" and hasattr(os, "chown"):
        # In two steps, because only root may give a file away, but any member may set its group.
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(PermissionError):
                os.chown(new, owner, group)
    if sys.platform == "linux":
        _copy_extended_attributes(new, old)
    os.chmod(new, stat.S_IMODE(status.st_mode))  # last, since `chown` clears some mode bits


def _copy_extended_attributes(new: Path, old: Path) -> None:
    try:
        for name in os.listxattr(old):
            with suppress(PermissionError):  # `security.*` and `trusted.*` need privileges
                os.setxattr(new, name, os.getxattr(old, name))
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
