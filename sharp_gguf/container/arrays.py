"""The items of a header's arrays, which the scan passes over."""

import struct
import sys
from array import array
from typing import Any

from sharp_gguf.container.constants import Keys, ValueType
from sharp_gguf.container.cursor import Cursor, Stream
from sharp_gguf.container.header import SCALARS, TOKENS_PER_STRIDE, Header
from sharp_gguf.container.splices import read_span
from sharp_gguf.errors import FormatError

_PREFIX_BYTES = 12  # the items' type and count


def raw_items(stream: Stream, header: Header, key: str, *types: int) -> bytes:
    """Return an array's items as stored, or b"" unless they are of one of `types`."""
    entry = header.entries.get(key)
    if entry is None or entry.value_type != ValueType.ARRAY:
        return b""
    data = read_span(stream, entry.value_offset, entry.end_offset)
    if len(data) != entry.end_offset - entry.value_offset:
        raise FormatError("became shorter while it was being read")
    (item_type,) = struct.unpack_from(header.order + "I", data)
    return data[_PREFIX_BYTES:] if item_type in types else b""


def strings_in(raw: bytes, order: str) -> list[str]:
    """Decode the items of an array of strings, each of which is a length and then its bytes."""
    length_at = struct.Struct(order + "Q").unpack_from
    items, end, last = [], 0, len(raw) - 8
    while end <= last:
        start = end + 8
        end = start + length_at(raw, end)[0]
        items.append(raw[start:end].decode("utf-8", "replace"))
    return items


def integers_in(raw: bytes, order: str) -> "array[int]":
    """Decode the items of an array of 32-bit integers, which are in the file's byte order."""
    items = array("i", raw)
    if (order == "<") != (sys.byteorder == "little"):
        items.byteswap()
    return items


def shape_of(stream: Stream, header: Header, key: str) -> tuple[int, int]:
    """Return the type of an array's items, and their number."""
    offset = header.entries[key].value_offset
    prefix = read_span(stream, offset, offset + _PREFIX_BYTES)
    item_type, count = struct.unpack(header.order + "IQ", prefix)
    return item_type, count


def token_at(stream: Stream, header: Header, index: int | None) -> str | None:
    """Return the text of the token with this id, or None. Only a part of the vocabulary is read."""
    if index is None or not header.token_offsets:
        return None
    _, count = shape_of(stream, header, Keys.Tokenizer.LIST)
    if not 0 <= index < count:
        return None
    stride, index_in_stride = divmod(index, TOKENS_PER_STRIDE)
    end_offsets = [*header.token_offsets[1:], header.entries[Keys.Tokenizer.LIST].end_offset]
    raw = read_span(stream, header.token_offsets[stride], end_offsets[stride])
    length_at = struct.Struct(header.order + "Q").unpack_from
    offset = 0
    for _ in range(index_in_stride):
        offset += 8 + length_at(raw, offset)[0]
    (length,) = length_at(raw, offset)
    return raw[offset + 8 : offset + 8 + length].decode("utf-8", "replace")


def value_of(stream: Stream, header: Header, key: str, most_items: int) -> Any:
    """Return a key's value. Of an array, only the first `most_items` are read."""
    entry = header.entries[key]
    cursor = Cursor(stream, header.size_bytes, header.order, entry.value_offset)
    return read_value(cursor, entry.value_type, key, most_items)


def read_value(cursor: Cursor, value_type: int, key: str, most_items: int) -> Any:
    """Read the value at the cursor, with strings as text and an array as its first items."""
    if value_type == ValueType.STRING:
        length = cursor.number("Q", key)
        return cursor.take(length, key).decode(errors="backslashreplace")
    if value_type != ValueType.ARRAY:
        return cursor.number(SCALARS[value_type], key)
    item_type = cursor.number("I", key)
    count = cursor.number("Q", key)
    # An inner array is not read to its end, so nothing can be read behind it.
    readable = 1 if item_type == ValueType.ARRAY else most_items
    return [read_value(cursor, item_type, key, most_items) for _ in range(min(count, readable))]


def token_type_offset(stream: Stream, header: Header, index: int) -> int | None:
    """Return where in the file a token's type is stored, or None if it has none."""
    entry = header.entries.get(Keys.Tokenizer.TOKEN_TYPE)
    if entry is None or entry.value_type != ValueType.ARRAY:
        return None
    item_type, count = shape_of(stream, header, Keys.Tokenizer.TOKEN_TYPE)
    fits = item_type in (ValueType.INT32, ValueType.UINT32) and 0 <= index < count
    return entry.value_offset + _PREFIX_BYTES + 4 * index if fits else None
