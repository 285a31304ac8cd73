"""Rendering other people's templates in a child process that is stopped if they run away."""

import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sharp_gguf.errors import TemplateError
from sharp_gguf.jinja.worker import Worker

TIME_LIMIT_SECONDS = 6.0

_guard = threading.RLock()
_worker: Worker | None = None


@dataclass(frozen=True)
class Outcome:
    """One rendering: the prompt, or the error that the template raised."""

    text: str | None
    error: str | None

    def __str__(self) -> str:
        return f"(error: {self.error})" if self.text is None else self.text


class Program:
    """A template that compiles. All that is asked of it shares one allowance of time.

    `TemplateError` is raised if it does not compile, or once it has run away.
    """

    def __init__(self, text: str) -> None:
        self.text, self._left_seconds = text, TIME_LIMIT_SECONDS
        self._ask(survey=False)

    @cached_property
    def _survey(self) -> dict[str, Any]:
        return self._ask(survey=True)

    @property
    def reads(self) -> frozenset[str]:
        """The variables that the template takes from its caller."""
        return frozenset(self._survey["reads"])

    def render(self, context: Mapping[str, Any], now: str | None = None) -> Outcome:
        """`now` sets the template's clock, in ISO format."""
        answer = self._ask(context=context, now=now)
        return Outcome(answer.get("text"), answer.get("error"))

    def _ask(self, **order: Any) -> dict[str, Any]:
        with _guard:
            worker = start()
            worker.wait_until_ready()
            began = time.monotonic()
            try:
                if self._left_seconds <= 0:
                    raise TimeoutError
                answer = worker.ask({"text": self.text, **order}, self._left_seconds)
            except TimeoutError:
                cause = f"the template runs away: stopped after {TIME_LIMIT_SECONDS:g} s"
                raise TemplateError(cause) from None
            finally:
                self._left_seconds -= time.monotonic() - began
        if "syntax" in answer:
            number, message = answer["syntax"]
            line = "".join(self.text.split("\n")[number - 1 : number]).strip()[:200]
            cause = f"the template has a syntax error on line {number}: {message}\n{line}"
            raise TemplateError(cause)
        return answer


def start() -> Worker:
    """The worker. Asked for early, it starts up while the caller reads its models."""
    global _worker
    with _guard:
        if _worker is None or not _worker.usable:
            _worker = Worker()
        return _worker


@dataclass(frozen=True)
class Run:
    outcomes: tuple[Outcome, ...]


def run(texts: Sequence[str], contexts: Sequence[Mapping[str, Any]]) -> list[Run]:
    """Render every context with every template."""
    return [Run(tuple(map(Program(text).render, contexts))) for text in texts]
