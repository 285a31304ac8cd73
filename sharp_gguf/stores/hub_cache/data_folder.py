"""Unless a model in a cache is relinked, its mended template goes to the user's data folder."""

import os
import sys
from pathlib import Path

from sharp_gguf.container.shards import first_shard_name, nameable
from sharp_gguf.models.locations import Location
from sharp_gguf.stores.hub_cache.layout import cached_at


def variable(name: str) -> list[Path]:
    """The folder that an environment variable names, expanded as `huggingface_hub` does it."""
    return [Path(os.path.expandvars(value)).expanduser()] if (value := os.environ.get(name)) else []


def llama_cpp_caches() -> list[Path]:
    by_system = {"darwin": [Path.home() / "Library" / "Caches"], "win32": variable("LOCALAPPDATA")}
    usual = by_system.get(sys.platform, variable("XDG_CACHE_HOME") or [Path.home() / ".cache"])
    return [*variable("LLAMA_CACHE"), *(folder / "llama.cpp" for folder in usual)]


def templates_folder() -> Path:
    home = Path.home()
    by_system = {
        "darwin": [home / "Library" / "Application Support"],
        "win32": variable("LOCALAPPDATA"),
    }
    folders = [
        *variable("XDG_DATA_HOME"),
        *by_system.get(sys.platform, ()),
        home / ".local" / "share",
    ]
    return folders[0] / "sharp-gguf" / "templates"


def template_file_for(location: Location) -> Path | None:
    """By repository and file. None for a model that is in no cache."""
    if not isinstance(location, Path):
        return None
    path = Path(os.path.abspath(location))
    path = path.with_name(first_shard_name(path.name)) if path.name else path
    parts = (cached.name, cached.inner) if (cached := cached_at(path)) else None
    for cache in () if parts else llama_cpp_caches():
        if path.is_relative_to(cache := Path(os.path.abspath(cache))):
            parts = "llama.cpp", path.relative_to(cache).as_posix()
    if parts is None:
        return None
    name = nameable(f"{parts[0]}/{parts[1] or 'chat_template'}.jinja")
    return templates_folder().joinpath(*(part for part in name.split("/") if part.strip(".")))
