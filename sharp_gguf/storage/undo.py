"""Undo records: a model's first original templates, kept in a small file beside it.

`docs/safety.md` gives the format. Every later release must keep reading version 1.
"""

import base64
import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sharp_gguf.errors import FormatError
from sharp_gguf.storage.names import beside
from sharp_gguf.storage.tearing import is_torn

SUFFIX = ".sharp-undo"
_FORMAT, _VERSION = "sharp-gguf undo record", 1

Slots = Mapping[str, bytes | None]
"""The stored bytes of each place that holds a template, by name. None where there is none."""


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

    body = {
        "format": _FORMAT,
        "version": _VERSION,
        "binding": record.binding,
        "gap": base64.b64encode(record.gap).decode(),
        "original": spell(record.original),
        "before": spell(record.before),
        "after": spell(record.after),
    }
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
            versions = (slots(body[name]) for name in ("original", "before", "after"))
            return Record(body["binding"], base64.b64decode(body["gap"]), *versions)
    raise FormatError(
        "this undo record is damaged, so the original template cannot be read from it",
        path=path,
        advice="Put back a copy of the record. Or delete it: the model's present template "
        "then counts as its original.",
    )


def _checksum(body: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()
