"""Undo records that hold all of one small file.

Each file of a relinked folder has one, since a commit may replace any one of those files.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sharp_gguf.errors import SharpError
from sharp_gguf.models.base import DEFAULT
from sharp_gguf.storage import undo
from sharp_gguf.storage.undo import Record, Slots
from sharp_gguf.stores.hub_cache.layout import SnapshotPath, cached_at


def next_file_record(path: Path, name: str, held: bytes | None, new: bytes) -> Record:
    """Return the record at `path` as it is after a write. It remembers an edit made before that."""
    before = {name: held}
    after = {name: new}
    old = undo.load(path)
    if old is None:
        return Record(binding=undo.WHOLE, gap=b"", original=before, before=before, after=after)
    binding = undo.EDITED if is_edited(old, held) else undo.WHOLE
    return replace(old, binding=binding, before=before, after=after)


def is_for_a_whole_file(record: Record) -> bool:
    """Tell such a record from a GGUF's, and from the one that release 0.4.0 kept for a folder."""
    names = list(record.original)
    is_of_one_file = len(names) == 1 and names[0].endswith((".json", ".jinja"))
    return is_of_one_file and record.binding in (undo.WHOLE, undo.EDITED)


def is_edited(record: Record, held: bytes | None) -> bool:
    """Tell whether a file holds anything that neither we nor its publisher wrote."""
    known = list(record.original.values())
    if record.binding != undo.EDITED:
        known += [*record.before.values(), *record.after.values()]
    return held not in known


def file_records(folder: SnapshotPath) -> dict[SnapshotPath, Record]:
    """Return those files of a model folder that have a record, each with that record."""
    if not folder.has_records:
        return {}
    patterns = ("*.json", "*.jinja", "*/*.jinja")
    paths = sorted(path for pattern in patterns for path in folder.path.glob(pattern))
    records = {file: undo.load(file.record_path) for file in filter(None, map(cached_at, paths))}
    return {file: record for file, record in records.items() if record}


def template_in_files(files: Iterable[Slots]) -> bytes | None:
    """Return the default template in the first of these whole files that has one."""
    from sharp_gguf.container.json_spans import template_literals

    for slots in files:
        for name, data in slots.items():
            if name == "chat_template.jinja":
                return data
            with suppress(SharpError):
                literals = template_literals(data) if data else {}
                if DEFAULT in literals:
                    return literals[DEFAULT].value
    return None
