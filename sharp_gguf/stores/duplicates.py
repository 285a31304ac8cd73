"""Telling two models from two ways to reach one."""

import os
from collections.abc import Hashable, Iterable
from pathlib import Path

from sharp_gguf.container.shards import first_shard_name
from sharp_gguf.storage.names import folded, same_file
from sharp_gguf.stores.discovery import FoundModel, file_key
from sharp_gguf.stores.hub_cache.layout import cached_at


def once_each(found: Iterable[FoundModel]) -> list[FoundModel]:
    """Return each model once, as it was first found.

    One file is one model, except in the Hugging Face cache. Each name there is loaded and relinked
    by itself, even if it shares its blob with another.
    """
    kept: dict[Hashable, FoundModel] = {}
    files_seen: set[Hashable] = set()
    spellings: dict[Hashable, Path] = {}
    for model in found:
        path = model.location
        name_in_cache = None
        if isinstance(path, Path):
            first = spellings.setdefault(folded(path.absolute()), path)
            if first is not path and same_file(first, path):
                continue
            name_in_cache = _repository_and_file(path)
        file = file_key(path)
        if name_in_cache or file not in files_seen:
            kept.setdefault((file, name_in_cache), model)
        files_seen.add(file)
    return list(kept.values())


def _repository_and_file(path: Path) -> tuple[str, str] | None:
    """Return a cached model's repository and its first file, whichever snapshot it is in."""
    cached = cached_at(path)
    if cached is None:
        return None
    return os.path.realpath(cached.repository), first_shard_name(cached.inner)
