"""Making a lone GGUF the second shard of a set, by changing its first bytes alone."""

import struct
from collections.abc import Mapping

from sharp_gguf.container.constants import Keys, ValueType
from sharp_gguf.container.cursor import Stream
from sharp_gguf.container.header import (
    ENTRY_COUNT_OFFSET,
    FIRST_ENTRY_OFFSET,
    TENSOR_COUNT_OFFSET,
    Header,
)
from sharp_gguf.container.splices import (
    Splice,
    applied,
    entry_overhead_bytes,
    read_span,
    typed_string,
)
from sharp_gguf.container.writer import encode_entries
from sharp_gguf.errors import RefusedError

HEAD_BYTES = 512
"""A disk writes this much at once."""
_FILLER = "sharp.filler"
_KEPT = (Keys.General.ARCHITECTURE, Keys.General.ALIGNMENT)


def second_head(stream: Stream, header: Header) -> Splice:
    """The one change to the old file."""
    if taken := [key for key in header.entries if key.startswith("split.")]:
        raise RefusedError(f"cannot be split: it has the key `{taken[0]}` from an earlier set")
    within = {key: value for key, value in header.entries.items() if value.end_offset <= HEAD_BYTES}
    end = max((entry.end_offset for entry in within.values()), default=0)
    kept = [
        read_span(stream, value.offset, value.end_offset)
        for key, value in within.items()
        if key in _KEPT
    ]
    entries = [*kept, *_place(1, header)]
    spare_bytes = end - FIRST_ENTRY_OFFSET - sum(map(len, entries)) - entry_overhead_bytes(_FILLER)
    if spare_bytes < 0:
        raise RefusedError(
            f"cannot be split: its first {HEAD_BYTES} bytes have no room for a shard's keys"
        )
    entries += _whole({_FILLER: typed_string(b" " * spare_bytes, header.order)}, header)
    count = struct.pack(header.order + "Q", len(header.entries) - len(within) + len(entries))
    old = read_span(stream, ENTRY_COUNT_OFFSET, end)
    return Splice("a shard's keys", ENTRY_COUNT_OFFSET, old, count + b"".join(entries))


def first_shard(stream: Stream, header: Header, edits: tuple[Splice, ...]) -> bytes:
    """All the keys, with the `edits`, and no tensor."""
    inside = [splice for splice in edits if splice.what != "alignment"]
    first = applied(read_span(stream, 0, header.entries_end_offset), inside)
    (held,) = struct.unpack_from(header.order + "Q", first, ENTRY_COUNT_OFFSET)
    counts = struct.pack(header.order + "QQ", 0, held + 3)
    first = b"".join(
        [first[:TENSOR_COUNT_OFFSET], counts, first[FIRST_ENTRY_OFFSET:], *_place(0, header)]
    )
    return first + bytes(-len(first) % header.alignment)


def _place(index: int, header: Header) -> list[bytes]:
    values = {
        Keys.Split.LLM_KV_SPLIT_NO: (ValueType.UINT16, index),
        Keys.Split.LLM_KV_SPLIT_COUNT: (ValueType.UINT16, 2),
        Keys.Split.LLM_KV_SPLIT_TENSORS_COUNT: (ValueType.INT32, header.tensor_count),
    }
    return _whole(encode_entries(values, header.order), header)


def _whole(typed: Mapping[str, bytes], header: Header) -> list[bytes]:
    return [typed_string(key.encode(), header.order)[4:] + value for key, value in typed.items()]
