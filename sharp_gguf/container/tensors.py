"""Telling whether two GGUF files hold the same tensors, whatever their keys say."""

import os
from collections.abc import Callable
from typing import Protocol

from sharp_gguf.container.constants import Keys
from sharp_gguf.container.header import Header, scan
from sharp_gguf.container.splices import read_span

_PIECE_BYTES = 256 << 10


class SizedStream(Protocol):
    """An open file that can also seek from its end, which tells its size."""

    def read(self, count_bytes: int, /) -> bytes:
        """Return the next bytes, which are fewer only at the end of the file."""

    def seek(self, offset: int, whence: int = 0, /) -> int:
        """Move to an offset, and return how far that is from the start."""


def have_same_tensors(
    first: SizedStream,
    second: SizedStream,
    *,
    samples: int | None,
    advance: Callable[[int], None] = lambda _: None,
) -> bool:
    """Compare the tensors' names, shapes, types and data, and stop at the first difference.

    With `samples`, only that many pieces of the data are read, so that only False is certain.
    `advance` is told the size of each piece that has been compared.
    """
    first_header = scan(first, first.seek(0, os.SEEK_END))
    second_header = scan(second, second.seek(0, os.SEEK_END))
    if _layout(first, first_header) != _layout(second, second_header):
        return False
    data_bytes = first_header.size_bytes - first_header.data_offset
    step_bytes = max(_PIECE_BYTES, data_bytes // samples) if samples else _PIECE_BYTES
    for offset in range(0, data_bytes, step_bytes):
        piece = _piece(first, first_header, offset)
        if piece != _piece(second, second_header, offset):
            return False
        advance(len(piece))
    return True


def _layout(stream: SizedStream, header: Header) -> tuple[bytes, int, int]:
    """Return the tensors' descriptions, the size of their data, and the number of shards.

    A first shard may hold no tensor itself, and yet its model does not load without it.
    """
    descriptions = read_span(stream, header.entries_end_offset, header.end_offset)
    shard_count = header.integer(Keys.Split.LLM_KV_SPLIT_COUNT) or 1
    return descriptions, header.size_bytes - header.data_offset, shard_count


def _piece(stream: SizedStream, header: Header, offset_in_data: int) -> bytes:
    start = header.data_offset + offset_in_data
    return read_span(stream, start, min(start + _PIECE_BYTES, header.size_bytes))
