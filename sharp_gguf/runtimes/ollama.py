"""When Ollama runs a model's embedded template, and when it does not."""

import re
from collections.abc import Mapping

FIRST_VERSION = (0, 30)
"""The first that runs an embedded template at all."""
_OWN_RENDERER = re.compile(r"gemma4|laguna|nemotron_h.*|gpt-?oss")


def why_unused(
    architecture: str | None,
    settings: Mapping[str, object] | None = None,
    has_go_template: bool = False,
) -> str | None:
    """For any version. `settings` is the model's config."""
    for kind in ("renderer", "parser"):
        if name := (settings or {}).get(kind):
            return f"the model names a {kind} of Ollama's own, `{name}`"
    if _OWN_RENDERER.fullmatch(architecture or ""):
        return f"Ollama renders the `{architecture}` architecture with code of its own"
    if has_go_template:
        return (
            "the model has a Go template, which wins unless it supports less than the embedded one"
        )
    return None


def why_too_old(version: str) -> str | None:
    numbers = tuple(map(int, re.findall(r"\d+", version)[:2]))
    if numbers >= FIRST_VERSION or not any(numbers):  # a build from source calls itself 0.0.0
        return None
    needed = ".".join(map(str, FIRST_VERSION))
    return f"this is Ollama {version}, and none before {needed} runs an embedded template"
