"""Chat completions from any OpenAI-compatible server."""

import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from sharp_gguf.servers.endpoint import Endpoint, RejectedError, Reply, without_key

_BUSY_STATUSES = (429, 503)
_MAX_TRIES = 6
_FIRST_PAUSE_SECONDS = 0.5
_MAX_PAUSE_SECONDS = 60
_MAX_LISTED_MODELS = 20
_IF_DOWN = "Check that the server is running, and its address and port."


class Completion(NamedTuple):
    """A model's answer, with the tokens that the server has counted for it."""

    content: str
    prompt_tokens: int
    completion_tokens: int
    reasoning_tokens: int | None
    """So many of the completion's tokens were reasoning. It is None if the server does not tell."""
    cut: bool
    """Whether the answer was stopped at the limit of tokens."""


class OpenAiServer:
    """A client that waits and tries again while its server is busy. The timeout is for each try."""

    def __init__(self, url: str, api_key: str | None, timeout_seconds: float) -> None:
        self._endpoint = Endpoint(url, api_key, if_down=_IF_DOWN)
        self.url = self._endpoint.url
        self._api_key = api_key
        self._timeout_seconds = timeout_seconds

    def only_model(self) -> str | None:
        """Return the name of the server's model, or None if it lists none. Several are an error."""
        names = [str(model.get("id")) for model in self._send("GET", "/v1/models").models]
        if len(names) > 1:
            advice = f"Name one with --model: {', '.join(names[:_MAX_LISTED_MODELS])}"
            raise self._endpoint.error("has several models", advice)
        return names[0] if names else None

    def complete(self, body: Mapping[str, Any]) -> Completion:
        """Get the model's answer to a request, and raise `RejectedError` if none can be used."""
        reply = self._send("POST", "/v1/chat/completions", body)
        if reply.status != 200:
            reason = f": {reply.error}" if reply.error else ""
            raise self._rejection(f"answered HTTP {reply.status}{reason}")
        if not reply.fields:
            raise self._rejection("gave an answer that is cut off, or is not a JSON object")
        try:
            return _completion_in(reply.fields)
        except (AttributeError, LookupError, TypeError, ValueError, OverflowError):
            cause = "gave an answer without `choices` and token counts in `usage`"
            raise self._rejection(cause) from None

    def _send(self, method: str, route: str, body: Mapping[str, Any] | None = None) -> Reply:
        """Make a request until the server is no longer busy, or the tries are used up."""
        for attempt in range(_MAX_TRIES):
            try:
                reply = self._endpoint.send(method, route, body, seconds=self._timeout_seconds)
            except TimeoutError:
                cause = f"did not answer within {self._timeout_seconds:g} s"
                raise self._endpoint.error(cause, "Allow longer with --timeout.") from None
            if reply.status not in _BUSY_STATUSES or attempt == _MAX_TRIES - 1:
                break
            time.sleep(min(_pause_seconds(reply, attempt), _MAX_PAUSE_SECONDS))
        return reply

    def _rejection(self, cause: str) -> RejectedError:
        """Make the error for one failed request, with the API key hidden."""
        return RejectedError(f"the server {without_key(cause, self._api_key)}", path=self.url)


def _pause_seconds(reply: Reply, attempt: int) -> float:
    """Return the pause that a busy server asks for, or else one that doubles with each attempt."""
    if reply.retry_after and reply.retry_after.isdecimal():
        return float(reply.retry_after)
    return _FIRST_PAUSE_SECONDS * 2.0**attempt


def _completion_in(answer: dict[str, Any]) -> Completion:
    """Read a server's answer. A malformed one raises Python's own errors."""
    choice = answer["choices"][0]
    content = choice["message"].get("content") or ""
    if not isinstance(content, str):
        raise TypeError(content)
    usage = answer["usage"]
    reasoning_tokens = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
    return Completion(
        content=content,
        prompt_tokens=int(usage["prompt_tokens"]),
        completion_tokens=int(usage["completion_tokens"]),
        reasoning_tokens=None if reasoning_tokens is None else int(reasoning_tokens),
        cut=choice.get("finish_reason") == "length",
    )
