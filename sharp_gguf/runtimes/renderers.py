"""From a conversation to a prompt, in each runtime."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache
from itertools import groupby
from typing import Any, ClassVar, Literal, Protocol

from sharp_gguf.errors import UsageError
from sharp_gguf.jinja.chats import (
    WEATHER_TOOL,
    Chat,
    assistant,
    call,
    chat,
    result,
    say,
    text_part,
    user,
)
from sharp_gguf.jinja.constructs import UNREAD_BY_LLAMA_CPP
from sharp_gguf.jinja.mends import Mend
from sharp_gguf.jinja.prelude import steps_for
from sharp_gguf.jinja.sandbox import SOME_DAY, Outcome, Program, Step
from sharp_gguf.lazy import lazy
from sharp_gguf.runtimes import llama_requests

Runtime = Literal["llama.cpp", "transformers"]
LLAMA_CPP: Runtime = "llama.cpp"
TRANSFORMERS: Runtime = "transformers"
"""It stands for every host that passes messages on unchanged."""
RUNTIMES = (LLAMA_CPP, TRANSFORMERS)


def runtime_named(name: str | None, has_program: bool = False) -> Runtime | None:
    """A `llama-server` program implies its runtime."""
    found = next((one for one in RUNTIMES if one == name), None)
    if name is not None and found is None:
        raise UsageError(f"no runtime `{name}`; there are: {', '.join(RUNTIMES)}")
    if has_program and found == TRANSFORMERS:
        raise UsageError("--llama-server judges for llama.cpp, and --runtime names another")
    return LLAMA_CPP if has_program else found


class Renderer(Protocol):
    runtime: ClassVar[Runtime]

    def render(self, chat: Chat, now: str = SOME_DAY) -> Outcome: ...

    def render_all(self, chats: Iterable[Chat]) -> Iterable[Outcome]:
        """The same as one by one, but quicker."""


@dataclass(frozen=True)
class AsSent:
    """Jinja2 as transformers sets it up, given the messages as they came."""

    program: Program
    tool_program: Program
    supplied: Mapping[str, Any]
    mends: Collection[Mend] = ()
    runtime: ClassVar[Runtime] = TRANSFORMERS

    def render(self, chat: Chat, now: str = SOME_DAY) -> Outcome:
        return next(self.render_all([chat], now))

    def render_all(self, chats: Iterable[Chat], now: str = SOME_DAY) -> Iterator[Outcome]:
        runs = groupby(chats, lambda one: self.tool_program if one.tools else self.program)
        for program, own in runs:
            yield from self._through(program, list(own), now)

    def _through(self, program: Program, chats: list[Chat], now: str) -> Iterable[Outcome]:
        contexts = [one.context(**self.supplied) for one in chats]
        return program.render_all(contexts, now, self._steps)

    @lazy
    def _steps(self) -> Sequence[Step]:
        return steps_for(self.mends)


@dataclass(frozen=True)
class LikeLlamaCpp(AsSent):
    """What `llama-server` does to a request, and what its engine then does, without it."""

    runtime: ClassVar[Runtime] = LLAMA_CPP

    @classmethod
    def of(cls, plain: AsSent) -> "LikeLlamaCpp":
        supplied = {
            key: value
            for key, value in plain.supplied.items()
            if key in llama_requests.SPECIAL_TOKENS or not key.endswith("_token")
        }
        return cls(plain.program, plain.tool_program, supplied)

    def _through(self, program: Program, chats: list[Chat], now: str) -> Iterable[Outcome]:
        unread = next(filter(program.constructs.get, UNREAD_BY_LLAMA_CPP), None)
        cannot_start = unread and f"llama-server does not start with a template that uses {unread}"
        refusals = [llama_requests.refusal(one) or cannot_start for one in chats]
        taken = (one for one, refusal in zip(chats, refusals, strict=True) if not refusal)
        contexts = [self._context(program, one, now) for one in taken]
        rendered = program.render_all(contexts, now, self._steps, as_llama_cpp=True)
        outcomes = (
            llama_requests.finished(one, program.text) if its["add_generation_prompt"] else one
            for one, its in zip(rendered, contexts, strict=True)
        )
        return [Outcome(None, refusal) if refusal else next(outcomes) for refusal in refusals]

    def _context(self, program: Program, chat: Chat, now: str) -> dict[str, Any]:
        seen = llama_requests.as_handed_over(chat, program.text, self._lacks[program])
        dates = llama_requests.dates(datetime.fromisoformat(now))
        context = seen.context(**{"enable_thinking": True, **dates, **self.supplied})
        return {key: value for key, value in context.items() if value is not None}

    @lazy
    def _lacks(self) -> dict[Program, frozenset[str]]:
        mends = frozenset(one for one in self.mends if one.in_trials)
        return {program: _lacking(program, mends) for program in (self.program, self.tool_program)}


@lru_cache(maxsize=8)
def _lacking(program: Program, mends: frozenset[Mend]) -> frozenset[str]:
    """The capabilities that llama.cpp does not find, when it tries a template without tokens."""

    def tried(one: Chat, as_llama_cpp: bool = True, tools: Sequence[None] = ()) -> Outcome:
        context = one.context(bos_token="", eos_token="", tools=one.tools or list(tools))
        return program.render(
            context, steps=steps_for(mends), as_llama_cpp=as_llama_cpp, watch=True
        )

    made = assistant("", call("weather", {"city": "Argument-one"}))
    loop = chat(user(), made, result("4"), assistant("Cold."), user(), tools=[WEATHER_TOOL])
    system = tried(chat(say("system", "Instruction-one"), user()))
    found = {
        # This trial has a null for its one tool, at which some templates raise.
        "supports_string_content": tried(chat(user()), tools=[None]).text is not None,
        "supports_typed_content": tried(chat(user())).text is None
        and tried(chat(user([text_part("Hi")]))).text is not None,
        "supports_system_role": "content" in system.read or "Instruction-one" in str(system),
        "supports_object_arguments": "Argument-one" in str(tried(loop))
        and "concatenate" not in (tried(loop, as_llama_cpp=False).error or ""),
    }
    return frozenset(name for name, has in found.items() if not has)


def as_served(renderer: Renderer, chat: Chat, now: str = SOME_DAY) -> Outcome:
    """llama.cpp takes a last message of the assistant's as the start of the reply."""
    if renderer.runtime != LLAMA_CPP or [one["role"] for one in chat.messages[-1:]] != [
        "assistant"
    ]:
        return renderer.render(chat, now)
    *earlier, last = llama_requests.as_llama_cpp_sees(chat).messages
    if earlier and earlier[-1]["role"] == "assistant":
        return Outcome(None, "llama-server refuses two assistant's messages at the end")
    outcome = renderer.render(replace(chat, messages=chat.messages[:-1]), now)
    return outcome if outcome.text is None else Outcome(f"{outcome.text}{last['content']}", None)
