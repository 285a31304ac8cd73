"""Files that must not be changed: their name promises a hash, or their bytes are shared."""

import os
import re
from itertools import pairwise
from pathlib import Path

_MAX_HOPS = 40
_SHARED_BLOB = re.compile(r"([0-9a-f]{2})/\1[0-9a-f]{62}")
"""In the store that the cache's repositories share."""


def why_shared(path: Path) -> str | None:
    """The reason not to change the file at `path`, which need not exist, if there is one."""
    if store := store_holding(path):
        return f"it is in {store}, where a file's name promises its hash"
    if path.is_file() and (links := path.stat().st_nlink) > 1:
        return f"it has {links} hard links, and all of them would change"
    return None


def store_holding(path: Path) -> str | None:
    """The content-addressed store that `path`, or any link on the way to its bytes, lies in."""
    hop = path.absolute()
    for _ in range(_MAX_HOPS):
        real_folder = Path(os.path.realpath(hop.parent))
        for spelling in (Path(os.path.abspath(hop)), real_folder / hop.name):
            for parent, name in pairwise(spelling.parts):
                if parent.startswith("models--") and name in ("snapshots", "blobs"):
                    return "the Hugging Face cache"
                if parent == "blobs" and _SHARED_BLOB.fullmatch(f"{name}/{spelling.name}"):
                    return "the Hugging Face cache"
                if parent == "blobs" and re.fullmatch(r"sha256[-:][0-9a-f]+", name):
                    return "Ollama's store"
        if not hop.is_symlink():
            break
        hop = real_folder / os.readlink(hop)
    return None
