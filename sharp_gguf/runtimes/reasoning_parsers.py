"""What the servers of model folders need when the template, not the request, switches thinking.

vLLM and SGLang tell reasoning from the answer by the request's kwargs, and never by the prompt.
"""

import json
from collections.abc import Mapping
from typing import Any

from sharp_gguf.phrases import command

_OPTION = "--default-chat-template-kwargs"
_EXPECTS_REASONING = ("qwen",)
"""For these architectures vLLM expects reasoning unasked, whatever the template's default."""


def why_not_on(architecture: str | None, kwargs: Mapping[str, Any]) -> tuple[str, str] | None:
    """Return the harm of switching thinking on in the template, and what to do instead, or None."""
    if (architecture or "").startswith(_EXPECTS_REASONING):
        return None
    return (
        "vLLM goes by the request, not by the template, and would put the reasoning in the answer",
        f"Start the server with {command(_OPTION, json.dumps(kwargs))} instead.",
    )


def needed_for_off(kwargs: Mapping[str, Any]) -> str:
    """Return the warning for a folder whose template is made never to think."""
    return (
        "SGLang goes by the request, not by the template, and would take all the answer for "
        f"reasoning. Start it with {command(_OPTION, json.dumps(kwargs))}"
    )
