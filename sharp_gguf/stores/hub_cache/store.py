"""A model in the Hugging Face cache or in llama.cpp's. It is changed only with `--relink`."""

import os
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from sharp_gguf.container.shards import copy_name
from sharp_gguf.errors import SharpError
from sharp_gguf.models.base import DEFAULT, Model, Surroundings
from sharp_gguf.models.locations import Location
from sharp_gguf.planning.advice import Command
from sharp_gguf.planning.earlier import with_template_file
from sharp_gguf.planning.edits import Edit
from sharp_gguf.planning.options import Run
from sharp_gguf.planning.restoring import plan_restore
from sharp_gguf.planning.result import Result
from sharp_gguf.status import MendStatus
from sharp_gguf.storage.executor import already_changed
from sharp_gguf.stores.hub_cache import restoring, template_files
from sharp_gguf.stores.hub_cache.data_folder import template_file_for
from sharp_gguf.stores.hub_cache.layout import cached_at
from sharp_gguf.stores.hub_cache.relinking import Relink
from sharp_gguf.stores.hub_cache.surroundings import CacheSurroundings, SnapshotSurroundings
from sharp_gguf.stores.own_files import LocalStore
from sharp_gguf.stores.store import Job, finish_restoring

if TYPE_CHECKING:
    from sharp_gguf.planning.fixing import FixEdit

_IN_A_PLAIN_FILE = "the cached file itself is changed, until it is restored or downloaded again"


class CacheStore(LocalStore):
    """A model in a snapshot, or in a plain file of an older llama.cpp's cache."""

    def __init__(self, location: Path) -> None:
        super().__init__(location)
        self._in_snapshot = cached_at(location)

    def surroundings(self) -> Surroundings:
        """Return where its records and its template file are, and its repository's name."""
        return SnapshotSurroundings(self._in_snapshot) if self._in_snapshot else CacheSurroundings()

    def change(self, edit: Edit, run: Run) -> Job:
        """Plan a relink. Without `--relink`, only a plain file can be changed."""
        if run.relink and self._in_snapshot:
            relink = Relink(self._in_snapshot, edit, run)
            return Job(relink.planned, relink.finish)
        job = super().change(edit, run)
        if not (run.relink and job.planned.has_work):
            return job
        return job._replace(planned=replace(job.planned, relink_note=_IN_A_PLAIN_FILE))

    def _advice_if_shared(self, command: Command, model: Model) -> str:
        """Advise `--relink` where that works, and then a copy."""
        for_a_copy = super()._advice_if_shared(command, model)
        if not self._can_relink(command):
            return for_a_copy
        relinking = self.advised(command, model)
        return f"To serve it changed under its own name: {relinking}\n{for_a_copy}"

    def fix(self, fixing: "FixEdit", run: Run) -> Job | Result:
        """Plan a relink if that is allowed, and else a template file."""
        if run.relink:
            return super().fix(fixing, run)
        return template_files.plan_writing(self.open_model(), fixing)

    def restore(self, force: bool) -> Job:
        """Plan the undoing in every snapshot, and the removal of the template file."""
        had_record = restoring.has_record_of_its_own(self.location)
        steps = partial(restoring.steps_back, self.location, force, had_record=had_record)
        rest = restoring.in_steps(str(self.location), steps)
        if self._in_snapshot:
            return rest or Job(plan_restore(self.open_model(), force), finish_restoring)
        if rest and not super().was_changed:
            return rest
        in_place = super().restore(force)
        return _one_after_another(in_place, rest) if rest else in_place

    @property
    def has_undo_record(self) -> bool:
        """Whether it has a record in any snapshot. A damaged one counts."""
        if not self._in_snapshot:
            return super().has_undo_record
        with suppress(SharpError):
            return bool(restoring.changed_snapshots(self.location))
        return True

    @property
    def was_changed(self) -> bool:
        """Whether it was relinked or has a template file."""
        return os.path.lexists(template_file_for(self.location)) or super().was_changed

    @property
    def takes_settings(self) -> bool:
        """Whether `fix` can change its token settings, which it can with `--relink`."""
        return True

    def copy_at(self) -> Location:
        """Return a name in the working folder, made of the repository's and the file's."""
        cached = self._in_snapshot
        return Path(copy_name(cached.name, cached.inner)) if cached else super().copy_at()

    def status(self, model: Model, usual: MendStatus, mending: Command) -> MendStatus:
        """Say "needs a flag" if the latest change went only into a template file."""
        if usual.in_effect:
            in_the_file = model.surroundings.template_file(model)
            is_only_in_the_file = in_the_file not in (None, model.templates.get(DEFAULT))
        else:
            is_only_in_the_file = (
                usual.name == "not mended" and with_template_file(model) is not None
            )
        if not is_only_in_the_file:
            return usual
        fix = replace(mending, verb="fix")
        return MendStatus("needs a flag", "the latest change is only in a template file", fix)

    def advised(self, command: Command, model: Model, address: str | None = None) -> Command:
        """Add `--relink`, so that the model is served changed under its own name."""
        if self._can_relink(command):
            return command.on(model.location, address).with_run(relink=True)
        return super().advised(command, model, address)

    def patched_copy(self, model: Model) -> None:
        """Return None: a server loads a cached model by its own name, whatever is beside it."""

    def _can_relink(self, command: Command) -> bool:
        """Tell whether the command works with `--relink`, which `set` does not take."""
        return command.verb != "set" and bool(self._in_snapshot or self.is_changeable)


def _one_after_another(first: Job, second: Job) -> Job:
    """Join the restore of a model and the removal of its template file into one job."""

    def finish(planned: Result, run: Run) -> Result:
        done = first.finish(planned, run)
        with already_changed(planned.path, "The model was restored. Its template file is left."):
            second.finish(second.planned, run)
        return done

    warnings = (*first.planned.warnings, *second.planned.warnings)
    return Job(replace(first.planned, warnings=warnings, last_plans=second.planned.plans), finish)
