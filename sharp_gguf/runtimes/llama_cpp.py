"""llama.cpp's `llama-server` as a runtime, in an older and a newer build."""

import json
from collections.abc import Callable, Mapping, Set
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from sharp_gguf.jinja.chats import Chat, Message, text_part
from sharp_gguf.jinja.constructs import LLAMA_ENGINE, NEWER_LLAMA_ENGINE
from sharp_gguf.jinja.portable import for_llama_cpp
from sharp_gguf.jinja.sandbox import Outcome
from sharp_gguf.runtimes import (
    llama_log,
    llama_refusals,
    llama_requests,
    llama_tokens,
    llama_trials,
)
from sharp_gguf.runtimes.llama_parsers import SEARCHED
from sharp_gguf.runtimes.openai_requests import Request
from sharp_gguf.runtimes.parsers import parser_for
from sharp_gguf.runtimes.request_faults import ROUTES
from sharp_gguf.runtimes.runtime import Render, Runtime, ServingSetup, Traits

_MEDIA_TYPES = ("image_url", "input_audio")
"""The server takes these parts if it has a projector. The template then sees a marker, as text."""
_KEEPING_REASONING = ("preserve_reasoning", "preserve_thinking")
_DROPPING_REASONING = ("clear_thinking", "truncate_history_thinking", "drop_thinking")
_OVERRIDE_TYPES: dict[type, str] = {bool: "bool", int: "int", str: "str"}


def _receive(request: Request, *, is_newer: bool = False) -> Chat:
    """Make a conversation of a request. Only newer builds heed a top-level effort."""
    chat = request.without("documents", "reasoning_effort")
    kwargs = dict(chat.kwargs)
    effort = request.body.get("reasoning_effort")
    if is_newer and effort == "none":
        kwargs.setdefault("enable_thinking", False)
    elif is_newer and effort:
        kwargs["reasoning_effort"] = effort
    messages = [_with_media_markers(message) for message in chat.messages]
    return Chat(messages, chat.tools, kwargs)


def _with_media_markers(message: Message) -> Message:
    """Replace each picture and each sound in a message with the server's marker."""
    if not isinstance(message.get("content"), list):
        return message
    parts = []
    for part in message["content"]:
        is_media = isinstance(part, dict) and part.get("type") in _MEDIA_TYPES
        parts.append(text_part("<__media__>") if is_media else part)
    return message | {"content": parts}


def _prompt_with_prefill(render: Render, chat: Chat) -> Outcome:
    """Render a conversation, and take a last message of the assistant's as the reply's start."""
    if not chat.messages or chat.messages[-1]["role"] != "assistant":
        return render(chat)
    fault = llama_refusals.two_replies(chat)
    if fault:
        return Outcome(None, fault.cause)
    prefill = llama_requests.as_llama_cpp_sees(chat).messages[-1]["content"]
    kwargs = dict(chat.kwargs)
    if llama_refusals.is_unanswerable(chat):
        kwargs["add_generation_prompt"] = False
    outcome = render(Chat(chat.messages[:-1], chat.tools, kwargs))
    if outcome.text is None:
        return outcome
    return Outcome(f"{outcome.text}{prefill}", None)


def _defaults(tokens: Set[str], traits: Traits) -> Mapping[str, Any]:
    """Switch thinking on, unless the server has found no reasoning in the template."""
    return {"enable_thinking": llama_requests.LlamaTrait.NO_REASONING not in traits}


def _variables(chat: Chat, supplied: Mapping[str, Any], now: str) -> dict[str, Any]:
    """Return the template's variables. A null one stays undefined, unless the request set it."""
    dates = llama_requests.dates(datetime.fromisoformat(now))
    context = chat.context(**{**dates, **supplied})
    return {key: value for key, value in context.items() if value is not None or key in chat.kwargs}


def _newer_variables(chat: Chat, supplied: Mapping[str, Any], now: str) -> dict[str, Any]:
    """Return a newer build's variables, which hold two switches under each vendor's name."""
    kwargs = {**supplied, **chat.kwargs}
    keeps_reasoning = kwargs.get("preserve_reasoning", True) is True
    aliases = {
        **dict.fromkeys(_KEEPING_REASONING, keeps_reasoning),
        **dict.fromkeys(_DROPPING_REASONING, not keeps_reasoning),
        "reasoning_strength": kwargs.get("reasoning_effort"),
    }
    return _variables(chat, {**aliases, **supplied}, now)


def _rewrites(template: str) -> dict[str, Callable[[Chat], Chat]]:
    """Return each change that the server makes to this template's messages, by its description."""
    traits = llama_requests.traits_of(template)
    return {
        rewrite.value: partial(llama_requests.as_llama_cpp_sees, rewrites=[rewrite])
        for rewrite in llama_requests.Rewrite
        if rewrite in traits
    }


def _command(setup: ServingSetup) -> list[str]:
    """Return the command line that serves a GGUF with a template from a file."""
    if setup.repository and setup.quant:
        model = ["-hf", f"{setup.repository}:{setup.quant}"]
    elif setup.repository:
        model = ["-hf", setup.repository, "--hf-file", setup.file]
    else:
        model = ["-m", setup.path]
    words = ["llama-server", *model, "--jinja", "--chat-template-file", str(setup.template.path)]
    if setup.projector:
        words += ["--mmproj", setup.projector]
    if setup.settings:
        overrides = [_override(key, value) for key, value in setup.settings.items()]
        words += ["--override-kv", ",".join(overrides)]
    return words


def _override(key: str, value: object) -> str:
    """Spell one setting as `--override-kv` wants it: KEY=TYPE:VALUE."""
    text = value if isinstance(value, str) else json.dumps(value)
    return f"{key}={_OVERRIDE_TYPES[type(value)]}:{text}"


LLAMA_CPP = Runtime(
    "llama.cpp",
    LLAMA_ENGINE,
    program="llama-server",
    formats=("gguf",),
    command=_command,
    can_render=True,
    read_error=llama_log.read_error,
    receive=_receive,
    routes=ROUTES,
    request_faults=llama_refusals.request_faults,
    refusal=llama_refusals.refusal,
    withhold=llama_requests.withhold,
    cannot_continue=llama_refusals.two_replies,
    is_unanswerable=llama_refusals.is_unanswerable,
    prompt=_prompt_with_prefill,
    hand_over=llama_requests.as_handed_over,
    defaults=_defaults,
    variables=_variables,
    finish=llama_requests.with_model_turn_opened,
    reasoning_fields=("reasoning_content",),
    decodes_arguments=True,
    fits_content=True,
    prefills=True,
    strips_bos=True,
    supplied_kwargs=("enable_thinking",),
    special_tokens=llama_requests.SPECIAL_TOKENS,
    rewrites=_rewrites,
    start_up=llama_trials.start_up,
    parser_for=parser_for,
    respell=for_llama_cpp,
    searched=SEARCHED,
    stops_by_name=llama_tokens.stops_by_name,
    unsplit_by_name=llama_tokens.unsplit_by_name,
    pre_tokenizers=llama_tokens.PRE_TOKENIZERS,
)
_NEWER = replace(
    LLAMA_CPP,
    engine=NEWER_LLAMA_ENGINE,
    receive=partial(_receive, is_newer=True),
    variables=_newer_variables,
    supplied_kwargs=("enable_thinking", *_KEEPING_REASONING, *_DROPPING_REASONING),
    start_up=partial(llama_trials.start_up, is_newer=True),
)
RUNTIMES = [LLAMA_CPP, _NEWER]
