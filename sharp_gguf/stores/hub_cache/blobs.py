"""Aiming a planned change at a repository's own blobs, under the locks that a download takes."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from sharp_gguf.errors import RefusedError
from sharp_gguf.storage import disk
from sharp_gguf.storage.plan import Change, Link, Plan, RecordChange, Stamp, stamp_of
from sharp_gguf.stores.hub_cache.layout import (
    RECORDS,
    blob_of,
    links_in,
    publishers_blob,
    unused_blobs,
)
from sharp_gguf.stores.shared_files import is_shared_blob

_TEMPORARY_LINK = "link.sharp-tmp"


def plan_in(
    repository: Path,
    changes: Iterable[Change],
    records: Sequence[RecordChange] = (),
    model: Path | None = None,
) -> Plan:
    """Return the plan that makes these changes in a repository. `model` is what `restore` takes."""
    return Plan(
        repository,
        tuple(changes),
        in_place=True,
        record=next(iter(records), None),
        more_records=tuple(records[1:]),
        within=_changing,
        tidies=bool(unused_blobs(repository)),
        model=model,
    )


def own_blob(repository: Path, file: Path) -> Path:
    """Return the repository's own file that is to hold the bytes of a snapshot's file.

    In a cache without links, that is the snapshot's file itself.
    """
    if not file.is_symlink():
        return file
    blob = blob_of(file)
    if blob.parent.resolve() == (repository / "blobs").resolve():
        return repository / "blobs" / publishers_blob(blob).name
    if not is_shared_blob(blob):
        cause = "is a link that leads out of its repository's blobs"
        raise RefusedError(cause, path=file, advice="Name the file that it points at.")
    for candidate in sorted((repository / "blobs").glob("*")):
        if candidate.resolve() == blob.resolve():
            return candidate
    return repository / "blobs" / _sha256(blob, stamp_of(blob))


@cache
def _sha256(path: Path, _stamp: Stamp | None) -> str:
    """Hash a file as the hub does to name its blob. The shared folder goes by another hash."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def plan_detour(repository: Path, changes: Iterable[Change]) -> Plan | None:
    """Plan to reroute each link to a shared blob through a blob of the repository's own.

    `llama-server -hf` makes links that go straight to the shared one. Rerouting changes no byte,
    and gives the repository a name that a change can then take.
    """
    detours = []
    for change in changes:
        if not (change.source.is_symlink() and is_shared_blob(blob_of(change.source))):
            continue
        shared = change.source.resolve()
        blob = change.target
        if not os.path.lexists(blob):
            points_to = os.path.relpath(shared, blob.parent.resolve())
            detours.append(pointing(repository, blob, points_to))
        for link in links_in(repository):
            if is_shared_blob(blob_of(link)) and link.resolve() == shared:
                detours.append(pointing(repository, link, os.path.relpath(blob, link.parent)))
    return plan_in(repository, detours) if detours else None


def pointing(repository: Path, path: Path, points_to: str) -> Change:
    """Return the change that makes `path` a link. It is made outside the snapshots first."""
    link = Link(points_to, repository / RECORDS / _TEMPORARY_LINK)
    return Change(path, stamp_of(path), path, "link", spares_source=True, link=link)


def in_its_blob(repository: Path, change: Change) -> Change:
    """Redirect a change from a snapshot's file to the blob that holds its bytes.

    A blob that is shared or read-only is replaced by a new file, and never written into.
    """
    if change.action in ("keep", "remove"):
        is_shared = change.action == "keep" and is_shared_blob(change.target)
        return replace(change, target=change.source, spares_source=is_shared)
    if not os.path.lexists(change.source):
        cause = "would be a file that the repository lacks, which is never loaded by name"
        raise RefusedError(cause, path=change.source, advice="Change a copy of the model.")
    blob = change.source
    if blob.parent != repository / "blobs":
        blob = own_blob(repository, change.source)
    if blob.is_symlink() or not os.access(blob, os.W_OK) or blob.stat().st_nlink > 1:
        return replace(change, target=blob, action="write", spares_source=True)
    return replace(change, target=blob)


def link_of(change: Change) -> str | None:
    """Return where the blob that a change replaces points, if it is a link to a shared one."""
    is_replaced = change.action == "write" and change.spares_source
    return os.readlink(change.target) if is_replaced and change.target.is_symlink() else None


def back_in_its_blob(repository: Path, change: Change, link: str | None) -> Change:
    """Redirect a restore to the blob that holds the file's bytes.

    `link` is where that blob once pointed. If the shared blob there is still kept for this
    repository, the link is put back in place of the bytes.
    """
    blob = blob_of(change.source) if change.source.is_symlink() else change.source
    is_a_file_of_its_own = blob.parent.name == "blobs" and not blob.is_symlink()
    if link and is_a_file_of_its_own and _is_kept_for(blob.parent / link, blob, change.size_bytes):
        new_link = pointing(repository, blob, link).link
        return replace(change, target=blob, action="link", link=new_link, spares_source=True)
    return in_its_blob(repository, change)


def _is_kept_for(shared: Path, blob: Path, size_bytes: int) -> bool:
    """Tell whether a shared blob has this size, and still lists `blob` among its users."""
    with suppress(OSError):
        users = shared.with_name(f"{shared.name}.refs").read_text(errors="replace").splitlines()
        return shared.stat().st_size == size_bytes and "/".join(blob.parts[-3:]) in users
    return False


@contextmanager
def _changing(plan: Plan) -> Iterator[None]:
    """Keep downloads off the plan's files, and leave nothing of ours that is of no more use."""
    repository = plan.subject
    names = set()
    for change in plan.work:
        if change.target.parent.name == "blobs":
            names.add(publishers_blob(change.target).name)
        elif change.target.is_symlink():
            names.add(publishers_blob(blob_of(change.target)).name)
    with ExitStack() as stack:
        for name in sorted(names):
            lock = repository.parent / ".locks" / repository.name / f"{name}.lock"
            stack.enter_context(_locked(lock))
        stack.callback(_tidy, repository)
        for folder in (repository / RECORDS, *(record.path.parent for record in plan.records)):
            folder.mkdir(parents=True, exist_ok=True)
        yield


def _tidy(repository: Path) -> None:
    """Remove our blobs that nothing links to, our temporary link, and our empty folders."""
    for file in (*unused_blobs(repository), repository / RECORDS / _TEMPORARY_LINK):
        disk.discard(file)
    for folder, _, _ in os.walk(repository / RECORDS, topdown=False):
        with suppress(OSError):
            os.rmdir(folder)


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Hold the lock that `huggingface_hub` holds while it downloads or links a blob."""
    from filelock import FileLock, Timeout

    # The lock and its folders are removed afterwards, if they were not there before.
    created = [entry for entry in (path, *path.parents[:2]) if not os.path.lexists(entry)]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path, timeout=0):
            yield
    except Timeout:
        created = []
        advice = "Try again when it has finished."
        raise RefusedError("another program is downloading it", advice=advice) from None
    finally:
        for entry in created:
            with suppress(OSError):
                if entry == path:
                    os.unlink(entry)
                else:
                    os.rmdir(entry)
