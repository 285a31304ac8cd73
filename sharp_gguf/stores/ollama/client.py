"""Ollama's API. Its official client uploads only from a file, so we speak HTTP ourselves."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from ipaddress import ip_address
from typing import Any

from sharp_gguf.errors import StorageError, UsageError
from sharp_gguf.jinja.chats import Message
from sharp_gguf.lazy import lazy
from sharp_gguf.servers.endpoint import Endpoint, Reply

_QUICK_SECONDS = 30
_SLOW_SECONDS = 24 * 3600
_USUAL_PORT = 11434
_PORTS_BY_SCHEME = {"http": 80, "https": 443}
_GO_FIELD = re.compile(r"\{\{-? *(if |range )?\.")
_IF_DOWN = "Start it with `ollama serve`, or set OLLAMA_HOST to its address."


def address() -> str:
    """Read `OLLAMA_HOST` as Ollama does: any of its parts may be left out."""
    text = os.environ.get("OLLAMA_HOST", "").strip().strip("\"'").strip()
    scheme, has_scheme, rest = text.partition("://")
    if has_scheme:
        usual_port = _PORTS_BY_SCHEME.get(scheme, _USUAL_PORT)
    else:
        scheme, rest, usual_port = "http", text, _USUAL_PORT
    server, slash, path = rest.partition("/")
    with_port = re.fullmatch(r"(\[[^][]*\]|[^][:]*):([^][:]*)", server)
    host, port = with_port.groups() if with_port else (server, "")
    is_port = port.isascii() and port.isdigit() and int(port) < 1 << 16
    return f"{scheme}://{_for_a_client(host)}:{port if is_port else usual_port}{slash}{path}"


def _for_a_client(host: str) -> str:
    """Spell a host as a URL needs it. One that means "listen everywhere" is this machine."""
    try:
        number = ip_address(host.strip("[]") or "0.0.0.0")
    except ValueError:  # a name
        return host
    if number.is_unspecified:
        number = ip_address("::1" if number.version == 6 else "127.0.0.1")
    return f"[{number}]" if number.version == 6 else str(number)


class OllamaServer:
    """The Ollama at `OLLAMA_HOST`. Nothing is sent before a method is called."""

    def __init__(self) -> None:
        locked = "Check OLLAMA_HOST, and whatever stands between this machine and Ollama."
        try:
            self._endpoint = Endpoint(address(), if_down=_IF_DOWN, if_locked=locked)
        except UsageError as error:
            cause = "OLLAMA_HOST is not an address like 127.0.0.1:11434"
            raise StorageError(cause, path=error.path, advice=_IF_DOWN) from None

    @lazy
    def version(self) -> str:
        """Ask once for its version, which also proves that it is Ollama."""
        reply = self._send("GET", "/api/version")
        version = reply.fields.get("version")
        if not isinstance(version, str):
            raise self._endpoint.error("is not Ollama: it gives no version", _IF_DOWN)
        return version

    def has_model(self, name: str) -> bool:
        """Ask whether the name is taken."""
        reply = self._send("POST", "/api/show", {"model": name})
        if reply.status != 404:
            self._require(reply, f"say whether it has {name}")
        return reply.status != 404

    def has_go_template(self, name: str) -> bool:
        """Ask whether the model has a Go template that does more than pass the prompt on."""
        reply = self._send("POST", "/api/show", {"model": name})
        self._require(reply, f"describe {name}")
        shown = str(reply.fields.get("template") or "").strip()
        return shown != "{{ .Prompt }}" and _GO_FIELD.search(shown) is not None

    def has_blob(self, digest: str) -> bool:
        """Ask whether it holds a file with this SHA-256, which then needs no upload."""
        return self._send("HEAD", f"/api/blobs/sha256:{digest}").status == 200

    def upload(self, digest: str, chunks: Iterable[bytes], size_bytes: int) -> None:
        """Send a file. The server refuses bytes that do not have this SHA-256."""
        reply = self._send("POST", f"/api/blobs/sha256:{digest}", chunks, _SLOW_SECONDS, size_bytes)
        self._require(reply, "store the upload")

    def create(self, name: str, fields: Mapping[str, Any]) -> None:
        """Make a model of uploaded files, and wait until it is there."""
        body = {"model": name, "stream": False, **fields}
        self._require(self._send("POST", "/api/create", body, _SLOW_SECONDS), "create the model")

    def prompt(self, name: str, messages: Sequence[Message], seconds: float) -> str:
        """Return the prompt that it really renders. It loads the model for that."""
        body = {"model": name, "messages": messages, "stream": False, "_debug_render_only": True}
        reply = self._send("POST", "/api/chat", body | {"options": {"num_predict": 1}}, seconds)
        self._require(reply, "render a prompt")
        debug = reply.fields.get("_debug_info")
        if not isinstance(debug, dict):
            raise self._endpoint.error("does not show the prompts that it renders")
        return str(debug.get("rendered_template", ""))

    def _send(
        self,
        method: str,
        route: str,
        body: Mapping[str, Any] | Iterable[bytes] | None = None,
        seconds: float = _QUICK_SECONDS,
        size_bytes: int | None = None,
    ) -> Reply:
        try:
            return self._endpoint.send(method, route, body, seconds=seconds, size_bytes=size_bytes)
        except TimeoutError:
            raise self._endpoint.error(
                f"did not answer within {seconds:g} s", "Try again."
            ) from None

    def _require(self, reply: Reply, what: str) -> None:
        """Raise unless Ollama has done `what`, with its own words for the cause."""
        if reply.status not in (200, 201) or reply.error:
            cause = reply.error or f"HTTP {reply.status}"
            advice = "Its log says more."
            if "no space" in cause or "not enough space" in cause:
                advice = "Free some space on the disk of Ollama's store."
            raise self._endpoint.error(f"could not {what}: {cause}", advice)
