"""Finding the model on this machine that a running server has loaded."""

from sharp_gguf.errors import StorageError
from sharp_gguf.servers.llama_server import LlamaServer
from sharp_gguf.stores.discovery import Found
from sharp_gguf.stores.selecting import find_served

_SECONDS = 30


def served_model(url: str, api_key: str | None, model: str | None) -> str:
    """Return the address of the model that the `llama-server` at `url` has loaded."""
    server = LlamaServer(url, api_key, _SECONDS, model)
    if found := model_of(server):
        return found.address
    cause = "the server's model is not to be found on this machine"
    advice = (
        "Name its file. If the server was started with a relative path, run this in its folder."
    )
    raise StorageError(cause, path=server.url, advice=advice)


def model_of(server: LlamaServer) -> Found | None:
    """Return the model that the server has loaded, if it is on this machine."""
    return next(filter(None, map(find_served, server.model_names())), None)
