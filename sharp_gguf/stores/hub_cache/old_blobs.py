"""Undoing what release 0.4.0 did to a cache: it pointed a snapshot's link at a blob of its own."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from sharp_gguf.container.header import scan
from sharp_gguf.errors import SharpError, StorageError
from sharp_gguf.models.gguf_model import binding_of
from sharp_gguf.models.locations import looks_like_gguf, read_small
from sharp_gguf.storage import undo
from sharp_gguf.storage.plan import Change, Plan, RecordChange, stamp_of
from sharp_gguf.storage.read_back import hub_digest
from sharp_gguf.stores.hub_cache.blobs import in_its_blob, plan_in, pointing
from sharp_gguf.stores.hub_cache.layout import (
    OLD_BLOB,
    blob_of,
    publishers_blob,
    stale_records,
    unused_blobs,
)

_HASH = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


def back_to_the_publishers(repository: Path, changes: Iterable[Change]) -> Iterator[Change]:
    """Turn a restore into links back to the publisher's blobs. One that is gone is made again."""
    for change in changes:
        link = change.source
        if change.action == "remove" or not (link.is_symlink() and OLD_BLOB in blob_of(link).name):
            yield in_its_blob(repository, change)
            continue
        change = replace(change, spares_source=True)
        blob = publishers_blob(blob_of(link))
        if not blob.is_file():
            check = partial(_require_hash, name=blob.name)
            yield replace(change, target=blob, action="write", check=check)
        spelling = os.path.join(os.path.dirname(os.readlink(link)), blob.name)
        new_link = pointing(repository, link, spelling).link
        yield replace(change, target=link, action="link", link=new_link)


def _require_hash(path: Path, name: str) -> None:
    """Raise unless a blob that we have made again has the hash by which it is named."""
    if _HASH.fullmatch(name) and hub_digest(path, name) != name:
        cause = "the publisher's file is gone, and what the undo record gives has another hash"
        raise StorageError(cause, advice="Download it again with `hf download --force-download`.")


def plan_leftovers(repository: Path) -> Plan:
    """Plan to remove the records whose file is gone, and the unused originals of those files."""
    stale = stale_records(repository)
    unused = unused_blobs(repository, "*") if stale else []
    hidden = (blob for blob in unused if any(_is_original(blob, record) for record in stale))
    changes = tuple(Change(blob, stamp_of(blob), blob, "remove") for blob in hidden)
    records = tuple(RecordChange.of(path, None) for path in stale)
    return plan_in(repository, changes, records)


def _is_original(blob: Path, record_path: Path) -> bool:
    """Tell whether `blob` is the publisher's file that this undo record was made from."""
    if not _HASH.fullmatch(blob.name):
        return False
    with suppress(SharpError, OSError):
        record = undo.load(record_path)
        if record is None:
            return False
        if not looks_like_gguf(blob):
            return any(old and old in read_small(blob) for old in record.original.values())
        with blob.open("rb") as file:
            header = scan(file, blob.stat().st_size)
            templates = undo.without_settings(record.original)
            if any(header.string(key) != held for key, held in templates.items()):
                return False
            return binding_of(file, header, record.original).digest == record.binding
    return False
