"""A model in the Hugging Face cache or in llama.cpp's. It is changed only with `--relink`."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from sharp_gguf.container.shards import copy_name, first_shard_name
from sharp_gguf.errors import SharpError, concerning
from sharp_gguf.models.base import DEFAULT, TOOL_USE, Model
from sharp_gguf.models.locations import Location
from sharp_gguf.models.opening import open_model
from sharp_gguf.planning.advice import EditCommand
from sharp_gguf.planning.earlier import with_template_file
from sharp_gguf.planning.edits import Edit
from sharp_gguf.planning.in_place import history_of, plan_in_place
from sharp_gguf.planning.options import Run
from sharp_gguf.planning.restoring import plan_restore
from sharp_gguf.planning.result import Result, carry_out
from sharp_gguf.planning.setting import Setting
from sharp_gguf.status import Advice, MendStatus
from sharp_gguf.storage import undo
from sharp_gguf.storage.executor import execute
from sharp_gguf.storage.locking import lock_for
from sharp_gguf.storage.plan import Plan
from sharp_gguf.stores.hub_cache import template_files
from sharp_gguf.stores.hub_cache.data_folder import template_file_for, templates_folder
from sharp_gguf.stores.hub_cache.layout import (
    Cached,
    cached_at,
    repositories_changed,
    stale_records,
    unused_blobs,
)
from sharp_gguf.stores.hub_cache.old_blobs import plan_leftovers
from sharp_gguf.stores.hub_cache.relinking import RELINK_NOTE, file_records
from sharp_gguf.stores.installed import stores
from sharp_gguf.stores.own_files import OwnFile
from sharp_gguf.stores.store import Job, carry_out_here

if TYPE_CHECKING:
    from sharp_gguf.planning.fixing import Fixing


class InCache(OwnFile):
    needs_relink = True

    @property
    def _file(self) -> Path:
        """Where its mended template goes without `--relink`."""
        return template_file_for(self.location) or self.location

    def change(self, edit: Edit, run: Run) -> Job:
        if not (run.relink and (cached := cached_at(self.location))):
            return super().change(edit, run)
        if not (old := [own for own in cached.in_each_snapshot() if own.has_old_record]):
            job = super().change(edit, run).noting(RELINK_NOTE)
            return job._replace(finish=partial(_then_tidy, job.finish, cached.repository))
        model = open_model(self.location)
        slots, guard, result = edit.decide(model, None, run.pad)
        earlier = record.original if (record := history_of(model).record) else ()
        settings = undo.settings_in({**model.held(earlier), **slots})
        templates = dict(reversed(model.templates_in(slots)))
        undoing = [plan_restore(open_model(own.path), force=False) for own in old]

        def move_over(planned: Result, run: Run) -> Result:
            if run.dry_run:
                return planned
            for own in old:
                carry_out(plan_restore(open_model(own.path), force=False), "restored", run)
            fresh = open_model(self.location)
            wanted = fresh.slots_for(templates[DEFAULT], templates.get(TOOL_USE), 0)
            plan, _ = plan_in_place(fresh, {**wanted, **settings}, guard, relink=True)
            return _then_tidy(carry_out_here, cached.repository, replace(planned, plan=plan), run)

        job = Job(replace(result, output=self.location, plan=undoing[0].plan), move_over)
        return job.noting(
            "what release 0.4.0 relinked is first restored, which frees its copy", RELINK_NOTE
        )

    def _if_shared(self, command: EditCommand) -> str:
        relinking = command._replace(run=command.run._replace(relink=True))
        first = (
            ""
            if isinstance(command.edit, Setting)
            else f"To serve it changed under its own name: {relinking}\n"
        )
        return first + super()._if_shared(command)

    def fix(self, fixing: "Fixing", run: Run) -> Job | Result:
        if run.relink:
            return super().fix(fixing, run)
        return template_files.plan_writing(open_model(self.location), self._file, fixing)

    def restore(self, force: bool) -> Job:
        has_its_own = not cached_at(self.location) and super().was_changed
        first = None if has_its_own else self._next_to_undo(force)
        job = (
            Job(first, lambda planned, run: carry_out(planned, "restored", run))
            if first
            else super().restore(force)
        )

        def finish(planned: Result, run: Run) -> Result:
            done = job.finish(planned, run)
            with concerning(self.location, "Some of it was restored already."):
                while not run.dry_run and (more := self._next_to_undo(force)) and more.has_work:
                    warnings = (*done.warnings, *carry_out(more, "restored", run).warnings)
                    done = replace(done, status="restored", warnings=warnings)
            return done

        return job._replace(finish=finish)

    def _next_to_undo(self, force: bool) -> Result | None:
        """The model in its own snapshot, then in the others, its template file, and the rest."""
        name = str(self.location)
        if changed := self._changed():
            return replace(plan_restore(open_model(changed.path), force), path=name)
        if self._file.is_file():
            return template_files.plan_removal(name, self._file, force)
        if plan := self._leftovers():
            return Result(name, "planned", output=self.location, plan=plan)
        return None

    def _changed(self) -> Cached | None:
        first = self.location.with_name(first_shard_name(self.location.name))
        snapshots = (
            cached.in_each_snapshot() if (cached := cached_at(first)) and cached.has_records else []
        )
        recorded = (own for own in snapshots if own.record_path.is_file() or file_records(own))
        return next((own for own in recorded if own.path.exists()), None)

    def _leftovers(self) -> Plan | None:
        """An earlier `restore` may have been stopped at its very end, too."""
        if (cached := cached_at(self.location)) is None:
            return None
        plan, folder = plan_leftovers(cached.repository), cached.repository
        return plan if plan.records or unused_blobs(folder) or lock_for(folder).exists() else None

    @property
    def was_changed(self) -> bool:
        with suppress(SharpError):  # a damaged record is worth a word
            has_own = not cached_at(self.location) and super().was_changed
            return bool(
                has_own or os.path.lexists(self._file) or self._changed() or self._leftovers()
            )
        return True

    def copy_at(self) -> Location:
        cached = cached_at(self.location)
        return Path(copy_name(cached.name, cached.inner)) if cached else super().copy_at()

    def status(self, model: Model, usual: MendStatus, address: str | None) -> MendStatus:
        if usual.name == "not mended" and with_template_file(model):
            advice = self.advice("fix", (), address)
            return MendStatus("needs a flag", "only a template file was written", advice)
        return usual

    def advice(self, verb: str, flags: Sequence[str], address: str | None) -> Advice | None:
        return self._advised(verb, ["--relink", *flags], address)


def _then_tidy(
    finish: Callable[[Result, Run], Result], repository: Path, planned: Result, run: Run
) -> Result:
    done = finish(planned, run)
    if not run.dry_run and (plan := plan_leftovers(repository)).records:
        execute(plan)
    return done


def left_behind(
    models: Sequence[Location], force: bool
) -> Iterator[tuple[Path, Callable[[], Result]]]:
    """What we wrote for cached models that are gone, each with what plans its removal."""

    def tidied(repository: Path) -> Result:
        return Result(
            str(repository), "planned", output=repository, plan=plan_leftovers(repository)
        )

    seen = {cached.repository for path in models if (cached := cached_at(Path(str(path))))}
    for repository in (found for _, cache in stores() for found in repositories_changed(cache)):
        if repository not in seen and any(stale_records(repository)):
            seen.add(repository)
            yield repository, partial(tidied, repository)
    for file in sorted(
        set(templates_folder().rglob("*.jinja")) - set(map(template_file_for, models))
    ):
        yield file, partial(template_files.plan_removal, str(file), file, force)
