"""One model's result in `patch`, `batch` or `restore`, from planned to carried out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

from sharp_gguf.errors import SharpError, concerning
from sharp_gguf.families.identity import Identity
from sharp_gguf.storage.copying import require_space
from sharp_gguf.storage.executor import UNCHANGED, Progress, execute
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
    mended: tuple[str, ...] | None = None
    """The rules that an overlay mends. None if none was tried."""
    unmended: Mapping[str, str] = field(default_factory=dict)
    """The rules that fail with the overlay too, each with the reason."""
    tensor_sha256: str | None = None
    """With `verify`: of all that follows the header, in all of a GGUF's shards, in order."""
    published: str | None = None
    """The address of an output that is no file, such as `ollama://NAME:TAG`."""


class Run(NamedTuple):
    """How a patch is to be carried out."""

    force: bool
    dry_run: bool
    verify: bool
    progress: Progress | None


def carry_out(
    planned: Result,
    done: Status,
    *,
    dry_run: bool,
    verify: bool = False,
    progress: Progress | None = None,
    before_commit: Callable[[], None] | None = None,
) -> Result:
    plan = planned.plan
    assert plan is not None
    digest = None
    if dry_run:
        with concerning(plan.subject, UNCHANGED):
            require_space(plan.changes)
    else:
        digest = execute(plan, verify=verify, progress=progress, before_commit=before_commit)
    if not (plan.work or plan.record):
        return replace(planned, status="unchanged")
    return (
        planned if dry_run else replace(planned, status=done, verified=verify, tensor_sha256=digest)
    )
