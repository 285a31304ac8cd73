"""The list of stores. The code that changes a model is loaded only if a model lives there."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from sharp_gguf.errors import UsageError
from sharp_gguf.models.locations import Address, Location
from sharp_gguf.stores.hub_cache.data_folder import is_cached
from sharp_gguf.stores.own_files import LocalStore
from sharp_gguf.stores.store import LeftBehind, Store

_ON_THE_HUB = re.compile(r"hf://|(https?://)?(www\.)?(huggingface\.co|hf\.co)/")


def locate(address: Address) -> Location:
    """Turn what a user typed into a path, or into an address on the hub or in Ollama."""
    if not isinstance(address, str | os.PathLike):
        raise UsageError(f"a path was expected, not a value of type {type(address).__name__}")
    text = os.fspath(address)
    if not text:
        raise UsageError("an empty path was given")
    if not is_an_address(text):
        return Path(os.path.expanduser(text))
    if _ON_THE_HUB.match(text):
        from sharp_gguf.stores.hub import address as hub

        return hub.parse(text)
    if text.startswith("ollama://"):
        from sharp_gguf.stores.ollama import layout as ollama

        return ollama.parse(text)
    raise UsageError("is a web address, but not one on huggingface.co", path=text)


def is_an_address(text: str) -> bool:
    """Tell whether `text` is read as an address, and not as a path or an installed model's name."""
    if text.startswith(("hf://", "ollama://", "http://", "https://")):
        return True
    return bool(_ON_THE_HUB.match(text)) and not os.path.lexists(text)


def store_of(location: Location) -> Store[Location]:
    """Return the store that a location is in."""
    if isinstance(location, Path):
        if not is_cached(location):
            return LocalStore(location)
        from sharp_gguf.stores.hub_cache.store import CacheStore

        return CacheStore(location)
    from sharp_gguf.stores.hub.address import HubPath
    from sharp_gguf.stores.hub.store import HubStore
    from sharp_gguf.stores.ollama.layout import OllamaModel
    from sharp_gguf.stores.ollama.store import OllamaStore

    if isinstance(location, HubPath):
        return HubStore(location)
    if isinstance(location, OllamaModel):
        return OllamaStore(location)
    return Store(location)  # which only reads, as suits the address of a running server


def left_behind(models: Sequence[Location], force: bool) -> Iterator[LeftBehind]:
    """Yield what we have changed or written, and that restoring these models would not reach.

    Only the caches can have such leftovers. `force` is `restore --force`, which discards edits.
    """
    from sharp_gguf.stores.hub_cache import restoring

    return restoring.left_behind([model for model in models if isinstance(model, Path)], force)
