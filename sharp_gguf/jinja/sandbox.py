"""Rendering other people's templates in a child process that is stopped if they run away."""

import json
import os
import re
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from sharp_gguf.errors import TemplateError
from sharp_gguf.jinja.constructs import JINJA2, Engine
from sharp_gguf.jinja.worker import Worker

TIME_LIMIT_SECONDS = 6.0
_SECONDS_A_MESSAGE = 0.005
"""Each rendering adds this to the allowance, so that much honest work does not use it up."""
SOME_DAY = "2026-03-14T15:09:26"

Step = tuple[tuple[str, ...], tuple[str, ...]]
"""Sources that run before the template, and the list that they see as `given`."""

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
        self._rendered = defaultdict[tuple[Step, ...], dict[str, Outcome]](dict)
        """By the steps, and then by what was asked."""
        (survey,) = self._ask((), ["{}"])
        self.reads = frozenset[str](survey["reads"])
        """The variables that the template takes from its caller."""
        self.kwargs = self.reads.intersection(survey["kwargs"]) - {"sharp_unset", "sharp_jump"}
        """Those of `reads` that are surely meant for the caller to set."""
        self.constructs: Mapping[str, int] = survey["constructs"]
        """The tags, filters, methods and so on that it uses, each with its first line."""
        self.loops_over_parts: bool = survey["loops_over_parts"]
        self.markers = frozenset[str](re.findall(r"<[^<>\s]{1,60}>", text))
        """They stand in for a vocabulary."""

    def line(self, number: int) -> str:
        """Cut short, for a message."""
        return "".join(self.text.split("\n")[number - 1 : number]).strip()[:200]

    def render(
        self,
        context: Mapping[str, Any],
        now: str = SOME_DAY,
        *,
        steps: Sequence[Step] = (),
        engine: Engine = JINJA2,
        watch: bool = False,
    ) -> Outcome:
        """`now` is the template's clock, in ISO format. It stands still unless it is given."""
        return self.render_all([context], now, steps, engine, watch)[0]

    def render_all(
        self,
        contexts: Sequence[Mapping[str, Any]],
        now: str,
        steps: Sequence[Step],
        engine: Engine = JINJA2,
        watch: bool = False,
    ) -> list[Outcome]:
        way = {"now": now, "engine": engine.build, "watch": watch}
        asked = [json.dumps({"context": context, **way}) for context in contexts]
        known = self._rendered[tuple(steps)]
        pairs = zip(asked, contexts, strict=True)
        if new := {order: context for order, context in pairs if order not in known}:
            for context in new.values():
                if self._left_seconds > 0 and isinstance(turns := context.get("messages"), list):
                    self._left_seconds += _SECONDS_A_MESSAGE * len(turns)
            for order, answer in zip(new, self._ask(steps, list(new)), strict=True):
                known[order] = Outcome(
                    answer.get("text"), answer.get("error"), answer["read"], answer["met"]
                )
        return [known[order] for order in asked]

    def _ask(self, steps: Sequence[Step], asked: Sequence[str]) -> list[dict[str, Any]]:
        with _guard:
            try:
                if self._left_seconds <= 0:
                    raise TimeoutError
                answers, used_seconds = start().ask(self.text, steps, asked, self._left_seconds)
            except TimeoutError:
                self._left_seconds = 0
                cause = f"the template runs away: stopped after {TIME_LIMIT_SECONDS:g} s"
                raise TemplateError(cause) from None
            self._left_seconds = min(self._left_seconds - used_seconds, TIME_LIMIT_SECONDS)
        if "syntax" in answers[0]:
            number, message = answers[0]["syntax"]
            line = self.line(number)
            cause = f"the template has a syntax error on line {number}: {message}\n{line}"
            raise TemplateError(cause)
        return answers


def start() -> Worker:
    """The worker. Asked for early, it starts up while the caller reads its models."""
    global _worker
    with _guard:
        if _worker is None or not _worker.usable:
            _worker = Worker()
        return _worker


class TemplateCache:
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
