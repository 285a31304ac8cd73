"""Reading a GGUF header's numbers and strings from a stream, in large buffers and within limits."""

import re
import struct
from functools import cache
from typing import Any, Protocol

from sharp_gguf.errors import FormatError
from sharp_gguf.phrases import size

MAX_HEADER_BYTES = 1 << 30
LIMITS = {
    "tensors": 1 << 18,
    "entries": 1 << 16,
    "nested arrays": 1 << 16,
    "strings in arrays": 1 << 23,
    "bytes of keys and short values": 1 << 27,
}
"""What a header may hold in all. Each costs time or memory, and real models stay far below."""
_FIRST_BUFFER_BYTES, _BUFFER_BYTES = 64 << 10, 1 << 20
_RUN_STRINGS, _SHORT_BYTES = 128, 80
_RUN_BYTES = _RUN_STRINGS * (8 + _SHORT_BYTES)

DOWNLOAD_AGAIN = "Download it again, or resume the download."


class Stream(Protocol):
    """The part of an open file that reading a header needs. It may be on a server."""

    def read(self, count_bytes: int, /) -> bytes:
        """Return the next bytes, which are fewer only at the end of the file."""

    def seek(self, offset: int, /) -> int:
        """Move to an offset from the start of the file."""


class Cursor:
    """A position in a header, from which values are read or skipped.

    Each method's `what` names the value, for the error if the file cannot hold it.
    """

    def __init__(self, stream: Stream, size_bytes: int, order: str, offset: int = 0) -> None:
        """Start at `offset`. `order` is the byte order, as `struct` writes it."""
        self.order, self.offset = order, offset
        self._stream, self._size_bytes = stream, size_bytes
        self._buffer, self._buffer_offset = b"", offset
        self._spent = dict.fromkeys(LIMITS, 0)

    def spend(self, count: int, things: str) -> None:
        """Count things against their limit, before they are read."""
        self._spent[things] += count
        if self._spent[things] > LIMITS[things]:
            raise FormatError(
                f"has {self._spent[things]} {things} by offset {self.offset}, "
                f"over the limit of {LIMITS[things]}"
            )

    def require_room(self, count_bytes: int, what: str) -> None:
        """Refuse a count or length that the file cannot hold, before anything is allocated."""
        end = self.offset + count_bytes
        where = f"{what} before offset {self.offset}"
        if end > max(MAX_HEADER_BYTES, self._size_bytes):
            cause = f"is damaged: {where} needs {count_bytes} bytes, more than the file can hold"
            raise FormatError(cause, advice=DOWNLOAD_AGAIN)
        if end > self._size_bytes:
            cause = f"is cut off or damaged inside its header: {where} lacks at least "
            raise FormatError(cause + size(end - self._size_bytes), advice=DOWNLOAD_AGAIN)
        if end > MAX_HEADER_BYTES:
            raise FormatError(f"has a header over the limit of {size(MAX_HEADER_BYTES)}: {where}")

    def skip(self, count_bytes: int, what: str) -> None:
        """Move past bytes that the file must hold, without reading them."""
        self.require_room(count_bytes, what)
        self.offset += count_bytes

    def take(self, count_bytes: int, what: str) -> bytes:
        """Return the next bytes, and move past them."""
        self.require_room(count_bytes, what)
        start = self._load(count_bytes)
        self.offset += count_bytes
        return self._buffer[start : start + count_bytes]

    def number(self, code: str, what: str) -> Any:
        """Read one number, whose format `code` gives as `struct` writes it."""
        layout = self.order + code
        return struct.unpack(layout, self.take(struct.calcsize(layout), what))[0]

    def string(self, what: str, limit_bytes: int) -> bytes:
        """Read a length and then that many bytes, unless it is over the limit."""
        length = self.number("Q", what)
        self.require_room(length, what)
        if length > limit_bytes:
            cause = f"has {what} of {length} bytes at offset {self.offset}"
            raise FormatError(f"{cause}, over the limit of {size(limit_bytes)}")
        return self.take(length, what)

    def skip_strings(self, count: int, what: str) -> None:
        """Pass `count` strings. Most of a header is a vocabulary, so this is the hot loop."""
        self.require_room(8 * count, what)
        self.spend(count, "strings in arrays")
        while count:
            skipped = self._skip_short_strings(count, what) if count >= _RUN_STRINGS else 0
            if not skipped:  # a long string is among the next ones, or only a few are left
                skipped = min(count, _RUN_STRINGS)
                for _ in range(skipped):
                    self.skip(self.number("Q", what), what)
            count -= skipped

    def _skip_short_strings(self, most: int, what: str) -> int:
        """Pass the whole runs of short strings that the buffer holds, and count the strings."""
        match_run = _run_of_short_strings(self.order).match
        start = end = self._load(min(_RUN_BYTES, self._size_bytes - self.offset))
        runs = 0
        while runs < most // _RUN_STRINGS:
            run = match_run(self._buffer, end)
            if run is None:
                break
            end = run.end()
            runs += 1
        self.skip(end - start, what)
        return runs * _RUN_STRINGS

    def _load(self, count_bytes: int) -> int:
        """Have the next `count_bytes` in the buffer, and return where they start in it."""
        start = self.offset - self._buffer_offset
        if start + count_bytes <= len(self._buffer):
            return start
        kept = self._buffer[start:]
        self._stream.seek(self.offset + len(kept))
        ahead_bytes = _BUFFER_BYTES if self.offset else _FIRST_BUFFER_BYTES
        self._buffer = kept + self._stream.read(max(count_bytes - len(kept), ahead_bytes))
        self._buffer_offset = self.offset
        if len(self._buffer) < count_bytes:
            raise FormatError("became shorter while it was being read")
        return 0


@cache
def _run_of_short_strings(order: str) -> re.Pattern[bytes]:
    """Return a pattern for a fixed number of strings, which is three times as fast as a loop."""
    lengths = range(_SHORT_BYTES)
    pattern = b"|".join(re.escape(struct.pack(order + "Q", n)) + b".{%d}+" % n for n in lengths)
    # Possessive repeats save no state for backtracking, which was a quarter of the time.
    return re.compile(b"(?:%s){%d}+" % (pattern, _RUN_STRINGS), re.DOTALL)
