"""`--relink`: a change to a model in the Hugging Face cache goes into a new blob."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from sharp_gguf.errors import RefusedError, StorageError
from sharp_gguf.storage.hub_cache import OURS, Cached, blob_of, publishers_blob
from sharp_gguf.storage.plan import Change, Plan, RecordChange, stamp_of
from sharp_gguf.storage.read_back import chunks_of, hub_digest

VERIFY_NOTE = "`hf cache verify` reports a relinked file as changed, until it is restored"


def relinked(
    cached: Cached, changes: Iterable[Change], record: RecordChange | None, back: bool = False
) -> Plan:
    """`changes` were planned as if in place. `back` says that they give the publisher's bytes."""
    has_links = any(path.is_symlink() for path in (cached.repository / "snapshots").rglob("*"))
    moved = tuple(_moved(change, cached, has_links, back) for change in changes)
    return Plan(cached.repository, moved, True, record=record, in_cache=True, model=cached.path)


def _moved(change: Change, cached: Cached, has_links: bool, back: bool) -> Change:
    link = change.source
    if change.action == "remove":
        return replace(change, target=link)
    if not (link.is_symlink() or (has_links and not change.stamp)):
        # Without links there is no blob, and the snapshot's file is the only copy.
        is_shared = change.action == "overwrite" and link.stat().st_nlink > 1
        return replace(change, action="write") if is_shared else change
    blob = blob_of(link) if change.stamp else cached.repository / "blobs" / "added"
    if change.action == "keep" and not (back and OURS in blob.name):
        return change
    if blob.parent.resolve() != (cached.repository / "blobs").resolve():
        cause = "is a link that leads out of its repository's blobs"
        raise RefusedError(cause, path=link, advice="Name the file that it points at.")
    change = replace(change, target=publishers_blob(blob), relinks=True)
    if back and change.target.is_file():
        return replace(change, action="link")
    if back:
        return replace(
            change, action="write", check=partial(_require_hash, name=change.target.name)
        )
    head_bytes = (
        change.size_bytes
        if change.data_offset is None
        else change.data_offset + change.growth_bytes
    )
    digest = _head_digest(change, head_bytes)
    target = change.target.with_name(f"{change.target.name}{OURS}{digest}")
    there = Change(target, stamp_of(target), target, "keep")
    is_there = there.size_bytes == change.size_bytes and _head_digest(there, head_bytes) == digest
    return replace(change, target=target, action="link" if is_there else "write")


def _head_digest(change: Change, count_bytes: int) -> str:
    """With the publisher's hash, it names all of a file's bytes."""
    digest = hashlib.sha256()
    for chunk in chunks_of(change):
        digest.update(chunk[:count_bytes])
        if (count_bytes := count_bytes - len(chunk)) <= 0:
            break
    return digest.hexdigest()[:16]


def _require_hash(path: Path, name: str) -> None:
    if re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", name) and hub_digest(path, name) != name:
        cause = "the publisher's file is gone, and what the undo record gives has another hash"
        raise StorageError(cause, advice="Download it again with `hf download --force-download`.")
