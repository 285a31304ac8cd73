"""The frozen plan that `--dry-run` prints and the executor runs."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from sharp_gguf.container.splices import Splice
from sharp_gguf.storage.undo import Record, encode, fingerprint_at

BLOCK_BYTES = 4096
"""Btrfs and XFS share data between files only in whole blocks at equal offsets within a block."""

Action = Literal["keep", "overwrite", "write", "remove", "rename", "link"]
Progress = Callable[[int, int], None]
"""A function that is told the bytes done and the bytes in all. It may raise to stop the run."""


class Stamp(NamedTuple):
    """Enough of a file's status to notice that it has changed."""

    inode: int
    size_bytes: int
    modified_ns: int


def stamp_of(path: Path) -> Stamp | None:
    """Return the stamp of the file that a path leads to, or None if there is none."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return Stamp(status.st_ino, status.st_size, status.st_mtime_ns)


class Link(NamedTuple):
    """A symbolic link that takes a file's name in one rename."""

    points_to: str
    temporary: Path
    """The link is made under this name first. No loader may look there."""


@dataclass(frozen=True)
class Change:
    """One file to make: `source` with `splices` applied becomes `target`."""

    source: Path
    stamp: Stamp | None
    """The source's stamp from before it was read, or None if there is no source yet."""
    target: Path
    action: Action
    """How the target comes about.

    `overwrite` changes bytes inside the file, and `write` goes through a temporary one. `rename`
    gives the source its new name, and `link` makes the target a link. `remove` deletes the target,
    and `keep` leaves it as it is.
    """
    splices: tuple[Splice, ...] = ()
    data_offset: int | None = None
    """Where the source's tensor data begins. None for a file that has none."""
    check: Callable[[Path], object] | None = None
    """A function that is given the written file, and raises if that is not what was wanted."""
    spares_source: bool = False
    """Whether the source's bytes must stay as they are, though the target may take its name."""
    link: Link | None = None
    """What a `link` action makes."""

    @property
    def growth_bytes(self) -> int:
        """How much longer the new file is than its source. It may be negative."""
        return sum(splice.growth_bytes for splice in self.splices)

    @property
    def keeps_offsets(self) -> bool:
        """Whether every byte of the source stays where it is, since no splice changes a size."""
        return not any(splice.growth_bytes for splice in self.splices)

    @property
    def source_size_bytes(self) -> int:
        """The size of the source as it was planned for, or 0 if there is none."""
        return self.stamp.size_bytes if self.stamp else 0

    @property
    def size_bytes(self) -> int:
        """The size of the new file."""
        return self.source_size_bytes + self.growth_bytes

    @property
    def carried_bytes(self) -> int:
        """How many bytes `--verify` compares: the tensor data, or all of a file that has none."""
        if self.data_offset is not None:
            return self.source_size_bytes - self.data_offset
        return 0 if self.action == "remove" else self.size_bytes

    @property
    def written_bytes(self) -> int:
        """The most that is written. A filesystem that clones writes little but the splices."""
        if self.action == "overwrite":
            return sum(len(splice.new) for splice in self.splices)
        return self.size_bytes if self.action == "write" else 0

    def pieces(self) -> Iterator[bytes | range]:
        """Yield the new file in order: new bytes, and ranges of the source's."""
        offset = 0
        for splice in self.splices:
            yield range(offset, splice.offset)
            yield splice.new
            offset = splice.offset + len(splice.old)
        yield range(offset, self.source_size_bytes)


def in_place_action(splices: tuple[Splice, ...]) -> Action:
    """Choose an overwrite if no splice changes a size, and else a new file."""
    if not splices:
        return "keep"
    return "write" if any(splice.growth_bytes for splice in splices) else "overwrite"


@dataclass(frozen=True)
class RecordChange:
    """What happens to the undo record: `new` is written first, or the record is removed last."""

    path: Path
    old: str | None
    """The fingerprint of the record that is there, or None if there is none."""
    new: Record | None
    set_aside: Path | None = None
    """Where the old record is kept, if it holds an original that would otherwise be lost."""

    @classmethod
    def of(cls, path: Path, new: Record | None) -> "RecordChange":
        """Return the change from whatever record is at `path` now to `new`."""
        return cls(path, fingerprint_at(path), new)

    @property
    def size_bytes(self) -> int:
        """The size of the new record, or 0 for a removal."""
        return len(encode(self.new)) if self.new else 0


@dataclass(frozen=True)
class Plan:
    """The changes that are made under one lock, with their undo records."""

    subject: Path
    """The file or folder that is locked: the output, or the model that is changed in place."""
    changes: tuple[Change, ...]
    """A copy lists them in the shards' order, and a change in place in the order of the steps."""
    in_place: bool
    """Whether it changes the model itself, and not a copy."""
    replace: bool = False
    """Whether an output may take the place of a file that exists."""
    record: RecordChange | None = None
    if_full: str = ""
    """The advice to give if the disk is too full for it."""
    other_name: Path | None = None
    """What the subject is called before or after the change, if it is renamed. It is locked too."""
    other_record: RecordChange | None = None
    """What happens to the undo record under `other_name`."""
    more_records: tuple[RecordChange, ...] = ()
    """The records of other files, where each file has its own."""
    within: Callable[["Plan"], AbstractContextManager[object]] = nullcontext
    """A store's own context, which is entered under the lock and left when all is written."""
    tidies: bool = False
    """Whether `within` has something to clear away, so that the plan runs even without work."""
    model: Path | None = None
    """The path to give to `restore`, if that is not the subject."""

    @property
    def records(self) -> tuple[RecordChange, ...]:
        """Every undo record that is written or removed."""
        records = (self.record, self.other_record, *self.more_records)
        return tuple(record for record in records if record)

    @property
    def work(self) -> tuple[Change, ...]:
        """The changes that do anything."""
        return tuple(change for change in self.changes if change.action != "keep")
