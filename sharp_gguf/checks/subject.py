"""The template under test, ready to render any conversation."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import cache
from typing import Any, Self

from sharp_gguf.jinja.baking import unbake
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.jinja.dialect import Dialect, dialect_of
from sharp_gguf.jinja.mends import Mend
from sharp_gguf.jinja.overlay import vendors_text
from sharp_gguf.jinja.portable import for_llama_cpp
from sharp_gguf.jinja.sandbox import SOME_DAY, Outcome, Shelf
from sharp_gguf.lazy import lazy
from sharp_gguf.runtimes import llama_requests
from sharp_gguf.runtimes.renderers import LLAMA_CPP, AsSent, LikeLlamaCpp, Renderer, Runtime
from sharp_gguf.targets.base import DEFAULT, TOOL_USE, Target
from sharp_gguf.targets.vocabulary import Vocabulary

_SPECIAL_TOKEN = re.compile(r"\b(?:unk|sep|pad|cls|mask)_token\b")


class Subject:
    """Any of its methods raises `TemplateError` if the template runs away."""

    def __init__(
        self,
        shelf: Shelf,
        text: str,
        vocabulary: Vocabulary | None = None,
        *,
        for_tools: str | None = None,
        kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        """`for_tools` serves the requests with tools. `kwargs` go into every request."""
        self.program, self.tool_program = shelf.program(text), shelf.program(for_tools or text)
        self.vocabulary = vocabulary = vocabulary or Vocabulary()
        # A model that has no BOS token prints none. A lone template gets tokens that stand in.
        tokens = {"bos_token": "", "eos_token": ""}
        if not vocabulary.tokens:
            names = {*tokens, *_SPECIAL_TOKEN.findall(text)}
            tokens = {name: f"<|{name.removesuffix('_token')}|>" for name in sorted(names)}
        self.supplied = {**tokens, **vocabulary.variables, **(kwargs or {})}
        self.renderer: Renderer = AsSent(self.program, self.tool_program, self.supplied)
        self.as_sent = self
        """The same template in transformers, and without the mends of a trial."""
        self._shelf, self._kwargs = shelf, kwargs
        self.problems: dict[int, str | None] = {}
        """What `marks` has found wrong with each chat, by the chat's id."""
        self._outcomes: dict[int, tuple[Chat, Outcome]] = {}

    @classmethod
    def of(cls, target: Target, shelf: Shelf) -> Self:
        text, for_tools = (target.text(name) or "" for name in (DEFAULT, TOOL_USE))
        return cls(shelf, text, target.vocabulary(), for_tools=for_tools)

    def vendors(self, *, with_baked: bool = False) -> "Subject":
        """The same model without what we put before its templates."""
        text, for_tools = (vendors_text(one.text) for one in (self.program, self.tool_program))
        if (text, for_tools) == (self.program.text, self.tool_program.text):
            return self.as_sent
        kwargs = unbake(self.program.text)[0].without("terse").values if with_baked else None
        return Subject(self._shelf, text, self.vocabulary, for_tools=for_tools, kwargs=kwargs)

    def respelt(self) -> "Subject":
        """As it stands beneath an overlay."""
        texts = [self.program.text, self.tool_program.text]
        new = list(map(cache(for_llama_cpp), texts))
        return self if new == texts else self.with_texts(*new)

    def through(self, renderer: Renderer) -> "Subject":
        other = copy(self)
        other.renderer, other.dialect = renderer, self.dialect
        other._outcomes, other.problems = {}, {}
        if renderer.runtime == LLAMA_CPP and self.dialect:  # it sees to both of these itself
            other.dialect = replace(self.dialect, parts_only=False, tools=None)
        return other

    @contextmanager
    def served_by(self, program: str) -> Iterator["Subject"]:
        """In a real `llama-server`, for as long as the context lasts."""
        from sharp_gguf.runtimes.llama_stub import serving

        with serving(program, self.program.text, self.tool_program.text, self.supplied) as real:
            yield self.through(real)

    def with_texts(self, text: str, for_tools: str) -> "Subject":
        return Subject(self._shelf, text, self.vocabulary, for_tools=for_tools, kwargs=self._kwargs)

    def with_vocabulary(self, vocabulary: Vocabulary) -> "Subject":
        text, for_tools = self.program.text, self.tool_program.text
        return Subject(self._shelf, text, vocabulary, for_tools=for_tools, kwargs=self._kwargs)

    def in_runtime(self, runtime: Runtime) -> "Subject":
        return self.as_sent._in_llama_cpp if runtime == LLAMA_CPP else self.as_sent

    def mended(self, mends: Collection[Mend]) -> "Subject":
        """As it would be under an overlay with these mends. Nothing is compiled twice for it."""
        assert isinstance(self.renderer, AsSent)
        if not mends:
            return self
        other = self.through(replace(self.renderer, mends=frozenset(mends)))
        if other.dialect and any(one.name == "wrap" for one in mends):
            other.dialect = replace(other.dialect, parts_only=False)
        return other

    @property
    def runtime(self) -> Runtime:
        return self.renderer.runtime

    def can_meet(self, chat: Chat) -> bool:
        """Whether the runtime ever hands such a conversation to a template."""
        return self.runtime != LLAMA_CPP or llama_requests.reaches_the_template(chat)

    @lazy
    def _in_llama_cpp(self) -> "Subject":
        assert isinstance(self.renderer, AsSent)
        return self.through(LikeLlamaCpp.of(self.renderer))

    @lazy
    def dialect(self) -> Dialect | None:
        """None if nothing puts a user's message in the prompt."""
        return dialect_of(self.program, self.supplied)

    def fit(self, chat: Chat) -> Chat:
        return (self.dialect or Dialect()).fit(chat)

    def render(self, chat: Chat, now: str = SOME_DAY) -> Outcome:
        """`chat` as it stands. Most rules `fit` it first."""
        return self.renderer.render(chat, now)

    def prompt(self, chat: Chat) -> str:
        """The prompt for the fitted `chat`, or an empty string if the template raises."""
        return self.outcome(chat).text or ""

    def expect(self, chats: Iterable[Chat]) -> None:
        """Their outcomes will be asked for, and are quicker to get together."""
        new = [one for one in chats if id(one) not in self._outcomes]
        for one, outcome in zip(new, self.renderer.render_all(map(self.fit, new)), strict=True):
            self._outcomes[id(one)] = one, outcome

    def outcome(self, chat: Chat) -> Outcome:
        """For the fitted `chat`. The rules ask for the same few again and again."""
        if id(chat) not in self._outcomes:
            self._outcomes[id(chat)] = chat, self.render(self.fit(chat))
        return self._outcomes[id(chat)][1]
