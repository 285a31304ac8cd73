"""What `check` reports about a client."""

from dataclasses import dataclass
from typing import Literal

Grade = Literal["ok", "degraded", "error"]
WORST_FIRST: tuple[Grade, ...] = ("error", "degraded", "ok")


@dataclass(frozen=True, kw_only=True)
class ClientResult:
    """How one client's requests fare with a model, in the runtime where they fare worst."""

    name: str
    version: str
    """The version whose requests were captured."""
    result: Grade
    """`degraded` means that every request renders, but something is lost or misplaced."""
    rules: tuple[str, ...] = ()
    """The ids of the rules that explain it. `request` stands for a cause that no rule names."""
    runtimes: tuple[str, ...] = ()
    """The runtimes in which it gets this result."""
    builds: tuple[int, ...] = ()
    """The builds of llama.cpp in which it does, if not in all."""
