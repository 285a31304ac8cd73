"""JSON over HTTP, directly: no proxy, and no redirect that could carry a key off."""

import base64
import http.client
import json
import re
import socket
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

from sharp_gguf.errors import StorageError, UsageError

_MAX_REPLY_BYTES = 64 << 20
_LOGIN = re.compile(r"(?s)(?P<scheme>\w+://)?(?P<login>.*)@")
_CONNECTIONS = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}


class RejectedError(StorageError):
    """The server is the right kind, and would not do one thing."""


@dataclass(frozen=True)
class Reply:
    status: int
    fields: dict[str, Any]
    """Empty unless the body is a JSON object."""
    retry_after: str | None

    @property
    def error(self) -> str | None:
        """The server's own words, in OpenAI's form or in Ollama's."""
        error = self.fields.get("error")
        error = error.get("message") if isinstance(error, dict) else error
        return None if error is None else str(error).strip()

    @property
    def models(self) -> list[dict[str, Any]]:
        """The entries of an OpenAI-style list of models."""
        listed = self.fields.get("data")
        return (
            [model for model in listed if isinstance(model, dict)]
            if isinstance(listed, list)
            else []
        )


class Endpoint:
    def __init__(
        self,
        url: str,
        api_key: str | None = None,
        *,
        if_down: str,
        if_locked: str = "Give its key with --api-key or LLAMA_API_KEY.",
    ) -> None:
        """The advice for a server that cannot be reached, and for one that turns us away."""
        self._api_key, self._if_down, self._if_locked = api_key, if_down, if_locked
        self._headers = {"Content-Type": "application/json"}
        if login := _LOGIN.match(url):
            url = (login["scheme"] or "") + url[login.end() :]
            spelt = base64.b64encode(unquote_to_bytes(login["login"].encode(errors="replace")))
            self._headers["Authorization"] = f"Basic {spelt.decode()}"
        self.url = url
        """Without a name and a password, so that it can be shown."""
        if api_key:
            if not (api_key.isascii() and api_key.isprintable()):
                raise UsageError("the API key holds characters that HTTP cannot carry")
            self._headers["Authorization"] = f"Bearer {api_key}"
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            self._kind, self._host, self._port = (
                _CONNECTIONS[parts.scheme],
                parts.hostname,
                parts.port,
            )
            if not self._host:
                raise ValueError(url)
            self._kind(self._host, self._port)
        except (KeyError, ValueError, http.client.InvalidURL):
            raise UsageError("is not an address like http://127.0.0.1:8080", path=url) from None
        self._prefix = parts.path.rstrip("/").removesuffix("/v1")

    def send(
        self,
        method: str,
        route: str,
        body: Mapping[str, Any] | Iterable[bytes] | None = None,
        *,
        seconds: float,
        size_bytes: int | None = None,
    ) -> Reply:
        """Raises `TimeoutError` after `seconds` in all. Bytes to stream need `size_bytes`."""
        headers = self._headers | ({"Content-Length": str(size_bytes)} if size_bytes else {})
        payload = json.dumps(body).encode() if isinstance(body, Mapping) else body
        connection = self._kind(self._host or "", self._port, timeout=max(seconds, 0.001))
        late, sockets = threading.Event(), list[socket.socket]()

        def cut_off() -> None:
            """A socket's own timeout starts again with every byte that arrives."""
            late.set()
            with suppress(OSError, IndexError):
                sockets[0].shutdown(socket.SHUT_RDWR)

        timer = threading.Timer(seconds, cut_off)
        timer.daemon = True
        timer.start()
        try:
            connection.connect()
            sockets.append(connection.sock)
            # A server that refuses an upload says why, and hangs up before it has read it all.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.request(method, self._prefix + route, payload, headers)
            response = connection.getresponse()
            data = response.read(_MAX_REPLY_BYTES)
            if response.length and len(data) < _MAX_REPLY_BYTES:
                raise http.client.IncompleteRead(data)
        except (OSError, UnicodeError, http.client.HTTPException) as error:
            if late.is_set() or isinstance(error, TimeoutError):
                raise TimeoutError from None
            if isinstance(error, http.client.IncompleteRead | ConnectionResetError):
                raise self.error("dropped the connection", "Its log may say why.") from None
            if not isinstance(error, OSError | UnicodeError):
                raise self.error("gave an answer that is not HTTP", self._if_down) from None
            cause = f"the server cannot be reached: {error}"
            raise StorageError(cause, path=self.url, advice=self._if_down) from None
        finally:
            timer.cancel()
            connection.close()
        if late.is_set():
            raise TimeoutError
        reply = Reply(response.status, _fields(data), response.getheader("Retry-After"))
        if reply.status in (401, 403):
            cause = "refuses the API key" if self._api_key else "wants an API key"
            cause = cause if reply.status == 401 else "forbids the request"
            reason = f": {without_key(reply.error, self._api_key)}" if reply.error else ""
            raise self.error(cause + reason, self._if_locked)
        return reply

    def error(self, cause: str, advice: str = "") -> StorageError:
        return StorageError(f"the server {cause}", path=self.url, advice=advice)


def without_key(text: str, api_key: str | None) -> str:
    """A server may repeat the key in an error or a reply, which would then reach the log."""
    return text.replace(api_key, "(the API key)") if api_key else text


def _fields(data: bytes) -> dict[str, Any]:
    try:
        value = json.loads(data.decode(errors="replace"))
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
