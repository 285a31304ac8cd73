"""This module defines a model's chat template, and a trial of it in one runtime."""

import hashlib
import re
import threading
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Generic, TypeVar

from sharp_gguf.checks.findings import SourceError
from sharp_gguf.errors import TemplateError
from sharp_gguf.jinja.baking import unbake
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.jinja.parts import REASONING_FIELDS
from sharp_gguf.jinja.requirements import InputRequirements, requirements_of
from sharp_gguf.jinja.sandbox import (
    SOME_DAY,
    CompileError,
    Outcome,
    Program,
    compile_ahead,
    lines_of,
    source_line,
)
from sharp_gguf.lazy import lazy
from sharp_gguf.models.base import DEFAULT, TOOL_USE, Target
from sharp_gguf.models.vocabulary import Vocabulary
from sharp_gguf.overlay.mends import USUAL, WRAP, Mend
from sharp_gguf.overlay.passes import steps_for
from sharp_gguf.overlay.stored import vendors_text
from sharp_gguf.runtimes.known import RUNTIMES
from sharp_gguf.runtimes.rendering import Imitation, Renderer, SharedWork
from sharp_gguf.runtimes.runtime import OTHER_HOSTS, Runtime

_SPECIAL_TOKEN = re.compile(r"\b(?:unk|sep|pad|cls|mask)_token\b")
_USUAL_FIELDS = {"role", "content", "name", "id", "type", "tool_calls", "tool_call_id", "refusal"}
_USUAL_FIELDS |= {*REASONING_FIELDS, "reasoning_details"}
_NO_SWITCHES = {"raise_exception", "datetime", "strftime_now", "tojson", *Chat([]).context()}
_MOST_TEMPLATES = 16

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class TemplateCache:
    """A cache gives equal templates as one object, so that a run works on each only once."""

    def __init__(self) -> None:
        self._compiled = lru_cache(maxsize=2 * _MOST_TEMPLATES)(self._compile)
        self._templates: list[ChatTemplate] = []
        """The latest ones, with the newest first."""
        self._lock = threading.Lock()

    def of(self, target: Target) -> "ChatTemplate":
        """Return the template that a target holds, with its vocabulary."""
        text = target.text(DEFAULT) or ""
        if target.form == "gguf" and not self._templates:
            # The children compile while this process builds the passes and reads the vocabulary.
            compile_ahead(text, ())
            compile_ahead(text, steps_for(USUAL))
        return self.load(text, target.text(TOOL_USE), target.vocabulary())

    def load(
        self,
        text: str,
        for_tools: str | None = None,
        vocabulary: Vocabulary | None = None,
        kwargs: Mapping[str, Any] | None = None,
    ) -> "ChatTemplate":
        """Return the template with these parts. `TemplateError` says that one does not compile."""
        with self._lock:
            template = ChatTemplate(
                program=self._program(text),
                tool_program=self._program(for_tools or text),
                vocabulary=vocabulary or Vocabulary(),
                kwargs=dict(kwargs or {}),
                cache=self,
            )
            for known in self._templates:
                if _parts_of(known) == _parts_of(template):
                    return known
            self._templates = [template, *self._templates[:_MOST_TEMPLATES]]
        return template

    def _program(self, text: str) -> Program:
        """Return the compiled text, or raise its error, compiling it only the first time."""
        compiled = self._compiled(text)
        if isinstance(compiled, Program):
            return compiled
        # The error is a new one each time, since whoever catches one adds its model's path.
        if isinstance(compiled, CompileError):
            raise CompileError(text, compiled.line, compiled.message)
        raise TemplateError(compiled.cause)

    @staticmethod
    def _compile(text: str) -> Program | TemplateError:
        """Compile a text, and return its error in place of raising it, so that that is cached."""
        try:
            return Program(text)
        except TemplateError as error:
            return error


def _parts_of(template: "ChatTemplate") -> tuple[object, ...]:
    """Return all on which a template's prompts depend."""
    return template.program, template.tool_program, template.vocabulary, template.kwargs


def located(message: str, text: str, line: int | None, name: str = DEFAULT) -> SourceError:
    """Place an error in the vendor's template, given its line in `text`, which may hold our own.

    What we add stands above the vendor's text, and a respelling keeps every line in its place.
    """
    vendors, added_lines = _vendors_part(text)
    if line is None or line <= added_lines:
        return SourceError(message, template=name)
    return SourceError(message, line - added_lines, source_line(vendors, line - added_lines), name)


def vendors_sha256(text: str) -> str:
    """Return the hash of the vendor's template in `text`, by which a bug report can name it."""
    return hashlib.sha256(vendors_text(text).encode(errors="replace")).hexdigest()


@lru_cache(maxsize=_MOST_TEMPLATES)
def _vendors_part(text: str) -> tuple[str, int]:
    """Return the vendor's template in `text`, and the number of our lines above it."""
    vendors = vendors_text(text)
    return vendors, len(lines_of(text)) - len(lines_of(vendors))


@dataclass(frozen=True, eq=False)
class ChatTemplate:
    """A model's compiled template, with all else that its prompts depend on."""

    program: Program
    tool_program: Program
    """The program for requests with tools. Most models have only one, and then this is it."""
    vocabulary: Vocabulary
    kwargs: Mapping[str, Any]
    """The kwargs that go into every request."""
    cache: TemplateCache
    analysis_lock: threading.Lock = field(default_factory=threading.Lock, repr=False)
    """The lock that keeps two threads from choosing the same template's mends at once."""
    _shared_work: SharedWork = field(default_factory=SharedWork, repr=False)
    _trials: "dict[tuple[Runtime, frozenset[Mend]], Trial]" = field(
        default_factory=dict, repr=False
    )

    @property
    def texts(self) -> tuple[str, str]:
        """The sources of the default program and of the one for tools."""
        return self.program.text, self.tool_program.text

    @lazy
    def supplied(self) -> dict[str, Any]:
        """Return the variables that come from the model: its special tokens and the kwargs.

        A model that has no BOS token prints none. A lone template gets tokens that stand in.
        """
        tokens = {"bos_token": "", "eos_token": ""}
        if not self.vocabulary.tokens:
            names = {*tokens, *_SPECIAL_TOKEN.findall(self.program.text)}
            tokens = {name: f"<|{name.removesuffix('_token')}|>" for name in sorted(names)}
        return {**tokens, **self.vocabulary.variables, **self.kwargs}

    @lazy
    def requirements(self) -> InputRequirements | None:
        """Find what it needs in Jinja2, or None if nothing puts a user's message in a prompt."""
        return requirements_of(self.program, self.supplied)

    @lazy
    def switches(self) -> list[str]:
        """Return the kwargs that it reads, and that are for a request to set."""
        reads = (self.program.kwargs | self.tool_program.kwargs) - _NO_SWITCHES
        return sorted(name for name in reads if not name.endswith("_token"))

    @lazy
    def own_fields(self) -> list[str]:
        """Return the fields of a message that it reads, and that no common kind of request has."""
        read = (self.program.fields | self.tool_program.fields) - _USUAL_FIELDS
        return sorted(name for name in read if name.isidentifier() and not hasattr(dict, name))

    @property
    def runs_anywhere(self) -> bool:
        """Whether any runtime renders it. llama.cpp runs some that Jinja2's sandbox forbids."""
        return any(self.trial(runtime).requirements for runtime in RUNTIMES)

    def locate(self, message: str, line: int | None, program: Program) -> SourceError:
        """Place an error that one of its two programs has at `line`."""
        name = DEFAULT if program is self.program else TOOL_USE
        return located(message, program.text, line, name)

    def program_for(self, chat: Chat) -> Program:
        """Return the program that renders this conversation."""
        return self.tool_program if chat.tools else self.program

    def with_texts(self, text: str, for_tools: str | None = None, **more: Any) -> "ChatTemplate":
        """Return the same model with other template texts, and with `more` kwargs."""
        return self.cache.load(text, for_tools, self.vocabulary, {**self.kwargs, **more})

    def with_vocabulary(self, vocabulary: Vocabulary) -> "ChatTemplate":
        """Return the same template in a model with other tokens or token settings."""
        return self.cache.load(*self.texts, vocabulary, self.kwargs)

    def vendors(self, *, with_baked: bool = False) -> "ChatTemplate":
        """Return the same model without what we have put before its templates.

        `with_baked` keeps the kwargs that we have baked in, other than `terse`.
        """
        kwargs = {}
        if with_baked:
            baked, _ = unbake(self.program.text)
            kwargs = baked.without("terse").values
        text, for_tools = map(vendors_text, self.texts)
        return self.cache.load(text, for_tools, self.vocabulary, kwargs)

    def trial(self, runtime: Runtime = OTHER_HOSTS, mends: Collection[Mend] = ()) -> "Trial":
        """Return the template as an imitation of `runtime` renders it.

        With `mends` it renders as it would under an overlay. Nothing is compiled twice for that.
        """
        chosen = frozenset(mends)
        if (runtime, chosen) not in self._trials:
            imitation = Imitation(
                runtime,
                self.program,
                self.tool_program,
                self.supplied,
                mends=chosen,
                tokens=self.vocabulary.tokens,
                shared=self._shared_work,
            )
            self._trials[runtime, chosen] = Trial(self, imitation, wraps=WRAP in chosen)
        return self._trials[runtime, chosen]

    @contextmanager
    def served_by(self, program: str) -> Iterator["Trial"]:
        """Give the template as this real `llama-server` renders it, while the context lasts."""
        from sharp_gguf.servers.llama_stub import serving

        with serving(program, *self.texts, self.supplied) as real:
            yield Trial(self, real)


class PerTemplate(Generic[Key, Value]):
    """A cache of one kind of result, which is kept for as long as its template is.

    The results are stored on the template: they often refer to it, so a weak mapping would leak.
    """

    def __init__(self) -> None:
        self._attribute = f"_cache_{id(self)}"

    def get(self, template: ChatTemplate, key: Key, work_out: Callable[[], Value]) -> Value:
        """Return the template's result for `key`, and call `work_out` only the first time."""
        results: dict[Key, Value] = vars(template).setdefault(self._attribute, {})
        if key not in results:
            results[key] = work_out()
        return results[key]


class Trial:
    """A trial renders conversations with one template, in one runtime and with some mends.

    Any of its methods raises `TemplateError` if the template needs too much time or memory.
    """

    def __init__(self, template: ChatTemplate, renderer: Renderer, *, wraps: bool = False) -> None:
        """Pass `wraps` if a mend gives lists of parts to a template that takes nothing else."""
        self.template = template
        self.renderer = renderer
        self.runtime = renderer.runtime
        requirements = template.requirements or requirements_of(
            template.program, template.supplied, self.runtime.engine
        )
        if requirements and self.runtime.fits_content:
            requirements = replace(requirements, parts_only=False, tools=None)
        elif requirements and wraps:
            requirements = replace(requirements, parts_only=False)
        self.requirements = requirements
        """What a request must still bring, beyond what the runtime and the mends see to."""
        self._outcomes: dict[str, Outcome] = {}

    @property
    def bare(self) -> "Trial":
        """The same template with each request as it came, and without mends."""
        return self.template.trial()

    def arriving(self, chat: Chat) -> Chat:
        """Return the conversation without the texts that the runtime keeps from this template."""
        return self.runtime.withhold(chat, self.template.program_for(chat).text)

    def reaches_the_template(self, chat: Chat) -> bool:
        """Tell whether the template gets all of `chat`, and so can be blamed for its prompt."""
        return self.runtime.reaches_the_template(chat) and self.arriving(chat) is chat

    def error_in(self, outcome: Outcome, chat: Chat) -> SourceError | None:
        """Return the error of a conversation's rendering with its place, or None if it has none."""
        if outcome.error is None:
            return None
        line = outcome.line
        if line is None and self.runtime.read_error:  # the real program names it in its message
            line = self.runtime.read_error(outcome.error).line
        return self.template.locate(outcome.error, line, self.template.program_for(chat))

    def fit(self, chat: Chat) -> Chat:
        """Return the conversation with whatever the template needs in order to render at all."""
        if self.requirements is None:
            return chat
        return self.requirements.fit(chat)

    def render(self, chat: Chat, now: str = SOME_DAY) -> Outcome:
        """Render a conversation exactly as it stands. Most rules `fit` it first."""
        return next(iter(self.renderer.render_all([chat], now)))

    def prompt(self, chat: Chat) -> str:
        """Return the prompt for the fitted `chat`, or an empty string if the template raises."""
        return self.outcome(chat).text or ""

    def render_ahead(self, chats: Iterable[Chat]) -> None:
        """Render conversations whose outcomes will be asked for, which is quicker together."""
        new_chats = {chat.key: chat for chat in chats if chat.key not in self._outcomes}
        if new_chats:
            outcomes = self.renderer.render_all(map(self.fit, new_chats.values()))
            self._outcomes.update(zip(new_chats, outcomes, strict=True))

    def outcome(self, chat: Chat) -> Outcome:
        """Render the fitted `chat`, only once, since the rules ask for the same few many times."""
        if chat.key not in self._outcomes:
            self.render_ahead([chat])
        return self._outcomes[chat.key]
