"""Rendering other people's templates in a child process that has limits on time and memory."""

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
from sharp_gguf.jinja.jumps import JUMP
from sharp_gguf.jinja.portable import UNSET
from sharp_gguf.jinja.worker import Step as Step
from sharp_gguf.jinja.worker import Worker

TIME_LIMIT_SECONDS = 6.0
_SECONDS_A_MESSAGE = 0.005
"""Each rendering adds this to the allowance, so that much honest work does not use it up."""

SOME_DAY = "2026-03-14T15:09:26"
"""The time on a template's clock, unless another is given, so that prompts can be compared."""

_READ_BY_PASSES = {
    "messages",
    "tools",
    "reasoning_effort",
    "eos_token",
    "documents",
    "datetime",
    "sharp_keeps",
}
_OUR_VARIABLES = {UNSET, JUMP, "sharp_keeps"}


class _WorkerSeat:
    """A worker that is started when it is needed, and that one thread at a time may use."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.lock = threading.RLock()
        self._worker: Worker | None = None

    def worker(self) -> Worker:
        with self.lock:
            if self._worker is None or not self._worker.usable:
                self._worker = Worker()
            return self._worker


# The main thread has a worker, and all others share a second, so that a run can use two cores.
_MAIN_SEAT, _SECOND_SEAT = _WorkerSeat(), _WorkerSeat()

if hasattr(os, "register_at_fork"):  # a thread that holds a lock is not in the forked process
    os.register_at_fork(after_in_child=_MAIN_SEAT.clear)
    os.register_at_fork(after_in_child=_SECOND_SEAT.clear)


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


class ContentUse(NamedTuple):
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
    content_use: ContentUse = field(default=ContentUse(), compare=False)
    met: Mapping[Construct, int | None] = field(default_factory=dict, compare=False)
    """The constructs that it has reached, of those that some engine rejects, each with its line."""

    def __str__(self) -> str:
        if self.text is None:
            return f"(error: {self.error})"
        return self.text


class Program:
    """A template that compiles. All that is asked of it shares one allowance of time.

    `TemplateError` is raised if it does not compile, or once it has passed a limit.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self._seconds_left = TIME_LIMIT_SECONDS
        self._outcomes = defaultdict[object, dict[str, Outcome]](dict)
        """What has been rendered, by the steps and settings, and then by the context."""
        (facts,) = self._ask(steps=(), settings={}, contexts=[""])
        self.reads = frozenset[str](facts["reads"])
        """The variables that the template takes from its caller."""
        self._needed_variables = self.reads | _READ_BY_PASSES
        self.kwargs = self.reads.intersection(facts["kwargs"]) - _OUR_VARIABLES
        """The variables in `reads` that are surely meant for the caller to set."""
        self.constructs = {unpacked(data): int(line) for data, line in facts["constructs"]}
        """The tags, filters, methods and so on that it uses, each with its first line."""
        self.loops_over_parts: bool = facts["loops_over_parts"]
        """Whether its source shows a loop over a message's content, as vLLM would judge."""
        self.fields = frozenset[str](facts["fields"])
        """The fields that it reads of a message, as far as its source shows."""
        self.markers = frozenset[str](re.findall(r"<[^<>\s]{1,60}>", text))
        """The texts in it that look like special tokens. They stand in for a vocabulary."""

    def render(
        self,
        context: Mapping[str, Any],
        now: str = SOME_DAY,
        *,
        steps: Sequence[Step] = (),
        engine: Engine = JINJA2,
        watch: bool = False,
    ) -> Outcome:
        """Render the template with these variables, after the overlay's passes in `steps`.

        `now` is the template's clock, in ISO format. `watch` fills in the outcome's `content_use`.
        """
        (outcome,) = self.render_all([self.as_json(context)], now, steps, engine, watch=watch)
        return outcome

    def as_json(self, context: Mapping[str, Any]) -> str:
        """Return the variables that the template or a pass reads, as `render_all` takes them.

        The others are left out, so that runtimes which differ only in those share a rendering.
        """
        names = sorted(context.keys() & self._needed_variables)
        return json.dumps({name: context[name] for name in names})

    def render_all(
        self,
        contexts: Sequence[str],
        now: str,
        steps: Sequence[Step],
        engine: Engine = JINJA2,
        *,
        watch: bool = False,
    ) -> list[Outcome]:
        """Render many contexts from `as_json`, which is quicker than one at a time."""
        outcomes = self._outcomes[tuple(steps), now, engine.build, watch]
        new_contexts = [context for context in dict.fromkeys(contexts) if context not in outcomes]
        if new_contexts:
            if self._seconds_left > 0:
                message_count = sum(context.count('"role"') for context in new_contexts)
                self._seconds_left += _SECONDS_A_MESSAGE * message_count
            settings = {"now": now, "engine": engine.build, "watch": watch}
            answers = self._ask(steps, settings, new_contexts)
            outcomes.update(zip(new_contexts, map(_outcome_in, answers), strict=True))
        return [outcomes[context] for context in contexts]

    def _ask(
        self, steps: Sequence[Step], settings: Mapping[str, Any], contexts: Sequence[str]
    ) -> list[dict[str, Any]]:
        """Get this thread's worker to answer, and take its time off the allowance."""
        seat = _this_threads_seat()
        with seat.lock:
            try:
                if self._seconds_left <= 0:
                    raise TimeoutError
                answers, used_seconds = seat.worker().ask(
                    self.text, steps, settings, contexts, self._seconds_left
                )
            except TimeoutError:
                self._seconds_left = 0
                cause = f"the template was stopped, as it did not end in {TIME_LIMIT_SECONDS:g} s"
                raise TemplateError(cause) from None
            self._seconds_left = min(self._seconds_left - used_seconds, TIME_LIMIT_SECONDS)
        if "syntax" in answers[0]:
            line, message = answers[0]["syntax"]
            raise CompileError(self.text, line, message)
        return answers


def _outcome_in(answer: Mapping[str, Any]) -> Outcome:
    if answer.keys() == {"text", "cpu_seconds"}:  # as nearly all are
        return Outcome(answer["text"], None)
    return Outcome(
        answer.get("text"),
        answer.get("error"),
        line=answer.get("line"),
        content_use=ContentUse(**answer.get("content_use", {})),
        met={unpacked(data): line for data, line in answer.get("met", ())},
    )


def start() -> Worker:
    """Start this thread's worker early, so that it loads while the caller reads its models."""
    return _this_threads_seat().worker()


def start_both() -> None:
    """Start both workers early, for a command that will choose mends on two threads."""
    _MAIN_SEAT.worker()
    _SECOND_SEAT.worker()


def compile_ahead(text: str, steps: Sequence[Step]) -> None:
    """Have both workers compile a template, and the second these passes too, without waiting."""
    with _MAIN_SEAT.lock:
        _MAIN_SEAT.worker().compile_ahead(text, ())
    with _SECOND_SEAT.lock:
        _SECOND_SEAT.worker().compile_ahead(text, steps)


def _this_threads_seat() -> _WorkerSeat:
    if threading.current_thread() is threading.main_thread():
        return _MAIN_SEAT
    return _SECOND_SEAT
