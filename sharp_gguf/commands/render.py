"""`render`: the exact prompt for a request."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime
from typing import Any

from sharp_gguf.errors import TemplateError, concerning
from sharp_gguf.jinja import sandbox
from sharp_gguf.jinja.baking import unbake
from sharp_gguf.jinja.chats import Chat, Message
from sharp_gguf.jinja.parts import REASONING_FIELDS
from sharp_gguf.jinja.text import Text
from sharp_gguf.runtimes import llama_requests
from sharp_gguf.runtimes import openai_requests as requests
from sharp_gguf.runtimes.renderers import (
    LLAMA_CPP,
    AsSent,
    LikeLlamaCpp,
    Renderer,
    as_served,
    runtime_named,
)
from sharp_gguf.targets.base import DEFAULT, TOOL_USE, Target
from sharp_gguf.targets.locations import Address, locate
from sharp_gguf.targets.opening import open_template

_OFTEN_MISPLACED = {"terse", "enable_thinking", "preserve_thinking", "keep_past_thinking"}
_OFTEN_MISPLACED |= {"suppress_tool_instructions"}
_UNDERSTOOD = {"messages", "tools", "continue_final_message", *requests.PASSED_ON}


def render(
    target: Address,
    request: Any,
    kwargs: Mapping[str, Any] | None = None,
    *,
    runtime: str | None = None,
    llama_server: str | os.PathLike[str] | None = None,
) -> Text:
    """`request` is a body in the Chat Completions, Responses or Anthropic Messages format, or a
    list of messages. `kwargs` override its own.

    The prompt is transformers', unless `runtime` is `llama.cpp`. `llama_server` is a program to
    render in.
    """
    read = requests.request_in(request, kwargs or {})
    in_llama_cpp = runtime_named(runtime, bool(llama_server)) == LLAMA_CPP
    sandbox.start()
    holder = open_template(locate(target))
    name = TOOL_USE if read.chat.tools and TOOL_USE in holder.templates else DEFAULT
    tokens = {"bos_token": "", "eos_token": "", **holder.vocabulary().variables}
    with concerning(holder.location):
        program = sandbox.Program(holder.text(name) or "")
        plain = AsSent(program, program, tokens)
        made = (
            _in_llama_cpp(holder, plain, read, llama_server)
            if in_llama_cpp
            else _in_transformers(plain, read)
        )
        warnings = [
            *read.warnings,
            *_about_kwargs(holder, program, read.body, read.chat, tokens),
            *made.warnings,
        ]
    if not made.text:
        warnings.append("the template renders nothing for this request")
    return Text(
        made.text, (*warnings, *holder.obstacles(holder.templates[DEFAULT], holder.location))
    )


def _in_transformers(plain: AsSent, read: requests.Request) -> Text:
    chat = replace(read.chat, messages=list(map(_with_aliases, read.chat.messages)))
    if continuing := chat.kwargs.get("continue_final_message"):
        chat = requests.left_open(chat)
    outcome = plain.render(chat, datetime.now().isoformat())
    otherwise = list(_as_the_server_would(plain, read.chat))
    whole = _prompt_in(outcome, *otherwise)
    if (text := requests.cut_at_tag(whole) if continuing else whole) is None:
        raise TemplateError("the template drops the last message, so it cannot be continued")
    undecoded = replace(read.chat, messages=read.body["messages"])
    if undecoded != read.chat and (direct := plain.render(undecoded)) != plain.render(read.chat):
        fate = "print them in another form" if direct.text else f"raise: {direct.error}"
        otherwise.append(
            "the calls' arguments were decoded from JSON text, as servers do. "
            f"Given this request as it is, transformers would {fate}"
        )
    return Text(text, tuple(otherwise))


def _in_llama_cpp(
    holder: Target, plain: AsSent, read: requests.Request, program: str | os.PathLike[str] | None
) -> Text:
    chat, text = read.for_llama_cpp(), plain.program.text
    with ExitStack() as stack:
        renderer: Renderer = LikeLlamaCpp.of(plain)
        if program:
            from sharp_gguf.runtimes.llama_stub import find_program, serving

            renderer = stack.enter_context(
                serving(find_program(program), text, text, plain.supplied)
            )
        if read.refusal:
            raise TemplateError(read.refusal)
        prompt = _prompt_in(as_served(renderer, chat, datetime.now().isoformat()))
    # It takes the template's BOS off, since its tokenizer adds one.
    return Text(
        prompt.removeprefix(plain.supplied["bos_token"]) if holder.specials().adds_bos else prompt
    )


def _prompt_in(outcome: sandbox.Outcome, *advice: str) -> str:
    if outcome.text is None:
        cure = "`sharp-gguf check MODEL --request FILE` names the cause, and tries a cure."
        cause = f"the template rejects this request: {outcome.error}"
        raise TemplateError(cause, advice="\n".join([*advice, cure]))
    return outcome.text


def _with_aliases(message: Message) -> Message:
    """transformers gives a template the reasoning under two names, whichever it came under."""
    thoughts = [message[name] for name in REASONING_FIELDS if message.get(name) is not None]
    return (
        {"thinking": thoughts[0], **message, "reasoning_content": thoughts[0]}
        if thoughts
        else message
    )


def _about_kwargs(
    holder: Target,
    program: sandbox.Program,
    body: Mapping[str, Any],
    chat: Chat,
    tokens: Mapping[str, str],
) -> Iterator[str]:
    for key in sorted((body.keys() - _UNDERSTOOD) & (_OFTEN_MISPLACED | program.reads)):
        yield f"a top-level `{key}` never reaches the template: put it in `chat_template_kwargs`"
    for key in sorted(body.keys() & {"reasoning_effort", "documents"} & program.reads):
        yield f"not every server passes a top-level `{key}` on: `chat_template_kwargs` is surer"
    for key in sorted(
        chat.kwargs.keys() - program.reads - {"continue_final_message", "add_generation_prompt"}
    ):
        yield f"the template never reads `{key}`"
    for key, value in unbake(program.text)[0].pins.items():
        if chat.kwargs.get(key, value) != value:
            yield f"`{key}` is pinned to {json.dumps(value)}, so the request's value has no effect"
    known = holder.form != "file" or tokens["bos_token"] or "bos_token" in chat.kwargs
    if not known and "bos_token" in program.reads:
        yield "a lone template has no BOS token: give one with --set bos_token=TEXT"


def _as_the_server_would(plain: AsSent, chat: Chat) -> Iterator[str]:
    """Each thing that llama.cpp does to a request, if it would change this prompt."""
    aliased = replace(chat, messages=list(map(_with_aliases, chat.messages)))
    rewrites = llama_requests.rewrites_for(plain.program.text)
    seen = {
        name: (
            plain,
            llama_requests.as_llama_cpp_sees(
                chat if name == llama_requests.DROPS_FIELDS else aliased, [name]
            ),
        )
        for name in rewrites
    }
    few = replace(
        plain, supplied={name: plain.supplied[name] for name in llama_requests.SPECIAL_TOKENS}
    )
    seen["gives a template no special tokens but BOS and EOS"] = few, aliased
    for name, (renderer, theirs) in seen.items():
        if renderer.render(theirs).text != plain.render(aliased).text:
            yield f"llama-server would render this otherwise: it {name}"
