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
    """One template in an imitation of a runtime, or in its real program."""

    @property
    def runtime(self) -> Runtime:
        """The runtime that is imitated or run."""

    @property
    def start_up_error(self) -> str | None:
        """Why the runtime does not start with the template. It is then every request's error."""

    def render_all(self, chats: Iterable[Chat], now: str = SOME_DAY) -> Iterable[Outcome]:
        """Give the prompt or the error for each conversation. `now` is a time in ISO format."""

    def request_faults(self, request: Request) -> list[RequestFault]:
        """Return what the runtime refuses or drops in a body, before the template sees it."""

    def receive(self, request: Request) -> Chat:
        """Return the conversation that the runtime makes of a request's body."""


@dataclass(frozen=True)
class SharedWork:
    """The results that all imitations of one template share, whatever their mends."""

    start_ups: dict[tuple[Runtime, Program, frozenset[Mend]], StartUp] = field(default_factory=dict)
    contexts: dict[tuple[Runtime, Traits, str, str], str] = field(default_factory=dict)
    """These are a template's variables as JSON. The strings in a key are a chat's key and time."""


@dataclass(frozen=True)
class Imitation:
    """A renderer that does to each request what a runtime would, without that runtime."""

    runtime: Runtime
    program: Program
    tool_program: Program
    """This renders the requests that have tools. For most models it is `program` again."""
    supplied: Mapping[str, Any]
    """These are the model's special tokens, and the kwargs for every request."""
    mends: frozenset[Mend] = frozenset()
    """They run before the template, as they would in an overlay."""
    tokens: frozenset[str] = frozenset()
    """This is the model's vocabulary, if that is known."""
    shared: SharedWork = field(default_factory=SharedWork)

    def render_all(self, chats: Iterable[Chat], now: str = SOME_DAY) -> Iterator[Outcome]:
        """Yield each conversation's prompt or error. Neighbours go to the sandbox as one batch."""
        for program, neighbours in groupby(chats, self._program_for):
            batch = list(neighbours)
            refusals = [self._refusal(chat) for chat in batch]
            accepted = [chat for chat, refusal in zip(batch, refusals, strict=True) if not refusal]
            outcomes = self._render_batch(program, accepted, self._start_up(program).traits, now)
            for refusal in refusals:
                yield refusal or next(outcomes)

    def request_faults(self, request: Request) -> list[RequestFault]:
        """Return what the runtime refuses or drops in a body, before the template sees it."""
        traits = self._start_up(self._program_for(request.chat)).traits
        return list(self.runtime.request_faults(request, traits))

    def receive(self, request: Request) -> Chat:
        """Return the conversation that the runtime makes of a request's body."""
        return self.runtime.receive(request)

    @lazy
    def start_up_error(self) -> str | None:
        """Say why the runtime does not start with the template, or give None if it does."""
        if self._start_up_fault is None:
            return None
        return f"{self.runtime.program} does not start, as {self._start_up_fault.cause}"

    @lazy
    def _start_up_fault(self) -> StartUpFault | None:
        """Return the first fault in either template, since the runtime loads both."""
        return self._start_up(self.program).fault or self._start_up(self.tool_program).fault

    def _refusal(self, chat: Chat) -> Outcome | None:
        """Return the error that a conversation gets before the template runs, if it gets one."""
        refusal = self.runtime.refusal(chat)
        if refusal:
            return Outcome(None, refusal)
        fault = self._start_up_fault
        if fault is None:
            return None
        is_in_this_template = self._start_up(self._program_for(chat)).fault == fault
        return Outcome(None, self.start_up_error, fault.line if is_in_this_template else None)

    def _program_for(self, chat: Chat) -> Program:
        return self.tool_program if chat.tools else self.program

    @lazy
    def _start_up_mends(self) -> frozenset[Mend]:
        """Return the mends that can change a start-up. All sets with the same ones share it."""
        return frozenset(mend for mend in self.mends if mend.at_start_up)

    def _start_up(self, program: Program) -> StartUp:
        """Return what the runtime concludes from a template, which is worked out only once."""

        def render_watched(context: Mapping[str, Any], engine: Engine) -> Outcome:
            steps = steps_for(self._start_up_mends)
            return program.render(context, steps=steps, engine=engine, watch=True)

        def render_request(chat: Chat, traits: Traits) -> Outcome:
            return next(self._render_batch(self.program, [chat], traits, SOME_DAY))

        key = (self.runtime, program, self._start_up_mends)
        if key not in self.shared.start_ups:
            template = LoadedTemplate(program, render_watched, render_request)
            self.shared.start_ups[key] = self.runtime.start_up(template)
        return self.shared.start_ups[key]

    def _context(self, program: Program, chat: Chat, traits: Traits, now: str) -> str:
        """Return the variables that the runtime gives a template for a conversation, as JSON."""
        runtime = self.runtime
        key = (runtime, traits, chat.key, now)
        if key not in self.shared.contexts:
            defaults = runtime.defaults(self.tokens or program.markers, traits)
            supplied = {name: defaults[name] for name in defaults.keys() & program.reads}
            supplied |= runtime.passed_on(self.supplied)
            variables = runtime.variables(runtime.hand_over(chat, traits), supplied, now)
            self.shared.contexts[key] = program.as_json(variables)
        return self.shared.contexts[key]

    def _render_batch(
        self, program: Program, chats: Sequence[Chat], traits: Traits, now: str
    ) -> Iterator[Outcome]:
        """Run the mends and the template on conversations that the runtime has accepted."""
        runtime = self.runtime
        contexts = [self._context(program, chat, traits, now) for chat in chats]
        outcomes = program.render_all(contexts, now, steps_for(self.mends), runtime.engine)
        for chat, outcome in zip(chats, outcomes, strict=True):
            prompt = outcome.text and runtime.finish(outcome.text, chat, traits)
            yield outcome if prompt == outcome.text else Outcome(prompt, None)


def prompt_for(renderer: Renderer, chat: Chat, now: str = SOME_DAY) -> Outcome:
    """Return the prompt that the model gets. Unlike `render_all`, this continues a last reply."""

    def render(conversation: Chat) -> Outcome:
        return next(iter(renderer.render_all([conversation], now)))

    return renderer.runtime.prompt(render, chat)
