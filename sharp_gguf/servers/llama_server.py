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
_DISARMED = b"{%- if false %}"


def is_served_as(held: bytes, served: bytes) -> bool:
    """llama.cpp switches off a check or two in templates that it knows to be too strict."""
    pattern = rb"\{%- if [^\n]*?%\}".join(map(re.escape, served.split(_DISARMED)))
    return held == served or (0 < served.count(_DISARMED) < 8 and bool(re.fullmatch(pattern, held)))


class LlamaServer:
    def __init__(
        self, url: str, api_key: str | None, timeout_seconds: float, model: str | None = None
    ) -> None:
        """`timeout_seconds` is for all requests together. `model` names one of a router's."""
        self._endpoint = Endpoint(url, api_key, if_down=_IF_DOWN)
        self._timeout_seconds = self._left_seconds = timeout_seconds
        self._model, self.url = model, self._endpoint.url

    def props(self, file_name: str) -> dict[str, Any]:
        """Of a router's models, the one that it loads from `file_name` is chosen."""
        if self._model is None:
            reply = self._send("/props")
            if reply.fields.get("role") != "router":
                return self._expect(reply, "/props", "chat_template")
            self._model = self._find(file_name)
        reply = self._send(f"/props?model={quote(self._model, safe='')}", if_late=_IF_LOADING)
        if reply.status in (400, 404) and reply.error:
            raise self._endpoint.error(f"says: {reply.error}", "Check the name after --model.")
        return self._expect(reply, "/props", "chat_template")

    def model_names(self) -> list[str]:
        """The path of its model, and then its other names. A router need not load it for that."""
        reply = self._send("/props")
        if reply.status == 200 and reply.fields.get("role") != "router":
            return [
                str(name)
                for key in ("model_path", "model_alias")
                if (name := reply.fields.get(key))
            ]
        models = self._send("/v1/models").models
        wanted = self._model or self._find("")
        for model in (model for model in models if model.get("id") == wanted):
            words = list(map(str, _arguments_of(model)))
            paths = [path for flag, path in pairwise(words) if flag in ("-m", "--model")]
            return [*paths, *filter(None, [model.get("root"), wanted])]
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
        reply = self._send(
            "/apply-template", body | ({"model": self._model} if self._model else {})
        )
        try:
            return Outcome(self._expect(reply, "/apply-template", "prompt")["prompt"], None)
        except RejectedError as error:
            return Outcome(None, error.cause)

    def error_at(self, route: str, body: Mapping[str, Any]) -> str | None:
        reply = self._send(route, dict(body))
        return None if reply.status == 200 else reply.error or f"HTTP {reply.status}"

    def _find(self, file_name: str) -> str:
        models = self._send("/v1/models").models
        names = [str(model.get("id")) for model in models]

        def files(model: dict[str, Any]) -> set[str]:
            return {PureWindowsPath(str(word)).name for word in _arguments_of(model)}

        by_file = [
            name for name, model in zip(names, models, strict=True) if file_name in files(model)
        ]
        by_name = [name for name in names if name == PurePath(file_name).stem]
        for found in (by_file, by_name, names):
            if len(found) == 1:
                return found[0]
        advice = f"Name one with --model: {', '.join(names)}" if names else "It lists no models."
        raise self._endpoint.error("is a router, and it is unclear which model is meant", advice)

    def _send(self, route: str, body: dict[str, Any] | None = None, if_late: str = "") -> Reply:
        began = time.monotonic()
        try:
            method = "POST" if body else "GET"
            return self._endpoint.send(method, route, body, seconds=self._left_seconds)
        except TimeoutError:
            cause = f"did not answer within {self._timeout_seconds:g} s"
            advice = f"Try again, or allow longer with --timeout. {if_late}".strip()
            raise self._endpoint.error(cause, advice) from None
        finally:
            self._left_seconds -= time.monotonic() - began

    def _expect(self, reply: Reply, route: str, field: str) -> dict[str, Any]:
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


def _arguments_of(model: dict[str, Any]) -> list[Any]:
    """Those with which a router starts one of its models."""
    status = model.get("status")
    return list(status.get("args") or ()) if isinstance(status, dict) else []
