"""`--relink`: changing a repository's own blobs in the Hugging Face cache.

An undo record follows its blob. A GGUF has the same kind as a file of one's own.
"""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from sharp_gguf.container.splices import applied
from sharp_gguf.models.base import DEFAULT, TOOL_USE, Guard, Model
from sharp_gguf.models.locations import on_disk, read_small
from sharp_gguf.models.opening import read_model
from sharp_gguf.phrases import listed
from sharp_gguf.planning.edits import Edit
from sharp_gguf.planning.in_place import history_of, next_record
from sharp_gguf.planning.options import Run
from sharp_gguf.planning.restoring import plan_restore
from sharp_gguf.planning.result import Result, Status, carry_out, require_room
from sharp_gguf.storage import undo
from sharp_gguf.storage.executor import already_changed, execute
from sharp_gguf.storage.plan import Change, Plan, RecordChange, Stamp
from sharp_gguf.storage.undo import Slots
from sharp_gguf.stores.hub_cache.as_restored import RestoredView
from sharp_gguf.stores.hub_cache.blobs import in_its_blob, link_of, plan_detour, plan_in
from sharp_gguf.stores.hub_cache.file_records import next_file_record
from sharp_gguf.stores.hub_cache.layout import SnapshotPath, cached_at, links_in, record_of_blob
from sharp_gguf.stores.hub_cache.old_blobs import plan_leftovers
from sharp_gguf.stores.hub_cache.restoring import plan_model_back
from sharp_gguf.stores.hub_cache.surroundings import SnapshotSurroundings, open_cached
from sharp_gguf.stores.hub_cache.template_files import plan_update

_OLD_RELINK_UNDONE = (
    "What release 0.4.0 changed may be undone already, and the new change is not made yet. "
    "Your choices are on record: the same command finishes the work."
)
_ONLY_REROUTED = "The model's content is unchanged, and it loads as before. Only a link may be new."
_NOT_CLEARED_UP = "The model was changed. The same command clears up after that."


class Relink:
    """One change to a model in a snapshot. All its steps are planned before any is taken."""

    def __init__(self, cached: SnapshotPath, edit: Edit, run: Run) -> None:
        model = open_cached(cached)
        self._cached = cached_at(on_disk(model.location)) or cached
        self._slots, self._guard, result = edit.decide(model, None, run.pad)
        self._templates = model.templates_by_name(self._slots)
        versions = self._cached.in_each_snapshot()
        old_versions = [version for version in versions if version.has_old_record]
        self._undoes_old_relink = bool(old_versions)
        if old_versions:
            first_plans, plan, warnings = self._plan_after_old_relink(model, old_versions)
        else:
            plan, warnings = _plan_blobs(self._cached, model, self._slots, self._guard)
            first_plans = []
        detour = plan_detour(cached.repository, plan.work)
        if detour:
            first_plans.append(detour)
        self._sharing_paths = _paths_sharing_a_blob(cached.repository, plan.work)
        note = _about_the_change(plan.work, self._sharing_paths) if plan.work else None
        file_update = plan_update(model, self._templates.get(DEFAULT, b""))
        self.planned = replace(
            result,
            output=on_disk(model.location),
            first_plans=tuple(first_plans),
            plan=plan,
            last_plans=(file_update,) if file_update else (),
            warnings=(*result.warnings, *warnings),
            notes=(*result.notes, *self._notes(note, file_update)),
            where="in the cache",
            relink_note=note,
        )

    def _notes(self, about_the_change: str | None, file_update: Plan | None) -> Iterator[str]:
        """Yield what a user is told besides the change itself."""
        if self._undoes_old_relink:
            yield "the change that release 0.4.0 made is undone first, which frees its copy"
        if about_the_change:
            yield about_the_change
        if file_update:
            yield f"the template file {file_update.subject} gets the same template"

    def _plan_after_old_relink(
        self, model: Model, old_versions: Sequence[SnapshotPath]
    ) -> tuple[list[Plan], Plan, list[str]]:
        """Plan to undo what release 0.4.0 did, and to change the publisher's blob after that.

        The new undo records are written with the first step. Should the second never come, they
        still hold the user's choices, and the model's status is "lost".
        """
        repository = self._cached.repository
        undoing: list[Plan] = []
        for version in old_versions:
            step = plan_model_back(repository, open_cached(version), force=False, is_old=True)
            undoing += step.plans
        record = history_of(model).record
        recorded_names = record.original if record else ()
        settings = undo.settings_in({**model.held(recorded_names), **self._slots})
        changes_back = _changes_back(model) if self._cached in old_versions else {}
        view = RestoredView(on_disk(model.location), changes_back)
        published = read_model(view, SnapshotSurroundings(self._cached))
        templates = published.slots
        if DEFAULT in self._templates:
            for_tools = self._templates.get(TOOL_USE)
            templates = published.slots_for(self._templates[DEFAULT], for_tools, spare_bytes=0)
        self._slots = {**templates, **settings}
        plan, warnings = _plan_blobs(self._cached, published, self._slots, self._guard)
        undoing[0] = replace(undoing[0], more_records=plan.records)
        return undoing, plan, warnings

    def finish(self, planned: Result, run: Run) -> Result:
        """Take the steps in order. An error says how far they got."""
        if run.dry_run:
            return carry_out(planned, "patched", run)
        path = self._cached.path
        stopped_between = already_changed(
            path, _OLD_RELINK_UNDONE if self._undoes_old_relink else _ONLY_REROUTED
        )
        if planned.first_plans:
            require_room(planned)
            execute(planned.first_plans[0], progress=run.progress, before_commit=run.before_commit)
            run = run._replace(before_commit=None)
        with stopped_between if planned.first_plans else nullcontext():
            for plan in planned.first_plans[1:]:
                execute(plan, progress=run.progress)
            done = carry_out(replace(planned, plan=self._plan_now(planned)), "patched", run)
        with already_changed(path, _NOT_CLEARED_UP) if planned.has_work else nullcontext():
            self._clear_up(planned)
        status: Status = "patched" if planned.has_work else "unchanged"
        return replace(done, status=status, plan=planned.plan)

    def _plan_now(self, planned: Result) -> Plan | None:
        """Return the main step, planned afresh if its files may have been replaced since.

        The first steps replace them, and so does a change to another path with the same blob.
        """
        if not (planned.first_plans or self._sharing_paths):
            return planned.plan
        plan, _ = _plan_blobs(self._cached, open_cached(self._cached), self._slots, self._guard)
        return plan

    def _clear_up(self, planned: Result) -> None:
        """Bring the template file up to date, and remove the records whose file is gone."""
        for plan in planned.last_plans:
            execute(plan)
        leftovers = plan_leftovers(self._cached.repository)
        if leftovers.records:
            execute(leftovers)


def _changes_back(model: Model) -> dict[Path, Change]:
    """Return what a restore of the model would change, each by the path of its source."""
    plans = plan_restore(model, force=False).plans
    return {change.source: change for plan in plans for change in plan.work}


def _plan_blobs(
    cached: SnapshotPath, model: Model, slots: Slots, guard: Guard | None
) -> tuple[Plan, list[str]]:
    """Return the plan that gives the model's blobs these slots, and its warnings."""
    repository = cached.repository
    changes = [in_its_blob(repository, change) for change in model.changes(slots, guard=guard)]
    if isinstance(model.location, RestoredView):
        changes = [_sized_as_restored(change, model.location) for change in changes]
    work = [change for change in changes if change.action != "keep"]
    warnings: list[str] = []
    records: list[RecordChange] = []
    if model.form == "folder":
        records = [_file_record(repository, model, change) for change in work]
    elif work:
        record, warnings = next_record(model, slots, _record_path(repository, work[0]))
        if record and record.new:
            link = link_of(work[0]) or record.new.link
            records = [replace(record, new=replace(record.new, link=link))]
    return plan_in(repository, changes, records, cached.path), warnings


def _sized_as_restored(change: Change, view: RestoredView) -> Change:
    """Give a change its source's size after the restore, so that it can be shown and counted."""
    if change.action == "keep":
        return change
    back = view.changes.get(change.source)
    size_bytes = back.size_bytes if back else change.source.stat().st_size
    return replace(change, stamp=Stamp(inode=0, size_bytes=size_bytes, modified_ns=0))


def _record_path(repository: Path, change: Change) -> Path:
    """Return where the undo record of the file that a change writes goes."""
    in_snapshot = cached_at(change.target)
    if in_snapshot:  # a cache without links
        return in_snapshot.record_by_commit
    return record_of_blob(repository, change.target)


def _file_record(repository: Path, folder: Model, change: Change) -> RecordChange:
    """Plan the undo record of one changed file of a model folder."""
    inner = change.source.relative_to(on_disk(folder.location))
    held = read_small(folder.location / inner.as_posix())
    path = _record_path(repository, change)
    record = next_file_record(path, change.source.name, held, applied(held, change.splices))
    link = link_of(change) or record.link
    return RecordChange.of(path, replace(record, weights=folder.weights_digest(), link=link))


def _paths_sharing_a_blob(repository: Path, changes: Sequence[Change]) -> list[str]:
    """Return the repository's other paths that have the same bytes, and so the same blob."""
    files = {change.source.resolve() for change in changes}
    sources = [change.source for change in changes]
    changed = {cached.inner for cached in map(cached_at, sources) if cached}
    links = (link for link in links_in(repository) if link.resolve() in files)
    sharing = {cached.inner for cached in map(cached_at, links) if cached}
    return sorted(sharing - changed)


def _about_the_change(changes: Sequence[Change], sharing_paths: Sequence[str]) -> str:
    """Say which snapshots, files and programs see the change."""
    if all(change.source.is_symlink() for change in changes):
        reach = "every snapshot that has this file gets the change"
    else:
        reach = "this cache has no links, so only this snapshot gets the change"
    if sharing_paths:
        reach += f", and so does the same file under the name {listed(sharing_paths)}"
    return (
        f"{reach}. `hf download --local-dir` copies it too, and `hf cache verify` reports it until "
        "it is restored"
    )
