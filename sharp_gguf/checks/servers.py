"""Whether a running `llama-server` or Ollama serves a target's template, as we render it."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from sharp_gguf.checks.conversations import COMMON, ODD
from sharp_gguf.checks.findings import Finding, Mismatch, compare
from sharp_gguf.checks.rule import FamilyRules
from sharp_gguf.checks.template import ChatTemplate
from sharp_gguf.jinja.chats import Chat, user
from sharp_gguf.jinja.padding import unpad
from sharp_gguf.jinja.sandbox import Outcome
from sharp_gguf.runtimes import llama_requests
from sharp_gguf.runtimes.known import runnable
from sharp_gguf.servers.endpoint import RejectedError
from sharp_gguf.servers.llama_server import LlamaServer, is_served_as

_FOR_ANY_FAMILY = (
    *("one question", "system text", "past reasoning", "other scripts", "later system text"),
    *("tools", "tools and system text", "a call with text", "a tool loop"),
)
# llama.cpp always supplies the last two, with values that depend on its build and its options.
_SAID = {"terse": False, "enable_thinking": True, "preserve_thinking": False}
HOLDS = "the server holds this template"
RESTART = "Restart the server with this model, and without --chat-template or --chat-template-file."


def ask_server(
    server: LlamaServer,
    templates: Sequence[ChatTemplate],
    file_name: str,
    own: FamilyRules | None,
) -> list[Finding]:
    """`templates` are the model's own, and the one from our template file if there is that."""
    held = _as_lexed(templates[0].program.text)
    try:
        props = server.props(file_name)
    except RejectedError as error:
        failure = Mismatch(
            "/props", _describe(held), error.cause, "the server cannot load the model"
        )
        advice, where = "Its log names the cause.", (runnable().name,)
        return [Finding("server-template", HOLDS, (failure,), advice=advice, breaks_chat_in=where)]
    served = _as_lexed(props["chat_template"])
    other = Mismatch(
        "/props", _describe(held), _describe(served), "the server holds another template"
    )
    same = [ours for ours in templates if is_served_as(_as_lexed(ours.program.text), served)]
    template = (same or templates)[0]
    holding = Finding("server-template", HOLDS, () if same else (other,), spoils_requests=False)

    chats = server_chats(own)
    probes = [(name, chat, *_both(server, template, chat, props)) for name, chat in chats.items()]
    rendering = Finding(
        "server-rendering",
        f"the server renders {len(chats)} conversations alike",
        compare(probes),
        symptom="the server makes other prompts than this template gives",
    )
    advice = (
        RESTART
        if not same
        else "llama.cpp's engine rejects or misreads part of the template: see `engines`."
    )
    return [
        finding if finding.passed else replace(finding, advice=advice)
        for finding in (holding, rendering)
    ]


def stale_server(model: str) -> Finding:
    problem = f"{model} is mended, and the server has not loaded that"
    stale = Mismatch("/props", "the mended template", problem, problem)
    return Finding(
        "server-template",
        HOLDS,
        (stale,),
        severity="warning",
        advice=RESTART,
        spoils_requests=False,
    )


def server_chats(own: FamilyRules | None) -> dict[str, Chat]:
    """The conversations that llama.cpp takes, each ending as a real request does."""
    if own is None:
        named = {name: COMMON[name] for name in _FOR_ANY_FAMILY}
    else:
        named = {**COMMON, "null content": ODD["null content"], **own.probes}
    chats = {}
    for name, chat in named.items():
        if runnable().reaches_the_template(chat):
            # A final assistant message would be taken as the start of the reply.
            ending = [user()] if chat.messages[-1]["role"] == "assistant" else []
            kwargs = {**_SAID, **chat.kwargs}
            for key in ("bos_token", "add_generation_prompt"):
                kwargs.pop(key, None)
            chats[name] = Chat([*chat.messages, *ending], chat.tools, kwargs)
    return chats


def _both(
    server: LlamaServer, template: ChatTemplate, chat: Chat, props: Mapping[str, Any]
) -> tuple[Outcome, Outcome]:
    """Our prompt and the server's. Builds differ in what they rewrite, so ours is the nearest."""
    tokens = {key: str(props.get(key) or "") for key in llama_requests.SPECIAL_TOKENS}
    return nearest(template, [chat], server.prompt(chat), tokens, props.get("chat_template_caps"))


def nearest(
    template: ChatTemplate,
    chats: Sequence[Chat],
    actual: Outcome,
    tokens: Mapping[str, str],
    capabilities: object,
) -> tuple[Outcome, Outcome]:
    """Of the prompts that a server may make of these chats, the one it did make, or the first.

    Both it and `actual` come back without their BOS token and the time of day.
    """
    dates = llama_requests.dates(now := datetime.now())

    def levelled(outcome: Outcome) -> Outcome:
        if outcome.text is None:
            return outcome
        text = outcome.text.removeprefix(tokens["bos_token"])
        return replace(outcome, text=re.sub(r"\b\d\d:\d\d(:\d\d)?\b", "(the time)", text))

    def ours(chat: Chat) -> Iterator[Outcome]:
        program = template.tool_program if chat.tools else template.program
        for traits in llama_requests.possible_traits(program.text, capabilities):
            seen = llama_requests.as_handed_over(chat, traits)
            for context in (seen.context(**tokens, **dates), seen.context(**tokens)):
                without_none = {key: value for key, value in context.items() if value is not None}
                render = partial(program.render, without_none, now.isoformat())
                yield levelled(render())
                if theirs := render(
                    engine=runnable().engine
                ).text:  # an error there is still a finding
                    yield levelled(Outcome(llama_requests.finished(theirs, chat, traits), None))

    actual, candidates = levelled(actual), [outcome for chat in chats for outcome in ours(chat)]
    return next(
        (outcome for outcome in candidates if outcome.text == actual.text), candidates[0]
    ), actual


def _as_lexed(template: str) -> bytes:
    """`/props` shows a template after its lexer has normalised the newlines."""
    return unpad(template.encode(errors="replace")).replace(b"\r\n", b"\n").rstrip(b"\n")


def _describe(template: bytes) -> str:
    return f"a template of {len(template)} bytes, SHA-256 {hashlib.sha256(template).hexdigest()}"
