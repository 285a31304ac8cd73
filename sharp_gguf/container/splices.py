"""Splices: the few places where a new file differs from the old, all else being carried over."""

import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from sharp_gguf.container.constants import ValueType
from sharp_gguf.container.cursor import Stream
from sharp_gguf.container.header import ENTRY_COUNT_OFFSET, FIRST_ENTRY_OFFSET, Header


@dataclass(frozen=True)
class Splice:
    """One change to a file: at `offset` in the old file, `old` gives way to `new`."""

    what: str
    offset: int
    old: bytes
    new: bytes

    @property
    def growth_bytes(self) -> int:
        """How much longer the file becomes. It is negative if the file shrinks."""
        return len(self.new) - len(self.old)


def read_span(stream: Stream, offset: int, end_offset: int) -> bytes:
    """Return the bytes from `offset` up to `end_offset`, or fewer if the file ends before."""
    stream.seek(offset)
    return stream.read(end_offset - offset)


def entry_overhead_bytes(key: str) -> int:
    """Return what a string entry takes besides its value: the key, two lengths and the type."""
    return len(key.encode()) + 8 + 4 + 8


def typed_value(stream: Stream, header: Header, key: str) -> bytes | None:
    """Return an entry without its key, which is its type and then its value, or None."""
    entry = header.entries.get(key)
    return read_span(stream, entry.type_offset, entry.end_offset) if entry else None


def typed_string(text: bytes, byte_order: str) -> bytes:
    """Return a string as an entry stores it behind its key: type, length and bytes."""
    return struct.pack(byte_order + "IQ", ValueType.STRING, len(text)) + text


def whole_entry(key: str, typed: bytes, byte_order: str) -> bytes:
    """Return an entry as it is stored, given its key and its typed value."""
    name = key.encode()
    return struct.pack(byte_order + "Q", len(name)) + name + typed


def gguf_splices(
    stream: Stream,
    header: Header,
    wanted: Mapping[str, bytes | None],
    *,
    gap: bytes | None = None,
    order: Sequence[str] = (),
) -> tuple[Splice, ...]:
    """Return the splices, in file order, that give these keys their typed values, or remove them.

    `gap` is what should lie between the header and the data afterwards, if it fits there. `order`
    is the order of the keys to go back to. Without it, a new entry goes last.
    """
    staying = _keys_that_stay(header, wanted, order)
    splices = []
    for key in sorted(wanted.keys() & header.entries.keys()):
        new = wanted[key] if key in staying else None
        splice = _changed_entry(stream, header, key, new)
        if splice:
            splices.append(splice)
    insertions = _new_entries(header, wanted, staying, order)
    splices += insertions

    entry_count = len(staying) + len(insertions)
    if entry_count != len(header.entries):
        old_count = struct.pack(header.order + "Q", len(header.entries))
        new_count = struct.pack(header.order + "Q", entry_count)
        splices.append(Splice("entry count", ENTRY_COUNT_OFFSET, old_count, new_count))

    growth_bytes = sum(splice.growth_bytes for splice in splices)
    old_gap = read_span(stream, header.end_offset, header.data_offset)
    new_gap = _gap_after(header, growth_bytes, old_gap, gap)
    if new_gap != old_gap:
        splices.append(Splice("alignment", header.end_offset, old_gap, new_gap))
    return in_order(splices)


def _keys_that_stay(
    header: Header, wanted: Mapping[str, bytes | None], order: Sequence[str]
) -> list[str]:
    """Return the keys whose entries keep their place in the file."""
    staying = [key for key in header.entries if key not in wanted or wanted[key] is not None]
    as_they_stand = [key for key in staying if key in order]
    as_they_stood = [key for key in order if key in staying]
    if as_they_stand != as_they_stood:  # one was removed and set again, so it must move back
        return [key for key in staying if key not in wanted]
    return staying


def _changed_entry(stream: Stream, header: Header, key: str, new: bytes | None) -> Splice | None:
    """Return the splice that gives an entry a typed value, or removes it. None if it has it."""
    entry = header.entries[key]
    if new is None:
        return Splice(key, entry.offset, read_span(stream, entry.offset, entry.end_offset), b"")
    old = read_span(stream, entry.type_offset, entry.end_offset)
    if new == old:
        return None
    # What stays of the type and of a string's length is not written again.
    if new[:4] != old[:4]:
        same_bytes = 0
    elif entry.value_type == ValueType.STRING and len(new) == len(old):
        same_bytes = 4 + 8
    else:
        same_bytes = 4
    return Splice(key, entry.type_offset + same_bytes, old[same_bytes:], new[same_bytes:])


def _new_entries(
    header: Header, wanted: Mapping[str, bytes | None], staying: Sequence[str], order: Sequence[str]
) -> list[Splice]:
    """Return the splices that add entries: each where `order` has it, or else at the end."""
    splices = []
    behind_previous = FIRST_ENTRY_OFFSET
    for key in dict.fromkeys([*order, *wanted]):
        new = wanted.get(key)
        if key in staying:
            behind_previous = header.entries[key].end_offset
        elif new is not None:
            offset = behind_previous if key in order else header.entries_end_offset
            splices.append(Splice(key, offset, b"", whole_entry(key, new, header.order)))
    return splices


def _gap_after(header: Header, growth_bytes: int, old_gap: bytes, wanted: bytes | None) -> bytes:
    """Return the bytes between the grown header and the data, which must stay aligned."""
    aligning = bytes(-(header.end_offset + growth_bytes) % header.alignment)
    has_data = header.size_bytes > header.data_offset
    # A file without tensor data needs no alignment, so any gap fits there.
    if wanted is not None and (not has_data or len(wanted) == len(aligning)):
        return wanted
    ends_with_header = header.size_bytes <= header.end_offset
    if ends_with_header or growth_bytes % header.alignment == 0:
        return old_gap
    return aligning


def in_order(splices: Iterable[Splice]) -> tuple[Splice, ...]:
    """Sort splices by offset, with an insertion before what replaces the bytes at its place."""
    return tuple(sorted(splices, key=lambda splice: (splice.offset, bool(splice.old))))


def applied(data: bytes, splices: Sequence[Splice]) -> bytes:
    """Return `data` with the splices made. They must be in file order."""
    for splice in reversed(splices):
        data = data[: splice.offset] + splice.new + data[splice.offset + len(splice.old) :]
    return data
