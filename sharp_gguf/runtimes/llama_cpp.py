"""llama.cpp's `llama-server`."""

import json
from collections.abc import Callable, Mapping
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
from sharp_gguf.runtimes.runtime import Render, Runtime, ServingSetup

_MEDIA = ("image_url", "input_audio")
"""The parts that it takes if it has a projector. The template then sees a marker, as text."""
_KEEPING_REASONING = ("preserve_reasoning", "preserve_thinking")
_DROPPING_REASONING = ("clear_thinking", "truncate_history_thinking", "drop_thinking")
_OVERRIDE_TYPES: dict[type, str] = {bool: "bool", int: "int", str: "str"}


def _receive(request: Request, *, is_newer: bool = False) -> Chat:
    """Put a marker where a picture or a sound goes. Only newer builds heed a top-level effort."""

    def marked(message: Message) -> Message:
        if not isinstance(parts := message.get("content"), list):
            return message
        marker = text_part("<__media__>")
        return message | {
            "content": [
                marker if isinstance(part, dict) and part.get("type") in _MEDIA else part
                for part in parts
            ]
        }

    sent = request.without("documents", "reasoning_effort")
    effort = request.body.get("reasoning_effort") if is_newer else None
    kwargs = dict(sent.kwargs)
    if effort == "none":
        kwargs.setdefault("enable_thinking", False)
    elif effort:
        kwargs["reasoning_effort"] = effort
    return Chat(list(map(marked, sent.messages)), sent.tools, kwargs)


def _prefilled(render: Render, sent: Chat) -> Outcome:
    if [message["role"] for message in sent.messages[-1:]] != ["assistant"]:
        return render(sent)
    request_fault = llama_refusals.two_replies(sent)
    if request_fault:
        return Outcome(None, request_fault.cause)
    last = llama_requests.as_llama_cpp_sees(sent).messages[-1]
    opens = {"add_generation_prompt": False} if llama_refusals.is_unanswerable(sent) else {}
    outcome = render(Chat(sent.messages[:-1], sent.tools, {**sent.kwargs, **opens}))
    return outcome if outcome.text is None else Outcome(f"{outcome.text}{last['content']}", None)


def _variables(seen: Chat, supplied: Mapping[str, Any], now: str) -> dict[str, Any]:
    dates = llama_requests.dates(datetime.fromisoformat(now))
    context = seen.context(**{"enable_thinking": True, **dates, **supplied})
    return {key: value for key, value in context.items() if value is not None or key in seen.kwargs}


def _newer_variables(seen: Chat, supplied: Mapping[str, Any], now: str) -> dict[str, Any]:
    """It passes two switches under each name that some vendor has for them."""
    given = {**supplied, **seen.kwargs}
    keeps = given.get("preserve_reasoning", True) is True
    names = dict.fromkeys(_KEEPING_REASONING, keeps) | dict.fromkeys(_DROPPING_REASONING, not keeps)
    effort = {"reasoning_strength": given.get("reasoning_effort")}
    return _variables(seen, {**names, **effort, **supplied}, now)


def _rewrites(template: str) -> dict[str, Callable[[Chat], Chat]]:
    steps = llama_requests.traits_of(template).intersection(llama_requests.Rewrite)
    sees = llama_requests.as_llama_cpp_sees
    return {
        step.value: partial(sees, rewrites=[step])
        for step in llama_requests.Rewrite
        if step in steps
    }


def _command(served: ServingSetup) -> list[str]:
    words = ["llama-server", "-m", served.path]
    if served.repository and served.quant:
        words[1:] = ["-hf", f"{served.repository}:{served.quant}"]
    elif served.repository:
        words[1:] = ["-hf", served.repository, "--hf-file", served.file]
    words += ["--jinja", "--chat-template-file", str(served.template.path)]
    if served.projector:
        words += ["--mmproj", served.projector]
    if served.settings:
        spelt = {
            key: value if isinstance(value, str) else json.dumps(value)
            for key, value in served.settings.items()
        }
        overrides = (
            f"{key}={_OVERRIDE_TYPES[type(served.settings[key])]}:{spelt[key]}" for key in spelt
        )
        words += ["--override-kv", ",".join(overrides)]
    return words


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
    prompt=_prefilled,
    hand_over=llama_requests.as_handed_over,
    variables=_variables,
    finish=llama_requests.finished,
    reasoning_fields=("reasoning_content",),
    decodes_arguments=True,
    fits_content=True,
    prefills=True,
    strips_bos=True,
    supplied_kwargs=("enable_thinking",),
    special_tokens=llama_requests.SPECIAL_TOKENS,
    rewrites=_rewrites,
    study=llama_trials.study,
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
    study=partial(llama_trials.study, is_newer=True),
)
RUNTIMES = [LLAMA_CPP, _NEWER]
