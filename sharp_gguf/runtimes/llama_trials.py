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
from sharp_gguf.runtimes.llama_parsers import OTHER, llama_cpp_parser
from sharp_gguf.runtimes.llama_requests import LlamaTrait, traits_of
from sharp_gguf.runtimes.runtime import LoadedTemplate, StartUp, StartUpFault


def _tried(
    source: LoadedTemplate, engine: Engine, sent: Chat, tools: Sequence[None] = ()
) -> Outcome:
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
    if plain.reading.as_a_list:
        return "Question-one" in (plain.text or ""), True
    if not plain.reading.as_a_string:
        return plain.text is not None, False
    empty = tried(chat(user([])))
    return plain.text is not None, empty.text is not None and empty.reading.as_a_list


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


def study(source: LoadedTemplate, *, is_newer: bool = False) -> StartUp:
    """Search the source, and try the template without tokens, as the server does when it starts."""
    engine, program = NEWER_LLAMA_ENGINE if is_newer else LLAMA_ENGINE, source.program
    for construct in engine.unreadable:
        if construct in program.constructs:
            line = program.constructs[construct]
            return StartUp(obstacle=StartUpFault(f"the template uses {construct}", line))
    tried = partial(_tried, source, engine)
    made = assistant("", call("weather", {"city": "Argument-one"}))
    loop = chat(user(), made, result("4"), assistant("Cold."), user(), tools=[WEATHER_TOOL])
    instructed = chat(say("system", "Instruction-one"), user())
    system, called = tried(instructed), str(tried(loop))
    takes_strings, takes_parts = (_newer_content_taken if is_newer else _content_taken)(tried)
    takes_system = system.reading.reads_content or "Instruction-one" in str(system)
    prints_calls = "Argument-one" in called
    # Jinja2 passes on Python's own error if the template adds a mapping to a string.
    wants_text = not prints_calls or "concatenate" in (_tried(source, JINJA2, loop).error or "")
    is_json = '"city":"Argument-one"' in called.replace(" ", "").replace("\\", "")
    found = {
        LlamaTrait.NEWER_BUILD: is_newer,
        LlamaTrait.NO_STRINGS: not takes_strings,
        LlamaTrait.NO_PARTS: not takes_parts,
        LlamaTrait.NO_SYSTEM_ROLE: not takes_system,
        LlamaTrait.NO_OBJECT_ARGUMENTS: wants_text,
        LlamaTrait.CALLS_IN_JSON if is_json else LlamaTrait.CALLS_IN_TAGS: prints_calls
        and "<|tool_call>" not in called,
    }
    traits = traits_of(program.text, [trait for trait in found if found[trait]])
    if llama_cpp_parser(program.text) == OTHER and _garbles_calls(tried):
        return StartUp(traits, StartUpFault("the template prints a call as broken JSON"))
    if not (is_newer or takes_strings or takes_system) and takes_parts:
        return StartUp(traits, StartUpFault("it cannot join a system prompt to parts"))
    if is_newer:
        return StartUp(traits)
    example = source.served(chat(*instructed.messages, assistant("Hello."), user()), traits)
    if example.text is None:
        cause = "the template raises at a short chat with a system prompt"
        return StartUp(traits, StartUpFault(cause, example.line))
    return StartUp(traits)
