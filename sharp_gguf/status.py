"""A model's one status, as `inspect`, `check` and `fix` report it."""

from typing import Literal, NamedTuple, Protocol

_AIMS = {
    "not mended": "mend it",
    "outdated": "renew it",
    "edited": "discard the edit",
    "lost": "bring the change back",
}


class Advice(Protocol):
    """A command to run: one of ours, which is a `planning.advice.Command`, or another program's."""

    def __str__(self) -> str:
        """Spell the command for this system's shell."""


class MendStatus(NamedTuple):
    """Whether a server that is started with the model as usual runs the mended template."""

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
    def aim(self) -> str:
        """What that command is for, in words that can follow "to"."""
        return _AIMS.get(self.name, "get the mends")

    @property
    def in_effect(self) -> bool | None:
        """Whether the mends are served, or None if the model needs none."""
        return None if self.name == "needs nothing" else self.name == "in effect"
