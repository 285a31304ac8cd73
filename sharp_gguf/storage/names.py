"""File names: those of the small files that we keep beside a model, and two names for one file."""

import errno
import hashlib
import os
import unicodedata
from pathlib import Path

_MAX_NAME_UNITS = 255
_KEPT_BYTES = 64
"""How much of a name that is too long stays in front of its hash."""


def beside(path: Path, prefix: str, suffix: str) -> Path:
    """Return a sibling named after `path`. If the disk would refuse that, part of it is a hash."""
    natural = path.with_name(f"{prefix}{path.name}{suffix}")
    if fits(natural):
        return natural
    name = os.fsencode(path.name)
    start = name[:_KEPT_BYTES].decode(errors="ignore")
    digest = hashlib.sha256(name).hexdigest()
    return path.with_name(f"{prefix}{start}~{digest[:16]}{suffix}")


def temporary_for(path: Path) -> Path:
    """Return a name that is always the same, so that the next run finds what a killed one left."""
    return beside(path, ".", ".sharp-tmp")


def same_file(path: Path, other: Path) -> bool:
    """Tell whether two names are one file: by any link, or on a disk that ignores case."""
    if not (path.exists() and other.exists()):
        return False
    if path.samefile(other):
        return True
    # Some drivers (exFAT's) give each spelling an inode number of its own. Two names that fold
    # alike are two files only if their folder lists both.
    left, right = path.resolve(), other.resolve()
    if folded(left) != folded(right):
        return False
    for left_step, right_step in zip([left, *left.parents], [right, *right.parents], strict=True):
        spellings = {left_step.name, right_step.name}
        if len(spellings) == 2 and spellings <= set(os.listdir(left_step.parent)):
            return False
    return True


def folded(path: Path) -> tuple[str, ...]:
    """Return a path's parts without what some disks ignore: case, Unicode form and final dots."""
    return tuple(unicodedata.normalize("NFC", part).casefold().rstrip(". ") for part in path.parts)


def fits(path: Path) -> bool:
    """Tell whether the disk takes so long a name. Windows and exFAT count UTF-16 units."""
    if len(path.name.encode("utf-16-le", errors="surrogatepass")) > 2 * _MAX_NAME_UNITS:
        return False
    try:
        os.lstat(path)
    except OSError as error:
        return error.errno != errno.ENAMETOOLONG
    return True
