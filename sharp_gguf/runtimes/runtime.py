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
from sharp_gguf.runtimes.openai_requests import Request, cut_at_continue_tag, with_continue_tag
from sharp_gguf.runtimes.parsers import Parser
from sharp_gguf.runtimes.request_faults import CHAT, RequestFault

Render = Callable[[Chat], Outcome]
Traits = frozenset[Enum]
"""The facts that a runtime has found out about a template. Each runtime has its own enum."""


class LoadedTemplate(NamedTuple):
    """A template that a runtime has just loaded, with two ways to try it out."""

    program: Program
    render_watched: Callable[[Mapping[str, Any], Engine], Outcome]
    """This renders the template with just these variables, and watches what it reads."""
    render_request: Callable[[Chat, Traits], Outcome]
    """This renders a conversation as the runtime would, had it found these traits."""


class StartUpFault(NamedTuple):
    """The thing in a template that keeps a runtime from starting."""

    cause: str
    line: int | None = None


class StartUp(NamedTuple):
    """The conclusions that a runtime draws from a template when it loads the model."""

    traits: Traits = frozenset()
    fault: StartUpFault | None = None


class ServerError(NamedTuple):
    """An error message of a runtime's own program, taken apart."""

    gist: str
    """This is the message without its numbers, and without anything that may quote the request."""
    is_from_template: bool
    line: int | None = None
    """This is the line of the template that the message names, if it names one."""


class ServingSetup(NamedTuple):
    """All that a command line needs to serve a model with a template from a file."""

    path: str
    template: FileText
    settings: Mapping[str, Any]
    """These are to overrule the model's own metadata."""
    is_for_mlx: bool
    repository: str | None = None
    """A cached model has this name on the hub. `quant`, or else `file`, picks a GGUF there."""
    quant: str | None = None
    file: str = ""
    projector: str | None = None


def _prompt_as_in_transformers(render: Render, chat: Chat) -> Outcome:
    """Render a conversation, and end inside its last message for `continue_final_message`."""
    if not chat.kwargs.get("continue_final_message"):
        return render(chat)
    outcome = render(with_continue_tag(chat))
    if outcome.text is None:
        return outcome
    prompt = cut_at_continue_tag(outcome.text)
    if prompt is None:
        raise TemplateError("the template drops the last message, so it cannot be continued")
    return replace(outcome, text=prompt)


@dataclass(frozen=True, eq=False)
class Runtime:
    """All that we know of one build of a program that runs models.

    The defaults describe a host that hands each request to Jinja2 as it came.
    """

    name: str
    engine: Engine = JINJA2
    program: str = ""
    """Users start the runtime by this name."""
    formats: tuple[str, ...] = ()
    """It loads models of these forms: `gguf` or `folder`."""
    command: Callable[[ServingSetup], list[str] | None] = lambda setup: None
    """This gives the command line that serves a model, or None if another runtime is needed."""

    is_reference: bool = False
    """Vendors write their templates for it, so what goes wrong only elsewhere is a warning."""
    can_render: bool = False
    """Its own program can render in place of the imitation."""
    read_error: Callable[[str], ServerError] | None = None
    """This takes apart an error of its program. It is None if we do not read its logs."""

    # What it does to a request, in this order.
    routes: tuple[str, ...] = (CHAT,)
    """Requests in these formats are judged for it."""
    request_faults: Callable[[Request, Traits], Iterable[RequestFault]] = lambda *_: ()
    """This gives what it refuses or drops in a body, for a template with these traits."""
    receive: Callable[[Request], Chat] = lambda request: request.chat
    """This makes a conversation of a request's body."""
    refusal: Callable[[Chat], str | None] = lambda chat: None
    """This says why it turns a conversation away, whatever the template."""
    silent_loss: Callable[[Chat], str | None] = lambda chat: None
    """This says what it silently drops of a conversation, other than reasoning."""
    withhold: Callable[[Chat, str], Chat] = lambda chat, template: chat
    """This takes out the texts that it keeps from a template, or returns the very same chat."""
    cannot_continue: Callable[[Chat], RequestFault | None] = lambda chat: None
    """This says why it does not take the last message as the start of the reply."""
    is_unanswerable: Callable[[Chat], bool] = lambda chat: False
    """This tells whether it ends the prompt outside any turn, whatever the template."""
    prompt: Callable[[Render, Chat], Outcome] = _prompt_as_in_transformers
    """This makes a conversation's prompt, given a function that runs the template."""
    hand_over: Callable[[Chat, Traits], Chat] = lambda chat, traits: chat
    """This gives the conversation as a template with these traits gets it."""
    defaults: Callable[[Set[str], Traits], Mapping[str, Any]] = lambda tokens, traits: {}
    """This gives the kwargs that it supplies for this vocabulary and a template's traits."""
    variables: Callable[[Chat, Mapping[str, Any], str], dict[str, Any]] = (
        lambda chat, supplied, now: chat.context(**supplied)
    )
    """This gives the template's variables, from a chat, the model's tokens and the time."""
    finish: Callable[[str, Chat, Traits], str] = lambda prompt, chat, traits: prompt
    """This makes its last changes to what the template has printed."""

    # What rules need to know of that.
    reasoning_fields: tuple[str, ...] = REASONING_FIELDS
    """It drops reasoning that comes in any other field."""
    decodes_arguments: bool = False
    """It turns a call's arguments from JSON text into an object."""
    fits_content: bool = False
    """It gives lists of parts to a template that takes no strings, and never a null for `tools`."""
    prefills: bool = False
    """It takes a last message of the assistant's as the start of the reply."""
    strips_bos: bool = False
    """It takes the template's BOS off the prompt if the tokenizer adds one."""
    supplied_kwargs: tuple[str, ...] = ()
    """It gives a template these unasked, so that a baked default has no effect."""
    special_tokens: tuple[str, ...] | None = None
    """It gives a template only these special tokens. None stands for all."""
    rewrites: Callable[[str], Mapping[str, Callable[[Chat], Chat]]] = lambda template: {}
    """This gives the steps of `hand_over` with their descriptions, to explain its prompts."""
    other_engines: tuple[str, ...] = ()
    """It stands for these engines too, of which we know only the Jinja that they reject."""

    # What it reads in a template's source.
    start_up: Callable[[LoadedTemplate], StartUp] = lambda template: StartUp()
    """This examines a template as the runtime does when it loads the model."""
    parser_for: Callable[[str], Parser] | None = None
    """This picks the parser for a template's source. It is None if we do not know its choice."""
    respell: Callable[[str], str] = str
    """This gives the same template, line for line, without what its engine rejects or misreads."""
    searched: Sequence[str] = ()
    """The mere presence of one of these texts in a template changes what it does."""

    # What it makes of a vocabulary.
    stops_by_name: Callable[[Set[str]], frozenset[str]] | None = None
    """This picks the tokens at which it stops generating, whether or not a stop id names them."""
    unsplit_by_name: Callable[[Set[str]], frozenset[str]] | None = None
    """This picks the tokens that it never splits, whatever their type."""
    pre_tokenizers: frozenset[str] | None = None
    """It knows these values of a GGUF's `tokenizer.ggml.pre`. None says that it reads none."""

    @property
    def is_stand_in(self) -> bool:
        """Whether it stands for many hosts that we do not imitate, and is no program itself."""
        return bool(self.other_engines)

    def passed_on(self, supplied: Mapping[str, Any]) -> dict[str, Any]:
        """Return `supplied` without the special tokens that the runtime keeps from a template."""
        if self.special_tokens is None:
            return dict(supplied)
        return {
            name: value
            for name, value in supplied.items()
            if name in self.special_tokens or not name.endswith("_token")
        }

    def reaches_the_template(self, chat: Chat) -> bool:
        """Tell whether all of a conversation gets that far. If not, no template is to blame."""
        dropped_fields = set(REASONING_FIELDS).difference(self.reasoning_fields)
        if not all(map(dropped_fields.isdisjoint, chat.messages)):
            return False
        return not (self.refusal(chat) or self.silent_loss(chat))


OTHER_HOSTS = Runtime("other hosts", formats=("gguf",), other_engines=(JAVASCRIPT, MINIJINJA))
"""It stands for LM Studio, llama-cpp-python and every host that passes messages on unchanged."""
