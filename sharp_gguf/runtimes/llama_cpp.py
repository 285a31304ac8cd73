"""llama.cpp's `llama-server`."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from os.path import commonprefix
from typing import Any

from sharp_gguf.jinja.chats import (
    WEATHER_TOOL,
    Chat,
    Message,
    assistant,
    call,
    chat,
    result,
    say,
    text_part,
    user,
)
from sharp_gguf.jinja.constructs import JINJA2, LLAMA_ENGINE, NEWER_LLAMA_ENGINE, Engine
from sharp_gguf.jinja.sandbox import Outcome
from sharp_gguf.runtimes import llama_refusals, llama_requests, llama_tokens
from sharp_gguf.runtimes.llama_parsers import OTHER, SEARCHED, llama_cpp_parser
from sharp_gguf.runtimes.objections import ROUTES
from sharp_gguf.runtimes.openai_requests import Request
from sharp_gguf.runtimes.runtime import DOES_NOT_START, Render, Runtime, Served, Source

_MEDIA = ("image_url", "input_audio")
"""The parts that it takes if it has a projector. The template then sees a marker, as text."""
_KEEPING_REASONING = ("preserve_reasoning", "preserve_thinking")
_DROPPING_REASONING = ("clear_thinking", "truncate_history_thinking", "drop_thinking")
_OVERRIDE_TYPES: dict[type, str] = {bool: "bool", int: "int", str: "str"}


def _receive(request: Request, is_newer: bool = False) -> Chat:
    """It puts a marker where a picture or a sound goes. Newer builds pass a top-level effort on."""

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

    effort = request.body.get("reasoning_effort")
    sent = request.without(
        "documents", *([] if is_newer and effort != "none" else ["reasoning_effort"])
    )
    thinks = {"enable_thinking": False} if is_newer and effort == "none" else {}
    return Chat(list(map(marked, sent.messages)), sent.tools, {**thinks, **sent.kwargs})


def _prefilled(render: Render, sent: Chat) -> Outcome:
    if [message["role"] for message in sent.messages[-1:]] != ["assistant"]:
        return render(sent)
    *earlier, last = llama_requests.as_llama_cpp_sees(sent).messages
    if earlier and earlier[-1]["role"] == "assistant":
        return Outcome(None, llama_refusals.TWO_REPLIES)
    outcome = render(replace(sent, messages=sent.messages[:-1]))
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


def _tried(source: Source, engine: Engine, sent: Chat, tools: Sequence[None] = ()) -> Outcome:
    context = sent.context(bos_token="", eos_token="", tools=sent.tools or list(tools))
    del context["documents"]
    return source.tried(context, engine)


def _content_taken(tried: Callable[..., Outcome]) -> tuple[bool, bool]:
    """Whether it takes a template to support content as a string, and as a list of parts."""
    # This trial has a null for its one tool, at which some templates raise.
    takes_strings = tried(chat(user()), tools=[None]).text is not None
    plain, in_parts = tried(chat(user())), tried(chat(user([text_part("Hi")])))
    return takes_strings, plain.text is None and in_parts.text is not None


def _newer_content_taken(tried: Callable[..., Outcome]) -> tuple[bool, bool]:
    """It goes by what the template does with the content, more than by the prompt."""
    plain, in_parts = tried(chat(user("Question-one"))), tried(chat(user([])))
    if "content as a list" in plain.read:
        return "Question-one" in (plain.text or ""), True
    asks = "content as a string" in plain.read
    loops = in_parts.text is not None and "content as a list" in in_parts.read
    return plain.text is not None, asks and loops


def _garbles_calls(tried: Callable[..., Outcome]) -> bool:
    """To derive a parser, it reads what a call adds to a turn as JSON, if it looks like that."""
    turns = assistant("Cold."), assistant("", call("weather", {"city": "Paris"}))
    chats = (chat(user(), turn, tools=[WEATHER_TOOL], eos_token="</s>") for turn in turns)
    plain, calling = (tried(sent).text or "" for sent in chats)
    start, end = (len(commonprefix([plain[::way], calling[::way]])) for way in (1, -1))  # noqa: RUF071
    added = calling[start : len(calling) - end]
    if not (plain and re.search(r'[{:]\s*"weather"', added)):
        return False
    try:
        json.loads(added[added.find("{") : added.rfind("}") + 1])
    except (ValueError, RecursionError):
        return True
    return False


def _study(source: Source, is_newer: bool = False) -> frozenset[str]:
    """It searches the source, and tries the template without tokens to see what it cannot take."""
    tried = partial(_tried, source, NEWER_LLAMA_ENGINE if is_newer else LLAMA_ENGINE)
    made = assistant("", call("weather", {"city": "Argument-one"}))
    loop = chat(user(), made, result("4"), assistant("Cold."), user(), tools=[WEATHER_TOOL])
    system, called = tried(chat(say("system", "Instruction-one"), user())), str(tried(loop))
    takes_strings, takes_parts = (_newer_content_taken if is_newer else _content_taken)(tried)
    capabilities = {
        "supports_string_content": takes_strings,
        "supports_typed_content": takes_parts,
        "supports_system_role": "content" in system.read or "Instruction-one" in str(system),
        "supports_object_arguments": "Argument-one" in called
        and "concatenate" not in (_tried(source, JINJA2, loop).error or ""),
    }
    more = {llama_requests.NEWER} if is_newer else set()
    if is_newer and takes_parts:
        more.add(llama_requests.KEEPS_PARTS)
    if llama_cpp_parser(source.program.text) == OTHER and _garbles_calls(tried):
        more.add(f"llama-server {DOES_NOT_START}, as the template prints a call as broken JSON")
    if not (is_newer or takes_strings or capabilities["supports_system_role"]) and takes_parts:
        more.add(f"llama-server {DOES_NOT_START}, as it cannot join a system prompt to parts")
    if "Argument-one" in called and "<|tool_call>" not in called:
        is_json = '"city":"Argument-one"' in called.replace(" ", "").replace("\\", "")
        more.add(llama_refusals.CALLS_IN_JSON if is_json else llama_refusals.CALLS_IN_TAGS)
    return llama_requests.traits_of(source.program.text, capabilities, more)


def _rewrites(template: str) -> dict[str, Callable[[Chat], Chat]]:
    traits = llama_requests.traits_of(template, {})
    names = (name for name in llama_requests.REWRITES if name in traits)
    return {name: partial(llama_requests.as_llama_cpp_sees, rewrites=[name]) for name in names}


def _command(served: Served) -> list[str]:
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
    receive=_receive,
    routes=ROUTES,
    objections=llama_refusals.objections,
    refusal=llama_refusals.refusal,
    prompt=_prefilled,
    hand_over=llama_requests.as_handed_over,
    variables=_variables,
    finish=llama_requests.finished,
    reasoning_fields=("reasoning_content",),
    decodes_arguments=True,
    fits_content=True,
    prefills=True,
    tries_a_system_prompt=True,
    strips_bos=True,
    supplied_kwargs=("enable_thinking",),
    special_tokens=llama_requests.SPECIAL_TOKENS,
    rewrites=_rewrites,
    study=_study,
    searched=SEARCHED,
    stops_by_name=llama_tokens.stops_by_name,
    whole_by_name=llama_tokens.whole_by_name,
    pre_tokenizers=llama_tokens.PRE_TOKENIZERS,
)
_NEWER = replace(
    LLAMA_CPP,
    engine=NEWER_LLAMA_ENGINE,
    receive=partial(_receive, is_newer=True),
    variables=_newer_variables,
    tries_a_system_prompt=False,
    supplied_kwargs=("enable_thinking", *_KEEPING_REASONING, *_DROPPING_REASONING),
    study=partial(_study, is_newer=True),
)
RUNTIMES = [LLAMA_CPP, _NEWER]
