"""The Hugging Face cache, in which a snapshot's file is a link to a blob that is named by its hash.

A blob of ours is named after the publisher's that it was made from. Undo records lie in `.sharp`,
beside `snapshots`, where no runtime looks for a model.
"""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from sharp_gguf.errors import RefusedError
from sharp_gguf.storage import disk, undo

OURS = ".sharp-"
"""In a blob's name, it follows the name of the publisher's."""
_RECORDS = ".sharp"


class Cached(NamedTuple):
    """A file or a folder in a snapshot."""

    repository: Path
    commit: str
    inner: str
    """Its path in the repository. Empty for the snapshot itself."""

    @property
    def name(self) -> str:
        return self.repository.name.removeprefix("models--").replace("--", "/")

    @property
    def path(self) -> Path:
        return self.repository / "snapshots" / self.commit / self.inner

    @property
    def record_path(self) -> Path:
        return self.repository / _RECORDS / self.commit / f"{self.inner}{undo.SUFFIX}"

    def with_records(self) -> list["Cached"]:
        """The same model in each snapshot in which we have changed it, the latest change first."""
        folder = self.repository / _RECORDS
        commits = os.listdir(folder) if folder.is_dir() else []
        changed = (self._replace(commit=commit) for commit in commits)
        recorded = [other for other in changed if other.record_path.is_file()]
        return sorted(recorded, key=lambda other: -other.record_path.stat().st_mtime_ns)


def cached_at(path: Path) -> Cached | None:
    parts = Path(os.path.abspath(path)).parts
    for index, (folder, below) in enumerate(pairwise(parts[:-1])):
        if folder.startswith("models--") and below == "snapshots":
            return Cached(Path(*parts[: index + 1]), parts[index + 2], "/".join(parts[index + 3 :]))
    return None


def recorded_in(cache: Path) -> Iterator[Cached]:
    """Every model below a cache's root that has an undo record."""
    for path in sorted(cache.glob(f"models--*/{_RECORDS}/*/**/*{undo.SUFFIX}")):
        repository, _, commit, *inner = path.relative_to(cache).parts
        yield Cached(cache / repository, commit, "/".join(inner).removesuffix(undo.SUFFIX))


def blob_of(link: Path) -> Path:
    """One hop only: a repository's blob may itself be a link into a store that all share."""
    return Path(os.path.normpath(link.parent / os.readlink(link)))


def publishers_blob(blob: Path) -> Path:
    return blob.with_name(blob.name.partition(OURS)[0])


def point(link: Path, blob: Path, temporary: Path) -> None:
    """In one rename, and spelt as the link was. `temporary` lies outside the snapshot."""
    spelling = os.readlink(link) if link.is_symlink() else os.path.relpath(blob, link.parent)
    disk.discard(temporary)
    os.symlink(os.path.join(os.path.dirname(spelling), blob.name), temporary)
    os.replace(temporary, link)
    disk.sync_folder(link.parent)


@contextmanager
def changing(repository: Path, blobs: Sequence[Path], record: Path | None) -> Iterator[None]:
    """Keep downloads off these blobs, and leave nothing of ours behind that is of no more use."""
    with ExitStack() as stack:
        for name in sorted({publishers_blob(blob).name for blob in blobs}):
            stack.enter_context(
                _locked(repository.parent / ".locks" / repository.name / f"{name}.lock")
            )
        stack.callback(_tidy, repository)
        if record:
            record.parent.mkdir(parents=True, exist_ok=True)
        yield


def unused_blobs(repository: Path) -> list[Path]:
    """Those of ours that nothing links to."""
    with suppress(OSError):  # a listing that fails must not make a blob look unused
        if ours := list((repository / "blobs").glob(f"*{OURS}*")):
            linked = {
                blob_of(path).name
                for folder, _, names in os.walk(repository / "snapshots", onerror=_raise)
                for name in names
                if (path := Path(folder, name)).is_symlink()
            }
            return [blob for blob in ours if blob.name not in linked]
    return []


def _tidy(repository: Path) -> None:
    for blob in unused_blobs(repository):
        with suppress(OSError):
            disk.discard(blob)
    for folder, _, _ in os.walk(repository / _RECORDS, topdown=False):
        with suppress(OSError):
            os.rmdir(folder)


def _raise(error: OSError) -> None:
    raise error


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """The lock that `huggingface_hub` holds while it downloads or links a blob."""
    made = [place for place in (path, *path.parents[:2]) if not os.path.lexists(place)]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            try:
                if sys.platform == "win32":
                    import msvcrt

                    msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
                else:
                    import fcntl

                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                made = []
                advice = "Try again when it has finished."
                raise RefusedError("another program is downloading it", advice=advice) from None
            except OSError:
                pass  # a filesystem without locks
            yield
    finally:
        for place in made:
            with suppress(OSError):
                (os.unlink if place == path else os.rmdir)(place)
