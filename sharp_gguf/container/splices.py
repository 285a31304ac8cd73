"""Splices: the few places where a new file differs from the old, all else being carried over."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass

from sharp_gguf.container.cursor import Stream
from sharp_gguf.container.header import ENTRY_COUNT_OFFSET, Header
from sharp_gguf.container.writer import encode_entries


@dataclass(frozen=True)
class Splice:
    """At `offset` in the old file, `old` gives way to `new`."""

    what: str
    offset: int
    old: bytes
    new: bytes

    @property
    def growth_bytes(self) -> int:
        return len(self.new) - len(self.old)


def read_span(stream: Stream, offset: int, end_offset: int) -> bytes:
    stream.seek(offset)
    return stream.read(end_offset - offset)


def entry_overhead_bytes(key: str) -> int:
    """What a string entry takes besides its value: the key, two lengths and the type."""
    return len(key.encode()) + 8 + 4 + 8


def gguf_splices(
    stream: Stream,
    header: Header,
    wanted: Mapping[str, bytes | None],
    *,
    copying: bool,
    gap: bytes | None = None,
) -> tuple[Splice, ...]:
    """The splices, in file order, that give these string entries their values or remove them.

    `gap` is what should lie between the header and the data afterwards, if it fits there.
    """
    changed = {key: new for key, new in wanted.items() if new != header.string(key)}
    values = {key: new for key, new in changed.items() if new is not None}
    overwrites = not copying and all(
        key in header.entries and new is not None and len(new) == len(header.string(key) or b"")
        for key, new in changed.items()
    )
    # An overwrite changes no structure. Whatever goes into a new file comes from the writer.
    encoded = values if overwrites or not values else encode_entries(values, header.order)

    splices = []
    entry_count = len(header.entries)
    for key, new in changed.items():
        entry, old = header.entries.get(key), header.string(key)
        if entry is None or old is None:
            splices.append(Splice(key, header.entries_end_offset, b"", encoded[key]))
            entry_count += 1
        elif new is None:
            whole = read_span(stream, entry.offset, entry.end_offset)
            splices.append(Splice(key, entry.offset, whole, b""))
            entry_count -= 1
        elif len(new) == len(old):
            splices.append(Splice(key, entry.end_offset - len(old), old, encoded[key][-len(new) :]))
        else:
            with_length = read_span(stream, entry.value_offset, entry.end_offset)
            value = encoded[key][entry.value_offset - entry.offset :]
            splices.append(Splice(key, entry.value_offset, with_length, value))
    if entry_count != len(header.entries):
        counts = (struct.pack(header.order + "Q", n) for n in (len(header.entries), entry_count))
        splices.append(Splice("entry count", ENTRY_COUNT_OFFSET, *counts))

    old_gap = read_span(stream, header.end_offset, header.data_offset)
    growth_bytes = sum(splice.growth_bytes for splice in splices)
    aligning = bytes(-(header.end_offset + growth_bytes) % header.alignment)
    has_data = header.size_bytes > header.data_offset
    if gap is None or (has_data and len(gap) != len(aligning)):
        moved = growth_bytes % header.alignment and header.size_bytes > header.end_offset
        gap = aligning if moved else old_gap
    if gap != old_gap:
        splices.append(Splice("alignment", header.end_offset, old_gap, gap))
    return tuple(sorted(splices, key=lambda splice: splice.offset))
