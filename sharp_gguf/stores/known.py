"""The list of places. Each is loaded only if a model lives there."""

from pathlib import Path

from sharp_gguf.models.locations import Location
from sharp_gguf.stores.hub_cache.data_folder import template_file_for
from sharp_gguf.stores.own_files import OwnFile
from sharp_gguf.stores.store import Place


def place_of(location: Location) -> Place[Location]:
    if isinstance(location, Path):
        if template_file_for(location) is None:
            return OwnFile(location)
        from sharp_gguf.stores.hub_cache.store import InCache

        return InCache(location)
    from sharp_gguf.stores.hub.store import OnTheHub
    from sharp_gguf.stores.ollama.layout import OllamaModel
    from sharp_gguf.stores.ollama.store import InOllama

    return InOllama(location) if isinstance(location, OllamaModel) else OnTheHub(location)
