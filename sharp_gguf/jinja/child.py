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
import traceback
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

from jinja2 import Environment, Template, TemplateSyntaxError

from sharp_gguf.jinja.compiling import compiled, for_both_engines, hooked
from sharp_gguf.jinja.constructs import ENGINES, JINJA2, Engine, packed
from sharp_gguf.jinja.environment import Engines, Use, line_in_template, tojson
from sharp_gguf.jinja.source_facts import survey

_REMEMBERED, _REMEMBERED_CHARS = 60_000, 8000
Context = dict[str, Any]
Value = TypeVar("Value")


class _Engine:
    def __init__(self) -> None:
        self._environment = Engines()
        self._for_passes = Environment(optimized=False)
        """They are ours, and do the same in every engine, so they need no sandbox and no hooks."""
        self._for_passes.filters["tojson"] = tojson
        del self._for_passes.globals["lipsum"]  # or they would not know llama.cpp's trial
        self._passes: dict[str, Template] = {}
        self._texts: dict[str, str] = {}
        self._compiled: dict[str, Template] = {}
        self._surveys: dict[str, dict[str, Any]] = {}
        self._contexts: dict[str, Context] = {}
        self._memory: dict[Hashable, Any] = {}
        """By a context's identity. It and `_contexts` keep every such context alive."""

    def answers(self, order: dict[str, Any]) -> Iterator[dict[str, Any]]:
        if order["forget"]:
            self._texts, self._compiled, self._surveys = {}, {}, {}
            self._contexts, self._memory = {}, {}
        self._texts |= order["texts"]
        if not order["asked"]:
            with suppress(MemoryError):  # the next order meets it too, and has an answer for it
                self._answer(order, "")
            for key in (key for step in order["steps"] for key in step[:2]):
                self._pass(key)
        return (self._answer(order, asked) for asked in order["asked"])

    def _answer(self, order: dict[str, Any], spelt: str) -> dict[str, Any]:
        """`spelt` is a context as JSON. Without one, the template's survey is asked for."""
        try:
            template = self._template(order["key"])
        except TemplateSyntaxError as error:
            return {"syntax": [error.lineno, error.message]}
        except (RecursionError, SyntaxError):
            return {"syntax": [1, "it is nested too deeply to compile"]}
        if not spelt:
            return self._surveys[order["key"]]
        self._environment.now = datetime.fromisoformat(order["now"])
        context = self._contexts.get(spelt) or self._contexts.setdefault(spelt, json.loads(spelt))
        engine = ENGINES[order["engine"]]
        try:
            for start, own, given in order["steps"]:
                if (step := (id(context), own, *given)) not in self._memory:
                    self._memory[step] = self._stepped(start, own, given, context)
                context = self._memory[step]
            key = id(context), order["key"], order["now"], order["watch"]
            render = partial(self._rendered, template, context, order["watch"])
            return self._once(key, engine, render)
        except MemoryError:
            raise
        except Exception as error:  # a pass has met a request that is malformed
            return {"error": str(error)[:500]}
        finally:
            if len(spelt) > _REMEMBERED_CHARS or len(self._memory) > _REMEMBERED:
                self._contexts, self._memory = {}, {}

    def _once(self, key: Hashable, engine: Engine, work: Callable[[], Value]) -> Value:
        """A search for mends repeats most of its work, and two builds mostly do the same."""
        memory, environment = self._memory, self._environment
        value: Value | None = memory.get((key, engine.name)) or memory.get((key, engine.build))
        if value is None:
            environment.behave(engine)
            environment.builds_differ = False
            value = work()
            memory[key, engine.build if environment.builds_differ else engine.name] = value
        return value

    def _stepped(self, start: str, own: str, given: list[str], context: Context) -> Context:
        """The very same context, if the pass changes nothing. Most see that at a glance."""
        if (seen := self._memory.pop(key := (id(context), start), None)) is None:
            seen = self._for_passes.globals | context
            seen |= _run(self._pass(start), seen)[1]
        state, seen["given"] = seen["sharp"], given
        turns, template = state.turns, self._pass(own)
        "".join(template.root_render_func(template.new_context(seen, shared=True)))
        changed = {} if state.turns is turns else {"messages": state.turns}
        for name in ("tools", "reasoning_effort"):
            changed |= {name: getattr(state, name)} if hasattr(state, name) else {}
        if not changed:
            self._memory[key] = seen
        if (new := context | changed) == context:
            return context
        return self._contexts.setdefault(json.dumps(new), new)

    def _pass(self, key: str) -> Template:
        if (text := self._texts[key]) not in self._passes:
            self._passes[text] = self._for_passes.from_string(text)
        return self._passes[text]

    def _rendered(self, template: Template, context: Context, watch: bool) -> dict[str, Any]:
        environment = self._environment
        if environment.as_llama_cpp:  # in which a template can change what it is given
            context = _copied(context)
        watched = environment.watched = set() if watch else None
        environment.met = {}
        try:
            answer: dict[str, Any] = {"text": _run(template, context)[0]}
        except MemoryError:
            raise
        except Exception as error:  # a template can cause any of Python's errors
            answer = {"error": str(error)[:500] or type(error).__name__}
            answer["line"] = line_in_template(
                reversed(list(traceback.walk_tb(error.__traceback__)))
            )
        environment.watched = None
        if watched is not None:
            answer["reading"] = _reading(context, watched)
        if environment.met:
            answer["met"] = [
                (packed(construct), line) for construct, line in environment.met.items()
            ]
        return answer

    def _template(self, key: str) -> Template:
        if key not in self._compiled:
            environment, text = self._environment, self._texts[key]
            environment.behave(JINJA2)
            tree = environment.parse(for_both_engines(text))
            found = survey(environment, text, tree)
            self._compiled[key], reads = compiled(environment, hooked(tree, environment))
            self._surveys[key] = found | {"reads": sorted(reads)}
        return self._compiled[key]


def _reading(context: Context, watched: set[tuple[int, object]]) -> dict[str, bool]:
    """Return the fields of `sandbox.Reading`, given all that a rendering has looked at."""
    first = next(iter(context.get("messages") or ()), None)
    content = first.get("content") if isinstance(first, dict) else None
    return {
        "reads_content": (id(first), "content") in watched,
        "as_a_list": (id(content), Use.AS_A_LIST) in watched,
        "as_a_string": (id(content), Use.AS_A_STRING) in watched,
    }


def _copied(value: Any) -> Any:
    if type(value) is dict:
        return {key: _copied(held) for key, held in value.items()}
    return list(map(_copied, value)) if type(value) is list else value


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
