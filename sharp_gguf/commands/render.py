"""`render`: the exact prompt for an OpenAI-style request."""

import json
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

from sharp_gguf.errors import TemplateError, concerning
from sharp_gguf.jinja import sandbox
from sharp_gguf.jinja.baking import unbake
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.jinja.text import Text
from sharp_gguf.runtimes import llama_requests
from sharp_gguf.runtimes import openai_requests as requests
from sharp_gguf.targets.base import DEFAULT, TOOL_USE, Target
from sharp_gguf.targets.locations import Address, locate
from sharp_gguf.targets.opening import open_template

_OFTEN_MISPLACED = {"terse", "enable_thinking", "preserve_thinking", "keep_past_thinking"}
_OFTEN_MISPLACED |= {"suppress_tool_instructions"}
_UNDERSTOOD = {"messages", "tools", "continue_final_message", *requests.PASSED_ON}


def render(target: Address, request: Any, kwargs: Mapping[str, Any] | None = None) -> Text:
    """`request` is a chat request's body, or a list of messages. `kwargs` override its own."""
    body = {"messages": request} if isinstance(request, list) else request
    chat = requests.chat_in(body, kwargs or {})
    if continuing := chat.kwargs.get("continue_final_message"):
        chat = requests.left_open(chat)
    sandbox.start()
    holder = open_template(locate(target))
    tokens = {"bos_token": "", "eos_token": "", **holder.vocabulary().variables}
    name = TOOL_USE if chat.tools and TOOL_USE in holder.templates else DEFAULT
    with concerning(holder.location):
        program = sandbox.Program(holder.text(name) or "")
        now = datetime.now().isoformat()
        outcome = program.render(chat.context(**tokens), now)
        otherwise = list(_as_the_server_would(program, chat, tokens))
        if outcome.text is None:
            cause = f"the template rejects this request: {outcome.error}"
            raise TemplateError(cause, advice="\n".join(otherwise))
        text = requests.cut_at_tag(outcome.text) if continuing else outcome.text
        if text is None:
            raise TemplateError("the template drops the last message, so it cannot be continued")
        warnings = [*_about_kwargs(holder, program, body, chat, tokens), *otherwise]
    if not text:
        warnings.append("the template renders nothing for this request")
    return Text(text, (*warnings, *holder.obstacles(holder.templates[DEFAULT], holder.location)))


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
    for key, value in unbake(program.text)[0].pins.items():
        if chat.kwargs.get(key, value) != value:
            yield f"`{key}` is pinned to {json.dumps(value)}, so the request's value has no effect"
    known = holder.form != "file" or tokens["bos_token"] or "bos_token" in chat.kwargs
    if not known and "bos_token" in program.reads:
        yield "a lone template has no BOS token: give one with --set bos_token=TEXT"


def _as_the_server_would(
    program: sandbox.Program, chat: Chat, tokens: Mapping[str, str]
) -> Iterator[str]:
    """Each thing that llama.cpp does to a request, if it would change this prompt."""
    context = chat.context(**tokens)
    variants = {
        name: llama_requests.as_llama_cpp_sees(chat, [name]).context(**tokens)
        for name in llama_requests.rewrites_for(program.text)
    }
    few = {name: tokens[name] for name in llama_requests.SPECIAL_TOKENS}
    variants["gives a template no special tokens but BOS and EOS"] = chat.context(**few)
    ours = program.render(context).text
    for name, theirs in variants.items():
        if theirs != context and program.render(theirs).text != ours:
            yield f"llama-server would render this otherwise: it {name}"
