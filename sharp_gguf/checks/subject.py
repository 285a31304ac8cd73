"""The template under test, ready to render any conversation."""

import re
from collections.abc import Mapping
from typing import Any, Self

from sharp_gguf.jinja.chats import Chat
from sharp_gguf.jinja.dialect import Dialect, dialect_of
from sharp_gguf.jinja.overlay import vendors_text
from sharp_gguf.jinja.sandbox import SOME_DAY, Outcome, Shelf
from sharp_gguf.lazy import lazy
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

    @classmethod
    def of(cls, target: Target, shelf: Shelf) -> Self:
        text, for_tools = (target.text(name) or "" for name in (DEFAULT, TOOL_USE))
        shelf.program(text)  # a syntax error is worth knowing before a vocabulary is read
        return cls(shelf, text, target.vocabulary(), for_tools=for_tools)

    def vendors(self, shelf: Shelf) -> "Subject":
        """The same model without what we put before its templates."""
        text, for_tools = (vendors_text(one.text) for one in (self.program, self.tool_program))
        return Subject(shelf, text, self.vocabulary, for_tools=for_tools)

    @lazy
    def dialect(self) -> Dialect | None:
        """None if nothing puts a user's message in the prompt."""
        return dialect_of(self.program, self.supplied)

    def fit(self, chat: Chat) -> Chat:
        return (self.dialect or Dialect()).fit(chat)

    def render(self, chat: Chat, now: str = SOME_DAY) -> Outcome:
        """`chat` as it stands. Most rules `fit` it first."""
        program = self.tool_program if chat.tools else self.program
        return program.render(chat.context(**self.supplied), now)

    def prompt(self, chat: Chat) -> str:
        """The prompt for the fitted `chat`, or an empty string if the template raises."""
        return self.render(self.fit(chat)).text or ""
