"""Giving a new file what the old one had besides its bytes."""

import errno
import os
import stat
import sys
from contextlib import suppress
from pathlib import Path


def inherit(new: Path, old: Path) -> None:
    """The owner, group, extended attributes and mode, as far as this user may set them."""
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
