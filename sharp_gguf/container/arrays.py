"""The items of a header's arrays, which the scan passes over."""

import struct
import sys
from array import array

from sharp_gguf.container.constants import ValueType
from sharp_gguf.container.cursor import Stream
from sharp_gguf.container.header import Header
from sharp_gguf.container.splices import read_span
from sharp_gguf.errors import FormatError

_PREFIX_BYTES = 12  # the items' type and count


def raw_items(stream: Stream, header: Header, key: str, *types: int) -> bytes:
    """The items as they are stored. Empty unless `key` is an array of one of `types`."""
    entry = header.entries.get(key)
    if entry is None or entry.value_type != ValueType.ARRAY:
        return b""
    data = read_span(stream, entry.value_offset, entry.end_offset)
    if len(data) != entry.end_offset - entry.value_offset:
        raise FormatError("became shorter while it was being read")
    return data[_PREFIX_BYTES:] if struct.unpack_from(header.order + "I", data)[0] in types else b""


def strings_in(raw: bytes, order: str) -> list[str]:
    length_at = struct.Struct(order + "Q").unpack_from
    items, end, last = [], 0, len(raw) - 8
    while end <= last:
        start = end + 8
        end = start + length_at(raw, end)[0]
        items.append(raw[start:end].decode("utf-8", "replace"))
    return items


def integers_in(raw: bytes, order: str) -> "array[int]":
    items = array("i", raw)
    if (order == "<") != (sys.byteorder == "little"):
        items.byteswap()
    return items
