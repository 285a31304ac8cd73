"""Rendering other people's templates in a child process that is stopped if they run away."""

import json
import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from sharp_gguf.errors import TemplateError
from sharp_gguf.jinja.worker import Worker

TIME_LIMIT_SECONDS = 6.0
_SECONDS_A_MESSAGE = 0.005
"""Each rendering adds this to the allowance, so that much honest work does not use it up."""
SOME_DAY = "2026-03-14T15:09:26"

Step = tuple[str, Mapping[str, Any]]
"""A source that runs before the template, and its own variables."""

_guard = threading.RLock()
_worker: Worker | None = None


def _forget() -> None:
    global _guard, _worker
    _guard, _worker = threading.RLock(), None


if hasattr(os, "register_at_fork"):  # the thread that holds the guard is not in the child
    os.register_at_fork(after_in_child=_forget)


@dataclass(frozen=True)
class Outcome:
    """One rendering: the prompt, or the error that the template raised."""

    text: str | None
    error: str | None
    read: Sequence[str] = field(default=(), compare=False)
    """If it was watched: the fields of the first message that the template looked at."""
    met: Sequence[str] = field(default=(), compare=False)
    """The constructs that only a rendering shows."""

    def __str__(self) -> str:
        return f"(error: {self.error})" if self.text is None else self.text


class Program:
    """A template that compiles. All that is asked of it shares one allowance of time.

    `TemplateError` is raised if it does not compile, or once it has run away.
    """

    def __init__(self, text: str) -> None:
        self.text, self._left_seconds = text, TIME_LIMIT_SECONDS
        self._rendered: dict[str, Outcome] = {}
        survey = self._ask((), '{"survey": true}')
        self.reads = frozenset[str](survey["reads"])
        """The variables that the template takes from its caller."""
        self.kwargs = self.reads.intersection(survey["kwargs"]) - {"sharp_unset"}
        """Those of `reads` that are surely meant for the caller to set."""
        self.constructs: Mapping[str, int] = survey["constructs"]
        """The tags, filters, methods and so on that it uses, each with its first line."""

    def line(self, number: int) -> str:
        """Cut short, for a message."""
        return "".join(self.text.split("\n")[number - 1 : number]).strip()[:200]

    def render(
        self,
        context: Mapping[str, Any],
        now: str = SOME_DAY,
        *,
        steps: Sequence[Step] = (),
        as_llama_cpp: bool = False,
        watch: bool = False,
    ) -> Outcome:
        """`now` is the template's clock, in ISO format. It stands still unless it is given."""
        order = {"context": context, "now": now, "as_llama_cpp": as_llama_cpp, "watch": watch}
        fields = json.dumps(order)
        key = f"{[(hash(source), given) for source, given in steps]}{fields}" if steps else fields
        if key not in self._rendered:
            if self._left_seconds > 0 and isinstance(messages := context.get("messages"), list):
                self._left_seconds += _SECONDS_A_MESSAGE * len(messages)
            if (answer := self._ask(steps, fields)).get("untouched"):  # it may be known already
                self._rendered[key] = self.render(
                    context, now, as_llama_cpp=as_llama_cpp, watch=watch
                )
                return self._rendered[key]
            self._rendered[key] = Outcome(
                answer.get("text"), answer.get("error"), answer["read"], answer["met"]
            )
        return self._rendered[key]

    def _ask(self, steps: Sequence[Step], fields: str) -> dict[str, Any]:
        with _guard:
            try:
                if self._left_seconds <= 0:
                    raise TimeoutError
                answer, used_seconds = start().ask(self.text, steps, fields, self._left_seconds)
            except TimeoutError:
                self._left_seconds = 0
                cause = f"the template runs away: stopped after {TIME_LIMIT_SECONDS:g} s"
                raise TemplateError(cause) from None
            self._left_seconds = min(self._left_seconds - used_seconds, TIME_LIMIT_SECONDS)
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
