"""Rendering other people's templates in a child process that is stopped if they run away."""

import json
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from sharp_gguf.errors import TemplateError
from sharp_gguf.jinja.worker import Worker

TIME_LIMIT_SECONDS = 6.0
SOME_DAY = "2026-03-14T15:09:26"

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
        self._rendered: dict[str, Outcome] = {}
        self._ask(survey=False)

    @cached_property
    def _survey(self) -> dict[str, Any]:
        return self._ask(survey=True)

    @property
    def reads(self) -> frozenset[str]:
        """The variables that the template takes from its caller."""
        return frozenset(self._survey["reads"])

    @property
    def kwargs(self) -> frozenset[str]:
        """Those of `reads` that are surely meant for the caller to set."""
        return frozenset(self._survey["kwargs"])

    @property
    def constructs(self) -> Mapping[str, int]:
        """The tags, filters, methods and so on that it uses, each with its first line."""
        return dict(self._survey["constructs"])

    def line(self, number: int) -> str:
        """Cut short, for a message."""
        return "".join(self.text.split("\n")[number - 1 : number]).strip()[:200]

    def render(self, context: Mapping[str, Any], now: str = SOME_DAY) -> Outcome:
        """`now` is the template's clock, in ISO format. It stands still unless it is given."""
        key = json.dumps([context, now])
        if key not in self._rendered:
            answer = self._ask(context=context, now=now)
            self._rendered[key] = Outcome(answer.get("text"), answer.get("error"))
        return self._rendered[key]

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
            line = self.line(number)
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


class Shelf:
    """Programs by their text, so that one run renders with each distinct template once."""

    def __init__(self) -> None:
        self._load = lru_cache(maxsize=32)(self._attempt)

    def program(self, text: str) -> Program:
        if isinstance(found := self._load(text), str):
            raise TemplateError(found)
        return found

    @staticmethod
    def _attempt(text: str) -> Program | str:
        try:
            return Program(text)
        except TemplateError as error:
            return error.cause
