"""When Ollama runs a model's embedded template, and when it does not."""

import os
import re
from collections.abc import Sequence
from typing import Literal

OwnPart = Literal["renderer", "parser", "Go template"]
"""Each of these parts of an Ollama model can take the place of its embedded template."""

# Each of these is the first version of Ollama that does something.
_EMBEDDED_IN_CHAT = (0, 30, 0)
_EMBEDDED_IN_GENERATE = (0, 30, 11)
_STRICT_CREATE = (0, 40, 0)
_CONVERTS_OLD_FILES = (0, 40, 0)

_RENDERED_BY_CODE = re.compile(r"gemma4|laguna|nemotron_h.*")
"""Ollama renders these architectures without any template."""
_RESULTS_IN_GO = re.compile(r'eq \.Role "tool"|tool_response|TOOL_RESULTS')
_RESULTS_IN_JINJA = re.compile(
    r"""tool_response|tool_results|ipython|(role['"]\]|message\.role) == ['"]tool['"]"""
)

DISTANCE_BYTES = 256
"""`create` attaches a Go template to a text within 100 edits of one that it knows.

This much padding keeps a template further away than that.
"""
SPACE_FACTOR = 3
"""`create` can need this many times a model's size on the disk."""


def prefers_embedded(go_template: str, embedded: str) -> bool:
    """Tell whether Ollama 0.30 or later finds, by their sources, that `embedded` supports more."""
    setting = os.environ.get("OLLAMA_GO_TEMPLATE", "").lower()
    if setting in ("0", "false"):
        return True
    if setting in ("1", "true"):
        return False
    in_go = _capabilities_in_go(go_template)
    in_jinja = _capabilities_in_jinja(embedded)
    go_replays_calls = "Tools" in in_go and _replays_calls_in_go(go_template)
    jinja_replays_calls = _replays_calls_in_jinja(embedded)
    if len(in_jinja) > len(in_go):
        return jinja_replays_calls or not go_replays_calls
    if in_jinja != in_go or "Tools" not in in_go:
        return False
    prints_call_ids = "[CALL_ID]" in embedded and "tool_call.id" in embedded
    return prints_call_ids or (jinja_replays_calls and not go_replays_calls)


def _capabilities_in_go(template: str) -> set[str]:
    """Return what Ollama takes a Go template to support, by the fields that it reads."""
    fields = ("Tools", "Suffix", "Thinking")
    return {field for field in fields if re.search(rf"\.{field}\b", template)}


def _capabilities_in_jinja(template: str) -> set[str]:
    """Return what Ollama takes an embedded template to support, under the names of Go's fields."""
    capabilities = set()
    if "tools" in template or "tool_call" in template:
        capabilities.add("Tools")
    if _supports_thinking(template):
        capabilities.add("Thinking")
    return capabilities


def _replays_calls_in_go(template: str) -> bool:
    """Tell whether a Go template seems to print both past tool calls and their results."""
    return ".ToolCalls" in template and bool(_RESULTS_IN_GO.search(template))


def _replays_calls_in_jinja(template: str) -> bool:
    """Tell whether an embedded template seems to print both past tool calls and their results."""
    prints_calls = "tool_calls" in template or "assistant_tool_call" in template
    return prints_calls and bool(_RESULTS_IN_JINJA.search(template))


def _supports_thinking(template: str) -> bool:
    """Search an embedded template for the signs of thinking that Ollama looks for."""
    if "<think>" in template and "</think>" in template:
        return True
    splits = "content.split('</think>')" in template or 'content.split("</think>")' in template
    return splits and "reasoning_content" not in template and "<SPECIAL_12>" not in template


def converts_old_files(version: str) -> bool:
    """Tell whether this version converts a GGUF of an old format as it first loads it."""
    return not _is_before(version, _CONVERTS_OLD_FILES)


def why_unused(architecture: str | None, parts: Sequence[OwnPart] = ()) -> str | None:
    """Say why no version of Ollama would run the embedded template, if that is so."""
    for part in parts:
        if part != "Go template":
            return f"Ollama uses its own built-in {part} for this model"
    if _RENDERED_BY_CODE.fullmatch(architecture or ""):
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
    if _is_before(version, _EMBEDDED_IN_CHAT):
        return f"this is Ollama {version}, and none before 0.30 runs an embedded template"
    return None


def about_generate(version: str) -> str | None:
    """Warn of a version that runs the embedded template for a chat, but not for a bare prompt."""
    if _is_before(version, _EMBEDDED_IN_GENERATE) and not why_too_old(version):
        return (
            f'in Ollama {version}, `ollama run NAME "question"` and `/api/generate` send the bare '
            "text, with no chat format. Use a chat, or upgrade to 0.30.11 or later"
        )
    return None


def _is_before(version: str, first: tuple[int, ...]) -> bool:
    """Tell whether a version such as "0.29.1-rc0" is older than `first`."""
    numbers = tuple(map(int, re.findall(r"\d+", f"{version}.0.0")[:3]))
    return any(numbers) and numbers < first  # a build from source calls itself 0.0.0


def refused_in_create(version: str, parts: Sequence[str]) -> str | None:
    """Return the first of `parts` if this version refuses such parts, after the upload."""
    if not parts or _is_before(version, _STRICT_CREATE):
        return None
    return parts[0]
