"""When Ollama runs a model's embedded template, and when it does not."""

import os
import re
from collections.abc import Callable, Sequence
from typing import Literal

OwnPart = Literal["renderer", "parser", "Go template"]

_FOR_CHAT, _FOR_GENERATE = (0, 30, 0), (0, 30, 11)
"""The first versions in which `/api/chat` and `/api/generate` run an embedded template."""
_STRICT_CREATE = _CONVERTING = (0, 40, 0)
_OWN_RENDERER = re.compile(r"gemma4|laguna|nemotron_h.*")

_GO_RESULTS = re.compile(r'eq \.Role "tool"|tool_response|TOOL_RESULTS')
_RESULTS = re.compile(
    r"""tool_response|tool_results|ipython|(role['"]\]|message\.role) == ['"]tool['"]"""
)

DISTANCE_BYTES = 256
"""`create` attaches a Go template to one within 100 edits of a template that it knows."""
SPACE_FACTOR = 3
"""How many times a model's size `create` can need."""


def prefers_embedded(go_template: str, embedded: str) -> bool:
    """Tell whether Ollama 0.30 or later finds, by their sources, that `embedded` supports more."""
    if (forced := os.environ.get("OLLAMA_GO_TEMPLATE", "").lower()) in ("0", "false", "1", "true"):
        return forced in ("0", "false")
    in_go = {
        name for name in ("Tools", "Suffix", "Thinking") if re.search(rf"\.{name}\b", go_template)
    }
    in_jinja = {"Tools"} if "tools" in embedded or "tool_call" in embedded else set()
    in_jinja |= {"Thinking"} if _supports_thinking(embedded) else set()
    go_replays = (
        "Tools" in in_go and ".ToolCalls" in go_template and _GO_RESULTS.search(go_template)
    )
    jinja_replays = re.search("tool_calls|assistant_tool_call", embedded) and _RESULTS.search(
        embedded
    )
    if len(in_jinja) > len(in_go):
        return bool(jinja_replays or not go_replays)
    if in_jinja != in_go or "Tools" not in in_go:
        return False
    has_ids = "[CALL_ID]" in embedded and "tool_call.id" in embedded
    return has_ids or bool(jinja_replays and not go_replays)


def _supports_thinking(embedded: str) -> bool:
    if "<think>" in embedded and "</think>" in embedded:
        return True
    splits = "content.split('</think>')" in embedded or 'content.split("</think>")' in embedded
    return splits and "reasoning_content" not in embedded and "<SPECIAL_12>" not in embedded


def gets_a_renderer(architecture: str | None, has_tensor: Callable[[str], bool]) -> bool:
    """Tell whether converting this file gives its model a renderer, which hides any template.

    That is so for the file in Ollama's own library that is called `lfm2.5-thinking`.
    """
    if architecture != "lfm2":
        return False
    return has_tensor("output_norm.weight") and not has_tensor("token_embd_norm.weight")


def converts_old_files(version: str) -> bool:
    """Tell whether this version converts a GGUF of an old format as it first loads it."""
    return not _is_before(version, _CONVERTING)


def why_unused(architecture: str | None, parts: Sequence[OwnPart] = ()) -> str | None:
    """Say why no version of Ollama would run the embedded template, if that is so."""
    if code := [part for part in parts if part != "Go template"]:
        return f"the model names a {code[0]} of Ollama's own"
    if _OWN_RENDERER.fullmatch(architecture or ""):
        return f"Ollama renders the `{architecture}` architecture with code of its own"
    if parts:
        return "the model has a Go template that supports as much as the embedded one"
    return None


def what_is_lost(parts: Sequence[OwnPart]) -> str:
    """Say what a copy loses that runs its embedded template in place of these parts."""
    return (
        f"without the old one's {' and '.join(parts)}: `/api/generate` no longer separates "
        "reasoning, a past turn's reasoning never reaches the template, and fill-in-the-middle "
        "is gone"
    )


def why_too_old(version: str) -> str | None:
    """Say so if this version runs no embedded template at all."""
    if _is_before(version, _FOR_CHAT):
        return f"this is Ollama {version}, and none before 0.30 runs an embedded template"
    return None


def about_generate(version: str) -> str | None:
    """Warn of a version that runs the embedded template for a chat, but not for a bare prompt."""
    if _is_before(version, _FOR_GENERATE) and not why_too_old(version):
        return (
            f'in Ollama {version}, `ollama run NAME "question"` and `/api/generate` send the bare '
            "text, with no chat format. Use a chat, or upgrade to 0.30.11 or later"
        )
    return None


def _is_before(version: str, first: tuple[int, ...]) -> bool:
    numbers = tuple(map(int, re.findall(r"\d+", f"{version}.0.0")[:3]))
    return any(numbers) and numbers < first  # a build from source calls itself 0.0.0


def refused_in_create(version: str, parts: Sequence[str]) -> str | None:
    """Return the first of `parts` if this version refuses such parts, after the upload."""
    return next(iter(parts), None) if not _is_before(version, _STRICT_CREATE) else None
