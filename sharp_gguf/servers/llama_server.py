"""Asking a `llama-server`, or a router of several, for its template and its prompts."""

import re
import time
from collections.abc import Mapping
from itertools import pairwise
from pathlib import PurePath, PureWindowsPath
from typing import Any
from urllib.parse import quote

from sharp_gguf.jinja.chats import Chat, with_text_arguments
from sharp_gguf.jinja.sandbox import Outcome
from sharp_gguf.servers.endpoint import Endpoint, RejectedError, Reply

_IF_DOWN = (
    "Check that llama-server is running. Its port is 8080, or 9931 in newer builds, unless "
    "--port says otherwise. It does not start if it cannot read the model's template."
)
_IF_LOADING = (
    "If a router's log says that the model failed to load, restart the router: older builds can "
    "miss that, and wait for ever."
)
_SWITCHED_OFF = b"{%- if false %}"
"""llama.cpp puts this in place of a check or two, in templates that it knows to be too strict."""
_ANY_CONDITION = rb"\{%- if [^\n]*?%\}"
_MAX_SWITCHED_OFF = 7
"""With more of them, the search for the conditions that they replace could take very long."""


def is_served_as(held: bytes, served: bytes) -> bool:
    """Tell whether a server's template is a model's, but for checks that llama.cpp switches off."""
    if held == served:
        return True
    if not 1 <= served.count(_SWITCHED_OFF) <= _MAX_SWITCHED_OFF:
        return False
    unchanged = [re.escape(piece) for piece in served.split(_SWITCHED_OFF)]
    return bool(re.fullmatch(_ANY_CONDITION.join(unchanged), held))


class LlamaServer:
    """A client for a running `llama-server`.

    `timeout_seconds` is for all requests together. `model` names one of a router's models.
    """

    def __init__(
        self, url: str, api_key: str | None, timeout_seconds: float, model: str | None = None
    ) -> None:
        self._endpoint = Endpoint(url, api_key, if_down=_IF_DOWN)
        self.url = self._endpoint.url
        self._model = model
        self._timeout_seconds = timeout_seconds
        self._left_seconds = timeout_seconds

    def props(self, file_name: str) -> dict[str, Any]:
        """Fetch the server's template and settings. A router is asked about `file_name`'s model."""
        if self._model is None:
            reply = self._send("/props")
            if reply.fields.get("role") != "router":
                return self._fields_with(reply, "/props", "chat_template")
            self._model = self._find_model(file_name)
        reply = self._send(f"/props?model={quote(self._model, safe='')}", if_late=_IF_LOADING)
        if reply.status in (400, 404) and reply.error:
            raise self._endpoint.error(f"says: {reply.error}", "Check the name after --model.")
        return self._fields_with(reply, "/props", "chat_template")

    def model_names(self) -> list[str]:
        """Return the path of the server's model, and then its other names. Nothing is loaded."""
        reply = self._send("/props")
        if reply.status == 200 and reply.fields.get("role") != "router":
            names = [reply.fields.get("model_path"), reply.fields.get("model_alias")]
            return [str(name) for name in names if name]
        models = self._send("/v1/models").models
        wanted = self._model or self._find_model("")
        for model in models:
            if model.get("id") == wanted:
                arguments = _arguments_of(model)
                paths = [path for flag, path in pairwise(arguments) if flag in ("-m", "--model")]
                return paths + [name for name in (model.get("root"), wanted) if name]
        return []

    def prompt(self, chat: Chat, **fields: Any) -> Outcome:
        """Return the server's prompt for a conversation. `fields` go into the body beside it."""
        messages = [with_text_arguments(message, strings_too=True) for message in chat.messages]
        body = {
            "messages": messages,
            "tools": chat.tools or [],
            "chat_template_kwargs": chat.kwargs,
            "add_generation_prompt": chat.kwargs.get("add_generation_prompt", True),
            **fields,
        }
        if self._model:
            body["model"] = self._model
        reply = self._send("/apply-template", body)
        try:
            return Outcome(self._fields_with(reply, "/apply-template", "prompt")["prompt"], None)
        except RejectedError as error:
            return Outcome(None, error.cause)

    def error_at(self, route: str, body: Mapping[str, Any]) -> str | None:
        """Send a body as a client would, and return the server's error, or None if it answers."""
        reply = self._send(route, dict(body))
        if reply.status == 200:
            return None
        return reply.error or f"HTTP {reply.status}"

    def _find_model(self, file_name: str) -> str:
        """Pick a router's model by its file, or else by its name, or else as the only one."""
        models = self._send("/v1/models").models
        names = [str(model.get("id")) for model in models]
        by_file = [str(model.get("id")) for model in models if file_name in _files_of(model)]
        by_name = [name for name in names if name == PurePath(file_name).stem]
        for candidates in (by_file, by_name, names):
            if len(candidates) == 1:
                return candidates[0]
        advice = f"Name one with --model: {', '.join(names)}" if names else "It lists no models."
        raise self._endpoint.error(
            "runs as a router for several models, and it is unclear which one you mean", advice
        )

    def _send(self, route: str, body: dict[str, Any] | None = None, if_late: str = "") -> Reply:
        """Make a request in the time that is left. `if_late` adds advice for a timeout."""
        method = "POST" if body else "GET"
        began = time.monotonic()
        try:
            return self._endpoint.send(method, route, body, seconds=self._left_seconds)
        except TimeoutError:
            cause = f"did not answer within {self._timeout_seconds:g} s"
            advice = f"Try again, or allow longer with --timeout. {if_late}".strip()
            raise self._endpoint.error(cause, advice) from None
        finally:
            self._left_seconds -= time.monotonic() - began

    def _fields_with(self, reply: Reply, route: str, field: str) -> dict[str, Any]:
        """Return a reply's fields if `field` is among them, and else raise the fitting error."""
        if reply.status == 200 and isinstance(reply.fields.get(field), str):
            return reply.fields
        if reply.status == 503:
            raise self._endpoint.error("is still loading its model", "Try again when it is ready.")
        if reply.status in (400, 500) and reply.error:
            raise RejectedError(reply.error, path=self._endpoint.url)
        raise self._endpoint.error(
            f"is not a llama-server: {route} gave HTTP {reply.status} and no `{field}`",
            "Ollama, LM Studio and vLLM cannot be asked this. Use `render` to see the prompt.",
        )


def _arguments_of(model: dict[str, Any]) -> list[str]:
    """Return the command line with which a router starts one of its models."""
    status = model.get("status")
    if not isinstance(status, dict):
        return []
    return [str(argument) for argument in status.get("args") or ()]


def _files_of(model: dict[str, Any]) -> set[str]:
    """Return the file names in a model's command line, whichever slash the router's system uses."""
    return {PureWindowsPath(argument).name for argument in _arguments_of(model)}
