"""The trials that `llama-server` puts a template to when it starts, and what it concludes."""

import json
import re
from collections.abc import Callable, Sequence
from functools import partial
from os.path import commonprefix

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
from sharp_gguf.jinja.constructs import JINJA2, LLAMA_ENGINE, NEWER_LLAMA_ENGINE, Engine
from sharp_gguf.jinja.sandbox import Outcome
from sharp_gguf.runtimes import llama_refusals, llama_requests
from sharp_gguf.runtimes.llama_parsers import OTHER, llama_cpp_parser
from sharp_gguf.runtimes.runtime import DOES_NOT_START, Source


def _tried(source: Source, engine: Engine, sent: Chat, tools: Sequence[None] = ()) -> Outcome:
    context = sent.context(bos_token="", eos_token="", tools=sent.tools or list(tools))
    del context["documents"]
    return source.tried(context, engine)


def _content_taken(tried: Callable[..., Outcome]) -> tuple[bool, bool]:
    """Whether it takes a template to support content as a string, and as a list of parts."""
    # This trial has a null for its one tool, at which some templates raise.
    takes_strings = tried(chat(user()), tools=[None]).text is not None
    raises = tried(chat(user())).text is None
    return takes_strings, raises and tried(chat(user([text_part("Hi")]))).text is not None


def _newer_content_taken(tried: Callable[..., Outcome]) -> tuple[bool, bool]:
    """It goes by what the template does with the content, more than by the prompt."""
    plain = tried(chat(user("Question-one")))
    if "content as a list" in plain.read:
        return "Question-one" in (plain.text or ""), True
    if "content as a string" not in plain.read:
        return plain.text is not None, False
    empty = tried(chat(user([])))
    return plain.text is not None, empty.text is not None and "content as a list" in empty.read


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


def study(source: Source, is_newer: bool = False) -> frozenset[str]:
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
