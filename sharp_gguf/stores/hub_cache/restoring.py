"""Undoing a relink in every snapshot, and clearing away what belongs to no model any more."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from sharp_gguf.container.shards import first_shard_name
from sharp_gguf.container.splices import Splice
from sharp_gguf.errors import FormatError, RefusedError, UnsupportedError
from sharp_gguf.families.known import identity_of
from sharp_gguf.models.base import Model, Surroundings
from sharp_gguf.models.locations import read_small
from sharp_gguf.models.opening import read_model
from sharp_gguf.phrases import command
from sharp_gguf.planning.options import Run
from sharp_gguf.planning.restoring import plan_restore, restored
from sharp_gguf.planning.result import Result
from sharp_gguf.storage import undo
from sharp_gguf.storage.executor import already_changed
from sharp_gguf.storage.locking import lock_for
from sharp_gguf.storage.plan import Change, RecordChange, stamp_of
from sharp_gguf.storage.read_back import hub_digest
from sharp_gguf.storage.undo import Record
from sharp_gguf.stores.hub_cache import template_files
from sharp_gguf.stores.hub_cache.blobs import back_in_its_blob, in_its_blob, plan_in
from sharp_gguf.stores.hub_cache.data_folder import (
    hugging_face_caches,
    is_cached,
    llama_cpp_caches,
    template_file_for,
    templates_folder,
)
from sharp_gguf.stores.hub_cache.file_records import (
    file_records,
    is_edited,
    is_for_a_whole_file,
    template_in_files,
)
from sharp_gguf.stores.hub_cache.layout import (
    SnapshotPath,
    blob_of,
    cached_at,
    record_of_blob,
    repositories_changed,
    stale_records,
    unused_blobs,
)
from sharp_gguf.stores.hub_cache.old_blobs import back_to_the_publishers, plan_leftovers
from sharp_gguf.stores.hub_cache.surroundings import open_cached
from sharp_gguf.stores.store import Job, LeftBehind, finish_restoring

Steps = Callable[[], Iterator[Result]]
"""A function that plans, from what the disk holds now, each step that is still to be undone."""
_PARTLY = "Some of it was restored already. The same command does the rest."


def in_steps(name: str, steps: Steps) -> Job | None:
    """Join all the steps into one job, or return None if there are none.

    All are planned now, so that any refusal comes before the first write.
    """
    planned = list(steps())
    if not planned:
        return None
    first, *later = planned
    warnings = dict.fromkeys(warning for step in planned for warning in step.warnings)
    last_plans = tuple(plan for step in later for plan in step.plans)
    in_all = replace(first, path=name, warnings=tuple(warnings), last_plans=last_plans)
    return Job(in_all, partial(_take_steps, steps))


def _take_steps(steps: Steps, planned: Result, run: Run) -> Result:
    """Take the steps, each planned afresh, since an earlier one may have changed its blobs."""
    if run.dry_run:
        return finish_restoring(planned, run)
    if _take_next_step(steps, run):
        with already_changed(planned.path, _PARTLY):
            while _take_next_step(steps, run):
                pass
    return replace(planned, status="restored" if planned.has_work else "unchanged")


def _take_next_step(steps: Steps, run: Run) -> bool:
    """Undo the first thing that is still to be undone, and return whether there was any."""
    step = next(steps(), None)
    return step is not None and finish_restoring(step, run).status == "restored"


def changed_snapshots(path: Path) -> list[SnapshotPath]:
    """Return the model in each snapshot in which it has an undo record, its own snapshot first."""
    cached = cached_at(path.with_name(first_shard_name(path.name)))
    if not (cached and cached.has_records):
        return []
    return [
        version
        for version in cached.in_each_snapshot()
        if version.path.exists() and (version.record_path.is_file() or file_records(version))
    ]


def has_record_of_its_own(path: Path) -> bool:
    """Tell whether a cached model has an undo record in the very snapshot that `path` is in."""
    return cached_at(path.with_name(first_shard_name(path.name))) in changed_snapshots(path)


def steps_back(path: Path, force: bool, *, had_record: bool) -> Iterator[Result]:
    """Yield the steps that restore a cached model: each snapshot, its template file, leftovers.

    `had_record` says that it had an undo record before the first step. If it still holds a
    template of ours after that, its publisher put it there, and no record is missing.
    """
    records_seen: set[Path] = set()
    for version in changed_snapshots(path):
        step = _plan_snapshot_back(version, force)
        records = {record.path for plan in step.plans for record in plan.records}
        if not records <= records_seen:
            yield step
        records_seen |= records
    cached = cached_at(path)
    file = template_file_for(path)
    if cached and not had_record:
        _require_records(cached)
    if file.is_file():
        yield template_files.plan_removal(str(path), file, force)
    if cached and path.is_dir():
        for blob, record in _unlinked(cached.repository).items():
            if is_for_a_whole_file(record):
                yield _plan_blob_back(cached.repository, blob, record, force)
    if cached:
        yield from _tidying(cached.repository)


def _require_records(cached: SnapshotPath) -> None:
    """Refuse a model that holds our template in a file that no record knows of."""
    if changed_snapshots(cached.path) or not cached.path.exists():
        return
    if not identity_of(open_cached(cached)).is_our_work:
        return
    if not _is_as_published(cached.path):
        cause = "holds a template written by sharp-gguf, and has no undo record"
        raise UnsupportedError(cause, advice=_download_again(cached))
    if not template_file_for(cached.path).is_file():
        raise UnsupportedError("is as it was published, so there is nothing to restore")


def _is_as_published(model: Path) -> bool:
    """Tell whether each file that we could have changed still has the hash that names its blob.

    A cache without links has no such names, so nothing in it counts as published.
    """
    if model.is_dir():
        files = [*model.glob("*.json"), *model.rglob("*.jinja")]
    else:
        files = [model.with_name(first_shard_name(model.name))]
    return all(file.is_symlink() and _has_its_blobs_hash(file) for file in files)


def _has_its_blobs_hash(link: Path) -> bool:
    name = blob_of(link).name
    return hub_digest(link, like=name) == name


def _download_again(cached: SnapshotPath) -> str:
    """Return the advice that gets the publisher's file back without an undo record."""
    only = [cached.inner] if cached.path.is_file() else []
    download = command("hf", "download", cached.name, *only, "--force-download")
    return f"If it was changed on this machine, this gets the publisher's file back: {download}"


def _plan_snapshot_back(cached: SnapshotPath, force: bool) -> Result:
    """Plan the restore of a model in one snapshot, by its one record or by those of its files."""
    model = open_cached(cached)
    if model.record_path.exists():
        return plan_model_back(cached.repository, model, force, is_old=cached.has_old_record)
    records = file_records(cached)
    changes = [
        _file_back(cached.repository, file.path, record, force) for file, record in records.items()
    ]
    removals = [RecordChange.of(file.record_path, None) for file in records]
    plan = plan_in(cached.repository, changes, removals, cached.path)
    original = template_in_files(record.original for record in records.values())
    written = template_in_files(record.after for record in records.values())
    slots = {"chat_template.jinja": original} if original or written else model.slots
    return restored(model, plan, slots, warnings=[])


def plan_model_back(repository: Path, model: Model, force: bool, *, is_old: bool) -> Result:
    """Plan the restore of a model with one record. `is_old` says that release 0.4.0 wrote it."""
    planned = plan_restore(model, force)
    plan = planned.plan
    record = undo.load(model.record_path)
    assert plan is not None
    assert record is not None
    if is_old:
        changes = list(back_to_the_publishers(repository, plan.changes))
    else:
        # A link to the shared blob would discard an edit to another key.
        is_unedited = record.binding == model.binding(record.original).digest
        first, *others = plan.changes
        changes = [back_in_its_blob(repository, first, record.link if is_unedited else None)]
        changes += [in_its_blob(repository, change) for change in others]
    return replace(planned, plan=plan_in(repository, changes, plan.records, planned.output))


def _file_back(repository: Path, file: Path, record: Record, force: bool) -> Change:
    """Return the change that gives a small file its recorded bytes. An edit needs `force`."""
    stamp = stamp_of(file)
    held = read_small(file)
    if is_edited(record, held) and not force:
        advice = "To discard the edit and put the publisher's file back, use --force."
        raise RefusedError("was edited since sharp-gguf changed it", path=file, advice=advice)
    (original,) = record.original.values()
    splices = (Splice(file.name, 0, held, original or b""),) if held != original else ()
    change = Change(file, stamp, file.resolve(), "write" if splices else "keep", splices)
    return back_in_its_blob(repository, change, record.link)


def has_leftovers(repository: Path) -> bool:
    """Tell whether a run that was stopped, or a file that is gone, has left anything of ours."""
    return any((stale_records(repository), unused_blobs(repository), lock_for(repository).exists()))


def _tidying(repository: Path) -> Iterator[Result]:
    """Yield the step that clears a repository's leftovers away, if it has any."""
    if has_leftovers(repository):
        yield Result(str(repository), "planned", output=repository, plan=plan_leftovers(repository))


def _unlinked(repository: Path) -> dict[Path, Record]:
    """Return the changed blobs that no snapshot links to. A later download would link them."""
    blobs = sorted(unused_blobs(repository, "*"))
    records = {blob: undo.load(record_of_blob(repository, blob)) for blob in blobs}
    return {blob: record for blob, record in records.items() if record and blob.exists()}


class _LoneBlobSurroundings(Surroundings):
    """A changed blob that no snapshot links to, and that is opened by its own name."""

    def record_path(self, model: Model) -> Path:
        blob = Path(str(model.location))
        return record_of_blob(blob.parents[1], blob)


def _plan_blob_back(repository: Path, blob: Path, record: Record, force: bool) -> Result:
    """Plan the restore of a changed blob that no snapshot links to."""
    if is_for_a_whole_file(record):
        change = _file_back(repository, blob, record, force)
        removal = RecordChange.of(record_of_blob(repository, blob), None)
        plan = plan_in(repository, [change], [removal])
        return Result(str(blob), "planned", output=blob, plan=plan)
    try:
        model = read_model(blob, _LoneBlobSurroundings())
    except FormatError as error:  # a first shard, which has no name to find the others by
        cause = "was changed, and no downloaded model uses it any more"
        advice = "Download the model again, which links it. Then restore that."
        raise RefusedError(cause, path=blob, advice=advice) from error
    return plan_model_back(repository, model, force, is_old=False)


def left_behind(models: Sequence[Path], force: bool) -> Iterator[LeftBehind]:
    """Yield each repository with changes that no model leads to, and each lone template file."""
    snapshots = list(filter(None, map(cached_at, models)))
    tidied = {cached.repository for cached in snapshots}
    with_a_folder = {cached.repository for cached in snapshots if cached.path.is_dir()}

    def steps(repository: Path) -> Iterator[Result]:
        for blob, record in _unlinked(repository).items():
            if not (is_for_a_whole_file(record) and repository in with_a_folder):
                yield _plan_blob_back(repository, blob, record, force)
        if repository not in tidied:
            yield from _tidying(repository)

    def remove(file: Path) -> Job:
        return Job(template_files.plan_removal(str(file), file, force), finish_restoring)

    caches = dict.fromkeys([*hugging_face_caches(), *llama_cpp_caches()])
    for cache in caches:
        for repository in repositories_changed(cache.absolute()):
            undoing = partial(in_steps, str(repository), partial(steps, repository))
            yield LeftBehind(repository, undoing)
    in_use = {template_file_for(model) for model in models if is_cached(model)}
    for file in sorted(set(templates_folder().rglob("*.jinja")) - in_use):
        yield LeftBehind(file, partial(remove, file))
