"""Finding the model on this machine that a running server has loaded."""

import os

from sharp_gguf.errors import StorageError
from sharp_gguf.models.locations import locate
from sharp_gguf.servers.llama_server import LlamaServer
from sharp_gguf.stores.discovery import Found
from sharp_gguf.stores.hub_cache.layout import cached_at
from sharp_gguf.stores.selecting import installed_as

_SECONDS = 30


def served_model(url: str, api_key: str | None, model: str | None) -> str:
    server = LlamaServer(url, api_key, _SECONDS, model)
    if found := model_of(server):
        return found.address
    cause = "the server's model is not to be found on this machine"
    advice = (
        "Name its file. If the server was started with a relative path, run this in its folder."
    )
    raise StorageError(cause, path=server.url, advice=advice)


def model_of(server: LlamaServer) -> Found | None:
    for reported in server.model_names():
        place = locate(reported)
        if isinstance(place, os.PathLike) and place.is_file():
            cached = cached_at(place)
            listed = installed_as(f"{cached.name}/{cached.inner}", False) if cached else []
            same = [
                found
                for found in listed
                if os.path.abspath(str(found.location)) == os.path.abspath(place)
            ]
            return same[0] if same else Found(place, place)
        if len(named := installed_as(reported, False)) == 1:
            return named[0]
    return None
