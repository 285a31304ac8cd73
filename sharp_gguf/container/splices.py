"""Splices: the few places where a new file differs from the old, all else being carried over."""

import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from sharp_gguf.container.constants import ValueType
from sharp_gguf.container.cursor import Stream
from sharp_gguf.container.header import ENTRY_COUNT_OFFSET, FIRST_ENTRY_OFFSET, Header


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


def typed_value(stream: Stream, header: Header, key: str) -> bytes | None:
    """An entry without its key: the type, and then the value."""
    entry = header.entries.get(key)
    return read_span(stream, entry.value_offset - 4, entry.end_offset) if entry else None


def typed_string(text: bytes, order: str) -> bytes:
    return struct.pack(order + "IQ", ValueType.STRING, len(text)) + text


def gguf_splices(
    stream: Stream,
    header: Header,
    wanted: Mapping[str, bytes | None],
    *,
    gap: bytes | None = None,
    order: Sequence[str] = (),
) -> tuple[Splice, ...]:
    """The splices, in file order, that give these keys their typed values, or remove them.

    `gap` is what should lie between the header and the data afterwards, if it fits there. `order`
    is the order of the keys to go back to. Without it, a new entry goes last.
    """
    entries, splices = header.entries, []
    staying = [key for key in entries if wanted.get(key, b"") is not None]
    if [key for key in staying if key in order] != [key for key in order if key in staying]:
        staying = [key for key in staying if key not in wanted]  # one was removed and set again
    for key in sorted(wanted.keys() & entries.keys()):
        entry, old, new = entries[key], typed_value(stream, header, key) or b"", wanted[key]
        if new is None or key not in staying:
            splices.append(
                Splice(key, entry.offset, read_span(stream, entry.offset, entry.end_offset), b"")
            )
        elif new != old:
            # What stays of the type and of a string's length is not written again.
            same = (
                0
                if new[:4] != old[:4]
                else 12
                if entry.value_type == ValueType.STRING and len(new) == len(old)
                else 4
            )
            splices.append(Splice(key, entry.value_offset - 4 + same, old[same:], new[same:]))
    offset, count = FIRST_ENTRY_OFFSET, len(staying)
    for key in dict.fromkeys([*order, *wanted]):
        if key in staying:
            offset = entries[key].end_offset
        elif (new := wanted.get(key)) is not None:
            whole = struct.pack(header.order + "Q", len(key.encode())) + key.encode() + new
            splices.append(
                Splice(key, offset if key in order else header.entries_end_offset, b"", whole)
            )
            count += 1
    if count != len(entries):
        counts = (struct.pack(header.order + "Q", n) for n in (len(entries), count))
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
    return in_order(splices)


def in_order(splices: Iterable[Splice]) -> tuple[Splice, ...]:
    """What is only put in comes before what replaces the bytes at that place."""
    return tuple(sorted(splices, key=lambda splice: (splice.offset, bool(splice.old))))


def applied(data: bytes, splices: Sequence[Splice]) -> bytes:
    for splice in reversed(splices):
        data = data[: splice.offset] + splice.new + data[splice.offset + len(splice.old) :]
    return data
