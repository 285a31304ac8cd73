"""Telling what a crash left of an overwrite from what somebody wrote on purpose."""

from collections.abc import Sequence

_MIN_STRETCH_BYTES = 64
"""A disk loses no stretch shorter than this, except where the slot starts or ends."""
_MIN_NOISE_BYTES = 8


def is_torn(found: bytes, versions: Sequence[bytes]) -> bool:
    """Tell whether `found` can be what a crash left while one template replaced another.

    A disk loses whole stretches, and leaves old bytes, zeros or noise there. An edit leaves text
    that is in no version.
    """
    of_same_size = [version for version in versions if len(version) == len(found)]
    if not of_same_size:
        return False
    usual_noise_bytes = max(_noise_bytes(version) for version in of_same_size)
    if _noise_bytes(found) - usual_noise_bytes >= _MIN_NOISE_BYTES:
        return True
    zeros = bytes(len(found))
    offset = 0
    while offset < len(found):
        stretch_bytes = max(_equal_bytes(found, other, offset) for other in (*of_same_size, zeros))
        is_at_an_end = offset == 0 or offset + stretch_bytes == len(found)
        least_bytes = 1 if is_at_an_end else _MIN_STRETCH_BYTES
        if stretch_bytes < least_bytes:
            return False
        offset += stretch_bytes
    return True


def is_cut_short(found: bytes, versions: Sequence[bytes]) -> bool:
    """Tell whether `found` is the start of one of `versions`, and the rest of another.

    Nothing else counts for a setting. Zeros and bytes that are no text are ordinary values there.
    """
    of_same_size = [version for version in versions if len(version) == len(found)]
    start_bytes = max((_equal_bytes(found, version, 0) for version in of_same_size), default=0)
    return any(found[start_bytes:] == version[start_bytes:] for version in of_same_size)


def _equal_bytes(left: bytes, right: bytes, start_offset: int) -> int:
    """Count the bytes from an offset on, up to the first that differs. Both are of one size."""
    for offset in range(start_offset, len(left)):
        if left[offset] != right[offset]:
            return offset - start_offset
    return len(left) - start_offset


def _noise_bytes(data: bytes) -> int:
    """Count the bytes that no editor writes: NUL, and whatever is not UTF-8."""
    valid_bytes = len(data.decode(errors="ignore").encode())
    return len(data) - valid_bytes + data.count(0)
