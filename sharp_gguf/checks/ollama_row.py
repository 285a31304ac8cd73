"""Whether Ollama really renders a model's embedded template."""

from collections.abc import Sequence

from sharp_gguf.checks.findings import Finding, Mismatch, compare
from sharp_gguf.checks.marks import INSTRUCTED
from sharp_gguf.checks.server_rows import nearest
from sharp_gguf.checks.subject import Subject
from sharp_gguf.jinja.chats import Chat, Message
from sharp_gguf.jinja.sandbox import Outcome
from sharp_gguf.runtimes.ollama import why_too_old, why_unused
from sharp_gguf.runtimes.ollama_server import OllamaServer
from sharp_gguf.targets.ollama import OllamaModel

ID, _TITLE = "ollama-rendering", "Ollama renders this template"


def judge(
    model: OllamaModel, architecture: str | None, subject: Subject, seconds: float
) -> Finding:
    """The model is loaded only if nothing is known that settles it."""
    server, parts = OllamaServer(), model.own_parts()
    sure = [part for part in parts if part != "Go template"]
    if why := why_too_old(server.version) or why_unused(architecture, sure):
        mismatch = Mismatch(ID, "the embedded template", why, why)
        return Finding(ID, _TITLE, (mismatch,), advice=f"{why[0].upper()}{why[1:]}.")
    stored, obstacles = model.stored("messages") or [], model.obstacles(architecture)
    return ask_ollama(server, model.listed_as, subject, stored, obstacles, seconds)


def ask_ollama(
    server: OllamaServer,
    name: str,
    subject: Subject,
    stored: Sequence[Message],
    obstacles: Sequence[str],
    seconds: float,
) -> Finding:
    """`stored` are the model's own messages, and `obstacles` what is known to be in the way."""
    actual = Outcome(server.prompt(name, INSTRUCTED.messages, seconds), None)
    chats = [
        Chat([*earlier, *INSTRUCTED.messages], None, {**thinking, **preserving})
        for earlier in (stored, [])
        for thinking in ({}, {"enable_thinking": True}, {"enable_thinking": False})
        for preserving in ({}, {"preserve_thinking": True})
    ]
    tokens = {key: subject.supplied[key] for key in ("bos_token", "eos_token")}
    parts_only = subject.dialect and subject.dialect.parts_only
    pair = nearest(subject, chats, actual, tokens, {"supports_string_content": not parts_only})
    mismatches = compare([("system, user", INSTRUCTED, *pair)])
    why = why_too_old(server.version) or next(iter(obstacles), "Ollama uses a template of its own")
    advice = f"{why[0].upper()}{why[1:]}." if mismatches else None
    return Finding(ID, _TITLE, mismatches, advice=advice)
