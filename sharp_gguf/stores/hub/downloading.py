"""`patch hf://... OUT`: judge the header, download, check the hash, and patch in place.

The files wait in a hidden folder beside OUT until all is done, so OUT is absent or whole.
"""

import os
import shutil
from dataclasses import replace
from pathlib import Path

from sharp_gguf.errors import RefusedError, StorageError, UsageError, concerning
from sharp_gguf.models.base import Model
from sharp_gguf.models.gguf_model import GgufModel
from sharp_gguf.planning.edits import Edit
from sharp_gguf.planning.in_place import plan_in_place
from sharp_gguf.planning.options import Run
from sharp_gguf.planning.restoring import plan_restore
from sharp_gguf.planning.result import Result, carry_out
from sharp_gguf.storage import undo
from sharp_gguf.storage.copying import require_free
from sharp_gguf.storage.executor import UNCHANGED, counting, execute
from sharp_gguf.storage.locking import locked
from sharp_gguf.storage.names import beside
from sharp_gguf.storage.plan import Change, Plan, RecordChange, Stamp, in_place_action, stamp_of
from sharp_gguf.storage.undo import Record
from sharp_gguf.stores.hub.address import HubPath
from sharp_gguf.stores.hub.fetching import FileDownload
from sharp_gguf.stores.outputs import (
    output_paths,
    refuse_another_model,
    refuse_to_replace,
    settle_existing,
)
from sharp_gguf.stores.own_files import LocalStore
from sharp_gguf.stores.shared_files import store_holding

_DOWNLOAD_KEPT = (
    "The output was not written. What was downloaded is kept, and the next run goes on from it."
)


class ModelDownload:
    """One model on its way from the hub into a patched file."""

    def __init__(self, remote: Model, output: Path, edit: Edit, run: Run) -> None:
        """Plan the download, and raise every refusal before more than the header is fetched."""
        if not isinstance(remote, GgufModel):
            raise UsageError("is not a GGUF, and only those are downloaded")
        self._remote = remote
        self._decision = edit.decide(remote, output, run.pad is not False)
        self._targets = output_paths(output, len(remote.shards))
        self._folder = beside(self._targets[0], ".", ".sharp-download")
        offers = [
            file.repo.offer(file.path) for file in remote.files() if isinstance(file, HubPath)
        ]
        self._downloads = [
            FileDownload(offer, self._folder / f"{offer.digest}.part") for offer in offers
        ]
        self._refuse_to_replace(run.force)
        plan = self._plan_to_show()
        self._require_space(plan.changes[0])
        self.planned = replace(self._decision.result, output=plan.subject, plan=plan)

    def finish(self, planned: Result, run: Run) -> Result:
        """Download, check and patch in the hidden folder, and then move the files out of it."""
        if run.dry_run:
            return planned
        staged = [self._folder / target.name for target in self._targets]
        # The executor locks the output itself, so this lock has another name.
        lock_name = beside(self._folder, prefix="", suffix="ing")  # ends in .sharp-downloading
        with locked(lock_name), concerning(self._remote.location, _DOWNLOAD_KEPT):
            self._reuse_leftovers(staged)
            model = self._download(staged, run)
            in_place, _ = plan_in_place(model, self._decision.slots, self._decision.guard)
            new_record = in_place.record.new if in_place.record else None
            try:
                digest = execute(in_place, verify=run.verify, progress=run.progress)
            except StorageError as error:  # so far, only the hidden folder is written to
                error.state = _DOWNLOAD_KEPT
                raise
            try:
                record = self._move_out(staged, new_record, run)
            except StorageError as error:
                if error.state == UNCHANGED:
                    error.state = _DOWNLOAD_KEPT
                raise
            # The output is written, whatever happens here.
            shutil.rmtree(self._folder, ignore_errors=True)
        plan = planned.plan and replace(planned.plan, record=record)
        return replace(
            planned, status="patched", plan=plan, verified=digest is not None, tensor_sha256=digest
        )

    def _download(self, staged: list[Path], run: Run) -> Model:
        """Bring every shard to its name in the hidden folder, and open the model there."""
        total_bytes = sum(fetch.offer.size_bytes for fetch in self._downloads)
        advance = counting(2 * total_bytes, run.progress)  # each byte is written, and hashed
        for fetch, target in zip(self._downloads, self._targets, strict=True):
            # A killed run may have moved a later shard out already.
            may_be_ours = target != self._targets[0] and target.is_file()
            fetch.complete([target] if may_be_ours else [], advance)
        for fetch, path in zip(self._downloads, staged, strict=True):
            os.replace(fetch.part, path)
        model = LocalStore(staged[0]).open_model()
        if model.binding() != self._remote.binding() or model.slots != self._remote.slots:
            raise StorageError("the file changed on the hub during this run", advice="Try again.")
        return model

    def _refuse_to_replace(self, force: bool) -> None:
        """Refuse outputs that exist, unless they are later shards that a killed run left."""
        has_first_shard = os.path.lexists(self._targets[0])
        # Samples spare a useless download. Every byte is compared once it is here.
        for target, shard in zip(self._targets, self._remote.shards, strict=True):
            refuse_another_model(target, shard.location, exactly=False)
        for target, fetch in zip(self._targets, self._downloads, strict=True):
            store = store_holding(target)
            if store:
                raise RefusedError(f"is in {store}", path=target, advice="Choose another output.")
            if os.path.lexists(target) and (has_first_shard or force or not fetch.is_in(target)):
                refuse_to_replace(target, force)

    def _plan_to_show(self) -> Plan:
        """Describe the files that there will be, for `--dry-run` and the report."""
        slots = self._decision.slots
        splices = self._remote.splices(slots, copying=False)
        changes = [
            Change(
                source=target,
                stamp=Stamp(inode=0, size_bytes=shard.header.size_bytes, modified_ns=0),
                target=target,
                action="write",
                data_offset=shard.header.data_offset,
            )
            for shard, target in zip(self._remote.shards, self._targets, strict=True)
        ]
        changes[0] = replace(changes[0], splices=splices)
        held = self._remote.held(slots)
        # Only the size of this record is used. The real one is made from the downloaded file.
        stand_in = Record(binding="0" * 64, gap=b"", original=held, before=held, after=slots)
        record = self._record_change(stand_in if splices else None)
        return Plan(self._targets[0], tuple(changes), in_place=False, record=record)

    def _record_change(self, new: Record | None) -> RecordChange | None:
        """Plan the new record. One that is there is for an earlier file, and is kept aside."""
        path = undo.record_for(self._targets[0])
        old = undo.read_record(path)
        if old is None:
            return RecordChange(path, None, new) if new else None
        aside = None if new and old == undo.encode(new) else undo.aside_for(path, old)
        return RecordChange(path, undo.fingerprint(old), new, aside)

    def _require_space(self, first: Change) -> None:
        """Count what an earlier run left as free, since it is used again or removed first."""
        needed_bytes = sum(fetch.offer.size_bytes for fetch in self._downloads)
        if self._folder.is_dir():
            needed_bytes -= sum(path.stat().st_size for path in self._folder.iterdir())
        if in_place_action(first.splices) == "write":  # a header that grows needs a second copy
            needed_bytes += first.size_bytes
        require_free(self._folder.parent, needed_bytes)

    def _reuse_leftovers(self, staged: list[Path]) -> None:
        """Turn what a stopped run left into downloaded parts again, and remove the rest."""
        self._folder.mkdir(exist_ok=True)
        record = undo.record_for(staged[0])
        for path in set(self._folder.iterdir()) - {record, *staged, *self._parts()}:
            path.unlink()
        _, *later_shards = zip(staged, self._targets, self._downloads, strict=True)
        for path, target, fetch in later_shards:
            if record.exists() and not path.exists() and fetch.is_in(target):
                fetch.complete([target], lambda _: None)  # a kill came between the renames
                os.replace(fetch.part, path)
        if record.exists() and all(path.exists() for path in staged):
            carry_out(
                plan_restore(LocalStore(staged[0]).open_model(), force=False), "restored", Run()
            )
        record.unlink(missing_ok=True)
        for path, part in zip(staged, self._parts(), strict=True):
            if path.exists():
                os.replace(path, part)

    def _parts(self) -> list[Path]:
        return [fetch.part for fetch in self._downloads]

    def _move_out(self, staged: list[Path], new: Record | None, run: Run) -> RecordChange | None:
        """Give the patched shards the output's names, and return the change to its record."""
        pairs = zip(staged, self._targets, strict=True)
        moves = tuple(Change(path, stamp_of(path), target, "rename") for path, target in pairs)
        plan = Plan(self._targets[0], moves, in_place=False, record=self._record_change(new))
        execute(settle_existing(plan, force=run.force, resume=False, progress=run.progress))
        return plan.record
