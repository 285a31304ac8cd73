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
from sharp_gguf.runtimes.runtime import Runtime
from sharp_gguf.stores.opening import open_template
from sharp_gguf.stores.selecting import find

_FEWER_TOKENS = "gives a template no special tokens but BOS and EOS"
_NOT_ALWAYS_PASSED_ON = {"reasoning_effort", "documents"}
_READ_BY_THE_RUNTIME = {"continue_final_message", "add_generation_prompt"}


def render(
    target: Address,
    request: Any,
    kwargs: Mapping[str, Any] | None = None,
    *,
    runtime: str | None = None,
    llama_server: str | os.PathLike[str] | None = None,
) -> Text:
    """Return the prompt that a model's template makes of a request, with any warnings.

    `request` is a body in the Chat Completions, Responses or Anthropic Messages format, or a list
    of messages. `kwargs` override its own. The prompt is transformers', unless `runtime` names
    another. `llama_server` is a program to render in.
    """
    parsed = requests.request_in(request, kwargs or {})
    chosen = _runtime_for(parsed, runtime, has_program=bool(llama_server))
    sandbox.start()
    model = open_template(find(target))
    name = TOOL_USE if parsed.chat.tools and TOOL_USE in model.templates else DEFAULT
    vocabulary = model.vocabulary()
    tokens = {"bos_token": "", "eos_token": "", **vocabulary.variables}
    with concerning(model.location), ExitStack() as stack:
        program = sandbox.Program(model.text(name) or "")
        renderer: Renderer = Imitation(chosen, program, program, tokens, tokens=vocabulary.tokens)
        if llama_server:
            from sharp_gguf.servers.llama_stub import find_program, serving

            server = serving(find_program(llama_server), program.text, program.text, tokens)
            renderer = stack.enter_context(server)
        for fault in renderer.request_faults(parsed):
            if fault.refuses:
                raise TemplateError(fault.cause, advice=fault.advice)
        outcome = prompt_for(renderer, chosen.receive(parsed), datetime.now().isoformat())
        remarks = list(_about_servers(program, tokens, parsed)) if chosen.is_reference else []
        if outcome.text is None:
            advice = "`check` with --request names the cause, and tries a mend."
            cause = f"the template rejects this request: {outcome.error}"
            raise TemplateError(cause, advice="\n".join([*remarks, advice]))
        warnings = [*parsed.warnings, *_about_kwargs(model, program, parsed, tokens)]
    prompt = outcome.text
    if chosen.strips_bos and model.specials().adds_bos:
        prompt = prompt.removeprefix(tokens["bos_token"])
    if not prompt:
        remarks.append("the template renders nothing for this request")
    obstacles = model.obstacles(model.templates[DEFAULT], model.location)
    return Text(prompt, (*warnings, *remarks, *obstacles))


def _runtime_for(request: requests.Request, name: str | None, *, has_program: bool) -> Runtime:
    """Return the runtime to render for, and refuse a request that cannot be rendered for it."""
    runtime = known.reference()
    if name or has_program:
        runtime = known.named(name, has_program=has_program)[0]
    if request.route not in runtime.routes:
        cause = f"a request for {request.route} is not rendered for {runtime.name}"
        raise UsageError(cause, advice="Give it as Chat Completions.")
    if request.unknown:
        raise FormatError(f"the request has {request.unknown}, which cannot be converted")
    return runtime


def _about_servers(
    program: sandbox.Program, tokens: Mapping[str, str], request: requests.Request
) -> Iterator[str]:
    """Yield each thing that a server does to this request, if that would change its prompt."""

    def outcome_of(chat: Chat, supplied: Mapping[str, str] = tokens) -> sandbox.Outcome:
        return next(Imitation(known.reference(), program, program, supplied).render_all([chat]))

    chat = request.chat
    usual = outcome_of(chat)
    newest_builds = {runtime.name: runtime for runtime in known.RUNTIMES}
    for runtime in newest_builds.values():
        rewrites = runtime.rewrites(program.text)
        outcomes = {habit: outcome_of(rewrite(chat)) for habit, rewrite in rewrites.items()}
        outcomes[_FEWER_TOKENS] = outcome_of(chat, runtime.passed_on(tokens))
        for habit, outcome in outcomes.items():
            if outcome.text != usual.text:
                yield f"{runtime.program} would render this otherwise: it {habit}"
    for number, text in request.undecodable:
        fate = "were passed as text" if text.strip() else "were taken for {}"
        yield (
            f"the arguments in message {number} are not JSON, and {fate}. "
            "llama-server answers 500 to that"
        )
    undecoded = outcome_of(replace(chat, messages=request.body["messages"]))
    if usual.text is not None and undecoded != usual:
        fate = "print them in another form" if undecoded.text else f"raise: {undecoded.error}"
        yield (
            "the calls' arguments were decoded from JSON text, as servers do. "
            f"Given this request as it is, transformers would {fate}"
        )


def _about_kwargs(
    model: Target, program: sandbox.Program, request: requests.Request, tokens: Mapping[str, str]
) -> Iterator[str]:
    """Yield a warning for each field or kwarg of the request that may not have its effect."""
    kwargs = request.chat.kwargs
    for key in requests.misplaced_fields(request, program.reads):
        yield f"a top-level `{key}` never reaches the template: put it in `chat_template_kwargs`"
    for key in sorted(request.body.keys() & _NOT_ALWAYS_PASSED_ON & program.reads):
        yield f"not every server passes a top-level `{key}` on: `chat_template_kwargs` is surer"
    for key in sorted(kwargs.keys() - program.reads - _READ_BY_THE_RUNTIME):
        yield f"the template never reads `{key}`"
    baked, _ = unbake(program.text)
    for key, value in baked.pins.items():
        if kwargs.get(key, value) != value:
            yield f"`{key}` is pinned to {json.dumps(value)}, so the request's value has no effect"
    knows_its_bos = model.form != "file" or tokens["bos_token"] or "bos_token" in kwargs
    if not knows_its_bos and "bos_token" in program.reads:
        yield "a lone template has no BOS token: give one with --set bos_token=TEXT"
