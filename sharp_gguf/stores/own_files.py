"""A file or a folder of one's own, which is changed in place with an undo record beside it."""

import os
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from sharp_gguf.container.shards import stem_of
from sharp_gguf.errors import RefusedError, SharpError, StorageError, concerning
from sharp_gguf.families.known import identity_of
from sharp_gguf.models.base import DEFAULT, Model
from sharp_gguf.models.locations import Location, on_disk
from sharp_gguf.models.opening import read_model
from sharp_gguf.planning import splitting
from sharp_gguf.planning.advice import Command
from sharp_gguf.planning.edits import Edit
from sharp_gguf.planning.in_place import history_of, plan_in_place
from sharp_gguf.planning.options import Run
from sharp_gguf.planning.restoring import require_explained, restored
from sharp_gguf.planning.result import Result, carry_out
from sharp_gguf.status import MendStatus
from sharp_gguf.storage import undo
from sharp_gguf.storage.executor import already_changed, execute
from sharp_gguf.stores import lm_studio
from sharp_gguf.stores.copy_names import possible_copies
from sharp_gguf.stores.shared_files import refuse_shared, store_holding, why_shared
from sharp_gguf.stores.store import TAKEN_BACK, Job, Store

if TYPE_CHECKING:
    from sharp_gguf.planning.fixing import FixEdit


class LocalStore(Store[Path]):
    """A model that no program keeps by its hash. LM Studio's are such models too."""

    def change(self, edit: Edit, run: Run) -> Job:
        """Plan a change in place. A split that was stopped is taken back at once."""
        path, was_taken_back = _take_back_a_stopped_split(self.location, run)
        if not was_taken_back:
            return self._change_at(path, edit, run)
        with already_changed(path, TAKEN_BACK):
            job = self._change_at(path, edit, run)
        finish = already_changed(path, TAKEN_BACK)(job.finish)
        return job._replace(finish=finish, took_back_a_split=True)

    def _change_at(self, location: Path, edit: Edit, run: Run) -> Job:
        """Plan the change to the model at `location`, as a split if that is asked for and helps."""
        model = read_model(location, self.surroundings())
        slots, guard, result = edit.decide(model, None, run.pad)
        plan, warnings = plan_in_place(model, slots, guard)
        refuse_shared(plan, self._advice_if_shared(edit.command, model))
        path = on_disk(model.location)
        notes = result.notes
        copies_tensors = splitting.copies_tensors(plan, model)
        if copies_tensors and run.split:
            plan, warnings = splitting.plan_split(model, slots, guard)
            path = splitting.names_for(path).first
            notes += (
                f"the model is now a set of two files, and is loaded by the name {path.name}",
            )
        elif copies_tensors and splitting.can_split(model):
            with_split = edit.command.on(model.location).with_run(split=True)
            advice = f"This needs next to no space, but renames the model: {with_split}"
            plan = replace(plan, if_full=advice)
        templates = model.templates_by_name(slots)
        reason = lm_studio.why_overridden(path, templates.get(DEFAULT, b""))
        if reason:
            warnings.append(reason)
        all_warnings = (*result.warnings, *warnings)
        planned = replace(result, output=path, plan=plan, notes=notes, warnings=all_warnings)
        return Job(planned, _finish)

    def _advice_if_shared(self, command: Command, model: Model) -> str:
        """Return the advice for a model whose bytes are not its own."""
        return f"Change a copy: {self.advised_for_a_copy(command, model)}"

    def fix(self, fixing: "FixEdit", run: Run) -> Job | Result:
        """Plan the mends in place."""
        return self.change(fixing, run)

    def receive(self, source: Store[Location], edit: Edit, run: Run) -> Job:
        """Plan a changed copy under this name, in the way that the source's store makes one."""
        return source.copy(self.location, edit, run)

    def as_output(self, source: Store[Location], *, is_a_folder: bool) -> Location:
        """Return this path, or the source's name in it if it is a folder. Its folder must exist."""
        path = self.location
        if is_a_folder or path.is_dir():
            path /= source.model_location().name
        if not path.parent.is_dir():
            cause = "no such folder for the output"
            raise StorageError(cause, path=path.parent, advice="Create it first.")
        return path

    def restore(self, force: bool) -> Job:
        """Plan the way back. A model that was split can be named by its old name or a new one."""
        location = self.location
        back = _plan_unsplit(location)
        if back:
            previous = None
            if back.record:
                model = LocalStore(back.names.first).open_model()
                require_explained(model, back.record, force)
                previous = identity_of(model)
            unsplit = back.names.unsplit
            planned = Result(
                str(location), "planned", output=unsplit, previous=previous, plan=back.plan
            )
            job = Job(planned, partial(_unsplit, force))
            return job.noting(f"its name is {unsplit.name} again") if back.plan.work else job
        if not os.path.lexists(location):
            names = splitting.names_for(location)  # a split may have been undone, or never begun
            if location in names and names.unsplit.is_file():
                location = names.unsplit
        return Store(location).restore(force)

    @property
    def has_undo_record(self) -> bool:
        """Whether a record lies beside it, or beside the first shard that it was split into."""
        with suppress(OSError):
            names = self.location.resolve(), splitting.names_for(self.location).first
            return any(os.path.lexists(undo.record_for(name)) for name in names)
        return False

    @property
    def is_changeable(self) -> bool:
        """Whether its bytes are its own, and no link leads into a store that goes by hashes."""
        if self.location.is_dir():
            return not store_holding(self.location)
        return not why_shared(self.location)

    def copy_at(self) -> Location:
        """Return a name beside the model, or in the working folder if the model is in a store."""
        location = self.location
        name = f"{stem_of(location.name)}-sharp{'' if location.is_dir() else '.gguf'}"
        return Path(name) if store_holding(location) else location.parent / name

    def template_copy_at(self) -> Path:
        """Return a name beside the file, or in the working folder if the file is in a store."""
        location = self.location
        name = f"{location.name.rpartition('.')[0] or location.name}-mended.jinja"
        return Path(name) if store_holding(location) else location.parent / name

    def status(self, model: Model, usual: MendStatus, mending: Command) -> MendStatus:
        """Say so if it is the kept original of a copy, or if LM Studio overrides its template."""
        patched = self.patched_copy(model) if usual.name == "not mended" else None
        if patched:
            return MendStatus("needs its copy", f"it is the kept original of {patched.name}")
        if not usual.in_effect:
            return usual
        reason = lm_studio.why_overridden(self.location, model.templates.get(DEFAULT, b""))
        return MendStatus("overridden", reason) if reason else usual

    def patched_copy(self, model: Model) -> Path | None:
        """Return a GGUF beside this one with a related name, the same weights and our template."""
        if model.form != "gguf" or identity_of(model).is_our_work:
            return None
        for path in possible_copies(self.location):
            with suppress(SharpError), concerning(path):
                other = LocalStore(path).open_model()
                is_patched = identity_of(other).is_our_work
                if is_patched and other.weights_digest() == model.weights_digest():
                    return path
        return None


def _finish(planned: Result, run: Run) -> Result:
    """Carry a change out. A split that fails halfway is taken back at once."""
    try:
        return carry_out(planned, "patched", run)
    except BaseException:
        if planned.plan and planned.plan.other_name:
            with suppress(SharpError, OSError):  # if this fails too, the undo record is still there
                _take_back_a_stopped_split(planned.plan.other_name, run)
        raise


def _plan_unsplit(location: Path) -> splitting.UnsplitPlan | None:
    """Plan the way back from a split, if there was one. Files that are shared are refused."""
    back = splitting.plan_unsplit(location)
    if back:
        refuse_shared(back.plan, "Copy both shards with the undo record, and restore the copy.")
    return back


def _take_back_a_stopped_split(target: Path, run: Run) -> tuple[Path, bool]:
    """Undo a split that was stopped halfway, if there is one.

    Return the name that the model then has, and whether anything had to be undone.
    """
    back = _plan_unsplit(target)
    if back is None:
        return target, False
    if back.record:
        name_now = target if target.is_file() else back.names.first
        return name_now, False
    if not run.dry_run:
        execute(back.plan)
    elif back.plan.work:
        advice = "Leave out --dry-run, or use `restore`. Either takes the split back first."
        raise RefusedError("an earlier --split was stopped", advice=advice)
    name_now = target if target.is_file() else back.names.unsplit
    return name_now, bool(back.plan.work)


def _unsplit(force: bool, planned: Result, run: Run) -> Result:
    """Undo the split, and go on to undo what was changed before it."""
    done = carry_out(planned, "restored", run)
    unsplit = planned.plan.other_name if planned.plan else None
    if run.dry_run or not unsplit:
        return done
    state = f"The split was undone, and {unsplit.name} is as it was before that."
    with already_changed(unsplit, state):
        store = Store(unsplit)
        model = store.open_model()
        if history_of(model).record is None:
            result = restored(model, done.plan, model.slots, [])
        else:
            result = carry_out(store.restore(force).planned, "restored", run)
            done = replace(done, status="restored")
    return replace(done, template=result.template, warnings=result.warnings)
