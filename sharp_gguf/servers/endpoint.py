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
    """The server is of the right kind, but has turned one request down."""


@dataclass(frozen=True)
class Reply:
    """A server's answer to one request, whether that has worked or not."""

    status: int
    fields: dict[str, Any]
    """These are empty unless the body is a JSON object."""
    retry_after: str | None
    """This is the `Retry-After` header, by which a busy server says how long to wait."""

    @property
    def error(self) -> str | None:
        """The server's own words for an error, from OpenAI's form or from Ollama's."""
        error = self.fields.get("error")
        if isinstance(error, dict):
            error = error.get("message")
        return None if error is None else str(error).strip()

    @property
    def models(self) -> list[dict[str, Any]]:
        """The entries of an OpenAI-style list of models."""
        entries = self.fields.get("data")
        if not isinstance(entries, list):
            return []
        return [entry for entry in entries if isinstance(entry, dict)]


class _Deadline:
    """A limit on the time of a request in all, which shuts its socket when that runs out.

    A socket's own timeout starts again with every byte that arrives.
    """

    def __init__(self, seconds: float) -> None:
        self.has_passed = False
        self.socket: socket.socket | None = None
        self._timer = threading.Timer(seconds, self._cut_off)
        self._timer.daemon = True
        self._timer.start()

    def cancel(self) -> None:
        self._timer.cancel()

    def _cut_off(self) -> None:
        self.has_passed = True
        if self.socket:
            with suppress(OSError):
                self.socket.shutdown(socket.SHUT_RDWR)


class Endpoint:
    """A server's address and credentials, from which each failure becomes a plain error.

    `if_down` is the advice for a server that cannot be reached, and `if_locked` that for one that
    turns us away.
    """

    def __init__(
        self,
        url: str,
        api_key: str | None = None,
        *,
        if_down: str,
        if_locked: str = "Give its key with --api-key or LLAMA_API_KEY.",
    ) -> None:
        self._api_key = api_key
        self._if_down = if_down
        self._if_locked = if_locked
        self._headers = {"Content-Type": "application/json"}
        login = _LOGIN.match(url)
        if login:
            url = (login["scheme"] or "") + url[login.end() :]
            credentials = unquote_to_bytes(login["login"].encode(errors="replace"))
            self._headers["Authorization"] = f"Basic {base64.b64encode(credentials).decode()}"
        self.url = url
        """This holds no name and no password, so that it can be shown."""
        if api_key:
            if not (api_key.isascii() and api_key.isprintable()):
                raise UsageError("the API key holds characters that HTTP cannot carry")
            self._headers["Authorization"] = f"Bearer {api_key}"
        try:
            address = urlsplit(url if "://" in url else f"http://{url}")
            if not address.hostname:
                raise ValueError(url)
            self._connection_class = _CONNECTIONS[address.scheme]
            self._host = address.hostname
            self._port = address.port
            self._connection_class(self._host, self._port)  # it checks the host, and opens nothing
        except (KeyError, ValueError, http.client.InvalidURL):
            raise UsageError("is not an address like http://127.0.0.1:8080", path=url) from None
        self._prefix = address.path.rstrip("/").removesuffix("/v1")

    def send(
        self,
        method: str,
        route: str,
        body: Mapping[str, Any] | Iterable[bytes] | None = None,
        *,
        seconds: float,
        size_bytes: int | None = None,
    ) -> Reply:
        """Make one request, and raise `TimeoutError` if it takes more than `seconds` in all.

        A mapping is sent as JSON. Bytes are streamed, and need their `size_bytes`.
        """
        headers = dict(self._headers)
        if size_bytes:
            headers["Content-Length"] = str(size_bytes)
        payload = json.dumps(body).encode() if isinstance(body, Mapping) else body
        connection = self._connection_class(self._host, self._port, timeout=max(seconds, 0.001))
        deadline = _Deadline(seconds)
        try:
            connection.connect()
            deadline.socket = connection.sock
            # A server that refuses an upload says why, and hangs up before it has read it all.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.request(method, self._prefix + route, payload, headers)
            reply = _read_reply(connection.getresponse())
        except (OSError, UnicodeError, http.client.HTTPException) as error:
            if deadline.has_passed or isinstance(error, TimeoutError):
                raise TimeoutError from None
            raise self._connection_error(error) from None
        finally:
            deadline.cancel()
            connection.close()
        if deadline.has_passed:  # a reply that was cut off can look complete
            raise TimeoutError
        if reply.status in (401, 403):
            raise self._access_error(reply)
        return reply

    def error(self, cause: str, advice: str = "") -> StorageError:
        """Make an error that names this server. `cause` follows the words "the server"."""
        return StorageError(f"the server {cause}", path=self.url, advice=advice)

    def _connection_error(self, error: Exception) -> StorageError:
        """Put into plain words why a request got no complete answer."""
        if isinstance(error, http.client.IncompleteRead | ConnectionResetError):
            return self.error("dropped the connection", "Its log may say why.")
        if isinstance(error, OSError | UnicodeError):
            return self.error(f"cannot be reached: {error}", self._if_down)
        return self.error("gave an answer that is not HTTP", self._if_down)

    def _access_error(self, reply: Reply) -> StorageError:
        """Put into plain words why the server has turned us away."""
        if reply.status == 403:
            cause = "forbids the request"
        elif self._api_key:
            cause = "refuses the API key"
        else:
            cause = "wants an API key"
        if reply.error:
            cause += f": {without_key(reply.error, self._api_key)}"
        return self.error(cause, self._if_locked)


def without_key(text: str, api_key: str | None) -> str:
    """Hide the API key in a server's words, which would otherwise carry it into a log."""
    return text.replace(api_key, "(the API key)") if api_key else text


def _read_reply(response: http.client.HTTPResponse) -> Reply:
    """Read a response up to our limit, and raise `IncompleteRead` if the server broke it off."""
    body = response.read(_MAX_REPLY_BYTES)
    unread_bytes = response.length  # `read` counts this down from the Content-Length, if any
    if unread_bytes and len(body) < _MAX_REPLY_BYTES:
        raise http.client.IncompleteRead(body)
    return Reply(response.status, _json_object_in(body), response.getheader("Retry-After"))


def _json_object_in(body: bytes) -> dict[str, Any]:
    """Decode a body that is a JSON object. Any other gives an empty one."""
    try:
        value = json.loads(body.decode(errors="replace"))
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
