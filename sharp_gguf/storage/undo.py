"""Undo records: a model's first original templates and settings, kept in a small file beside it.

`docs/safety.md` gives the format. Every later release must keep reading versions 1 to 4.
"""

import base64
import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from sharp_gguf.errors import FormatError
from sharp_gguf.storage.names import beside

SUFFIX = ".sharp-undo"
_FORMAT, _VERSION = "sharp-gguf undo record", 4
_STATES = ("original", "before", "after")
EDITED = "edited"
"""The binding of a file that holds someone's edit, which a restore would discard."""
WHOLE = "whole file"
"""The binding of a record whose one slot has a file's name, and holds all of that file."""
KEY, TOKEN_TYPE = "key:", "token-type:"
"""How the name of a slot starts that holds a setting, and no template."""

Slots = Mapping[str, bytes | None]
"""The stored bytes of each place that we change, by name. None where there is none."""


def settings_in(slots: Slots) -> Slots:
    """Return those slots that hold a key or a token's type."""
    return {name: held for name, held in slots.items() if name.startswith((KEY, TOKEN_TYPE))}


def without_settings(slots: Slots) -> Slots:
    """Return those slots that hold a template, or a whole file."""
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
    """What a model first held, and what our latest write found and left."""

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

        def is_explained(name: str) -> bool:
            found = slots.get(name)
            versions = [version.get(name) for version in (self.original, self.before, self.after)]
            if found in versions:
                return True
            if not (found and can_tear):
                return False
            is_half_written = is_cut_short if name.startswith((KEY, TOKEN_TYPE)) else is_torn
            return is_half_written(found, [version for version in versions if version])

        return {name for name in {*slots, *self.original} if not is_explained(name)}


def record_for(subject: Path) -> Path:
    """Return where the undo record lies: inside a folder, and beside a file."""
    return subject / SUFFIX if subject.is_dir() else beside(subject, "", SUFFIX)


def aside_for(path: Path, data: bytes) -> Path:
    """Return where a record is kept that is no longer its model's, but may hold an original."""
    return beside(path, "", f".{fingerprint(data)[:8]}")


def fingerprint(data: bytes) -> str:
    """Hash a record's bytes, to notice that another run has replaced it."""
    return hashlib.sha256(data).hexdigest()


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
    return None if (data := read_record(path)) is None else decode(data, path)


def encode(record: Record) -> bytes:
    """Spell a record as JSON of the latest version, with its checksum."""
    body = {"format": _FORMAT, "version": _VERSION, **_as_json(record)}
    return json.dumps({**body, "sha256": _checksum(body)}, indent=1).encode() + b"\n"


def _as_json(record: Record) -> dict[str, Any]:
    def spell(slots: Slots) -> dict[str, str | None]:
        return {
            name: None if value is None else base64.b64encode(value).decode()
            for name, value in slots.items()
        }

    return {
        "binding": record.binding,
        **spell({"gap": record.gap}),
        **{name: spell(getattr(record, name)) for name in _STATES},
        "order": list(record.order),
        "split": record.split and record.split._asdict() | spell({"head": record.split.head}),
        "weights": record.weights,
        "earlier": record.earlier and _as_json(record.earlier),
        "link": record.link,
    }


def decode(data: bytes, path: Path) -> Record:
    """Read a record of any version so far. `path` is named if it is damaged or too new."""
    with suppress(AttributeError, KeyError, TypeError, ValueError, RecursionError):
        body = json.loads(data)
        checksum = body.pop("sha256", None)
        if body["format"] == _FORMAT and body["version"] > _VERSION:
            cause, advice = f"is an undo record of version {body['version']}", "Upgrade sharp-gguf."
            raise FormatError(cause, path=path, advice=advice)
        if checksum == _checksum(body):
            return _from_json(body)
    raise FormatError(
        "this undo record is damaged, so the original template cannot be read from it",
        path=path,
        advice="Put back a copy of the record. Or delete it: the model's present template "
        "then counts as its original.",
    )


def _from_json(body: Mapping[str, Any]) -> Record:
    original, before, after = (
        {name: None if text is None else base64.b64decode(text) for name, text in body[key].items()}
        for key in _STATES
    )
    if split := body.get("split"):
        split = Split(**split | {"head": base64.b64decode(split["head"])})
    gap, order = base64.b64decode(body["gap"]), tuple(body.get("order", ()))
    earlier = _from_json(body["earlier"]) if body.get("earlier") else None
    later = order, split, body.get("weights"), earlier, body.get("link")
    return Record(body["binding"], gap, original, before, after, *later)


def _checksum(body: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()


_RUN_BYTES = 64
_NOISE_BYTES = 8


def is_torn(found: bytes, versions: Sequence[bytes]) -> bool:
    """Tell whether `found` can be what a crash left while one template replaced another.

    A disk loses whole stretches, and leaves old bytes, zeros or noise there. An edit leaves text
    that is in no version.
    """
    peers = [version for version in versions if len(version) == len(found)]
    if not peers:
        return False
    if _noise_bytes(found) - max(map(_noise_bytes, peers)) >= _NOISE_BYTES:
        return True
    offset = 0
    while offset < len(found):
        run = max(_run_bytes(found, peer, offset) for peer in (*peers, bytes(len(found))))
        at_an_end = offset == 0 or offset + run == len(found)
        if run < (1 if at_an_end else _RUN_BYTES):
            return False
        offset += run
    return True


def is_cut_short(found: bytes, versions: Sequence[bytes]) -> bool:
    """Tell whether `found` is the start of one of `versions`, and the rest of another.

    Nothing else counts for a setting. Zeros and bytes that are no text are ordinary values there.
    """
    peers = [version for version in versions if len(version) == len(found)]
    start_bytes = max((_run_bytes(found, peer, 0) for peer in peers), default=0)
    return any(found[start_bytes:] == peer[start_bytes:] for peer in peers)


def _run_bytes(first: bytes, other: bytes, offset: int) -> int:
    pairs = zip(memoryview(first)[offset:], memoryview(other)[offset:], strict=True)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def _noise_bytes(data: bytes) -> int:
    """Count the bytes that no editor writes: NUL, and whatever is not UTF-8."""
    return len(data) - len(data.decode(errors="ignore").encode()) + data.count(0)
