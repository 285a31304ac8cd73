"""Files that must not be changed: their name promises a hash, or their bytes are shared."""

import os
import re
from itertools import pairwise
from pathlib import Path

from sharp_gguf.errors import RefusedError
from sharp_gguf.storage.plan import Plan

_MAX_HOPS = 40
_SHARED_BLOB = re.compile(r"([0-9a-f]{2})/\1[0-9a-f]{62}")
"""The folder and the name of a blob that all repositories of a Hugging Face cache share."""


def refuse_shared(plan: Plan, advice: str) -> None:
    """Refuse a plan that would change such a file in place."""
    for change in plan.work:
        reason = why_shared(change.source)
        if reason:
            cause = f"cannot be changed in place: {reason}"
            raise RefusedError(cause, path=change.source, advice=advice)


def is_shared_blob(path: Path) -> bool:
    """Tell whether `path` is in the folder that all repositories of a Hugging Face cache share."""
    is_named_by_hash = _SHARED_BLOB.fullmatch(f"{path.parent.name}/{path.name}")
    return bool(is_named_by_hash) and path.parent.parent.name == "blobs"


def why_shared(path: Path) -> str | None:
    """Return the reason not to change the file at `path`, which need not exist, if there is one."""
    store = store_holding(path)
    if store:
        return f"it is in {store}, whose files must stay as they were downloaded"
    links = path.stat().st_nlink if path.is_file() else 0
    if links > 1:
        return f"it has {links} hard links, and all of them would change"
    return None


def store_holding(path: Path) -> str | None:
    """Name the store that goes by hashes, if `path` or a link on the way to its bytes is in one."""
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
