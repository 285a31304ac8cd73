"""Chat completions from any OpenAI-compatible server."""

import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from sharp_gguf.servers.endpoint import Endpoint, RejectedError, Reply, without_key

_BUSY, _TRIES, _FIRST_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = (429, 503), 6, 0.5, 60
_IF_DOWN = "Check that the server is running, and its address and port."


class Completion(NamedTuple):
    content: str
    prompt_tokens: int
    completion_tokens: int
    reasoning_tokens: int | None
    """Those of the completion's tokens that were reasoning, where the server tells."""
    cut: bool
    """Whether it was stopped at the limit."""


class OpenAiServer:
    def __init__(self, url: str, api_key: str | None, timeout_seconds: float) -> None:
        self._endpoint = Endpoint(url, api_key, if_down=_IF_DOWN)
        self.url = self._endpoint.url
        self._api_key, self._timeout_seconds = api_key, timeout_seconds

    def only_model(self) -> str | None:
        """None if the server lists no models."""
        names = [str(model.get("id")) for model in self._send("GET", "/v1/models").models]
        if len(names) > 1:
            raise self._endpoint.error(
                "has several models", f"Name one with --model: {', '.join(names[:20])}"
            )
        return names[0] if names else None

    def complete(self, body: Mapping[str, Any]) -> Completion:
        reply = self._send("POST", "/v1/chat/completions", body)
        if reply.status != 200:
            raise self._failure(
                f"answered HTTP {reply.status}" + (f": {reply.error}" if reply.error else "")
            )
        if not reply.fields:
            raise self._failure("gave an answer that is cut off, or is no JSON object")
        try:
            choice, usage = reply.fields["choices"][0], reply.fields["usage"]
            reasoning = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
            return Completion(
                "".join([choice["message"].get("content") or ""]),
                int(usage["prompt_tokens"]),
                int(usage["completion_tokens"]),
                None if reasoning is None else int(reasoning),
                choice.get("finish_reason") == "length",
            )
        except (AttributeError, LookupError, TypeError, ValueError, OverflowError):
            raise self._failure(
                "gave an answer without `choices` and token counts in `usage`"
            ) from None

    def _send(self, method: str, route: str, body: Mapping[str, Any] | None = None) -> Reply:
        for attempt in range(_TRIES):
            try:
                reply = self._endpoint.send(method, route, body, seconds=self._timeout_seconds)
            except TimeoutError:
                cause = f"did not answer within {self._timeout_seconds:g} s"
                raise self._endpoint.error(cause, "Allow longer with --timeout.") from None
            if reply.status not in _BUSY or attempt == _TRIES - 1:
                break
            asked = reply.retry_after or ""
            pause = float(asked) if asked.isdecimal() else _FIRST_PAUSE_SECONDS * 2**attempt
            time.sleep(min(pause, _MAX_PAUSE_SECONDS))
        return reply

    def _failure(self, cause: str) -> RejectedError:
        cause = without_key(cause, self._api_key)
        return RejectedError(f"the server {cause}", path=self._endpoint.url)
