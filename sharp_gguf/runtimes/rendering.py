"""The one path from a request to a prompt, in any runtime."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Protocol

from sharp_gguf.jinja.chats import Chat
from sharp_gguf.jinja.constructs import Engine
from sharp_gguf.jinja.sandbox import SOME_DAY, Outcome, Program
from sharp_gguf.lazy import lazy
from sharp_gguf.overlay.mends import Mend
from sharp_gguf.overlay.passes import steps_for
from sharp_gguf.runtimes.openai_requests import Request
from sharp_gguf.runtimes.request_faults import RequestFault
from sharp_gguf.runtimes.runtime import LoadedTemplate, Runtime, StartUp, StartUpFault, Traits


class Renderer(Protocol):
    """An imitation of a runtime, or its real program."""

    @property
    def runtime(self) -> Runtime: ...

    @property
    def start_up_error(self) -> str | None:
        """Why the runtime does not start with the template. It is then every request's error."""

    def render_all(self, chats: Iterable[Chat], now: str = SOME_DAY) -> Iterable[Outcome]: ...

    def request_faults(self, request: Request) -> list[RequestFault]:
        """Return what the runtime has against a body, before the template sees it."""

    def receive(self, request: Request) -> Chat:
        """Return the conversation that the runtime makes of a request's body."""


@dataclass(frozen=True)
class SharedWork:
    """What the imitations of one template work out once, whatever their mends."""

    studies: dict[tuple[Runtime, Program, frozenset[Mend]], StartUp] = field(default_factory=dict)
    contexts: dict[tuple[Runtime, Traits, str, str], str] = field(default_factory=dict)
    """The template's variables as JSON. The two strings are the conversation's key and the time."""


@dataclass(frozen=True)
class Imitation:
    """A renderer that does to each request what a runtime would, without that runtime."""

    runtime: Runtime
    program: Program
    tool_program: Program
    supplied: Mapping[str, Any]
    """The model's special tokens, and the kwargs for every request."""
    mends: frozenset[Mend] = frozenset()
    """They run before the template, as they would in an overlay."""
    tokens: frozenset[str] = frozenset()
    """The model's vocabulary, if it is known."""
    shared: SharedWork = field(default_factory=SharedWork)

    def render_all(self, chats: Iterable[Chat], now: str = SOME_DAY) -> Iterator[Outcome]:
        for program, run in groupby(chats, self._program_for):
            sent = list(run)
            refusals = [self._refusal(chat) for chat in sent]
            taken = [chat for chat, refusal in zip(sent, refusals, strict=True) if not refusal]
            outcomes = self._through(program, taken, self._study(program).traits, now)
            for refusal in refusals:
                yield refusal or next(outcomes)

    def request_faults(self, request: Request) -> list[RequestFault]:
        traits = self._study(self._program_for(request.chat)).traits
        return list(self.runtime.request_faults(request, traits))

    def receive(self, request: Request) -> Chat:
        """Return the conversation that the runtime makes of a request's body."""
        return self.runtime.receive(request)

    @lazy
    def start_up_error(self) -> str | None:
        """Why the runtime does not start with the template, if it does not."""
        if self._obstacle is None:
            return None
        return f"{self.runtime.program} does not start, as {self._obstacle.cause}"

    @lazy
    def _obstacle(self) -> StartUpFault | None:
        return self._study(self.program).obstacle or self._study(self.tool_program).obstacle

    def _refusal(self, chat: Chat) -> Outcome | None:
        refusal = self.runtime.refusal(chat)
        if refusal:
            return Outcome(None, refusal)
        if self._obstacle is None:
            return None
        is_in_this_text = self._study(self._program_for(chat)).obstacle == self._obstacle
        line = self._obstacle.line if is_in_this_text else None
        return Outcome(None, self.start_up_error, line)

    def _program_for(self, chat: Chat) -> Program:
        return self.tool_program if chat.tools else self.program

    @lazy
    def _noticed(self) -> frozenset[Mend]:
        """The other mends change no study's result, so one study serves many sets of them."""
        return frozenset(mend for mend in self.mends if mend.at_start_up)

    def _study(self, program: Program) -> StartUp:
        def tried(context: Mapping[str, Any], engine: Engine) -> Outcome:
            steps = steps_for(self._noticed)
            return program.render(context, steps=steps, engine=engine, watch=True)

        def served(chat: Chat, traits: Traits) -> Outcome:
            return next(self._through(self.program, [chat], traits, SOME_DAY))

        key = self.runtime, program, self._noticed
        if key not in self.shared.studies:
            self.shared.studies[key] = self.runtime.study(LoadedTemplate(program, tried, served))
        return self.shared.studies[key]

    def _context(self, program: Program, chat: Chat, traits: Traits, now: str) -> str:
        runtime = self.runtime
        key = runtime, traits, chat.key, now
        if key not in self.shared.contexts:
            defaults = runtime.defaults(self.tokens or program.markers)
            supplied = {name: defaults[name] for name in defaults.keys() & program.reads}
            supplied |= runtime.given(self.supplied)
            variables = runtime.variables(runtime.hand_over(chat, traits), supplied, now)
            self.shared.contexts[key] = program.spelt(variables)
        return self.shared.contexts[key]

    def _through(
        self, program: Program, chats: Sequence[Chat], traits: Traits, now: str
    ) -> Iterator[Outcome]:
        runtime = self.runtime
        contexts = [self._context(program, chat, traits, now) for chat in chats]
        outcomes = program.render_all(contexts, now, steps_for(self.mends), runtime.engine)
        for chat, outcome in zip(chats, outcomes, strict=True):
            text = outcome.text and runtime.finish(outcome.text, chat, traits)
            yield outcome if text == outcome.text else Outcome(text, None)


def prompt_for(renderer: Renderer, chat: Chat, now: str = SOME_DAY) -> Outcome:
    """The prompt for a conversation that the runtime has received."""
    return renderer.runtime.prompt(
        lambda asked: next(iter(renderer.render_all([asked], now))), chat
    )
