"""`--relink`: changing a repository's own blobs in the Hugging Face cache, and changing them back.

An undo record follows its blob. A GGUF has the same kind as a file of one's own. Each file of a
folder has one that holds all of it, since a commit may replace any one of them.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sharp_gguf.container.splices import Splice, applied
from sharp_gguf.errors import RefusedError, SharpError
from sharp_gguf.models.base import DEFAULT
from sharp_gguf.models.locations import read_small
from sharp_gguf.storage import undo
from sharp_gguf.storage.plan import Change, Plan, RecordChange, stamp_of
from sharp_gguf.storage.undo import Record, Slots
from sharp_gguf.stores.hub_cache.layout import Cached, blob_of, cached_at

RELINK_NOTE = (
    "every snapshot that has this file gets the change, and `hf cache verify` reports it until "
    "it is restored"
)


def plan_in_cache(
    cached: Cached, changes: Iterable[Change], records: Sequence[RecordChange]
) -> Plan:
    first, more = next(iter(records), None), tuple(records[1:])
    plan = Plan(cached.repository, tuple(changes), record=first, more_records=more, in_place=True)
    return replace(plan, in_cache=True, model=cached.path)


def in_its_blob(change: Change) -> Change:
    """`change` was planned as for a file of one's own. A blob that is shared is replaced."""
    link, cached = change.source, cached_at(change.source)
    if change.action in ("keep", "remove") or not cached:
        return replace(change, target=link)
    if not change.stamp:
        cause = "would be a file that the repository lacks, which is never loaded by name"
        raise RefusedError(cause, path=link, advice="Change a copy of the model.")
    blob = blob_of(link) if link.is_symlink() else link
    if link.is_symlink() and blob.parent.resolve() != (cached.repository / "blobs").resolve():
        cause = "is a link that leads out of its repository's blobs"
        raise RefusedError(cause, path=link, advice="Name the file that it points at.")
    if blob.is_symlink() or blob.stat().st_nlink > 1 or not os.access(blob, os.W_OK):
        return replace(change, target=blob, action="write", spares_source=True)
    return replace(change, target=blob)


def link_of(change: Change) -> str | None:
    """For a record: where the blob points, if it is a link into the shared store."""
    return (
        os.readlink(change.target) if change.spares_source and change.target.is_symlink() else None
    )


def back_in_its_blob(change: Change, link: str | None) -> Change:
    """The link comes back if the store still has its target, and would not free that under it."""
    if not (link and change.source.is_symlink()) or (blob := blob_of(change.source)).is_symlink():
        return in_its_blob(change)
    shared = blob.parent / link
    with suppress(OSError):
        users = shared.with_name(f"{shared.name}.refs").read_text(errors="replace").splitlines()
        if shared.stat().st_size == change.size_bytes and "/".join(blob.parts[-3:]) in users:
            return replace(change, target=blob, action="link", points_to=link, spares_source=True)
    return in_its_blob(change)


def whole_record(path: Path, name: str, held: bytes | None, new: bytes) -> Record:
    """For a small file. An edit that someone has made since our last write is remembered."""
    before, after = {name: held}, {name: new}
    if (old := undo.load(path)) is None:
        return Record(undo.WHOLE, b"", before, before, after)
    binding = undo.EDITED if is_edited(old, held) else undo.WHOLE
    return replace(old, binding=binding, before=before, after=after)


def is_edited(record: Record, held: bytes | None) -> bool:
    """Whether a whole file has anything that neither we nor its publisher wrote."""
    ours = (
        () if record.binding == undo.EDITED else (*record.before.values(), *record.after.values())
    )
    return held not in (*record.original.values(), *ours)


def records_for_files(changes: Iterable[Change], weights: str | None) -> Iterator[RecordChange]:
    for change in changes:
        if change.action != "keep" and (cached := cached_at(change.source)):
            held, path = read_small(change.source), cached.record_path
            new = whole_record(path, change.source.name, held, applied(held, change.splices))
            yield RecordChange.of(
                path, replace(new, weights=weights, link=link_of(change) or new.link)
            )


def file_records(folder: Cached) -> dict[Cached, Record]:
    paths = (
        *folder.path.glob("*.json"),
        *folder.path.glob("*.jinja"),
        *folder.path.glob("*/*.jinja"),
    )
    files = filter(None, map(cached_at, sorted(paths))) if folder.has_records else ()
    return {file: record for file in files if (record := undo.load(file.record_path))}


def plan_files_back(folder: Cached, force: bool) -> Plan:
    changes, records = [], file_records(folder)
    for file, record in records.items():
        stamp, held = stamp_of(file.path), read_small(file.path)
        if is_edited(record, held) and not force:
            advice = "To discard the edit and put the publisher's file back, use --force."
            raise RefusedError("was edited since we changed it", path=file.path, advice=advice)
        (original,) = record.original.values()
        splices = (Splice(file.path.name, 0, held, original or b""),) if held != original else ()
        change = Change(file.path, stamp, file.path, "write" if splices else "keep", splices)
        changes.append(back_in_its_blob(change, record.link))
    return plan_in_cache(
        folder, changes, [RecordChange.of(file.record_path, None) for file in records]
    )


def template_in_files(written: Iterable[Slots]) -> bytes | None:
    from sharp_gguf.container.json_spans import template_literals

    for name, data in (pair for slots in written for pair in slots.items()):
        if name == "chat_template.jinja":
            return data
        with suppress(SharpError):
            if data and (literal := template_literals(data).get(DEFAULT)):
                return literal.value
    return None
