"""Rendering other people's templates in a child process that is stopped if they run away."""

import json
import os
import re
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sharp_gguf.errors import TemplateError
from sharp_gguf.jinja.constructs import JINJA2, Construct, Engine, unpacked
from sharp_gguf.jinja.worker import Worker

TIME_LIMIT_SECONDS = 6.0
_SECONDS_A_MESSAGE = 0.005
"""Each rendering adds this to the allowance, so that much honest work does not use it up."""

Step = tuple[str, str, tuple[str, ...]]
"""For a trial: the source that a pass needs, the pass, and the list that it sees as `given`."""

SOME_DAY = "2026-03-14T15:09:26"
_FOR_PASSES = {"messages", "tools", "reasoning_effort", "eos_token", "documents", "datetime"}
_FOR_PASSES |= {"sharp_keeps"}
_OUR_NAMES = {"sharp_unset", "sharp_jump", "sharp_keeps"}

_workers: dict[bool, Worker] = {}
_guards = {False: threading.RLock(), True: threading.RLock()}
"""The main thread has a worker, and all others share a second, so that a run can use two cores."""


def _forget() -> None:
    _workers.clear()
    _guards.update({False: threading.RLock(), True: threading.RLock()})


if hasattr(os, "register_at_fork"):  # a thread that holds a guard is not in the child
    os.register_at_fork(after_in_child=_forget)


class CompileError(TemplateError):
    """A template whose text is not Jinja. `line` counts from the top of that text."""

    def __init__(self, text: str, line: int, message: str) -> None:
        cause = f"the template has a syntax error on line {line}: {message}"
        super().__init__(f"{cause}\n{source_line(text, line)}")
        self.text, self.line, self.message = text, line, message


def lines_of(text: str) -> list[str]:
    """Split a template into the lines that Jinja counts."""
    return re.split(r"\r\n|\r|\n", text)


def source_line(text: str, number: int) -> str:
    """Return a template's line by its number, cut short for a message."""
    return "".join(lines_of(text)[number - 1 : number]).strip()[:200]


class Reading(NamedTuple):
    """What a rendering that was watched has done with the first message's content."""

    reads_content: bool = False
    as_a_list: bool = False
    """It has looped over the content, or taken an item of it."""
    as_a_string: bool = False
    """It has tested whether the content is a string."""


@dataclass(frozen=True)
class Outcome:
    """One rendering: the prompt, or the error that the template raised."""

    text: str | None
    error: str | None
    line: int | None = field(default=None, compare=False)
    """Where the error was raised, counted from the top of the text that ran."""
    reading: Reading = field(default=Reading(), compare=False)
    met: Mapping[Construct, int | None] = field(default_factory=dict, compare=False)
    """The constructs that it has reached, of those that some engine rejects, each with its line."""

    def __str__(self) -> str:
        return f"(error: {self.error})" if self.text is None else self.text


class Program:
    """A template that compiles. All that is asked of it shares one allowance of time.

    `TemplateError` is raised if it does not compile, or once it has run away.
    """

    def __init__(self, text: str) -> None:
        self.text, self._left_seconds = text, TIME_LIMIT_SECONDS
        self._rendered = defaultdict[object, dict[str, Outcome]](dict)
        """By the way of rendering, and then by the context."""
        (survey,) = self._ask({"steps": ()}, [""])
        self.reads = frozenset[str](survey["reads"])
        """The variables that the template takes from its caller."""
        self._needs = self.reads | _FOR_PASSES
        self.kwargs = self.reads.intersection(survey["kwargs"]) - _OUR_NAMES
        """Those of `reads` that are surely meant for the caller to set."""
        self.constructs = {unpacked(data): int(line) for data, line in survey["constructs"]}
        """The tags, filters, methods and so on that it uses, each with its first line."""
        self.loops_over_parts: bool = survey["loops_over_parts"]
        self.fields = frozenset[str](survey["fields"])
        """Those that it reads of a message, as far as its source shows."""
        self.markers = frozenset[str](re.findall(r"<[^<>\s]{1,60}>", text))
        """They stand in for a vocabulary."""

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
        return self.render_all([self.spelt(context)], now, steps, engine, watch)[0]

    def spelt(self, context: Mapping[str, Any]) -> str:
        """As JSON, without what neither the template nor a pass reads: runtimes then share more."""
        return json.dumps({key: context[key] for key in sorted(context.keys() & self._needs)})

    def render_all(
        self,
        contexts: Sequence[str],
        now: str,
        steps: Sequence[Step],
        engine: Engine = JINJA2,
        watch: bool = False,
    ) -> list[Outcome]:
        """`contexts` are as `spelt` gives them."""
        known = self._rendered[tuple(steps), now, engine.build, watch]
        if new := [context for context in dict.fromkeys(contexts) if context not in known]:
            if self._left_seconds > 0:
                turns = sum(context.count('"role"') for context in new)
                self._left_seconds += _SECONDS_A_MESSAGE * turns
            way = {"steps": steps, "now": now, "engine": engine.build, "watch": watch}
            for context, answer in zip(new, self._ask(way, new), strict=True):
                known[context] = _outcome(answer)
        return [known[context] for context in contexts]

    def _ask(self, way: Mapping[str, Any], asked: Sequence[str]) -> list[dict[str, Any]]:
        with _guards[_is_main()]:
            try:
                if self._left_seconds <= 0:
                    raise TimeoutError
                answers, used_seconds = start().ask(self.text, way, asked, self._left_seconds)
            except TimeoutError:
                self._left_seconds = 0
                cause = f"the template runs away: stopped after {TIME_LIMIT_SECONDS:g} s"
                raise TemplateError(cause) from None
            self._left_seconds = min(self._left_seconds - used_seconds, TIME_LIMIT_SECONDS)
        if "syntax" in answers[0]:
            raise CompileError(self.text, *answers[0]["syntax"])
        return answers


def _outcome(answer: Mapping[str, Any]) -> Outcome:
    if answer.keys() == {"text", "cpu_seconds"}:  # as nearly all are
        return Outcome(answer["text"], None)
    return Outcome(
        answer.get("text"),
        answer.get("error"),
        line=answer.get("line"),
        reading=Reading(**answer.get("reading", {})),
        met={unpacked(data): line for data, line in answer.get("met", ())},
    )


def start(for_main: bool | None = None) -> Worker:
    """This thread's worker. Asked for early, it starts up while the caller reads its models."""
    with _guards[is_main := _is_main() if for_main is None else for_main]:
        if not ((worker := _workers.get(is_main)) and worker.usable):
            worker = _workers[is_main] = Worker()
        return worker


def compile_ahead(text: str, steps: Sequence[Step], for_main: bool) -> None:
    """While the caller has other work."""
    with _guards[for_main]:
        start(for_main).compile_ahead(text, steps)


def _is_main() -> bool:
    return threading.current_thread() is threading.main_thread()
