"""Asking a running Ollama whether it renders a model's embedded template."""

from collections.abc import Sequence

from sharp_gguf.checks.findings import Finding, Mismatch, compare
from sharp_gguf.checks.marks import INSTRUCTED
from sharp_gguf.checks.servers import prompts_to_compare
from sharp_gguf.checks.template import ChatTemplate
from sharp_gguf.jinja.chats import Chat, Message
from sharp_gguf.jinja.sandbox import Outcome
from sharp_gguf.runtimes.ollama import why_too_old, why_unused
from sharp_gguf.stores.ollama.client import OllamaServer
from sharp_gguf.stores.ollama.layout import OllamaModel

OLLAMA_ID = "ollama-rendering"
_TITLE = "Ollama renders this template"


def judge_ollama(
    model: OllamaModel, architecture: str | None, template: ChatTemplate, seconds: float
) -> Finding:
    """Judge an installed model. Ollama has to load it only if nothing known settles the matter."""
    server = OllamaServer()
    # Ollama passes over some Go templates, so only a rendered prompt can tell about those.
    decisive_parts = [part for part in model.own_parts() if part != "Go template"]
    why = why_too_old(server.version) or why_unused(architecture, decisive_parts)
    if why:
        mismatch = Mismatch(OLLAMA_ID, "the embedded template", why, why)
        return Finding(
            OLLAMA_ID,
            _TITLE,
            (mismatch,),
            advice=f"{why[0].upper()}{why[1:]}.",
            spoils_requests=False,
        )
    stored = model.stored("messages") or []
    obstacles = model.obstacles(architecture, template.program.text)
    return ask_ollama(server, model.listed_as, template, stored, obstacles, seconds)


def ask_ollama(
    server: OllamaServer,
    name: str,
    template: ChatTemplate,
    stored: Sequence[Message],
    obstacles: Sequence[str],
    seconds: float,
) -> Finding:
    """Compare a prompt that Ollama renders with the template's.

    `stored` are the model's own messages, and `obstacles` what is known to be in the way.
    """
    actual = Outcome(server.prompt(name, INSTRUCTED.messages, seconds), None)
    chats = [
        Chat([*earlier, *INSTRUCTED.messages], None, {**thinking, **preserving})
        for earlier in (stored, [])
        for thinking in ({}, {"enable_thinking": True}, {"enable_thinking": False})
        for preserving in ({}, {"preserve_thinking": True})
    ]
    tokens = {key: template.supplied[key] for key in ("bos_token", "eos_token")}
    parts_only = template.requirements and template.requirements.parts_only
    pair = prompts_to_compare(
        template, chats, actual, tokens, {"supports_string_content": not parts_only}
    )
    mismatches = compare([("system, user", INSTRUCTED, *pair)])
    why = why_too_old(server.version) or next(iter(obstacles), "Ollama uses a template of its own")
    advice = f"{why[0].upper()}{why[1:]}." if mismatches else None
    symptom = "Ollama makes other prompts than this template gives"
    return Finding(
        OLLAMA_ID, _TITLE, mismatches, advice=advice, spoils_requests=False, symptom=symptom
    )
