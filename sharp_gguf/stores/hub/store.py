"""A model on the hub, which is read by range, and changed as it is downloaded."""

from pathlib import Path
from typing import TYPE_CHECKING

from sharp_gguf.errors import RefusedError, UnsupportedError
from sharp_gguf.models.locations import Location, Remote
from sharp_gguf.models.opening import open_model
from sharp_gguf.planning.advice import EditCommand
from sharp_gguf.planning.edits import Edit
from sharp_gguf.planning.options import Run
from sharp_gguf.planning.result import Result
from sharp_gguf.stores.store import Job, Place

if TYPE_CHECKING:
    from sharp_gguf.planning.fixing import Fixing


class OnTheHub(Place[Remote]):
    def change(self, edit: Edit, run: Run) -> Job:
        model = self.location.as_model()
        advice = f"To download and patch it: {EditCommand(model, model.copy_at(), edit, run)}"
        raise RefusedError("is not on this machine, and is only read", advice=advice)

    def fix(self, fixing: "Fixing", run: Run) -> Job | Result:
        open_model(model := self.location.as_model())  # which says if there is no such model
        step = OnTheHub(model).command(fixing)
        raise UnsupportedError(
            "is not on this machine", advice=f"This downloads it, and mends it: {step}"
        )

    def copy(self, output: Path, edit: Edit, run: Run) -> Job:
        from sharp_gguf.stores.hub.downloading import Download

        download = Download(open_model(self.location.as_model()), output, edit, run)
        return Job(download.planned, download.finish)

    def copy_at(self) -> Location:
        return self.location.copy_at()
