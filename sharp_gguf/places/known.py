"""The list of places. Each is loaded only if a model lives there."""

from pathlib import Path

from sharp_gguf.places.own import OwnFile
from sharp_gguf.places.place import Place
from sharp_gguf.targets.caches import template_file_for
from sharp_gguf.targets.locations import Location


def place_of(location: Location) -> Place[Location]:
    if isinstance(location, Path):
        if template_file_for(location) is None:
            return OwnFile(location)
        from sharp_gguf.places.cache import InCache

        return InCache(location)
    from sharp_gguf.places.hub import OnTheHub
    from sharp_gguf.places.ollama import InOllama
    from sharp_gguf.targets.ollama import OllamaModel

    return InOllama(location) if isinstance(location, OllamaModel) else OnTheHub(location)
