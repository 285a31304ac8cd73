"""A model's one status, as `inspect`, `check` and `fix` report it."""

from typing import Literal, NamedTuple


class MendStatus(NamedTuple):
    """Whether the command that usually starts a model gets its mends."""

    name: Literal[
        "in effect",
        "needs nothing",
        "needs a flag",
        "needs its copy",
        "lost",
        "not mended",
        "cannot be mended here",
    ]
    reason: str
    next_step: str | None = None

    @property
    def in_effect(self) -> bool | None:
        return None if self.name == "needs nothing" else self.name == "in effect"
