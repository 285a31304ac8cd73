"""This module defines what `check` reports about a client."""

from dataclasses import dataclass
from typing import Literal

Grade = Literal["ok", "degraded", "error"]
WORST_FIRST: tuple[Grade, ...] = ("error", "degraded", "ok")


@dataclass(frozen=True, kw_only=True)
class ClientResult:
    """A result says how one client's requests fare with a model, where they fare worst."""

    name: str
    version: str
    """Its requests were captured from this version."""
    result: Grade
    """`degraded` means that every request renders, but something is lost or misplaced."""
    rules: tuple[str, ...] = ()
    """The rules with these ids explain it. `request` stands for a cause that no rule names."""
    runtimes: tuple[str, ...] = ()
    """The client gets this result in these runtimes."""
    builds: tuple[int, ...] = ()
    """If only some builds of llama.cpp give this result, these are the ones."""
