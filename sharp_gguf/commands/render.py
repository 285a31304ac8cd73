"""`render`: the exact prompt for a request."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime
from typing import Any

from sharp_gguf.errors import FormatError, TemplateError, UsageError, concerning
from sharp_gguf.jinja import sandbox
from sharp_gguf.jinja.baking import unbake
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.jinja.text import Text
from sharp_gguf.models.base import DEFAULT, TOOL_USE, Target
from sharp_gguf.models.locations import Address
from sharp_gguf.runtimes import known
from sharp_gguf.runtimes import openai_requests as requests
from sharp_gguf.runtimes.rendering import Imitation, Renderer, prompt_for
from sharp_gguf.stores.opening import open_template
from sharp_gguf.stores.selecting import find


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

    The prompt is transformers', unless `runtime` names another. `llama_server` is a program to
    render in.
    """
    read = requests.request_in(request, kwargs or {})
    chosen = (
        known.named(runtime, bool(llama_server))[0]
        if runtime or llama_server
        else known.reference()
    )
    if read.route not in chosen.routes:
        cause = f"a request for {read.route} is not rendered for {chosen.name}"
        raise UsageError(cause, advice="Give it as Chat Completions.")
    if read.unknown:
        raise FormatError(f"the request has {read.unknown}, which cannot be converted")
    sandbox.start()
    holder = open_template(find(target))
    name = TOOL_USE if read.chat.tools and TOOL_USE in holder.templates else DEFAULT
    vocabulary = holder.vocabulary()
    tokens = {"bos_token": "", "eos_token": "", **vocabulary.variables}
    with concerning(holder.location), ExitStack() as stack:
        program = sandbox.Program(holder.text(name) or "")
        renderer: Renderer = Imitation(chosen, program, program, tokens, tokens=vocabulary.tokens)
        if llama_server:
            from sharp_gguf.servers.llama_stub import find_program, serving

            real = serving(find_program(llama_server), program.text, program.text, tokens)
            renderer = stack.enter_context(real)
        request_faults = renderer.request_faults(read)
        if refusal := next(
            (request_fault for request_fault in request_faults if request_fault.refuses), None
        ):
            raise TemplateError(refusal.cause, advice=refusal.advice)
        outcome = prompt_for(renderer, chosen.receive(read), datetime.now().isoformat())
        remarks = list(_elsewhere(program, tokens, read)) if chosen.is_reference else []
        if (prompt := outcome.text) is None:
            advice = "`check` with --request names the cause, and tries a mend."
            cause = f"the template rejects this request: {outcome.error}"
            raise TemplateError(cause, advice="\n".join([*remarks, advice]))
        warnings = [*read.warnings, *_about_kwargs(holder, program, read, tokens)]
    if chosen.strips_bos and holder.specials().adds_bos:
        prompt = prompt.removeprefix(tokens["bos_token"])
    if not prompt:
        remarks.append("the template renders nothing for this request")
    obstacles = holder.obstacles(holder.templates[DEFAULT], holder.location)
    return Text(prompt, (*warnings, *remarks, *obstacles))


def _elsewhere(
    program: sandbox.Program, tokens: Mapping[str, str], read: requests.Request
) -> Iterator[str]:
    """Each thing that a server does to a request, if it would change the reference's prompt."""

    def outcome(chat: Chat, supplied: Mapping[str, str] = tokens) -> sandbox.Outcome:
        return next(Imitation(known.reference(), program, program, supplied).render_all([chat]))

    usual = outcome(read.chat)
    for runtime in {runtime.name: runtime for runtime in known.RUNTIMES}.values():
        steps = {
            name: outcome(step(read.chat)) for name, step in runtime.rewrites(program.text).items()
        }
        steps["gives a template no special tokens but BOS and EOS"] = outcome(
            read.chat, runtime.given(tokens)
        )
        for name, theirs in steps.items():
            if theirs.text != usual.text:
                yield f"{runtime.program} would render this otherwise: it {name}"
    for number, text in read.undecodable:
        fate = "were passed as text" if text.strip() else "were taken for {}"
        yield (
            f"the arguments in message {number} are not JSON, and {fate}. "
            "llama-server answers 500 to that"
        )
    direct = outcome(replace(read.chat, messages=read.body["messages"]))
    if usual.text is not None and direct != usual:
        fate = "print them in another form" if direct.text else f"raise: {direct.error}"
        yield (
            "the calls' arguments were decoded from JSON text, as servers do. "
            f"Given this request as it is, transformers would {fate}"
        )


def _about_kwargs(
    holder: Target,
    program: sandbox.Program,
    read: requests.Request,
    tokens: Mapping[str, str],
) -> Iterator[str]:
    body, chat = read.body, read.chat
    for key in requests.misplaced_fields(read, program.reads):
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
