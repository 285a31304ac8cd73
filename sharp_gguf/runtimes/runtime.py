"""A runtime as one value: a program that loads a model and turns requests into prompts."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, NamedTuple

from sharp_gguf.errors import TemplateError
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.jinja.constructs import JAVASCRIPT, JINJA2, MINIJINJA, Engine
from sharp_gguf.jinja.parts import REASONING_FIELDS
from sharp_gguf.jinja.sandbox import Outcome, Program
from sharp_gguf.phrases import FileText
from sharp_gguf.runtimes.openai_requests import Request, cut_at_tag, left_open
from sharp_gguf.runtimes.parsers import Parser
from sharp_gguf.runtimes.request_faults import CHAT, RequestFault

Render = Callable[[Chat], Outcome]
Traits = frozenset[Enum]
"""What a runtime has found a template to be like. Each runtime has an enum of its own."""


class LoadedTemplate(NamedTuple):
    """A template as a runtime meets it when it loads the model."""

    program: Program
    tried: Callable[[Mapping[str, Any], Engine], Outcome]
    """It renders the template with these variables, and watches what it reads."""
    served: Callable[[Chat, Traits], Outcome]
    """It renders a request as the runtime would, had it found these traits."""


class StartUpFault(NamedTuple):
    """What keeps a runtime from starting with a template."""

    cause: str
    line: int | None = None


class StartUp(NamedTuple):
    """What a runtime concludes from a template when it loads the model."""

    traits: Traits = frozenset()
    obstacle: StartUpFault | None = None


class ServerError(NamedTuple):
    """An error message of a runtime's own program, taken apart."""

    gist: str
    """The message without its numbers, and without anything that may quote the request."""
    is_from_template: bool
    line: int | None = None
    """The line of the template that it names, if it names one."""


class ServingSetup(NamedTuple):
    """A model that is to be served with a template from a file."""

    path: str
    template: FileText
    settings: Mapping[str, Any]
    is_for_mlx: bool
    repository: str | None = None
    """Its name on the hub, if it is in that cache. `quant` or else `file` picks a GGUF there."""
    quant: str | None = None
    file: str = ""
    projector: str | None = None


def continued_on_request(render: Render, chat: Chat) -> Outcome:
    """With `continue_final_message`, the prompt ends inside the last message."""
    if not chat.kwargs.get("continue_final_message"):
        return render(chat)
    if (outcome := render(left_open(chat))).text is None:
        return outcome
    if (text := cut_at_tag(outcome.text)) is None:
        raise TemplateError("the template drops the last message, so it cannot be continued")
    return replace(outcome, text=text)


@dataclass(frozen=True, eq=False)
class Runtime:
    """The defaults describe a host that hands each request to Jinja2 as it came."""

    name: str
    engine: Engine = JINJA2
    program: str = ""
    """What its users start."""
    formats: tuple[str, ...] = ()
    """The forms of model that it loads: `gguf` or `folder`."""
    command: Callable[[ServingSetup], list[str] | None] = lambda served: None
    """The words that serve a model. None if it is not the runtime for that."""

    is_reference: bool = False
    """Vendors write their templates for it, so what goes wrong only elsewhere is a warning."""
    can_render: bool = False
    """Its own program can render in place of the imitation."""
    read_error: Callable[[str], ServerError] | None = None
    """It takes apart an error that the program has given. None if we do not read its logs."""

    # What it does to a request, in this order.
    routes: tuple[str, ...] = (CHAT,)
    """The formats of request that are judged for it."""
    request_faults: Callable[[Request, Traits], Iterable[RequestFault]] = lambda *_: ()
    """What it has against a body, given what `study` has found."""
    receive: Callable[[Request], Chat] = lambda request: request.chat
    refusal: Callable[[Chat], str | None] = lambda chat: None
    """Why it turns a conversation away, whatever the template."""
    cut: Callable[[Chat], str | None] = lambda chat: None
    """What it drops of a conversation without a word, other than reasoning."""
    withhold: Callable[[Chat, str], Chat] = lambda chat, template: chat
    """The conversation without the texts that it keeps from this template, or else itself."""
    cannot_continue: Callable[[Chat], RequestFault | None] = lambda chat: None
    """What it has against taking the last message as the start of the reply."""
    is_unanswerable: Callable[[Chat], bool] = lambda chat: False
    """Whether it ends the prompt in no turn, whatever the template."""
    prompt: Callable[[Render, Chat], Outcome] = continued_on_request
    """From the renderings that it asks of the template to the prompt for a request."""
    hand_over: Callable[[Chat, Traits], Chat] = lambda chat, traits: chat
    """The conversation as the template gets it, given what `study` has found."""
    defaults: Callable[[Set[str]], Mapping[str, Any]] = lambda tokens: {}
    """The kwargs that it supplies, given the model's vocabulary."""
    variables: Callable[[Chat, Mapping[str, Any], str], dict[str, Any]] = (
        lambda chat, supplied, now: chat.context(**supplied)
    )
    """The template's variables, given the model's tokens and the time."""
    finish: Callable[[str, Chat, Traits], str] = lambda prompt, chat, traits: prompt

    # What rules need to know of that.
    reasoning_fields: tuple[str, ...] = REASONING_FIELDS
    """It drops reasoning that comes in any other field."""
    decodes_arguments: bool = False
    fits_content: bool = False
    """It gives lists of parts to a template that takes no strings, and never a null for `tools`."""
    prefills: bool = False
    """It takes a last message of the assistant's as the start of the reply."""
    strips_bos: bool = False
    """It takes the template's BOS off the prompt if the tokenizer adds one."""
    supplied_kwargs: tuple[str, ...] = ()
    """It gives a template these unasked, so that a baked default has no effect."""
    special_tokens: tuple[str, ...] | None = None
    """The only ones that it gives a template. None stands for all."""
    rewrites: Callable[[str], Mapping[str, Callable[[Chat], Chat]]] = lambda template: {}
    """The steps of `hand_over` in words, to explain why its prompt is another."""
    other_engines: tuple[str, ...] = ()
    """Engines that it stands for besides its own, of which only the rejected Jinja is known."""

    # What it reads in a template's source.
    study: Callable[[LoadedTemplate], StartUp] = lambda source: StartUp()
    parser_for: Callable[[str], Parser] | None = None
    """It picks the parser for a template's source. None if that is not known of this runtime."""
    respell: Callable[[str], str] = str
    """It gives the same template, line for line, without what its engine rejects or misreads."""
    searched: Sequence[str] = ()
    """Texts whose mere presence in a template changes what it does."""

    # What it makes of a vocabulary.
    stops_by_name: Callable[[Set[str]], frozenset[str]] | None = None
    """The tokens at which it stops generating, besides those that a stop id names."""
    unsplit_by_name: Callable[[Set[str]], frozenset[str]] | None = None
    """The tokens that it never splits, whatever their type."""
    pre_tokenizers: frozenset[str] | None = None

    @property
    def is_stand_in(self) -> bool:
        """Whether it stands for many hosts that we do not imitate, and is no program itself."""
        return bool(self.other_engines)

    def given(self, supplied: Mapping[str, Any]) -> dict[str, Any]:
        """`supplied` without the special tokens that it keeps from a template."""
        known = supplied if self.special_tokens is None else self.special_tokens
        return {
            key: supplied[key] for key in supplied if key in known or not key.endswith("_token")
        }

    def reaches_the_template(self, chat: Chat) -> bool:
        """If not, no template is to blame for what becomes of the conversation."""
        dropped = set(REASONING_FIELDS).difference(self.reasoning_fields)
        return all(map(dropped.isdisjoint, chat.messages)) and not (
            self.refusal(chat) or self.cut(chat)
        )


OTHER_HOSTS = Runtime("other hosts", formats=("gguf",), other_engines=(JAVASCRIPT, MINIJINJA))
"""It stands for LM Studio, llama-cpp-python and every host that passes messages on unchanged."""
