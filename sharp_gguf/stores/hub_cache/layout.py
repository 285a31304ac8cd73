"""The Hugging Face cache, in which a snapshot's file is a link to a blob that is named by its hash.

Undo records lie in `.sharp`, beside `snapshots`, where no runtime looks for a model.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from sharp_gguf.errors import RefusedError
from sharp_gguf.storage import disk, undo

OLD_BLOB = ".sharp-"
"""Release 0.4.0 made blobs of its own. In their names, this follows the name of the publisher's."""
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
    def record_by_commit(self) -> Path:
        """For a cache without links, and for all that release 0.4.0 wrote."""
        return self.repository / _RECORDS / self.commit / f"{self.inner}{undo.SUFFIX}"

    @property
    def record_path(self) -> Path:
        if self.path.is_symlink() and not self.record_by_commit.exists():
            return self.repository / _RECORDS / "blobs" / f"{blob_of(self.path).name}{undo.SUFFIX}"
        return self.record_by_commit

    @property
    def has_old_record(self) -> bool:
        return self.record_by_commit.is_file() and (self.path.is_symlink() or self.path.is_dir())

    @property
    def has_records(self) -> bool:
        """Whether we have changed anything in its repository."""
        return (self.repository / _RECORDS).is_dir()

    def in_each_snapshot(self) -> list["Cached"]:
        """Itself, and then what has the same path in another snapshot."""
        commits = sorted(os.listdir(self.repository / "snapshots"))
        others = (self._replace(commit=commit) for commit in commits if commit != self.commit)
        return [self, *(other for other in others if other.path.exists())]


def cached_at(path: Path) -> Cached | None:
    parts = Path(os.path.abspath(path)).parts
    for index, (folder, below) in enumerate(pairwise(parts[:-1])):
        if folder.startswith("models--") and below == "snapshots":
            return Cached(Path(*parts[: index + 1]), parts[index + 2], "/".join(parts[index + 3 :]))
    return None


def repositories_changed(cache: Path) -> list[Path]:
    return [folder.parent for folder in sorted(cache.glob(f"models--*/{_RECORDS}"))]


def stale_records(repository: Path) -> Iterator[Path]:
    """Those whose file is gone."""
    for path in sorted((repository / _RECORDS).glob(f"*/**/*{undo.SUFFIX}")):
        inner = path.relative_to(repository / _RECORDS).as_posix().removesuffix(undo.SUFFIX)
        folder = repository if inner.startswith("blobs/") else repository / "snapshots"
        if not os.path.lexists(folder / inner):
            yield path


def blob_of(link: Path) -> Path:
    """One hop only: a repository's blob may itself be a link into a store that all share."""
    return Path(os.path.normpath(link.parent / os.readlink(link)))


def publishers_blob(blob: Path) -> Path:
    return blob.with_name(blob.name.partition(OLD_BLOB)[0])


def point(link: Path, spelling: str, repository: Path) -> None:
    """In one rename, from outside the snapshot."""
    disk.discard(temporary := repository / _RECORDS / "link.sharp-tmp")
    os.symlink(spelling, temporary)
    os.replace(temporary, link)


@contextmanager
def changing(repository: Path, files: Sequence[Path], records: Sequence[Path]) -> Iterator[None]:
    """Keep downloads off these files, and leave nothing of ours behind that is of no more use."""
    linked = (file for file in files if file.parent.name == "blobs" or file.is_symlink())
    blobs = (file if file.parent.name == "blobs" else blob_of(file) for file in linked)
    with ExitStack() as stack:
        for name in sorted({publishers_blob(blob).name for blob in blobs}):
            lock = repository.parent / ".locks" / repository.name / f"{name}.lock"
            stack.enter_context(_locked(lock))
        stack.callback(_tidy, repository)
        for record in records:
            record.parent.mkdir(parents=True, exist_ok=True)
        yield


def unused_blobs(repository: Path, pattern: str = f"*{OLD_BLOB}*") -> list[Path]:
    """Those that no snapshot links to. By default, among those that we made."""
    with suppress(OSError):  # a listing that fails must not make a blob look unused
        if blobs := list((repository / "blobs").glob(pattern)):
            linked = {
                blob_of(path).name
                for folder, _, names in os.walk(repository / "snapshots", onerror=_raise)
                for name in names
                if (path := Path(folder, name)).is_symlink()
            }
            return [blob for blob in blobs if blob.name not in linked]
    return []


def _tidy(repository: Path) -> None:
    for file in (*unused_blobs(repository), repository / _RECORDS / "link.sharp-tmp"):
        disk.discard(file)
    for folder, _, _ in os.walk(repository / _RECORDS, topdown=False):
        with suppress(OSError):
            os.rmdir(folder)


def _raise(error: OSError) -> None:
    raise error


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """The lock that `huggingface_hub` holds while it downloads or links a blob."""
    from filelock import FileLock, Timeout

    made = [place for place in (path, *path.parents[:2]) if not os.path.lexists(place)]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path, timeout=0):
            yield
    except Timeout:
        made = []
        advice = "Try again when it has finished."
        raise RefusedError("another program is downloading it", advice=advice) from None
    finally:
        for place in made:
            with suppress(OSError):
                (os.unlink if place == path else os.rmdir)(place)
