"""Undo records: a model's first original templates and settings, kept in a small file beside it.

`docs/design.md` gives the format. Every later release must keep reading versions 1 to 4.
"""

import base64
import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from sharp_gguf.errors import FormatError
from sharp_gguf.storage.names import beside
from sharp_gguf.storage.torn_writes import is_cut_short, is_torn

SUFFIX = ".sharp-undo"
_FORMAT = "sharp-gguf undo record"
_VERSION = 4
EDITED = "edited"
"""This stands in place of a record's `binding` if a restore would discard someone's edit."""
WHOLE = "whole file"
"""This stands in place of the `binding` of a record whose one slot holds a whole file."""
KEY = "key:"
"""The start of the name of a slot that holds one key's value."""
TOKEN_TYPE = "token-type:"
"""The start of the name of a slot that holds one token's type."""

Slots = Mapping[str, bytes | None]
"""The stored bytes of each template or setting that we change, by name. None if it is absent."""


def is_setting(slot: str) -> bool:
    """Tell whether the slot of this name holds a key or a token's type, and so no template."""
    return slot.startswith((KEY, TOKEN_TYPE))


def settings_in(slots: Slots) -> Slots:
    """Return those slots that hold a key or a token's type."""
    return {name: held for name, held in slots.items() if is_setting(name)}


def without_settings(slots: Slots) -> Slots:
    """Return those slots that hold a template, or a whole file."""
    return {name: held for name, held in slots.items() if not is_setting(name)}


class Split(NamedTuple):
    """What `--split` did to the file that is now the second shard."""

    head: bytes
    """The file's first bytes, as they were before the split."""
    rest_end_offset: int
    rest_sha256: str
    """The hash of the file's size, and of its bytes from the end of `head` to `rest_end_offset`."""


@dataclass(frozen=True)
class Record:
    """What a model first held, and what our latest write found and left."""

    binding: str
    """A hash of what no patch changes, which ties the record to one model."""
    gap: bytes
    """The original bytes between a GGUF's header and its data."""
    original: Slots
    """What each slot held before we first changed it. A restore puts this back."""
    before: Slots
    """What the latest patch found. With `after`, this tells our writes from anyone else's."""
    after: Slots
    """What the latest patch left, or was about to leave."""
    order: tuple[str, ...] = ()
    """A GGUF's keys as they first stood. It is kept once a setting has been changed."""
    split: Split | None = None
    weights: str | None = None
    """A hash of samples of the tensor data: a setting alone does not tell two models apart."""
    earlier: "Record | None" = None
    """The record that the model had when it was split."""
    link: str | None = None
    """Where the file pointed, if it was a link into the store that a cache's repositories share."""

    def unexplained(self, slots: Slots, *, can_tear: bool) -> set[str]:
        """Name those of `slots` that cannot have come from our own writes.

        `can_tear` says that we overwrite this model's bytes in place, so a write may be half done.
        """
        names = {*slots, *self.original}
        return {name for name in names if not self._explains(name, slots.get(name), can_tear)}

    def _explains(self, name: str, found: bytes | None, can_tear: bool) -> bool:
        """Tell whether a slot holds a recorded version, or what a crash left between two."""
        versions = [slots.get(name) for slots in (self.original, self.before, self.after)]
        if found in versions:
            return True
        if not (found and can_tear):
            return False
        stored_versions = [version for version in versions if version]
        if is_setting(name):
            return is_cut_short(found, stored_versions)
        return is_torn(found, stored_versions)


def record_for(subject: Path) -> Path:
    """Return where the undo record lies: inside a folder, and beside a file."""
    return subject / SUFFIX if subject.is_dir() else beside(subject, "", SUFFIX)


def aside_for(path: Path, data: bytes) -> Path:
    """Return where a record is kept that is no longer its model's, but may hold an original."""
    return beside(path, "", f".{fingerprint(data)[:8]}")


def fingerprint(data: bytes) -> str:
    """Hash a record's bytes, to notice that another run has replaced it."""
    return hashlib.sha256(data).hexdigest()


def fingerprint_at(path: Path) -> str | None:
    """Return the fingerprint of the record at `path`, or None if there is none."""
    data = read_record(path)
    return None if data is None else fingerprint(data)


def read_record(path: Path) -> bytes | None:
    """Return a record's bytes, or None if there is no such file."""
    if not path.exists():
        return None
    if not path.is_file():
        cause = "should be an undo record, but is not a regular file"
        raise FormatError(cause, path=path, advice="Remove it, or put the record back.")
    return path.read_bytes()


def load(path: Path) -> Record | None:
    """Return the record at `path`, or None if there is none. A damaged one is an error."""
    data = read_record(path)
    return None if data is None else decode(data, path)


def encode(record: Record) -> bytes:
    """Spell a record as JSON of the latest version, with its checksum."""
    body = {"format": _FORMAT, "version": _VERSION, **_as_json(record)}
    return json.dumps({**body, "sha256": _checksum(body)}, indent=1).encode() + b"\n"


def _as_json(record: Record) -> dict[str, Any]:
    """Return a record's fields as JSON values, with all bytes in Base64."""
    split = None
    if record.split:
        split = record.split._asdict() | {"head": _to_base64(record.split.head)}
    return {
        "binding": record.binding,
        "gap": _to_base64(record.gap),
        "original": _slots_as_json(record.original),
        "before": _slots_as_json(record.before),
        "after": _slots_as_json(record.after),
        "order": list(record.order),
        "split": split,
        "weights": record.weights,
        "earlier": record.earlier and _as_json(record.earlier),
        "link": record.link,
    }


def _slots_as_json(slots: Slots) -> dict[str, str | None]:
    return {name: None if held is None else _to_base64(held) for name, held in slots.items()}


def _to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def decode(data: bytes, path: Path) -> Record:
    """Read a record of any version so far. `path` is named if it is damaged or too new."""
    with suppress(AttributeError, KeyError, TypeError, ValueError, RecursionError):
        body = json.loads(data)
        checksum = body.pop("sha256", None)
        if body["format"] == _FORMAT and body["version"] > _VERSION:
            cause = f"is an undo record of version {body['version']}"
            raise FormatError(cause, path=path, advice="Upgrade sharp-gguf.")
        if checksum == _checksum(body):
            return _from_json(body)
    raise FormatError(
        "this undo record is damaged, so the original template cannot be read from it",
        path=path,
        advice="Put back a copy of the record. Or delete it: the model's present template "
        "then counts as its original.",
    )


def _from_json(body: Mapping[str, Any]) -> Record:
    """Build a record from its JSON fields. Those that came after version 1 may be missing."""
    split = None
    if body.get("split"):
        split = Split(**body["split"] | {"head": base64.b64decode(body["split"]["head"])})
    earlier = None
    if body.get("earlier"):
        earlier = _from_json(body["earlier"])
    return Record(
        binding=body["binding"],
        gap=base64.b64decode(body["gap"]),
        original=_slots_from_json(body["original"]),
        before=_slots_from_json(body["before"]),
        after=_slots_from_json(body["after"]),
        order=tuple(body.get("order", ())),
        split=split,
        weights=body.get("weights"),
        earlier=earlier,
        link=body.get("link"),
    )


def _slots_from_json(texts: Mapping[str, str | None]) -> Slots:
    return {name: None if text is None else base64.b64decode(text) for name, text in texts.items()}


def _checksum(body: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()
