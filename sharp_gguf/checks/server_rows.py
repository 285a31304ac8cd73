"""Whether a running `llama-server` serves a target's template, and renders it as we do."""

import hashlib
from dataclasses import replace

from sharp_gguf.checks.findings import FamilyRows, Finding, Mismatch, compare
from sharp_gguf.checks.prompts import prompts_of
from sharp_gguf.jinja.chats import Chat, Message, user
from sharp_gguf.jinja.conversations import COMMON, ODD
from sharp_gguf.jinja.padding import unpad
from sharp_gguf.jinja.sandbox import Outcome
from sharp_gguf.runtimes.llama_requests import JOINS_PARTS, as_llama_cpp_sees, rewrites_for
from sharp_gguf.runtimes.llama_server import LlamaServer
from sharp_gguf.targets.base import DEFAULT, Target

# For other families llama.cpp rewrites tools and system text in ways of their own.
_FOR_ANY_FAMILY = ("one question", "past reasoning", "other scripts")
# llama.cpp always supplies the last two, with values that depend on its build and its options.
_SAID = {"terse": False, "enable_thinking": True, "preserve_thinking": False}


def ask_server(server: LlamaServer, target: Target, rows: FamilyRows | None) -> list[Finding]:
    props = server.props(target.location.name)
    served, held = props["chat_template"].encode(errors="replace"), target.templates[DEFAULT]
    same = _as_lexed(unpad(served)) == _as_lexed(held)
    other = Mismatch("/props", _describe(held), _describe(unpad(served)))

    chats = server_chats(rows)
    tokens = {key: str(props.get(key) or "") for key in ("bos_token", "eos_token")}
    rewrites = rewrites_for(target.text() or "")
    joined, apart = (
        prompts_of(target, [as_llama_cpp_sees(chat, names) for chat in chats.values()], **tokens)
        for names in (rewrites, [name for name in rewrites if name != JOINS_PARTS])
    )

    def without_bos(outcome: Outcome) -> Outcome:
        text = outcome.text and outcome.text.removeprefix(tokens["bos_token"])
        return replace(outcome, text=text)

    actual = [without_bos(server.prompt(chat)) for chat in chats.values()]
    either = zip(map(without_bos, joined), map(without_bos, apart), actual, strict=True)
    expected = [new if new == found else old for old, new, found in either]
    mismatches = compare(zip(chats, expected, actual, strict=True))
    return [
        Finding("server-template", "the server holds this template", () if same else (other,)),
        Finding(
            "server-rendering", f"the server renders {len(chats)} conversations alike", mismatches
        ),
    ]


def server_chats(rows: FamilyRows | None) -> dict[str, Chat]:
    """The conversations that llama.cpp takes, each ending as a real request does."""
    if rows is None:
        named = {name: COMMON[name] for name in _FOR_ANY_FAMILY}
    else:
        named = COMMON | {"null content": ODD["null content"]}
        named |= rows.probes
    chats = {}
    for name, chat in named.items():
        if all(map(_is_accepted, chat.messages)):
            # A final assistant message would be taken as the start of the reply.
            ending = [user()] if chat.messages[-1]["role"] == "assistant" else []
            kwargs = {**_SAID, **chat.kwargs}
            for key in ("bos_token", "add_generation_prompt"):
                kwargs.pop(key, None)
            chats[name] = Chat([*chat.messages, *ending], chat.tools, kwargs)
    return chats


def _is_accepted(message: Message) -> bool:
    """It refuses parts other than text, and drops fields other than `reasoning_content`."""
    parts = message["content"] if isinstance(message["content"], list) else []
    return "thinking" not in message and all(part["type"] == "text" for part in parts)


def _as_lexed(template: bytes) -> bytes:
    """`/props` shows a template after its lexer has normalised the newlines."""
    return template.replace(b"\r\n", b"\n").rstrip(b"\n")


def _describe(template: bytes) -> str:
    return f"a template of {len(template)} bytes, SHA-256 {hashlib.sha256(template).hexdigest()}"
