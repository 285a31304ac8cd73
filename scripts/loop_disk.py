"""A real filesystem, such as XFS or exFAT, in an image file. Needs Linux, root and its `mkfs`."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_DRIVERS = {"exfat": "exfat-fuse"}


class CannotMountError(Exception):
    """This machine cannot make or mount an image of the wanted filesystem."""


@contextmanager
def loop_disk(kind: str, size_bytes: int, folder: Path) -> Iterator[Path]:
    """Mount a new, empty filesystem inside `folder`, for as long as the block lasts."""
    image, mount = folder / f"{kind}.img", folder / kind
    mount.mkdir()
    try:
        with image.open("wb") as file:
            file.truncate(size_bytes)
        try:
            _run(f"mkfs.{kind}", image)
            _run("mount", "-t", _DRIVERS.get(kind, kind), "-o", "loop", image, mount)
        except (OSError, subprocess.CalledProcessError) as error:
            raise CannotMountError(f"cannot mount a {kind} image here: {error}") from error
        try:
            yield mount
        finally:
            _run("umount", mount)
    finally:
        image.unlink()
        mount.rmdir()


def used_bytes(mount: Path) -> int:
    """Return the space in use on a filesystem, once all pending writes have reached it."""
    os.sync()
    return shutil.disk_usage(mount).used


def _run(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
