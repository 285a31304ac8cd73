"""A text that comes with warnings."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Text:
    """A template or a prompt, and what the user should know about it."""

    text: str
    warnings: tuple[str, ...] = ()
