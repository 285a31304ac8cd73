"""What every store can do. A store is where a model lives: a folder, a cache, Ollama or the hub.

The base class only reads a model and copies it. Each store adds the changes that it allows.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from sharp_gguf.errors import RefusedError, SharpError, UnsupportedError, UsageError, concerning
from sharp_gguf.families.known import identity_of
from sharp_gguf.models.base import Model, Surroundings, Target
from sharp_gguf.models.locations import Location
from sharp_gguf.models.opening import read_model, read_target
from sharp_gguf.planning.advice import Command
from sharp_gguf.planning.edits import Edit
from sharp_gguf.planning.options import Run
from sharp_gguf.planning.restoring import plan_restore
from sharp_gguf.planning.result import Result, carry_out
from sharp_gguf.status import MendStatus
from sharp_gguf.stores.outputs import plan_copy
from sharp_gguf.stores.shared_files import refuse_shared

if TYPE_CHECKING:
    from sharp_gguf.checks.findings import Finding
    from sharp_gguf.checks.template import ChatTemplate
    from sharp_gguf.planning.fixing import FixEdit

LocationType = TypeVar("LocationType", bound=Location, covariant=True)
NOT_ON_THIS_MACHINE = "is not on this machine, so it cannot be changed in place"
TAKEN_BACK = "An earlier --split that was stopped has been taken back. Nothing else was changed."
"""What an error says of the files if planning has had to undo half of a split."""


class Job(NamedTuple):
    """A change that is planned. As yet nothing of it is written."""

    planned: Result
    finish: Callable[[Result, Run], Result]
    """A function that carries the planned result out, and returns it as it then stands."""
    outputs_may_exist: bool = False
    """Whether `settle_existing` has yet to say what becomes of files that have its names."""
    took_back_a_split: bool = False
    """Whether a split that was stopped had to be undone first, which is the one write so far."""

    def noting(self, *notes: str) -> "Job":
        """Return the job with these notes added, if it has any work."""
        if not self.planned.has_work:
            return self
        return self._replace(planned=replace(self.planned, notes=(*self.planned.notes, *notes)))


class LeftBehind(NamedTuple):
    """Something of ours that belongs to no installed model any more."""

    path: Path
    plan_undoing: Callable[[], Job | None]
    """A function that plans its undoing, or returns None if there is nothing to undo."""


class ServerReport(NamedTuple):
    """What a store's own server says about a model's template."""

    findings: Sequence["Finding"] = ()
    skipped: Mapping[str, str] = {}
    """Why a rule could not be judged, by the rule's id."""


def write_outputs(planned: Result, run: Run) -> Result:
    """Finish a job that writes new files, in a folder that need not exist yet."""
    if planned.output and planned.has_work and not run.dry_run:
        planned.output.parent.mkdir(parents=True, exist_ok=True)
    return carry_out(planned, "patched", run)


def finish_restoring(planned: Result, run: Run) -> Result:
    """Finish a job that undoes a change in one step."""
    return carry_out(planned, "restored", run)


class ReadOnlySurroundings(Surroundings):
    """The surroundings of a model that is never changed where it is."""

    keeps_undo_records = False


class Store(Generic[LocationType]):
    """Where one model lives, and how it is read, changed, restored and advised on there."""

    def __init__(self, location: LocationType) -> None:
        self.location = location

    def surroundings(self) -> Surroundings:
        """Return what this store knows of the model besides its files."""
        return Surroundings() if isinstance(self.location, Path) else ReadOnlySurroundings()

    def open_target(self) -> Target:
        """Open whatever is at the location, be it a model or a lone template."""
        return read_target(self.location, self.surroundings())

    def open_model(self) -> Model:
        """Open the one language model that the location stands for."""
        return read_model(self.model_location(), self.surroundings())

    def model_location(self) -> Location:
        """Return the one model that the location stands for, where only one will do."""
        return self.location

    def change(self, edit: Edit, run: Run) -> Job:
        """Plan a change to the model itself."""
        raise RefusedError(NOT_ON_THIS_MACHINE)

    def change_installed(self, edit: Edit, run: Run) -> Job | Result:
        """Plan a change to the model, or to the copy that stands in for one that cannot change."""
        return self.change(edit, run)

    def fix(self, fixing: "FixEdit", run: Run) -> Job | Result:
        """Plan the model's mends, in the way that this store allows."""
        raise UnsupportedError(NOT_ON_THIS_MACHINE)

    def copy(self, output: Path, edit: Edit, run: Run) -> Job:
        """Plan a changed copy of the model in a file."""
        model = self.open_model()
        slots, guard, result = edit.decide(model, output, run.pad)
        plan = plan_copy(model, slots, guard, output)
        fits = all(change.keeps_offsets for change in plan.changes)
        if fits and self.is_changeable:
            in_place = edit.command.on(model.location).with_run(force=False)
            plan = replace(plan, if_full=f"This needs next to no space: {in_place}")
        planned = replace(result, output=plan.subject, plan=plan)
        return Job(planned, write_outputs, outputs_may_exist=True)

    def receive(self, source: "Store[Location]", edit: Edit, run: Run) -> Job:
        """Plan a changed copy of the model in `source`, at this location."""
        raise UsageError("cannot be written to: give a file, or ollama://NAME", path=self.location)

    def as_output(self, source: "Store[Location]", *, is_a_folder: bool) -> Location:
        """Return where the copy of `source` goes if a user gives this location as the output."""
        return self.location

    def gives_only_its_template(self, model: Model) -> bool:
        """Tell whether neither the model nor a copy can be changed, as for a folder on the hub."""
        return model.form == "folder" and not isinstance(self.location, Path)

    def copy_at(self) -> Location:
        """Return where a patched copy would go, apart from that of any other model."""
        return Path(f"{self.location.name.removesuffix('.gguf')}-sharp.gguf")

    def template_copy_at(self) -> Path:
        """Return where a mended copy of its template alone would go."""
        return Path(f"{self.copy_at().name}.jinja")

    def restore(self, force: bool) -> Job:
        """Plan the undoing of every change that was made to the model."""
        planned = plan_restore(self.open_model(), force)
        for plan in planned.plans:
            with_record = " with its undo record" if plan.records else ""
            refuse_shared(plan, f"Copy the model{with_record}, and restore the copy.")
        return Job(planned, finish_restoring)

    @property
    def has_undo_record(self) -> bool:
        """Whether a change to the model itself is on record. A damaged model can be asked too."""
        return False

    @property
    def was_changed(self) -> bool:
        """Whether we have changed the model, even if its undo record is lost."""
        return self.has_undo_record or self.holds_our_template

    @property
    def holds_our_template(self) -> bool:
        """Whether the model can be read, and has a template that we wrote."""
        with suppress(SharpError), concerning(self.location):
            return identity_of(self.open_model()).is_our_work
        return False

    @property
    def is_changeable(self) -> bool:
        """Whether `--in-place` works on the model."""
        return False

    @property
    def takes_settings(self) -> bool:
        """Whether `fix` can change the token settings of the model itself."""
        return self.is_changeable

    def status(self, model: Model, usual: MendStatus, mending: Command) -> MendStatus:
        """Correct `usual`, which goes by the model's files, by what is really loaded.

        `mending` is the command to advise if one is needed. It names no model yet.
        """
        return usual

    def ask_server(self, target: Target, template: "ChatTemplate", seconds: float) -> ServerReport:
        """Ask the store's own server, if it has one, whether it renders the template."""
        return ServerReport()

    def advised(self, command: Command, model: Model, address: str | None = None) -> Command:
        """Aim a command at the model itself if that may be changed here, and else at a copy."""
        if self.is_changeable:
            return command.on(model.location, address)
        return self.advised_for_a_copy(command, model)

    def advised_for_a_copy(self, command: Command, model: Model) -> Command:
        """Aim a command at a new copy of the model, under a name that is not taken."""
        output = self.copy_at()
        return command.on_a_copy(model, unused(output) if isinstance(output, Path) else output)

    def unused_template_copy_at(self) -> Path:
        """Return a name for a mended copy of its template that is not taken."""
        return unused(self.template_copy_at())

    def patched_copy(self, model: Model) -> Location | None:
        """Return the copy that we patched, if the model is an original that is kept beside it."""
        return None


def unused(path: Path) -> Path:
    """Return `path`, or if something has that name, the first like `name-2.gguf` that is free."""
    suffix = path.suffix if path.suffix in (".gguf", ".jinja") else ""
    stem = path.name.removesuffix(suffix)
    number = 1
    while os.path.lexists(path):
        number += 1
        path = path.with_name(f"{stem}-{number}{suffix}")
    return path
