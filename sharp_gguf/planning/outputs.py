"""Planning a patched copy: its names, and what to do about files that already have them."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sharp_gguf.container.shards import shard_names
from sharp_gguf.errors import RefusedError, UnsupportedError
from sharp_gguf.models.base import Guard, Model
from sharp_gguf.storage import undo
from sharp_gguf.storage.executor import counting
from sharp_gguf.storage.locking import lock_for
from sharp_gguf.storage.names import same_file, temporary_for
from sharp_gguf.storage.plan import Plan, Progress
from sharp_gguf.storage.read_back import is_result_of
from sharp_gguf.storage.shared_files import store_holding
from sharp_gguf.storage.undo import Slots


def plan_copy(model: Model, slots: Slots, guard: Guard | None, output: Path) -> Plan:
    if model.form == "folder":
        advice = "Use --in-place, on a copy of the folder if you want to keep both."
        raise UnsupportedError("is a model folder, which is only patched in place", advice=advice)
    changes = model.changes(slots, guard=guard, copying=True)
    targets = output_paths(output, len(changes))
    for target in targets:
        if replaces(target, [change.source for change in changes]):
            raise RefusedError(
                f"the output {target} is the same file as the input",
                advice="To patch the file itself, and be able to undo that, use --in-place.",
            )
    copies = (
        replace(change, target=target, action="write")
        for change, target in zip(changes, targets, strict=True)
    )
    return Plan(targets[0], tuple(copies), in_place=False)


def output_paths(output: Path, shards: int) -> list[Path]:
    names = shard_names(output.name, shards) if shards > 1 else [output.name]
    return [output.with_name(name) for name in names]


def settle_existing(plan: Plan, *, force: bool, resume: bool, progress: Progress | None) -> Plan:
    """With `resume`, an output that is already right is left. Any other needs `force`."""
    existing = [change for change in plan.changes if os.path.lexists(change.target)]
    # A set without its first shard is what a killed run leaves.
    resume = resume or not os.path.lexists(plan.subject)
    advance = counting(sum(change.size_bytes for change in existing), progress)
    right = set()
    for change in existing:
        target = change.target
        if resume and is_result_of(change, target, advance):
            right.add(target)
        else:
            differs = ", and differs from what would be written" if resume else ""
            refuse_to_replace(target, force, differs)
    changes = (
        replace(change, action="keep") if change.target in right else change
        for change in plan.changes
    )
    return replace(plan, changes=tuple(changes), replace=force)


def replaces(output: Path, inputs: Sequence[Path]) -> bool:
    """Whether writing `output` would replace or remove one of `inputs`."""
    touched = (output, temporary_for(output), lock_for(output))
    return any(same_file(path, other) for path in touched for other in inputs)


def refuse_to_replace(existing: Path, force: bool, detail: str = "") -> None:
    """What no output may take the place of, and what only `force` allows."""
    another = "Choose another output."
    if existing.exists() and not existing.is_file():
        raise RefusedError("exists, and is not a regular file", path=existing)
    if store := store_holding(existing):
        raise RefusedError(f"is in {store}", path=existing, advice=another)
    if undo.SUFFIX in existing.name:
        raise RefusedError("is an undo record", path=existing, advice=another)
    if not force:
        advice = "Use --force to replace it."
        raise RefusedError(f"already exists{detail}", path=existing, advice=advice)
