"""`patch hf://... OUT`: judge the header, download, check the hash, and patch in place.

The files wait in a hidden folder beside OUT until all is done, so OUT is absent or whole.
"""

import os
import shutil
from dataclasses import replace
from pathlib import Path

from sharp_gguf.container.shards import shard_names
from sharp_gguf.errors import RefusedError, StorageError, UsageError, concerning
from sharp_gguf.phrases import shell_word, size
from sharp_gguf.planning.in_place import plan_in_place
from sharp_gguf.planning.outputs import refuse_to_replace
from sharp_gguf.planning.patching import Decision, decide
from sharp_gguf.planning.recipe import Recipe
from sharp_gguf.planning.restoring import plan_restore
from sharp_gguf.planning.result import Result, Run, carry_out
from sharp_gguf.storage import disk, undo
from sharp_gguf.storage.executor import counting, execute
from sharp_gguf.storage.locking import locked
from sharp_gguf.storage.names import beside
from sharp_gguf.storage.plan import Change, Plan, Stamp, in_place_action
from sharp_gguf.storage.shared_files import store_holding
from sharp_gguf.targets.gguf_model import GgufModel
from sharp_gguf.targets.hub import HubPath
from sharp_gguf.targets.locations import Remote
from sharp_gguf.targets.opening import open_model
from sharp_gguf.transfers.fetching import Download


def model_at(location: Remote, in_place: bool) -> GgufModel:
    """A repository or a folder stands for its one GGUF."""
    if in_place:
        advice = f"To download and patch it: sharp-gguf patch {shell_word(location)} ."
        raise RefusedError("is on the hub, which is only read", advice=advice)
    location = location.resolve()
    if isinstance(location, HubPath) and location.is_dir():
        location = location.only_model()
    model = open_model(location)
    if not isinstance(model, GgufModel):
        raise UsageError("is not a GGUF, and only those are downloaded")
    return model


def download(remote: GgufModel, output: Path, recipe: Recipe, pad: bool | None, run: Run) -> Result:
    decision = decide(remote, recipe, True if pad is None else pad, output)
    names = shard_names(output.name, len(remote.shards)) if remote.shards[1:] else [output.name]
    targets = [output.with_name(name) for name in names]
    for target in targets:
        if store := store_holding(target):
            raise RefusedError(f"is in {store}", path=target, advice="Choose another output.")
        if os.path.lexists(target) and os.path.lexists(targets[0]):
            refuse_to_replace(target, run.force)
    folder = beside(targets[0], ".", ".sharp-download")
    downloads = [Download.of(shard.location, folder) for shard in remote.shards]
    plan = _outline(remote, decision, targets)
    _require_space(output.parent, downloads, plan.changes[0])
    result = replace(decision.result, output=targets[0], plan=plan)
    if run.dry_run:
        return result

    kept = (
        "The output was not written. What was downloaded is kept, and the next run goes on from it."
    )
    with locked(targets[0]), concerning(remote.location, kept):
        staged = [folder / name for name in names]
        _take_stock(folder, staged, downloads)
        advance = counting(2 * sum(one.published.size_bytes for one in downloads), run.progress)
        for one in downloads:
            one.complete(advance)
        for one, path in zip(downloads, staged, strict=True):
            os.replace(one.part, path)
        model = open_model(staged[0])
        if model.slots != remote.slots:
            raise StorageError("the file changed on the hub during this run", advice="Try again.")
        in_place = plan_in_place(model, decision.slots, decision.guard)[0]
        digest = execute(in_place, verify=run.verify, progress=run.progress)
        _move_out(staged, targets)
        shutil.rmtree(folder)
    return replace(result, status="patched", verified=digest is not None, tensor_sha256=digest)


def _outline(remote: GgufModel, decision: Decision, targets: list[Path]) -> Plan:
    """The files that there will be, for `--dry-run` and the report."""
    splices = remote.splices(decision.slots, copying=False)
    changes = (
        Change(
            target,
            Stamp(0, shard.header.size_bytes, 0),
            target,
            "write",
            () if index else splices,
            shard.header.data_offset,
        )
        for index, (shard, target) in enumerate(zip(remote.shards, targets, strict=True))
    )
    return Plan(targets[0], tuple(changes), in_place=False)


def _require_space(folder: Path, downloads: list[Download], first: Change) -> None:
    needed_bytes = sum(one.missing_bytes for one in downloads)
    if in_place_action(first.splices) == "write":  # a header that grows needs a copy for a moment
        needed_bytes += first.size_bytes
    if needed_bytes > (free_bytes := shutil.disk_usage(folder).free):
        cause = f"not enough free space: {size(needed_bytes)} needed, {size(free_bytes)} free"
        raise StorageError(cause, path=folder, advice="Free some, or write to another disk.")


def _take_stock(folder: Path, staged: list[Path], downloads: list[Download]) -> None:
    """Make what a stopped run left into downloads again, and remove what is of no more use."""
    folder.mkdir(exist_ok=True)
    if all(path.exists() for path in staged) and undo.record_for(staged[0]).exists():
        carry_out(plan_restore(open_model(staged[0]), force=False), "restored", dry_run=False)
    for path, one in zip(staged, downloads, strict=True):
        if path.exists():
            os.replace(path, one.part)
    for path in set(folder.iterdir()) - {one.part for one in downloads}:
        path.unlink()


def _move_out(staged: list[Path], targets: list[Path]) -> None:
    """The record first, and the first shard last."""
    record = undo.record_for(targets[0])
    new, old = undo.read_record(undo.record_for(staged[0])), undo.read_record(record)
    if targets[1:]:
        targets[0].unlink(missing_ok=True)
    if old not in (None, new):
        assert old is not None
        os.replace(record, undo.aside_for(record, old))
    if new is not None:
        disk.write_whole(record, new)
    for path, target in reversed(list(zip(staged, targets, strict=True))):
        os.replace(path, target)
    disk.sync_folder(targets[0].parent)
