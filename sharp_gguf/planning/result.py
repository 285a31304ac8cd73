"""What became of one model in `patch`, `batch` or `restore`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sharp_gguf.errors import SharpError
from sharp_gguf.families.identity import Identity
from sharp_gguf.storage.plan import Plan

Status = Literal["planned", "patched", "restored", "unchanged", "skipped", "failed"]


@dataclass(frozen=True)
class Result:
    path: str
    status: Status
    """`planned` is what a dry run gives in place of `patched` or `restored`."""
    output: Path | None = None
    """For a split set, its first shard."""
    previous: Identity | None = None
    template: Identity | None = None
    llama_cpp_parser: str | None = None
    plan: Plan | None = None
    verified: bool = False
    warnings: tuple[str, ...] = ()
    error: SharpError | None = None
    """Why it was skipped, or failed."""
