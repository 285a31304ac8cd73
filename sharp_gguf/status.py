"""A model's one status, as `inspect`, `check` and `fix` report it."""

from typing import Literal, NamedTuple, Protocol


class Advice(Protocol):
    """A command to run: one of ours, which is a `planning.advice.Command`, or another program's."""

    def __str__(self) -> str:
        """Spell the command for this system's shell."""


class MendStatus(NamedTuple):
    """Whether the command that usually starts a model gets its mends."""

    name: Literal[
        "in effect",
        "needs nothing",
        "needs a flag",
        "needs its copy",
        "overridden",
        "lost",
        "outdated",
        "edited",
        "not mended",
        "cannot be mended here",
    ]
    reason: str
    advice: Advice | None = None

    @property
    def next_step(self) -> str | None:
        """The command to run, if there is one."""
        return str(self.advice) if self.advice else None

    @property
    def in_effect(self) -> bool | None:
        """Whether the mends are served, or None if the model needs none."""
        return None if self.name == "needs nothing" else self.name == "in effect"
