"""This module treats templates and prompts as plain text."""

from dataclasses import dataclass
from os.path import commonprefix


@dataclass(frozen=True)
class Text:
    """A template or a prompt, and what the user should know about it."""

    text: str
    warnings: tuple[str, ...] = ()


def common_length(first: str, second: str) -> int:
    """Count the characters with which two texts both start."""
    return len(commonprefix([first, second]))  # noqa: RUF071 - these are no paths
