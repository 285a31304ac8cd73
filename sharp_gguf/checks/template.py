"""The template under test, ready to render any conversation."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from typing import Any, Self

from sharp_gguf.jinja.baking import unbake
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.jinja.mends import WRAP, Mend
from sharp_gguf.jinja.overlay import vendors_text
from sharp_gguf.jinja.portable import for_llama_cpp
from sharp_gguf.jinja.requirements import InputRequirements, requirements_of
from sharp_gguf.jinja.sandbox import SOME_DAY, Outcome, TemplateCache
from sharp_gguf.lazy import lazy
from sharp_gguf.runtimes.known import RUNTIMES
from sharp_gguf.runtimes.rendering import Imitation, Renderer
from sharp_gguf.runtimes.runtime import AS_SENT, Runtime
from sharp_gguf.targets.base import DEFAULT, TOOL_USE, Target
from sharp_gguf.targets.vocabulary import Vocabulary

_SPECIAL_TOKEN = re.compile(r"\b(?:unk|sep|pad|cls|mask)_token\b")


class TemplateUnderTest:
    """Any of its methods raises `TemplateError` if the template runs away."""

    def __init__(
        self,
        cache: TemplateCache,
        text: str,
        vocabulary: Vocabulary | None = None,
        *,
        for_tools: str | None = None,
        kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        """`for_tools` serves the requests with tools. `kwargs` go into every request."""
        self.program, self.tool_program = cache.program(text), cache.program(for_tools or text)
        self.vocabulary = vocabulary = vocabulary or Vocabulary()
        # A model that has no BOS token prints none. A lone template gets tokens that stand in.
        tokens = {"bos_token": "", "eos_token": ""}
        if not vocabulary.tokens:
            names = {*tokens, *_SPECIAL_TOKEN.findall(text)}
            tokens = {name: f"<|{name.removesuffix('_token')}|>" for name in sorted(names)}
        self.supplied = {**tokens, **vocabulary.variables, **(kwargs or {})}
        self.renderer: Renderer = Imitation(AS_SENT, self.program, self.tool_program, self.supplied)
        self.as_sent = self
        """The same template with each request as it came, and without the mends of a trial."""
        self._cache, self._kwargs = cache, kwargs
        self.problems: dict[tuple[str, str], str | None] = {}
        """What `marks` has found wrong, by conversation and prompt. All runtimes share it."""
        self._outcomes: dict[str, Outcome] = {}
        self._variants: dict[tuple[Runtime, frozenset[Mend]], TemplateUnderTest] = {}

    @classmethod
    def of(cls, target: Target, cache: TemplateCache) -> Self:
        text, for_tools = (target.text(name) or "" for name in (DEFAULT, TOOL_USE))
        return cls(cache, text, target.vocabulary(), for_tools=for_tools)

    def vendors(self, *, with_baked: bool = False) -> "TemplateUnderTest":
        """The same model without what we put before its templates."""
        text, for_tools = (
            vendors_text(program.text) for program in (self.program, self.tool_program)
        )
        if (text, for_tools) == (self.program.text, self.tool_program.text):
            return self.as_sent
        kwargs = unbake(self.program.text)[0].without("terse").values if with_baked else None
        return TemplateUnderTest(
            self._cache, text, self.vocabulary, for_tools=for_tools, kwargs=kwargs
        )

    def respelt(self) -> "TemplateUnderTest":
        """As it stands beneath an overlay."""
        texts = [self.program.text, self.tool_program.text]
        new = list(map(for_llama_cpp, texts))
        return self if new == texts else self.with_texts(*new)

    def through(self, renderer: Renderer) -> "TemplateUnderTest":
        other = copy(self.as_sent)
        other.renderer, other._outcomes = renderer, {}
        needs = other.requirements = self.as_sent.requirements or requirements_of(
            self.program, self.supplied, renderer.runtime.engine
        )
        if renderer.runtime.fits_content and needs:
            other.requirements = replace(needs, parts_only=False, tools=None)
        return other

    @contextmanager
    def served_by(self, program: str) -> Iterator["TemplateUnderTest"]:
        """In a real `llama-server`, for as long as the context lasts."""
        from sharp_gguf.runtimes.llama_stub import serving

        with serving(program, self.program.text, self.tool_program.text, self.supplied) as real:
            yield self.through(real)

    def with_texts(self, text: str, for_tools: str) -> "TemplateUnderTest":
        return TemplateUnderTest(
            self._cache, text, self.vocabulary, for_tools=for_tools, kwargs=self._kwargs
        )

    def with_vocabulary(self, vocabulary: Vocabulary) -> "TemplateUnderTest":
        text, for_tools = self.program.text, self.tool_program.text
        return TemplateUnderTest(
            self._cache, text, vocabulary, for_tools=for_tools, kwargs=self._kwargs
        )

    def in_runtime(self, runtime: Runtime, mends: Collection[Mend] = ()) -> "TemplateUnderTest":
        """With `mends`, as it would be under an overlay. Nothing is compiled twice for that."""
        if (key := (runtime, frozenset(mends))) not in self._variants:
            programs = self.program, self.tool_program
            other = self.through(
                Imitation(runtime, *programs, self.supplied, key[1], self.vocabulary.tokens)
            )
            if other.requirements and WRAP in mends:
                other.requirements = replace(other.requirements, parts_only=False)
            self._variants[key] = other
        return self._variants[key]

    @property
    def runtime(self) -> Runtime:
        return self.renderer.runtime

    @lazy
    def requirements(self) -> InputRequirements | None:
        """None if nothing puts a user's message in the prompt."""
        return requirements_of(self.program, self.supplied)

    @lazy
    def runs_anywhere(self) -> bool:
        """llama.cpp's engine runs some templates that Jinja2's sandbox forbids."""
        return any(self.in_runtime(runtime).requirements for runtime in RUNTIMES)

    def fit(self, chat: Chat) -> Chat:
        return (self.requirements or InputRequirements()).fit(chat)

    def render(self, chat: Chat, now: str = SOME_DAY) -> Outcome:
        """`chat` as it stands. Most rules `fit` it first."""
        return next(iter(self.renderer.render_all([chat], now)))

    def prompt(self, chat: Chat) -> str:
        """The prompt for the fitted `chat`, or an empty string if the template raises."""
        return self.outcome(chat).text or ""

    def expect(self, chats: Iterable[Chat]) -> None:
        """Their outcomes will be asked for, and are quicker to get together."""
        if new := {chat.key: chat for chat in chats if chat.key not in self._outcomes}:
            outcomes = self.renderer.render_all(map(self.fit, new.values()))
            self._outcomes.update(zip(new, outcomes, strict=True))

    def outcome(self, chat: Chat) -> Outcome:
        """For the fitted `chat`. The rules ask for the same few again and again."""
        if chat.key not in self._outcomes:
            self.expect([chat])
        return self._outcomes[chat.key]
