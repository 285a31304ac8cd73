"""Whether a running `llama-server` serves a target's template, and renders it as we do."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from sharp_gguf.checks.conversations import COMMON, ODD
from sharp_gguf.checks.findings import FamilyRows, Finding, Mismatch, compare
from sharp_gguf.checks.subject import Subject
from sharp_gguf.jinja.chats import Chat, user
from sharp_gguf.jinja.padding import unpad
from sharp_gguf.jinja.sandbox import Outcome
from sharp_gguf.runtimes import llama_requests
from sharp_gguf.runtimes.endpoint import RejectedError
from sharp_gguf.runtimes.llama_server import LlamaServer, is_served_as

_FOR_ANY_FAMILY = (
    *("one question", "system text", "past reasoning", "other scripts", "later system text"),
    *("tools", "tools and system text", "a call with text", "a tool loop"),
)
# llama.cpp always supplies the last two, with values that depend on its build and its options.
_SAID = {"terse": False, "enable_thinking": True, "preserve_thinking": False}
_RESTART = (
    "Restart the server with this model, and without --chat-template or --chat-template-file."
)


def ask_server(
    server: LlamaServer, subject: Subject, file_name: str, rows: FamilyRows | None
) -> list[Finding]:
    holds, held = "the server holds this template", _as_lexed(subject.program.text)
    try:
        props = server.props(file_name)
    except RejectedError as error:
        failure = Mismatch(
            "/props", _describe(held), error.cause, "the server cannot load the model"
        )
        return [Finding("server-template", holds, (failure,), advice="Its log names the cause.")]
    served = _as_lexed(props["chat_template"])
    other = Mismatch(
        "/props", _describe(held), _describe(served), "the server holds another template"
    )
    same = is_served_as(held, served)
    template = Finding("server-template", holds, () if same else (other,))

    chats = server_chats(rows)
    probes = [(name, chat, *_both(server, subject, chat, props)) for name, chat in chats.items()]
    rendering = Finding(
        "server-rendering", f"the server renders {len(chats)} conversations alike", compare(probes)
    )
    advice = (
        _RESTART
        if not same
        else "llama.cpp's engine rejects or misreads part of the template: see `engines`."
    )
    return [one if one.passed else replace(one, advice=advice) for one in (template, rendering)]


def server_chats(rows: FamilyRows | None) -> dict[str, Chat]:
    """The conversations that llama.cpp takes, each ending as a real request does."""
    if rows is None:
        named = {name: COMMON[name] for name in _FOR_ANY_FAMILY}
    else:
        named = {**COMMON, "null content": ODD["null content"], **rows.probes}
    chats = {}
    for name, chat in named.items():
        if llama_requests.reaches_the_template(chat):
            # A final assistant message would be taken as the start of the reply.
            ending = [user()] if chat.messages[-1]["role"] == "assistant" else []
            kwargs = {**_SAID, **chat.kwargs}
            for key in ("bos_token", "add_generation_prompt"):
                kwargs.pop(key, None)
            chats[name] = Chat([*chat.messages, *ending], chat.tools, kwargs)
    return chats


def _both(
    server: LlamaServer, subject: Subject, chat: Chat, props: Mapping[str, Any]
) -> tuple[Outcome, Outcome]:
    """Our prompt and the server's. Builds differ in what they rewrite, so ours is the nearest."""
    tokens = {key: str(props.get(key) or "") for key in llama_requests.SPECIAL_TOKENS}
    return nearest(subject, [chat], server.prompt(chat), tokens, props.get("chat_template_caps"))


def nearest(
    subject: Subject,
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
        program = subject.tool_program if chat.tools else subject.program
        for seen in llama_requests.readings(chat, program.text, capabilities):
            for context in (seen.context(**tokens, **dates), seen.context(**tokens)):
                without_none = {key: value for key, value in context.items() if value is not None}
                render = partial(program.render, without_none, now.isoformat())
                yield levelled(render())
                if (theirs := render(as_llama_cpp=True)).text:  # an error there is still a finding
                    yield levelled(llama_requests.finished(theirs, program.text))

    actual, candidates = levelled(actual), [one for chat in chats for one in ours(chat)]
    return next((one for one in candidates if one.text == actual.text), candidates[0]), actual


def _as_lexed(template: str) -> bytes:
    """`/props` shows a template after its lexer has normalised the newlines."""
    return unpad(template.encode(errors="replace")).replace(b"\r\n", b"\n").rstrip(b"\n")


def _describe(template: bytes) -> str:
    return f"a template of {len(template)} bytes, SHA-256 {hashlib.sha256(template).hexdigest()}"
