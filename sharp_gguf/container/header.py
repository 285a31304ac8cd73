"""Scanning a GGUF header: where each entry lies, the small values, whether the data is whole."""

import math
import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sharp_gguf.container.constants import (
    DEFAULT_ALIGNMENT,
    MAGIC,
    TEMPLATE_KEY,
    Keys,
    ValueType,
    block_size,
)
from sharp_gguf.container.cursor import DOWNLOAD_AGAIN, LIMITS, Cursor, Stream
from sharp_gguf.container.impostors import SNIFF_BYTES, refuse_impostor
from sharp_gguf.errors import FormatError
from sharp_gguf.phrases import size

MAX_TEMPLATE_BYTES = 16 << 20
MAX_ARRAY_DEPTH = 16
TENSOR_COUNT_OFFSET, ENTRY_COUNT_OFFSET, FIRST_ENTRY_OFFSET = 8, 16, 24
TOKENS_PER_STRIDE = 2048
"""The scan notes an offset after each stride of this many tokens."""
_MAX_NAME_BYTES = 1 << 16
_MAX_DIMENSIONS = 64
_MIN_ENTRY_BYTES, _MIN_TENSOR_BYTES = 13, 24
SCALARS: dict[int, str] = {
    ValueType.UINT8: "B",
    ValueType.INT8: "b",
    ValueType.UINT16: "H",
    ValueType.INT16: "h",
    ValueType.UINT32: "I",
    ValueType.INT32: "i",
    ValueType.UINT64: "Q",
    ValueType.INT64: "q",
    ValueType.FLOAT32: "f",
    ValueType.FLOAT64: "d",
    ValueType.BOOL: "?",
}
"""The `struct` code of each type that has a fixed size."""

Value = bytes | int | float | None


class Entry(NamedTuple):
    """Where one key and its value lie in the file, with the value itself if it is small."""

    offset: int
    value_offset: int
    end_offset: int
    value_type: int
    value: Value
    """None for arrays, and for long strings other than templates."""

    @property
    def type_offset(self) -> int:
        """Where the key ends, and the four bytes of the value's type begin."""
        return self.value_offset - 4


class Header(NamedTuple):
    """What a scan found out about a GGUF file.

    A file is: entries, tensor descriptions, a gap up to the alignment, and the data.
    """

    order: str
    """This is the byte order, `<` or `>`, as `struct` writes it."""
    entries: Mapping[str, Entry]
    entries_end_offset: int
    end_offset: int
    alignment: int
    tensor_count: int
    parameter_count: int
    size_bytes: int
    token_offsets: Sequence[int] = ()
    """Where each stride of the vocabulary begins, so that one token is found quickly."""

    @property
    def data_offset(self) -> int:
        """Where the gap ends. A file without tensors may end before that."""
        return min(self.end_offset + -self.end_offset % self.alignment, self.size_bytes)

    def string(self, key: str) -> bytes | None:
        """Return a string's bytes, or None if the key is missing or holds no short string."""
        value = self.entries[key].value if key in self.entries else None
        return value if isinstance(value, bytes) else None

    def text(self, key: str) -> str | None:
        """Return what `string` does as text, with any bytes that are not UTF-8 replaced."""
        value = self.string(key)
        return None if value is None else value.decode(errors="replace")

    def integer(self, key: str) -> int | None:
        """Return a key's integer or boolean, or None if it is missing or of another type."""
        value = self.entries[key].value if key in self.entries else None
        return value if isinstance(value, int) else None


def scan(stream: Stream, size_bytes: int) -> Header:
    """Read a GGUF's header, and refuse a file that is damaged or cut off. No tensor is read."""
    cursor = Cursor(stream, size_bytes, "<")
    _read_preamble(cursor, size_bytes)
    tensor_count = cursor.number("Q", "the tensor count")
    entry_count = cursor.number("Q", "the entry count")
    cursor.require_room(tensor_count * _MIN_TENSOR_BYTES, f"a count of {tensor_count} tensors")
    cursor.require_room(entry_count * _MIN_ENTRY_BYTES, f"a count of {entry_count} entries")
    cursor.spend(tensor_count, "tensors")
    cursor.spend(entry_count, "entries")

    entries, token_offsets = _read_entries(cursor, entry_count)
    entries_end_offset = cursor.offset
    alignment = _alignment(entries)
    parameter_count, data_bytes = _read_tensors(cursor, tensor_count)
    gap_bytes = -cursor.offset % alignment
    needed_bytes = cursor.offset + gap_bytes + data_bytes
    if tensor_count and needed_bytes > size_bytes:
        missing = needed_bytes - size_bytes
        cause = f"is cut off: {size(missing)} missing (it has {size_bytes} of {needed_bytes} bytes)"
        raise FormatError(cause, advice=DOWNLOAD_AGAIN)
    return Header(
        order=cursor.order,
        entries=entries,
        entries_end_offset=entries_end_offset,
        end_offset=cursor.offset,
        alignment=alignment,
        tensor_count=tensor_count,
        parameter_count=parameter_count,
        size_bytes=size_bytes,
        token_offsets=token_offsets,
    )


def _read_entries(cursor: Cursor, count: int) -> tuple[dict[str, Entry], list[int]]:
    """Return the entries by key, and where each stride of the vocabulary begins."""
    entries: dict[str, Entry] = {}
    token_offsets: list[int] = []
    for _ in range(count):
        offset = cursor.offset
        key = cursor.string("a key", _MAX_NAME_BYTES).decode(errors="backslashreplace")
        if key in entries:
            raise FormatError(f"has a duplicate key, `{key}`, at offset {offset}")
        value_type = cursor.number("I", f"`{key}`")
        value_offset = cursor.offset
        if key == Keys.Tokenizer.LIST and value_type == ValueType.ARRAY:
            value = None
            token_offsets = _skip_tokens(cursor, f"the value of `{key}`")
        else:
            value = _read_value(cursor, key, value_type)
        value_bytes = len(value) if isinstance(value, bytes) else 0
        cursor.spend(len(key) + value_bytes, "bytes of keys and short values")
        entries[key] = Entry(offset, value_offset, cursor.offset, value_type, value)
    return entries, token_offsets


def _read_preamble(cursor: Cursor, size_bytes: int) -> None:
    """Check the magic and the version, which also gives the byte order away."""
    if not size_bytes:
        raise FormatError("is empty", advice=DOWNLOAD_AGAIN)
    first = cursor.take(min(size_bytes, SNIFF_BYTES), "the magic")
    if not MAGIC.startswith(first[:4]):
        refuse_impostor(first)
        raise FormatError(f"is not a GGUF file: it starts with {first[:4]!r}, not {MAGIC!r}")
    cursor.offset = len(MAGIC)
    raw = cursor.take(4, "the version")
    cursor.order = ">" if raw.startswith(b"\0\0") else "<"
    (version,) = struct.unpack(cursor.order + "I", raw)
    if version not in (2, 3):
        advice = "Convert the model again with a current llama.cpp." if version == 1 else ""
        raise FormatError(f"is GGUF version {version}; only 2 and 3 are known", advice=advice)


def _read_value(cursor: Cursor, key: str, value_type: int) -> Value:
    """Return a number, a short string or a template. Pass over all else, and return None."""
    what = f"the value of `{key}`"
    if key == TEMPLATE_KEY or key.startswith(TEMPLATE_KEY + "."):
        if value_type != ValueType.STRING:
            raise FormatError(f"is damaged: {what} has type {value_type}, not a string")
        return cursor.string("a chat template", MAX_TEMPLATE_BYTES)
    if value_type in SCALARS:
        number: int | float = cursor.number(SCALARS[value_type], what)
        return number
    if value_type == ValueType.STRING:
        length = cursor.number("Q", what)
        if length <= _MAX_NAME_BYTES:
            return cursor.take(length, what)
        cursor.skip(length, what)
    else:
        _skip_values(cursor, value_type, 1, what, depth=0)
    return None


def _skip_tokens(cursor: Cursor, what: str) -> list[int]:
    """Pass over the vocabulary, and return where each stride of it begins."""
    item_type = cursor.number("I", what)
    count = cursor.number("Q", what)
    if item_type != ValueType.STRING or not 0 < count <= LIMITS["strings in arrays"]:
        _skip_values(cursor, item_type, count, what, depth=1)
        return []
    cursor.require_room(8 * count, what)
    offsets = []
    for first in range(0, count, TOKENS_PER_STRIDE):
        offsets.append(cursor.offset)
        cursor.skip_strings(min(TOKENS_PER_STRIDE, count - first), what)
    return offsets


def _skip_values(cursor: Cursor, value_type: int, count: int, what: str, depth: int) -> None:
    """Pass over `count` values of one type, which lie inside `depth` arrays."""
    if value_type in SCALARS:
        cursor.skip(count * struct.calcsize("<" + SCALARS[value_type]), what)
    elif value_type == ValueType.STRING:
        cursor.skip_strings(count, what)
    elif value_type != ValueType.ARRAY:
        raise FormatError(f"is damaged: {what} has unknown type {value_type} near {cursor.offset}")
    elif depth == MAX_ARRAY_DEPTH:
        raise FormatError(f"has arrays nested more than {MAX_ARRAY_DEPTH} deep in {what}")
    else:
        cursor.require_room(12 * count, what)
        cursor.spend(count, "nested arrays")
        for _ in range(count):
            item_type = cursor.number("I", what)
            item_count = cursor.number("Q", what)
            _skip_values(cursor, item_type, item_count, what, depth + 1)


def _alignment(entries: Mapping[str, Entry]) -> int:
    """Return the alignment of the file's data, and refuse one that llama.cpp would."""
    entry = entries.get(Keys.General.ALIGNMENT)
    if entry is None:
        return DEFAULT_ALIGNMENT
    value = entry.value
    if entry.value_type != ValueType.UINT32 or not isinstance(value, int) or value.bit_count() != 1:
        raise FormatError(f"has a bad alignment, {value!r}: it must be a uint32 power of two")
    return value


def _read_tensors(cursor: Cursor, count: int) -> tuple[int, int]:
    """Return the number of parameters, and the least number of data bytes that holds them."""
    parameters = data_bytes = 0
    what = "a tensor's description"
    for _ in range(count):
        cursor.skip(cursor.number("Q", what), what)
        rank = cursor.number("I", what)
        if rank > _MAX_DIMENSIONS:
            raise FormatError(f"is damaged: a tensor has {rank} dimensions near {cursor.offset}")
        layout = f"{cursor.order}{rank}QIQ"
        description = cursor.take(struct.calcsize(layout), what)
        *shape, tensor_type, offset = struct.unpack(layout, description)
        elements = math.prod(shape)
        if elements >> 64:
            raise FormatError(f"is damaged: a tensor has shape {shape} near {cursor.offset}")
        # A fork's type has no known size: all that can be asked is that its data begins.
        block_elements, block_bytes = block_size(tensor_type) or (elements or 1, 1)
        data_bytes = max(data_bytes, offset + elements // block_elements * block_bytes)
        parameters += elements
    return parameters, data_bytes
