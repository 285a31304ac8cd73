"""Undo records: a model's first original templates and settings, kept in a small file beside it.

`docs/safety.md` gives the format. Every later release must keep reading versions 1 and 2.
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
from sharp_gguf.storage.tearing import is_torn

SUFFIX = ".sharp-undo"
_FORMAT, _VERSION = "sharp-gguf undo record", 2
KEY, TOKEN_TYPE = "key:", "token-type:"
"""How the name of a slot starts that holds a setting, and no template."""

Slots = Mapping[str, bytes | None]
"""The stored bytes of each place that we change, by name. None where there is none."""


def settings_in(slots: Slots) -> Slots:
    return {name: held for name, held in slots.items() if name.startswith((KEY, TOKEN_TYPE))}


def without_settings(slots: Slots) -> Slots:
    return {name: held for name, held in slots.items() if not name.startswith((KEY, TOKEN_TYPE))}


class Split(NamedTuple):
    """What `--split` did to the file that is now the second shard."""

    head: bytes
    """Its first bytes, as they were."""
    rest_end_offset: int
    rest_sha256: str
    """Of its size, and of its header behind `head`."""


@dataclass(frozen=True)
class Record:
    binding: str
    """A hash of what no patch changes, which ties the record to one model."""
    gap: bytes
    """The original bytes between a GGUF's header and its data."""
    original: Slots
    before: Slots
    """What the latest patch found. With `after`, this tells our writes from anyone else's."""
    after: Slots
    order: tuple[str, ...] = ()
    """A GGUF's keys as they first stood. It is kept once a setting has been changed."""
    split: Split | None = None

    def explains(self, slots: Slots) -> bool:
        """Whether `slots` can have come from our own writes, whole or torn."""
        for name in {*slots, *self.original}:
            found = slots.get(name)
            versions = [one.get(name) for one in (self.original, self.before, self.after)]
            if found not in versions and not (found and is_torn(found, [*filter(None, versions)])):
                return False
        return True


def record_for(subject: Path) -> Path:
    return subject / SUFFIX if subject.is_dir() else beside(subject, "", SUFFIX)


def aside_for(path: Path, data: bytes) -> Path:
    """Where a record is kept that is no longer its model's, but may hold an only original."""
    return beside(path, "", f".{fingerprint(data)[:8]}")


def fingerprint(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def read_record(path: Path) -> bytes | None:
    if not path.exists():
        return None
    if not path.is_file():
        cause = "should be an undo record, but is not a regular file"
        raise FormatError(cause, path=path, advice="Remove it, or put the record back.")
    return path.read_bytes()


def encode(record: Record) -> bytes:
    def spell(slots: Slots) -> dict[str, str | None]:
        return {
            name: None if value is None else base64.b64encode(value).decode()
            for name, value in slots.items()
        }

    body: dict[str, Any] = {
        "format": _FORMAT,
        "version": 1,
        "binding": record.binding,
        "gap": base64.b64encode(record.gap).decode(),
        "original": spell(record.original),
        "before": spell(record.before),
        "after": spell(record.after),
    }
    if settings_in(record.original) or record.split:  # or else older releases can restore it too
        split = record.split and record.split._asdict() | spell({"head": record.split.head})
        body |= {"version": _VERSION, "order": list(record.order), "split": split}
    return json.dumps({**body, "sha256": _checksum(body)}, indent=1).encode() + b"\n"


def decode(data: bytes, path: Path) -> Record:
    def slots(spelt: dict[str, str | None]) -> Slots:
        return {
            name: None if text is None else base64.b64decode(text) for name, text in spelt.items()
        }

    with suppress(AttributeError, KeyError, TypeError, ValueError, RecursionError):
        body = json.loads(data)
        checksum = body.pop("sha256", None)
        if body["format"] == _FORMAT and body["version"] > _VERSION:
            cause, advice = f"is an undo record of version {body['version']}", "Upgrade sharp-gguf."
            raise FormatError(cause, path=path, advice=advice)
        if checksum == _checksum(body):
            original, before, after = (
                slots(body[name]) for name in ("original", "before", "after")
            )
            if split := body.get("split"):
                split = Split(**split | {"head": base64.b64decode(split["head"])})
            gap, order = base64.b64decode(body["gap"]), tuple(body.get("order", ()))
            return Record(body["binding"], gap, original, before, after, order, split)
    raise FormatError(
        "this undo record is damaged, so the original template cannot be read from it",
        path=path,
        advice="Put back a copy of the record. Or delete it: the model's present template "
        "then counts as its original.",
    )


def _checksum(body: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()
