"""The files beside a GGUF that could be its patched copy, going by their names alone."""

import os
import re
import time
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from sharp_gguf.container.shards import quant_in, stem_of

_SEPARATORS = "-._ "
_COARSEST_TIMESTAMP_SECONDS = 2  # FAT's


def possible_copies(original: Path) -> list[Path]:
    """Return the files whose names are like `m-sharp.gguf` for `m.gguf`, or the other way round.

    Nothing is opened, and no model's name is compared with all the others in its folder.
    """
    try:
        names = _names_in(original.parent)
    except OSError:
        return []
    stem = stem_of(original.name)
    beginnings = [stem + separator for separator in _SEPARATORS]
    for separator in re.finditer(f"[{_SEPARATORS}]", stem):
        shorter = stem[: separator.start()]
        beginnings += [f"{shorter}.gguf", f"{shorter}-00001-of-"]
    related = {name for beginning in beginnings for name in _beginning_with(beginning, names)}
    quant = quant_in(original.name)
    return [
        original.with_name(name)
        for name in sorted(related)
        if name.endswith(".gguf") and stem_of(name) != stem and quant_in(name) == quant
    ]


def _beginning_with(beginning: str, sorted_names: Sequence[str]) -> Iterator[str]:
    index = bisect_left(sorted_names, beginning)
    while index < len(sorted_names) and sorted_names[index].startswith(beginning):
        yield sorted_names[index]
        index += 1


def _names_in(folder: Path) -> Sequence[str]:
    """Return a folder's names in order. One listing serves for a second, or until it changes."""
    changed_at = folder.stat().st_mtime
    if abs(time.time() - changed_at) < _COARSEST_TIMESTAMP_SECONDS:
        return sorted(os.listdir(folder))  # another change could still get the same timestamp
    return _kept_listing(folder.absolute(), changed_at, int(time.monotonic()))


@lru_cache(maxsize=4)
def _kept_listing(folder: Path, _changed_at: float, _second: int) -> Sequence[str]:
    """List a folder. The other arguments only decide when it is listed again."""
    return sorted(os.listdir(folder))
