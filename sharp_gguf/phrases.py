"""Sizes and command lines, as messages spell them."""

import os
import shlex


def size(count_bytes: int) -> str:
    for power, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if count_bytes >> power:
            return f"{count_bytes / (1 << power):.1f} {unit}"
    return f"{count_bytes} bytes"


def shell_word(word: object) -> str:
    """`word` as it must be typed in this system's shell."""
    return f'"{word}"' if os.name == "nt" else shlex.quote(str(word))
