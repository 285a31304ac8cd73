"""Making the Nth disk operation go wrong."""

import errno
import os
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest

_OPERATIONS = ["open", "read", "write", "fsync", "replace", "unlink", "chmod", "copy_file_range"]
WRITES = ("write", "copy_file_range")


@contextmanager
def watching_disk(act):
    """Each disk operation becomes `act(name, the real function, *its arguments)`."""
    with pytest.MonkeyPatch.context() as patcher:
        for name in _OPERATIONS:
            if hasattr(os, name):
                patcher.setattr(os, name, partial(act, name, getattr(os, name)))
        real_open = Path.open
        patcher.setattr(Path, "open", lambda *a, **k: act("Path.open", real_open, *a, **k))
        yield


class Fault:
    """Lets `count` operations pass, then goes wrong in one way."""

    def __init__(self, kind, count):
        self.kind, self.left = kind, count

    @property
    def struck(self):
        return self.left < 0

    def __call__(self, name, real, *arguments, **keywords):
        self.left -= 1
        whole = partial(real, *arguments, **keywords)
        if self.kind == "full disk" and self.struck and name in (*WRITES, "fsync"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if self.left != -1 or self.kind == "full disk":
            return whole()
        if self.kind == "Ctrl-C":
            result = whole()
            if "open" in name:  # as the end of the process would; Windows deletes no open file
                os.close(result) if name == "open" else result.close()
            raise KeyboardInterrupt
        done = _half(name, real, arguments) if name in WRITES else None
        if self.kind == "short write":
            return whole() if done is None else done
        if self.kind == "kill":
            os._exit(9)
        raise OSError(errno.EIO, os.strerror(errno.EIO))


def _half(name, real, arguments):
    if name == "write":
        descriptor, data = arguments
        return real(descriptor, data[: len(data) // 2 + 1])
    source, target, count, *offsets = arguments
    return real(source, target, count // 2 + 1, *offsets)
