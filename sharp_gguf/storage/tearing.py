"""Telling a write of ours that was cut short from someone's edit."""

from collections.abc import Sequence
from itertools import takewhile

_RUN_BYTES = 64
_NOISE_BYTES = 8


def is_torn(found: bytes, versions: Sequence[bytes]) -> bool:
    """Whether `found` can be what a crash left while one of `versions` replaced another.

    A disk loses whole stretches, and leaves old bytes, zeros or noise there. An edit leaves text
    that is in no version.
    """
    peers = [version for version in versions if len(version) == len(found)]
    if not peers:
        return False
    if _noise_bytes(found) - max(map(_noise_bytes, peers)) >= _NOISE_BYTES:
        return True
    offset = 0
    while offset < len(found):
        run = max(_run_bytes(found, peer, offset) for peer in (*peers, bytes(len(found))))
        at_an_end = offset == 0 or offset + run == len(found)
        if run < (1 if at_an_end else _RUN_BYTES):
            return False
        offset += run
    return True


def _run_bytes(one: bytes, other: bytes, offset: int) -> int:
    pairs = zip(memoryview(one)[offset:], memoryview(other)[offset:], strict=True)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def _noise_bytes(data: bytes) -> int:
    """The bytes that no editor writes: NUL, and whatever is not UTF-8."""
    return len(data) - len(data.decode(errors="ignore").encode()) + data.count(0)
