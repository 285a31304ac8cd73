"""Rendering conversations with the template that a runtime would take from a target."""

from collections.abc import Sequence
from typing import Any

from sharp_gguf.errors import concerning
from sharp_gguf.jinja import sandbox
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.targets.base import DEFAULT, TOOL_USE, Target


def prompts_of(target: Target, chats: Sequence[Chat], **defaults: Any) -> list[sandbox.Outcome]:
    """`tool_use` serves the conversations with tools, if the target has such a template."""
    texts = [text for name in (DEFAULT, TOOL_USE) if (text := target.text(name)) is not None]
    with concerning(target.location):
        runs = sandbox.run(list(dict.fromkeys(texts)), [chat.context(**defaults) for chat in chats])
    return [runs[-1 if chat.tools else 0].outcomes[index] for index, chat in enumerate(chats)]
