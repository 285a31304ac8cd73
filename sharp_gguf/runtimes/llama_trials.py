"""The trials that `llama-server` puts a template to when it starts, and what it concludes."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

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
from sharp_gguf.jinja.text import common_length
from sharp_gguf.runtimes.llama_parsers import OTHER, llama_cpp_parser
from sharp_gguf.runtimes.llama_reasoning import finds_reasoning
from sharp_gguf.runtimes.llama_requests import LlamaTrait, traits_of
from sharp_gguf.runtimes.runtime import LoadedTemplate, StartUp, StartUpFault

# Each of these texts goes into a trial, and is then looked for in the prompt.
_QUESTION = "Question-one"
_INSTRUCTION = "Instruction-one"
_ARGUMENT = "Argument-one"

_WITH_SYSTEM = chat(say("system", _INSTRUCTION), user())
_SHORT_CHAT = chat(say("system", _INSTRUCTION), user(), assistant("Hello."), user())
_TOOL_LOOP = chat(
    user(),
    assistant("", call("weather", {"city": _ARGUMENT})),
    result("4"),
    assistant("Cold."),
    user(),
    tools=[WEATHER_TOOL],
)


class _ContentSupport(NamedTuple):
    """The forms of a message's content that the server takes a template to support."""

    strings: bool
    parts: bool


def start_up(template: LoadedTemplate, *, is_newer: bool = False) -> StartUp:
    """Search a template's source and try it out, as the server does when it loads a model."""
    engine = NEWER_LLAMA_ENGINE if is_newer else LLAMA_ENGINE
    program = template.program
    for construct in engine.unreadable:
        if construct in program.constructs:
            line = program.constructs[construct]
            return StartUp(fault=StartUpFault(f"the template uses {construct}", line))
    traits = traits_of(program.text, _traits_by_trial(template, engine, is_newer=is_newer))
    if llama_cpp_parser(program.text) == OTHER and _garbles_calls(template, engine):
        return StartUp(traits, StartUpFault("the template prints a call as broken JSON"))
    if is_newer:
        return StartUp(traits)
    # The older build renders an example for its log, and stops if it cannot.
    takes_only_parts = LlamaTrait.NO_STRINGS in traits and LlamaTrait.NO_PARTS not in traits
    if takes_only_parts and LlamaTrait.NO_SYSTEM_ROLE in traits:
        cause = "the template takes neither a system message nor content that is a string"
        return StartUp(traits, StartUpFault(cause))
    example = template.render_request(_SHORT_CHAT, traits)
    if example.text is None:
        cause = "the template gives an error for a short chat with a system prompt"
        return StartUp(traits, StartUpFault(cause, example.line))
    return StartUp(traits)


def _render_at_start_up(
    template: LoadedTemplate, engine: Engine, conversation: Chat, tools: Sequence[None] = ()
) -> Outcome:
    """Render a conversation unchanged and without special tokens, as the server's trials do."""
    context = conversation.context(
        bos_token="", eos_token="", tools=conversation.tools or list(tools)
    )
    del context["documents"]
    return template.render_watched(context, engine)


def _traits_by_trial(
    template: LoadedTemplate, engine: Engine, *, is_newer: bool
) -> list[LlamaTrait]:
    """Return the traits that the server learns by rendering, and not from the source."""
    traits = _call_traits(template, engine)
    if is_newer:
        traits.append(LlamaTrait.NEWER_BUILD)
        support = _newer_content_support(template, engine)
    else:
        support = _content_support(template, engine)
    if not support.strings:
        traits.append(LlamaTrait.NO_STRINGS)
    if not support.parts:
        traits.append(LlamaTrait.NO_PARTS)
    with_system = _render_at_start_up(template, engine, _WITH_SYSTEM)
    if not (with_system.content_use.reads_content or _INSTRUCTION in (with_system.text or "")):
        traits.append(LlamaTrait.NO_SYSTEM_ROLE)
    if _is_switched_off(template, engine, is_newer=is_newer):
        traits.append(LlamaTrait.NO_REASONING)
    return traits


def _is_switched_off(template: LoadedTemplate, engine: Engine, *, is_newer: bool) -> bool:
    """Tell whether the template has a switch for thinking that the server turns off unasked.

    The parsers that the server picks by name are all taken to support reasoning.
    """
    program = template.program
    if "enable_thinking" not in program.reads or llama_cpp_parser(program.text) != OTHER:
        return False

    def render(conversation: Chat) -> str | None:
        return _render_at_start_up(template, engine, conversation).text

    return not finds_reasoning(program.text, render, is_newer=is_newer)


def _call_traits(template: LoadedTemplate, engine: Engine) -> list[LlamaTrait]:
    """Find out in which form a template wants a call's arguments, and in which it prints them."""
    prompt = _render_at_start_up(template, engine, _TOOL_LOOP).text or ""
    if _ARGUMENT not in prompt:
        return [LlamaTrait.NO_OBJECT_ARGUMENTS]
    traits = []
    # Jinja2 passes on Python's own error if the template adds a mapping to a string.
    # An overlay would mend that for Jinja2, but stands aside if it is given `eot_token`.
    unmended = replace(_TOOL_LOOP, kwargs={**_TOOL_LOOP.kwargs, "eot_token": ""})
    if "concatenate" in (_render_at_start_up(template, JINJA2, unmended).error or ""):
        traits.append(LlamaTrait.NO_OBJECT_ARGUMENTS)
    if "<|tool_call>" in prompt:  # Gemma 4's grammar is not made from the tools' schemas
        return traits
    if f'"city":"{_ARGUMENT}"' in prompt.replace(" ", "").replace("\\", ""):
        traits.append(LlamaTrait.CALLS_IN_JSON)
    else:
        traits.append(LlamaTrait.CALLS_IN_TAGS)
    return traits


def _content_support(template: LoadedTemplate, engine: Engine) -> _ContentSupport:
    """Judge as the older build does, by whether the template raises."""
    # This trial has a null for its one tool, at which some templates raise.
    takes_strings = (
        _render_at_start_up(template, engine, chat(user()), tools=[None]).text is not None
    )
    if _render_at_start_up(template, engine, chat(user())).text is not None:
        return _ContentSupport(strings=takes_strings, parts=False)
    with_parts = _render_at_start_up(template, engine, chat(user([text_part("Hi")])))
    return _ContentSupport(strings=takes_strings, parts=with_parts.text is not None)


def _newer_content_support(template: LoadedTemplate, engine: Engine) -> _ContentSupport:
    """Judge as newer builds do, by what the template does with the content."""
    with_string = _render_at_start_up(template, engine, chat(user(_QUESTION)))
    if with_string.content_use.as_a_list:
        return _ContentSupport(strings=_QUESTION in (with_string.text or ""), parts=True)
    takes_strings = with_string.text is not None
    if not with_string.content_use.as_a_string:
        return _ContentSupport(strings=takes_strings, parts=False)
    with_list = _render_at_start_up(template, engine, chat(user([])))
    takes_parts = with_list.text is not None and with_list.content_use.as_a_list
    return _ContentSupport(strings=takes_strings, parts=takes_parts)


def _garbles_calls(template: LoadedTemplate, engine: Engine) -> bool:
    """Tell whether a call looks like JSON and is none, so that the server can derive no parser."""
    prompts = []
    for reply in (assistant("Cold."), assistant("", call("weather", {"city": "Paris"}))):
        conversation = chat(user(), reply, tools=[WEATHER_TOOL], eos_token="</s>")
        prompts.append(_render_at_start_up(template, engine, conversation).text or "")
    with_answer, with_call = prompts
    start = common_length(with_answer, with_call)
    end = len(with_call) - common_length(with_answer[::-1], with_call[::-1])
    printed_call = with_call[start:end]
    if not (with_answer and re.search(r'[{:]\s*"weather"', printed_call)):
        return False
    try:
        json.loads(printed_call[printed_call.find("{") : printed_call.rfind("}") + 1])
    except (ValueError, RecursionError):
        return True
    return False
