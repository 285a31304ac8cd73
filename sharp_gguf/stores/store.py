"""What every place can do. By itself, a place is only read, and a model in it is copied."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Generic, NamedTuple, TypeVar

from sharp_gguf.errors import UsageError
from sharp_gguf.models.base import Model
from sharp_gguf.models.locations import Location
from sharp_gguf.models.opening import open_model
from sharp_gguf.phrases import our_command
from sharp_gguf.planning.advice import EditCommand
from sharp_gguf.planning.edits import Edit
from sharp_gguf.planning.options import Run
from sharp_gguf.planning.outputs import plan_copy
from sharp_gguf.planning.restoring import plan_restore
from sharp_gguf.planning.result import Result, carry_out
from sharp_gguf.status import Advice, MendStatus

if TYPE_CHECKING:
    from sharp_gguf.planning.fixing import Fixing

At = TypeVar("At", bound=Location, covariant=True)


class Job(NamedTuple):
    """A change that is planned. As yet nothing is written."""

    planned: Result
    finish: Callable[[Result, Run], Result]

    def noting(self, *notes: str) -> "Job":
        """If it has work."""
        notes = (*self.planned.notes, *(notes if self.planned.has_work else ()))
        return self._replace(planned=replace(self.planned, notes=notes))


def carry_out_here(planned: Result, run: Run) -> Result:
    if planned.output and planned.has_work and not run.dry_run:
        planned.output.parent.mkdir(parents=True, exist_ok=True)
    return carry_out(planned, "patched", run)


class Place(ABC, Generic[At]):
    needs_relink: ClassVar[bool] = False
    """Whether a model is changed here only with `--relink`."""

    def __init__(self, location: At) -> None:
        self.location = location

    @abstractmethod
    def change(self, edit: Edit, run: Run) -> Job:
        """Plan a change to the model itself."""

    @abstractmethod
    def fix(self, fixing: "Fixing", run: Run) -> Job | Result:
        """Plan what gets its mends to the usual start command, as far as that is allowed."""

    @abstractmethod
    def copy_at(self) -> Location:
        """Where a patched copy would go, apart from that of any other model."""

    def copy(self, output: Path, edit: Edit, run: Run) -> Job:
        model = open_model(self.location)
        slots, guard, result = edit.decide(model, output, run.pad)
        plan = plan_copy(model, slots, guard, output)
        fits = not any(splice.growth_bytes for change in plan.changes for splice in change.splices)
        if fits and self.is_changeable:
            in_place = EditCommand(model.location, None, edit, run)
            plan = replace(plan, if_full=f"This needs none: {in_place}")
        return Job(replace(result, output=plan.subject, plan=plan), carry_out_here)

    def receive(self, model: Model, edit: Edit, run: Run) -> Job:
        """Plan a changed copy of `model` at this address."""
        raise UsageError("cannot be written to: give a file, or ollama://NAME", path=self.location)

    def restore(self, force: bool) -> Job:
        planned = plan_restore(open_model(self.location), force)
        return Job(planned, lambda planned, run: carry_out(planned, "restored", run))

    @property
    def was_changed(self) -> bool:
        """Whether `restore` has anything to do or to say. A damaged model can be asked too."""
        return False

    @property
    def is_changeable(self) -> bool:
        return False

    def status(self, model: Model, usual: MendStatus, address: str | None) -> MendStatus:
        """`usual` goes by the model's template alone."""
        return usual

    def command(self, edit: Edit) -> EditCommand:
        """For the model itself if that may be changed, and else for a copy."""
        return EditCommand(self.location, None if self.is_changeable else self.copy_at(), edit)

    def advice(self, verb: str, flags: Sequence[str], address: str | None) -> Advice | None:
        """`patch` or `fix` for the model itself. None if only a copy can be had."""
        return None

    def _advised(self, verb: str, flags: Sequence[str], address: str | None) -> Advice:
        name = self.location if address in (None, str(self.location)) else address
        return Advice(our_command(verb, name, *flags), (verb, *flags))
