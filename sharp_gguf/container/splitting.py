"""Making a lone GGUF the second shard of a set, by changing its first bytes alone."""

import struct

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
    whole_entry,
)
from sharp_gguf.container.writer import encode_entries
from sharp_gguf.errors import RefusedError

HEAD_BYTES = 512
"""A disk writes this much at once."""
_FILLER = "sharp.filler"
_KEPT = (Keys.General.ARCHITECTURE, Keys.General.ALIGNMENT)


def second_shard_splice(stream: Stream, header: Header) -> Splice:
    """Return the one change that makes the old file a second shard.

    The entries in its first bytes give way to a shard's keys, and to a filler that takes up the
    rest of their room, so that nothing behind them moves.
    """
    split_keys = [key for key in header.entries if key.startswith("split.")]
    if split_keys:
        raise RefusedError(f"cannot be split: it has the key `{split_keys[0]}` from an earlier set")
    replaced = {
        key: entry for key, entry in header.entries.items() if entry.end_offset <= HEAD_BYTES
    }
    end_offset = max((entry.end_offset for entry in replaced.values()), default=0)
    new_entries = [
        read_span(stream, entry.offset, entry.end_offset)
        for key, entry in replaced.items()
        if key in _KEPT
    ]
    new_entries += _shard_entries(1, header)

    room_bytes = end_offset - FIRST_ENTRY_OFFSET
    spare_bytes = room_bytes - sum(map(len, new_entries)) - entry_overhead_bytes(_FILLER)
    if spare_bytes < 0:
        raise RefusedError(
            f"cannot be split: its first {HEAD_BYTES} bytes have no room for a shard's keys"
        )
    filler = typed_string(b" " * spare_bytes, header.order)
    new_entries.append(whole_entry(_FILLER, filler, header.order))

    entry_count = len(header.entries) - len(replaced) + len(new_entries)
    new = struct.pack(header.order + "Q", entry_count) + b"".join(new_entries)
    old = read_span(stream, ENTRY_COUNT_OFFSET, end_offset)
    return Splice("a shard's keys", ENTRY_COUNT_OFFSET, old, new)


def first_shard(stream: Stream, header: Header, edits: tuple[Splice, ...]) -> bytes:
    """Return a whole first shard: all the old file's keys with the `edits` made, and no tensor."""
    entry_edits = [splice for splice in edits if splice.what != "alignment"]
    edited = applied(read_span(stream, 0, header.entries_end_offset), entry_edits)
    (entry_count,) = struct.unpack_from(header.order + "Q", edited, ENTRY_COUNT_OFFSET)
    added = _shard_entries(0, header)
    counts = struct.pack(header.order + "QQ", 0, entry_count + len(added))
    shard = edited[:TENSOR_COUNT_OFFSET] + counts + edited[FIRST_ENTRY_OFFSET:] + b"".join(added)
    return shard + bytes(-len(shard) % header.alignment)


def _shard_entries(index: int, header: Header) -> list[bytes]:
    """Return the entries by which a file says which of a set's two shards it is."""
    values = {
        Keys.Split.LLM_KV_SPLIT_NO: (ValueType.UINT16, index),
        Keys.Split.LLM_KV_SPLIT_COUNT: (ValueType.UINT16, 2),
        Keys.Split.LLM_KV_SPLIT_TENSORS_COUNT: (ValueType.INT32, header.tensor_count),
    }
    encoded = encode_entries(values, header.order)
    return [whole_entry(key, typed, header.order) for key, typed in encoded.items()]
