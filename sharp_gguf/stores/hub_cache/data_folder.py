"""Where the caches are, and where a cached model's template goes if it is not relinked."""

import os
import sys
from functools import lru_cache
from pathlib import Path

from sharp_gguf.container.shards import first_shard_name, safe_file_name
from sharp_gguf.stores.hub_cache.layout import cached_at

_LLAMA_CPP_VARIABLES = ("LLAMA_CACHE", "XDG_CACHE_HOME", "LOCALAPPDATA", "HOME", "USERPROFILE")


def _variable(name: str) -> list[Path]:
    """Return the folder that a variable names, expanded as `huggingface_hub` does it."""
    value = os.environ.get(name)
    return [Path(os.path.expandvars(value)).expanduser()] if value else []


def hugging_face_caches() -> list[Path]:
    """Return the folders that the variables of `huggingface_hub` name, and then its usual one."""
    usual = _variable("XDG_CACHE_HOME") or [Path.home() / ".cache"]
    return [
        *_variable("HF_HUB_CACHE"),
        *_variable("HUGGINGFACE_HUB_CACHE"),
        *(folder / "hub" for folder in _variable("HF_HOME")),
        *(folder / "huggingface" / "hub" for folder in usual),
    ]


def llama_cpp_caches() -> list[Path]:
    """Return the folder that `LLAMA_CACHE` names, and then llama.cpp's usual one."""
    by_system = {"darwin": [Path.home() / "Library" / "Caches"], "win32": _variable("LOCALAPPDATA")}
    usual = by_system.get(sys.platform, _variable("XDG_CACHE_HOME") or [Path.home() / ".cache"])
    return [*_variable("LLAMA_CACHE"), *(folder / "llama.cpp" for folder in usual)]


def templates_folder() -> Path:
    """Return our folder of template files, below the user's data folder."""
    home = Path.home()
    by_system = {
        "darwin": [home / "Library" / "Application Support"],
        "win32": _variable("LOCALAPPDATA"),
    }
    folders = [
        *_variable("XDG_DATA_HOME"),
        *by_system.get(sys.platform, ()),
        home / ".local" / "share",
    ]
    return folders[0] / "sharp-gguf" / "templates"


def is_cached(path: Path) -> bool:
    """Tell whether a model is in the Hugging Face cache or in llama.cpp's."""
    return _name_in_cache(path) is not None


def template_file_for(model: Path) -> Path:
    """Return where a cached model's template file goes, by its repository and its file."""
    repository, inner = _name_in_cache(model) or ("", model.name)
    name = safe_file_name(f"{repository}/{first_shard_name(inner) or 'chat_template'}.jinja")
    return templates_folder().joinpath(*(part for part in name.split("/") if part.strip(".")))


def _name_in_cache(model: Path) -> tuple[str, str] | None:
    """Return a cached model's repository and its path in that, or None if it is in no cache."""
    cached = cached_at(model)
    if cached:
        return cached.name, cached.inner
    path = os.path.abspath(model)
    for cache in _llama_cpp_caches_given(*map(os.environ.get, _LLAMA_CPP_VARIABLES)):
        folder = os.path.abspath(cache)
        if os.path.normcase(path + os.sep).startswith(os.path.normcase(folder + os.sep)):
            return "llama.cpp", Path(path).relative_to(folder).as_posix()
    return None


@lru_cache(maxsize=1)
def _llama_cpp_caches_given(*_values: str | None) -> list[Path]:
    """Remember the folders while the variables stay. Every model is asked about several times."""
    return llama_cpp_caches()
