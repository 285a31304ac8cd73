"""The Hugging Face cache, in which a snapshot's file is a link to a blob that is named by its hash.

A repository's blob may itself be a link, into a folder of blobs that all repositories share.
Undo records lie in `.sharp`, beside `snapshots`, where no runtime looks for a model.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from sharp_gguf.storage import undo

OLD_BLOB = ".sharp-"
"""Release 0.4.0 made blobs of its own. In their names, this follows the name of the publisher's."""
RECORDS = ".sharp"
"""The folder of a repository that holds our undo records."""


class SnapshotPath(NamedTuple):
    """A file or a folder in a snapshot."""

    repository: Path
    commit: str
    inner: str
    """Its path in the repository. Empty for the snapshot itself."""

    @property
    def name(self) -> str:
        """Its repository's name on the hub, as `owner/repo`."""
        return self.repository.name.removeprefix("models--").replace("--", "/")

    @property
    def path(self) -> Path:
        """Where a runtime reads it."""
        return self.repository / "snapshots" / self.commit / self.inner

    @property
    def record_by_commit(self) -> Path:
        """Where its undo record lies in a cache without links, and where 0.4.0 put every one."""
        return self.repository / RECORDS / self.commit / f"{self.inner}{undo.SUFFIX}"

    @property
    def record_path(self) -> Path:
        """Where its undo record lies, or would lie."""
        if self.path.is_symlink() and not self.record_by_commit.exists():
            return record_of_blob(self.repository, blob_of(self.path))
        return self.record_by_commit

    @property
    def has_old_record(self) -> bool:
        """Whether release 0.4.0 has relinked it."""
        return self.record_by_commit.is_file() and (self.path.is_symlink() or self.path.is_dir())

    @property
    def has_records(self) -> bool:
        """Whether we have changed anything in its repository."""
        return (self.repository / RECORDS).is_dir()

    def in_each_snapshot(self) -> list["SnapshotPath"]:
        """Return itself, and then what has the same path in another snapshot."""
        commits = sorted(os.listdir(self.repository / "snapshots"))
        others = (self._replace(commit=commit) for commit in commits if commit != self.commit)
        return [self, *(other for other in others if other.path.exists())]


def cached_at(path: Path) -> SnapshotPath | None:
    """Return where a path is in a snapshot, going by its spelling alone."""
    spelling = os.path.abspath(path)
    parts = Path(spelling).parts if "models--" in spelling else ()
    for index, (folder, below) in enumerate(pairwise(parts[:-1])):
        if folder.startswith("models--") and below == "snapshots":
            return SnapshotPath(
                repository=Path(*parts[: index + 1]),
                commit=parts[index + 2],
                inner="/".join(parts[index + 3 :]),
            )
    return None


def repositories_changed(cache: Path) -> list[Path]:
    """Return the repositories of a cache that hold undo records."""
    return [folder.parent for folder in sorted(cache.glob(f"models--*/{RECORDS}"))]


def record_of_blob(repository: Path, blob: Path) -> Path:
    """Return where a blob's undo record lies. It follows the blob from commit to commit."""
    return repository / RECORDS / "blobs" / f"{blob.name}{undo.SUFFIX}"


def recorded_files(repository: Path) -> dict[Path, Path]:
    """Return each undo record of a repository, with the blob or the file that it is for."""
    files = {}
    for record in sorted((repository / RECORDS).glob(f"*/**/*{undo.SUFFIX}")):
        inner = record.relative_to(repository / RECORDS).as_posix().removesuffix(undo.SUFFIX)
        folder = repository if inner.startswith("blobs/") else repository / "snapshots"
        files[record] = folder / inner
    return files


def stale_records(repository: Path) -> list[Path]:
    """Return the undo records whose file is gone."""
    files = recorded_files(repository)
    return [record for record, file in files.items() if not os.path.lexists(file)]


def blob_of(link: Path) -> Path:
    """Follow a link by one hop only, since a repository's blob may be a link too."""
    return Path(os.path.normpath(link.parent / os.readlink(link)))


def publishers_blob(blob: Path) -> Path:
    """Return the blob itself, or for one that release 0.4.0 made, the one that it stands in for."""
    return blob.with_name(blob.name.partition(OLD_BLOB)[0])


def links_in(repository: Path) -> Iterator[Path]:
    """Yield every link in every snapshot. A folder that cannot be listed is an error."""

    def stop(error: OSError) -> None:
        raise error

    if not os.path.lexists(repository / "snapshots"):
        return
    for folder, _, names in os.walk(repository / "snapshots", onerror=stop):
        paths = (Path(folder, name) for name in sorted(names))
        yield from filter(Path.is_symlink, paths)


def unused_blobs(repository: Path, pattern: str = f"*{OLD_BLOB}*") -> list[Path]:
    """Return the blobs that no snapshot links to: by default, among those that we made."""
    with suppress(OSError):  # a listing that fails must not make a blob look unused
        blobs = list((repository / "blobs").glob(pattern))
        if blobs:
            linked = {blob_of(link).name for link in links_in(repository)}
            return [blob for blob in blobs if blob.name not in linked]
    return []
