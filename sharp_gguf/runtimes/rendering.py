"""The one path from a request to a prompt, in any runtime."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import Any, Protocol

from sharp_gguf.jinja.chats import Chat
from sharp_gguf.jinja.constructs import Engine
from sharp_gguf.jinja.mends import ARGUMENTS, Mend
from sharp_gguf.jinja.passes import steps_for
from sharp_gguf.jinja.sandbox import SOME_DAY, Outcome, Program
from sharp_gguf.runtimes.objections import Objection
from sharp_gguf.runtimes.openai_requests import Request
from sharp_gguf.runtimes.runtime import DOES_NOT_START, Runtime, Source


class Renderer(Protocol):
    """An imitation of a runtime, or its real program."""

    @property
    def runtime(self) -> Runtime: ...

    def render_all(self, chats: Iterable[Chat], now: str = SOME_DAY) -> Iterable[Outcome]: ...

    def objections(self, request: Request) -> list[Objection]: ...


@dataclass(frozen=True)
class Imitation:
    runtime: Runtime
    program: Program
    tool_program: Program
    supplied: Mapping[str, Any]
    """The model's special tokens, and the kwargs for every request."""
    mends: frozenset[Mend] = frozenset()
    """They run before the template, as they would in an overlay."""
    tokens: frozenset[str] = frozenset()
    """The model's vocabulary, if it is known."""

    def render_all(self, chats: Iterable[Chat], now: str = SOME_DAY) -> Iterator[Outcome]:
        runs = groupby(chats, lambda chat: self.tool_program if chat.tools else self.program)
        for program, run in runs:
            yield from self._through(program, list(run), now)

    def objections(self, request: Request) -> list[Objection]:
        program = self.tool_program if request.chat.tools else self.program
        return list(self.runtime.objections(request, self._traits(program)))

    def start_up_problem(self) -> str | None:
        found = (trait for trait in self._traits(self.tool_program) if DOES_NOT_START in trait)
        return min(found, default=None)

    def _traits(self, program: Program) -> frozenset[str]:
        """The other mends change no trial's result, so one study serves many sets of them."""
        noticed = frozenset(mend for mend in self.mends if mend.in_trials or mend == ARGUMENTS)
        return _studied(self.runtime, program, noticed)

    def _through(self, program: Program, chats: Sequence[Chat], now: str) -> Iterator[Outcome]:
        runtime = self.runtime
        unread = next(filter(program.constructs.get, runtime.engine.unreadable), None)
        cannot_start = (
            unread and f"{runtime.program} {DOES_NOT_START} with a template that uses {unread}"
        )
        refusals = [runtime.refusal(chat) or cannot_start for chat in chats]
        traits = self._traits(program)
        defaults = runtime.defaults(self.tokens or program.markers)
        supplied = {key: defaults[key] for key in defaults.keys() & program.reads}
        supplied |= runtime.given(self.supplied)
        contexts = [
            runtime.variables(runtime.hand_over(chat, traits), supplied, now)
            for chat, refusal in zip(chats, refusals, strict=True)
            if not refusal
        ]
        outcomes = iter(program.render_all(contexts, now, steps_for(self.mends), runtime.engine))
        for chat, refusal in zip(chats, refusals, strict=True):
            outcome = Outcome(None, refusal) if refusal else next(outcomes)
            if (
                outcome.text
                and (text := runtime.finish(outcome.text, chat, traits)) != outcome.text
            ):
                outcome = Outcome(text, None)
            yield outcome


@lru_cache(maxsize=64)
def _studied(runtime: Runtime, program: Program, mends: frozenset[Mend]) -> frozenset[str]:
    def tried(context: Mapping[str, Any], engine: Engine) -> Outcome:
        return program.render(context, steps=steps_for(mends), engine=engine, watch=True)

    return runtime.study(Source(program, tried))


def served(renderer: Renderer, chat: Chat, now: str = SOME_DAY) -> Outcome:
    """The prompt for a conversation that the runtime has received."""
    return renderer.runtime.prompt(
        lambda asked: next(iter(renderer.render_all([asked], now))), chat
    )
