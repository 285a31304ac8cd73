"""One run at a time on a file or folder, by a lock that dies with its process.

The lock is a file of its own, because the model is replaced by renames, may not exist yet, and
must be closed before Windows will rename it.
"""

import errno
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sharp_gguf.errors import RefusedError
from sharp_gguf.storage.disk import create, discard
from sharp_gguf.storage.names import beside

# POSIX locks do not keep a process's own threads apart.
_held_paths: set[str] = set()
_held_paths_mutex = threading.Lock()


def _forget_held_paths() -> None:
    global _held_paths, _held_paths_mutex
    _held_paths, _held_paths_mutex = set(), threading.Lock()


if hasattr(os, "register_at_fork"):  # a child holds none of its parent's locks
    os.register_at_fork(after_in_child=_forget_held_paths)


def lock_for(subject: Path) -> Path:
    """Return the lock's path: inside a folder, and beside a file."""
    if subject.is_dir():
        return subject / ".sharp-lock"
    return beside(subject, ".", ".sharp-lock")


@contextmanager
def locked(subject: Path) -> Iterator[None]:
    """Hold the subject's lock, or refuse at once if another run or thread has it."""
    path = lock_for(subject)
    key = os.path.realpath(path)
    with _held_paths_mutex:
        if key in _held_paths:
            raise _busy()
        _held_paths.add(key)
    hold = _by_lockf if hasattr(os, "lockf") else _by_holding_open
    try:
        with hold(path):
            yield
    finally:
        _held_paths.discard(key)


@contextmanager
def _by_lockf(path: Path) -> Iterator[None]:
    """Hold a POSIX lock on the file at `path`, and remove that file afterwards."""
    # A link under this name must not create a file elsewhere, nor a named pipe make us wait.
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666)
    is_ours = True
    try:
        try:
            os.lockf(descriptor, os.F_TLOCK, 0)
            # The last holder may have removed this file between our opening and our locking it.
            is_ours = os.path.samestat(os.fstat(descriptor), os.stat(path))
        except (BlockingIOError, PermissionError, FileNotFoundError):
            is_ours = False
        except OSError as error:
            if error.errno not in (errno.ENOLCK, errno.ENOTSUP):  # a filesystem without locks
                raise
        if not is_ours:
            raise _busy()
        yield
    finally:
        if is_ours:
            discard(path)
        os.close(descriptor)


@contextmanager
def _by_holding_open(path: Path) -> Iterator[None]:
    """Hold the lock by keeping its file open, which on Windows keeps others from deleting it."""
    discard(path)
    try:
        descriptor = create(path)
    except FileExistsError:
        raise _busy() from None
    try:
        yield
    finally:
        os.close(descriptor)
        discard(path)


def _busy() -> RefusedError:
    """Return the error for a lock that another run or thread holds."""
    return RefusedError("another sharp-gguf run is working on it", advice="Wait, then try again.")
