"""Planning a patched copy: its names, and what to do about files that already have them."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sharp_gguf.container.constants import MAGIC
from sharp_gguf.container.header import scan
from sharp_gguf.container.shards import shard_names
from sharp_gguf.container.tensors import have_same_tensors
from sharp_gguf.errors import FormatError, RefusedError, UnsupportedError
from sharp_gguf.models.base import Guard, Model
from sharp_gguf.models.locations import Location, first_bytes
from sharp_gguf.phrases import size
from sharp_gguf.storage import undo
from sharp_gguf.storage.copying import Advance
from sharp_gguf.storage.executor import counting
from sharp_gguf.storage.locking import lock_for
from sharp_gguf.storage.names import same_file, temporary_for
from sharp_gguf.storage.plan import Change, Plan, Progress
from sharp_gguf.storage.read_back import is_result_of
from sharp_gguf.storage.undo import Slots
from sharp_gguf.stores.shared_files import store_holding

_QUICK_SAMPLES = 256
_REMOTE_SAMPLES = 8
_ANOTHER_OUTPUT = "Choose another output."
_IN_PLACE_OR_ANOTHER = (
    "To change models where they are, use --in-place. For a copy, choose another output."
)


def plan_copy(model: Model, slots: Slots, guard: Guard | None, output: Path) -> Plan:
    """Plan a copy of the model that holds `slots`. An output that is the input is refused."""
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
    """Return the file that each shard is written to: `output` itself, if there is only one."""
    names = shard_names(output.name, shards) if shards > 1 else [output.name]
    return [output.with_name(name) for name in names]


def settle_existing(plan: Plan, *, force: bool, resume: bool, progress: Progress | None) -> Plan:
    """Decide what becomes of the outputs that exist already.

    With `resume`, one that is already right is kept. Another model is never replaced, and
    anything else only with `force`.
    """
    existing = [change for change in plan.changes if os.path.lexists(change.target)]
    # A set without its first shard is what a killed run leaves.
    resume = resume or not os.path.lexists(plan.subject)
    total_bytes = sum(change.size_bytes for change in existing)
    finished: list[Change] = []
    if resume:
        advance = counting(total_bytes, progress)
        finished = [change for change in existing if is_result_of(change, change.target, advance)]
    in_the_way = [change for change in existing if change not in finished]

    # Every shard is looked at before --force is advised for the first.
    advance = counting(total_bytes, progress)
    for change in in_the_way:
        refuse_another_model(change.target, change.source, exactly=force, advance=advance)
    detail = ", and differs from what would be written" if resume else ""
    for change in in_the_way:
        refuse_to_replace(change.target, force, detail)
    changes = [
        replace(change, action="keep") if change in finished else change for change in plan.changes
    ]
    return replace(plan, changes=tuple(changes), replace=bool(in_the_way))


def replaces(output: Path, inputs: Sequence[Path]) -> bool:
    """Tell whether writing `output` would replace or remove one of `inputs`."""
    touched = (output, temporary_for(output), lock_for(output))
    return any(same_file(path, other) for path in touched for other in inputs)


def holds_other_weights(
    existing: Path, source: Location, *, exactly: bool, advance: Advance = lambda _: None
) -> bool:
    """Tell whether the GGUF `existing` holds other tensors than the GGUF `source`.

    Samples find another quant, and nearly every fine-tune, at once. A fine-tune may differ in a
    few rows alone, so ask `exactly` before `existing` is replaced: that reads both files.
    """
    samples = _QUICK_SAMPLES if isinstance(source, Path) else _REMOTE_SAMPLES
    with existing.open("rb") as old, source.open("rb") as new:
        if not have_same_tensors(old, new, samples=samples):
            return True
        return exactly and not have_same_tensors(old, new, samples=None, advance=advance)


def refuse_another_model(
    existing: Path, source: Location, *, exactly: bool, advance: Advance = lambda _: None
) -> None:
    """Refuse an output that holds weights which a copy of `source` would not bring back.

    No option overrules this: a wildcard that matches two models makes one of them the output.
    """
    advice = _IN_PLACE_OR_ANOTHER if isinstance(source, Path) else _ANOTHER_OUTPUT
    is_another = existing.suffix == ".safetensors" and existing.is_file()
    if _is_gguf(existing):
        _require_readable(existing)
        is_another = holds_other_weights(existing, source, exactly=exactly, advance=advance)
    if is_another:
        cause = "is another model: it holds other tensors than the input, so it is never replaced"
        raise RefusedError(cause, path=existing, advice=advice)


def refuse_to_replace(existing: Path, force: bool, detail: str = "") -> None:
    """Refuse what no output may take the place of, and without `force` any file.

    For a model's copy, `refuse_another_model` comes first.
    """
    if existing.exists() and not existing.is_file():
        raise RefusedError("exists, and is not a regular file", path=existing)
    store = store_holding(existing)
    if store:
        raise RefusedError(f"is in {store}", path=existing, advice=_ANOTHER_OUTPUT)
    if undo.SUFFIX in existing.name:
        raise RefusedError("is an undo record", path=existing, advice=_ANOTHER_OUTPUT)
    if not force:
        raise RefusedError(
            f"already exists{detail}", path=existing, advice=_cost_of_force(existing)
        )


def _cost_of_force(existing: Path) -> str:
    """Return advice that says what `--force` would destroy."""
    if existing.is_symlink():
        return f"{_ANOTHER_OUTPUT} --force replaces the link, and keeps the file that it leads to."
    if _is_gguf(existing):
        return (
            "To change it in a way that can be undone, patch it with --in-place. "
            "--force replaces it, and the template and settings that it has now are lost."
        )
    held = size(existing.stat().st_size)
    return f"{_ANOTHER_OUTPUT} --force replaces it, and all that it holds ({held}) is lost."


def _is_gguf(path: Path) -> bool:
    return path.is_file() and first_bytes(path, len(MAGIC)) == MAGIC


def _require_readable(existing: Path) -> None:
    """Refuse a GGUF that cannot be compared. Our own outputs are never left unfinished."""
    try:
        with existing.open("rb") as file:
            scan(file, existing.stat().st_size)
    except FormatError as error:
        cause = f"may be another model, or an unfinished download of one: it {error.cause}"
        advice = "Choose another output, or delete this file if you no longer need it."
        raise RefusedError(cause, path=existing, advice=advice) from None
