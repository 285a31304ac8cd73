"""A file or a folder of one's own, which is changed in place with an undo record beside it."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from sharp_gguf.container.shards import stem_of
from sharp_gguf.errors import RefusedError, SharpError, concerning
from sharp_gguf.families.known import identify
from sharp_gguf.models.base import DEFAULT
from sharp_gguf.models.locations import Location, on_disk
from sharp_gguf.models.opening import open_model
from sharp_gguf.planning import splitting
from sharp_gguf.planning.advice import EditCommand
from sharp_gguf.planning.edits import Edit
from sharp_gguf.planning.in_place import history_of, plan_in_place
from sharp_gguf.planning.options import Run
from sharp_gguf.planning.restoring import plan_restore, require_explained, restored
from sharp_gguf.planning.result import Result, carry_out
from sharp_gguf.status import Advice
from sharp_gguf.storage import undo
from sharp_gguf.storage.executor import execute
from sharp_gguf.storage.shared_files import store_holding, why_shared
from sharp_gguf.stores.store import Job, Place

if TYPE_CHECKING:
    from sharp_gguf.planning.fixing import Fixing


class OwnFile(Place[Path]):
    def change(self, edit: Edit, run: Run) -> Job:
        model = open_model(_after_a_split(self.location, run))
        command = EditCommand(model.location, None, edit, run)
        slots, guard, result = edit.decide(model, None, run.pad)
        plan, warnings = plan_in_place(model, slots, guard, self._if_shared(command), run.relink)
        path, notes = on_disk(model.location), result.notes
        is_a_copy = not plan.in_cache and splitting.is_a_copy(plan, model)
        if is_a_copy and run.split:
            plan, warnings = splitting.plan_split(model, slots, guard)
            path = splitting.names_for(path).first
            notes += (
                f"the model is now a set of two files, and is loaded by the name {path.name}",
            )
        elif is_a_copy and splitting.can_split(model):
            with_split = command._replace(run=run._replace(split=True))
            plan = replace(
                plan, if_full=f"This needs next to none, but renames the model: {with_split}"
            )
        warnings = [*result.warnings, *warnings]
        return Job(
            replace(result, output=path, plan=plan, notes=notes, warnings=tuple(warnings)), _finish
        )

    def _if_shared(self, command: EditCommand) -> str:
        return f"Change a copy: {command._replace(destination=self.copy_at())}"

    def fix(self, fixing: "Fixing", run: Run) -> Job | Result:
        return self.change(fixing, run).noting("restart whatever has it loaded")

    def restore(self, force: bool) -> Job:
        location = self.location
        if back := splitting.plan_unsplit(location):
            previous = None
            if back.record:
                require_explained(model := open_model(back.names.first), back.record, force)
                previous = identify(model.templates.get(DEFAULT))
            whole = back.names.whole
            planned = Result(
                str(location), "planned", output=whole, previous=previous, plan=back.plan
            )
            job = Job(planned, partial(_unsplit, force))
            return job.noting(f"its name is {whole.name} again") if back.plan.work else job
        if not os.path.lexists(location):
            names = splitting.names_for(location)  # a split may have been undone, or never begun
            location = names.whole if location in names and names.whole.is_file() else location
        return Place.restore(OwnFile(location), force)

    @property
    def was_changed(self) -> bool:
        with suppress(OSError):
            names = self.location.resolve(), splitting.names_for(self.location).first
            return any(os.path.lexists(undo.record_for(name)) for name in names)
        return False

    @property
    def is_changeable(self) -> bool:
        return not (store_holding if self.location.is_dir() else why_shared)(self.location)

    def copy_at(self) -> Location:
        location = self.location
        name = f"{stem_of(location.name)}-sharp{'' if location.is_dir() else '.gguf'}"
        return Path(name) if store_holding(location) else location.parent / name

    def advice(self, verb: str, flags: Sequence[str], address: str | None) -> Advice | None:
        flags = ["--in-place", *flags] if verb == "patch" else flags
        return self._advised(verb, flags, address) if self.is_changeable else None


def _finish(planned: Result, run: Run) -> Result:
    try:
        return carry_out(planned, "patched", run)
    except BaseException:
        if planned.plan and (whole := planned.plan.other_name):
            with suppress(SharpError, OSError):  # if this fails too, the undo record is still there
                _after_a_split(whole, run)
        raise


def _after_a_split(target: Path, run: Run) -> Path:
    """The model's name now. A split that was stopped is first taken back."""
    if (back := splitting.plan_unsplit(target)) is None:
        return target
    if back.record:
        return target if target.is_file() else back.names.first
    if not run.dry_run:
        execute(back.plan)
    elif back.plan.work:
        raise RefusedError("an earlier --split was stopped", advice="Run it again, or `restore`.")
    return target if target.is_file() else back.names.whole


def _unsplit(force: bool, planned: Result, run: Run) -> Result:
    """And go on to undo what was changed before the model was split."""
    done = carry_out(planned, "restored", run)
    if run.dry_run or not (whole := planned.plan and planned.plan.other_name):
        return done
    try:
        with concerning(whole):
            model = open_model(whole)
            if history_of(model).record is None:
                result = restored(model, done.plan, model.slots, [])
            else:
                result = carry_out(plan_restore(model, force), "restored", run)
                done = replace(done, status="restored")
    except SharpError as error:
        error.state = f"The split was undone, and {whole.name} is as it was before that."
        raise
    return replace(done, template=result.template, warnings=result.warnings)
