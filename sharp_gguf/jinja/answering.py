"""Answering the parent's orders: compiling templates, running passes, and rendering.

This runs in the child process. A search for mends repeats most of its work, so much is remembered.
"""

import json
import traceback
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypedDict

from jinja2 import Template, TemplateSyntaxError

from sharp_gguf.jinja.compiling import Compiled, compile_template
from sharp_gguf.jinja.constructs import ENGINES, packed
from sharp_gguf.jinja.environment import SwitchableEnvironment, ValueUse, line_in_template
from sharp_gguf.jinja.pass_runner import PassRunner, Variables

_MOST_RESULTS = 60_000
_LONGEST_REMEMBERED_CHARS = 8000
_ERROR_CHARS = 500

Answer = dict[str, Any]


class Order(TypedDict):
    """What the parent asks. Each text is sent once, and is named by a key from then on."""

    forget: bool
    """Whether the keys of earlier orders are void."""
    texts: dict[str, str]
    """The texts that are new, by their keys."""
    key: str
    """The template's key."""
    steps: list[tuple[str, str, list[str]]]
    """The passes to run before it: the key of each one's set-up, its own key, and its arguments."""
    asked: list[str]
    """The contexts to render, as JSON. An empty one asks for the facts about the source."""
    now: str
    engine: int
    watch: bool


@dataclass
class _Memory:
    """Earlier results, found by the `id` of a context. `contexts` keeps every such one alive."""

    contexts: dict[str, Variables] = field(default_factory=dict)
    """One object for each distinct context, by its JSON."""
    set_ups: dict[tuple[int, str], Variables] = field(default_factory=dict)
    after_pass: dict[tuple[object, ...], Variables] = field(default_factory=dict)
    answers: dict[tuple[object, ...], Answer] = field(default_factory=dict)

    @property
    def is_full(self) -> bool:
        return len(self.set_ups) + len(self.after_pass) + len(self.answers) > _MOST_RESULTS


class Answerer:
    """Holds the texts that the parent has sent, and answers its orders about them."""

    def __init__(self) -> None:
        self._environment = SwitchableEnvironment()
        self._passes = PassRunner()
        self._texts: dict[str, str] = {}
        self._compiled: dict[str, Compiled] = {}
        self._memory = _Memory()

    def answers(self, order: Order) -> Iterator[Answer]:
        """Yield an answer for each context. An order without any only has its texts compiled."""
        if order["forget"]:
            self._texts, self._compiled, self._memory = {}, {}, _Memory()
        self._texts |= order["texts"]
        if not order["asked"]:
            self._compile_ahead(order)
        for context_json in order["asked"]:
            yield self._answer(order, context_json)

    def _compile_ahead(self, order: Order) -> None:
        """Compile an order's template and passes, so that the next order need not wait."""
        with suppress(MemoryError):  # the next order meets it too, and has an answer to say it in
            self._answer(order, "")
        for set_up_key, pass_key, _ in order["steps"]:
            self._passes.compile(self._texts[set_up_key])
            self._passes.compile(self._texts[pass_key])

    def _answer(self, order: Order, context_json: str) -> Answer:
        """Run the passes and the template on one context. An empty one gets the facts instead."""
        try:
            template, facts = self._compile(order["key"])
        except TemplateSyntaxError as error:
            return {"syntax": [error.lineno, error.message]}
        except (RecursionError, SyntaxError):
            return {"syntax": [1, "it is nested too deeply to compile"]}
        if not context_json:
            return facts

        contexts = self._memory.contexts
        if context_json not in contexts:
            contexts[context_json] = json.loads(context_json)
        context = contexts[context_json]
        try:
            for set_up_key, pass_key, arguments in order["steps"]:
                context = self._after_pass(context, set_up_key, pass_key, arguments)
            return self._render_once(template, context, order)
        except MemoryError:
            raise
        except Exception as error:  # a pass has met a request that is malformed
            return {"error": str(error)[:_ERROR_CHARS]}
        finally:
            if len(context_json) > _LONGEST_REMEMBERED_CHARS or self._memory.is_full:
                self._memory = _Memory()

    def _compile(self, key: str) -> Compiled:
        if key not in self._compiled:
            self._compiled[key] = compile_template(self._environment, self._texts[key])
        return self._compiled[key]

    def _after_pass(
        self, context: Variables, set_up_key: str, pass_key: str, arguments: Sequence[str]
    ) -> Variables:
        """Return the context as a pass leaves it, which is the same object if nothing changes."""
        memory = self._memory
        result_key = id(context), pass_key, *arguments
        if result_key in memory.after_pass:
            return memory.after_pass[result_key]

        # A pass that changes or raises anything spoils its set-up, so that is put back afterwards.
        variables = memory.set_ups.pop((id(context), set_up_key), None)
        if variables is None:
            variables = self._passes.set_up(self._texts[set_up_key], context)
        changes = self._passes.changes(self._texts[pass_key], arguments, variables)
        result = context
        if not changes:
            memory.set_ups[id(context), set_up_key] = variables
        elif context | changes != context:
            changed = context | changes
            result = memory.contexts.setdefault(json.dumps(changed), changed)
        memory.after_pass[result_key] = result
        return result

    def _render_once(self, template: Template, context: Variables, order: Order) -> Answer:
        """Render, unless that has been done. An engine's builds share what they agree on."""
        engine, environment = ENGINES[order["engine"]], self._environment
        rendering = id(context), order["key"], order["now"], order["watch"]
        for_every_build, for_this_build = (rendering, engine.name), (rendering, engine.build)
        answers = self._memory.answers
        answer = answers.get(for_every_build) or answers.get(for_this_build)
        if answer is None:
            environment.switch_to(engine)
            environment.start_rendering(datetime.fromisoformat(order["now"]), watch=order["watch"])
            answer = self._render(template, context)
            answers[for_this_build if environment.builds_differ else for_every_build] = answer
        return answer

    def _render(self, template: Template, context: Variables) -> Answer:
        """Return the prompt or the error, and what the environment has noted on the way."""
        environment = self._environment
        if environment.as_llama_cpp:  # in which a template can change what it is given
            context = _deep_copy(context)
        answer: Answer
        try:
            variables = template.new_context(environment.globals | context, shared=True)
            answer = {"text": "".join(template.root_render_func(variables))}
        except MemoryError:
            raise
        except Exception as error:  # a template can cause any of Python's errors
            innermost_first = reversed(list(traceback.walk_tb(error.__traceback__)))
            answer = {
                "error": str(error)[:_ERROR_CHARS] or type(error).__name__,
                "line": line_in_template(innermost_first),
            }
        if environment.watched is not None:
            answer["content_use"] = _content_use(context, environment.watched)
        if environment.met:
            answer["met"] = [
                (packed(construct), line) for construct, line in environment.met.items()
            ]
        return answer


def _content_use(context: Variables, watched: set[tuple[int, object]]) -> dict[str, bool]:
    """Return the fields of `sandbox.ContentUse`, given all that a rendering has looked at."""
    first_message = next(iter(context.get("messages") or ()), None)
    content = first_message.get("content") if isinstance(first_message, dict) else None
    return {
        "reads_content": (id(first_message), "content") in watched,
        "as_a_list": (id(content), ValueUse.AS_A_LIST) in watched,
        "as_a_string": (id(content), ValueUse.AS_A_STRING) in watched,
    }


def _deep_copy(value: Any) -> Any:
    """Copy a value that came from JSON, several times as fast as `copy.deepcopy` does."""
    if type(value) is dict:
        return {key: _deep_copy(item) for key, item in value.items()}
    if type(value) is list:
        return list(map(_deep_copy, value))
    return value
