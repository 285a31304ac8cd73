"""The child process in which other people's templates run.

It prints its process id on a line. Then it reads one JSON order a line from standard input, and
prints a line of JSON for each thing that the order asks. An order names each template by a key,
and brings the text of those that the child has not been sent before.
"""

import faulthandler
import json
import math
import os
import signal
import sys
import time
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from jinja2 import Template, TemplateSyntaxError

from sharp_gguf.jinja.analysis import survey
from sharp_gguf.jinja.compiling import compiled, for_both_engines, hooked
from sharp_gguf.jinja.constructs import ENGINES, JINJA2
from sharp_gguf.jinja.environment import Engines

_CHANGEABLE = ("messages", "tools", "reasoning_effort")


class _Engine:
    def __init__(self) -> None:
        self._environment = Engines()
        self._texts: dict[str, str] = {}
        self._compiled: dict[str, Template] = {}
        self._surveys: dict[str, dict[str, Any]] = {}

    def answers(self, order: dict[str, Any]) -> Iterator[dict[str, Any]]:
        if order["forget"]:
            self._texts, self._compiled, self._surveys = {}, {}, {}
        self._texts |= order["texts"]
        return (self._answer(order | asked) for asked in order["asked"])

    def _answer(self, order: dict[str, Any]) -> dict[str, Any]:
        try:
            template = self._template(order["key"], with_survey=True)
            steps = [(self._template(key), given) for key, given in order.get("steps", ())]
        except TemplateSyntaxError as error:
            return {"syntax": [error.lineno, error.message]}
        except (RecursionError, SyntaxError):
            return {"syntax": [1, "it is nested too deeply to compile"]}
        if "context" not in order:
            return self._surveys[order["key"]]
        environment, context = self._environment, order["context"]
        environment.now = datetime.fromisoformat(order["now"])
        environment.behave(ENGINES[order["engine"]])
        watched = environment.watched = set() if order["watch"] else None
        environment.met = set()
        first = next(iter(context.get("messages") or ()), None)
        try:
            given_context = context
            for step, given in steps:  # what each sets, the next one sees
                context = context | _run(step, context | given)[1]
            if (
                steps
                and not order["watch"]
                and all(context.get(key, ...) is given_context.get(key, ...) for key in _CHANGEABLE)
            ):
                return {"untouched": True}
            answer: dict[str, Any] = {"text": _run(template, context)[0]}
        except MemoryError:
            raise
        except Exception as error:  # a template can cause any of Python's errors
            answer = {"error": str(error)[:500] or type(error).__name__}
        answer["read"] = [key for holder, key in watched or () if holder == id(first)]
        content = first.get("content") if isinstance(first, dict) else None
        answer["read"] += [
            f"content {key}" for holder, key in watched or () if holder == id(content)
        ]
        answer["met"] = sorted(environment.met)
        return answer

    def _template(self, key: str, with_survey: bool = False) -> Template:
        if key not in (self._surveys if with_survey else self._compiled):
            environment, text = self._environment, self._texts[key]
            environment.behave(JINJA2)
            tree = environment.parse(for_both_engines(text))
            found = survey(environment, text, tree) if with_survey else None
            self._compiled[key], reads = compiled(environment, hooked(tree, environment))
            self._surveys |= {key: found | {"reads": sorted(reads)}} if found else {}
        return self._compiled[key]


def _run(template: Template, variables: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """What it prints, and what it sets."""
    context = template.new_context(template.environment.globals | variables, shared=True)
    return "".join(template.root_render_func(context)), context.get_exported()


def _end_within(seconds: float) -> None:
    """The parent keeps the time. This holds even if the parent is killed. 0 takes it back."""
    if sys.platform != "win32" and hasattr(signal, "alarm"):
        signal.alarm(math.ceil(seconds))
    elif seconds:
        faulthandler.dump_traceback_later(seconds, exit=True)
    else:
        faulthandler.cancel_dump_traceback_later()


def main() -> None:
    memory_bytes, answer_bytes = map(int, sys.argv[-2:])
    if sys.platform == "linux":
        import resource

        if not 0 <= resource.getrlimit(resource.RLIMIT_AS)[0] <= memory_bytes:
            resource.setrlimit(resource.RLIMIT_AS, (memory_bytes, memory_bytes))
    engine = _Engine()
    print(os.getpid(), time.process_time(), flush=True)
    for line in sys.stdin.buffer:
        try:
            order = json.loads(line)
            _end_within(order["seconds"])
            for fields in engine.answers(order):
                answer = json.dumps(fields | {"cpu_seconds": time.process_time()})
                if len(answer) > answer_bytes:
                    raise MemoryError
                sys.stdout.write(f"{answer}\n")
        except MemoryError:
            sys.stdout.write("null\n")
        _end_within(0)
        sys.stdout.flush()
