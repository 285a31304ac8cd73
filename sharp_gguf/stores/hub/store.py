"""A model on the hub, which is read by range, and changed as it is downloaded."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from sharp_gguf.container.shards import copy_name
from sharp_gguf.errors import RefusedError, UnsupportedError
from sharp_gguf.phrases import command
from sharp_gguf.planning.edits import Edit
from sharp_gguf.planning.options import Run
from sharp_gguf.planning.result import Result
from sharp_gguf.stores.hub.address import HubPath
from sharp_gguf.stores.store import NOT_ON_THIS_MACHINE, Job, Store

if TYPE_CHECKING:
    from sharp_gguf.planning.fixing import FixEdit


class HubStore(Store[HubPath]):
    """A file, a quant or a whole repository on the Hugging Face hub."""

    def model_location(self) -> HubPath:
        """Return the one GGUF that a quant's name or a folder stands for."""
        return self.location.as_model()

    def change(self, edit: Edit, run: Run) -> Job:
        """Refuse, and name the command that downloads a changed copy."""
        store = HubStore(self.model_location())
        model = store.open_model()
        download = store.advised(edit.command, model)
        edit.decide(model, download.output, run.pad)  # which refuses what the download would
        advice = f"To download and patch it: {download}"
        raise RefusedError(NOT_ON_THIS_MACHINE, advice=advice)

    def fix(self, fixing: "FixEdit", run: Run) -> Job | Result:
        """Refuse, and name the command that downloads a mended copy.

        The error is an `UnsupportedError`, so that a run over many models skips this one.
        """
        store = HubStore(self.model_location())
        download = store.advised(fixing.command, store.open_model())
        advice = f"This downloads it, and mends it: {download}"
        raise UnsupportedError("is not on this machine", advice=advice)

    def copy(self, output: Path, edit: Edit, run: Run) -> Job:
        """Plan a download that is changed on arrival."""
        from sharp_gguf.stores.hub.downloading import ModelDownload

        download = ModelDownload(self.open_model(), output, edit, run)
        warnings = (*download.planned.warnings, *self._about_the_projector(output.parent))
        return Job(replace(download.planned, warnings=warnings), download.finish)

    def copy_at(self) -> Path:
        """Return a name in the working folder, made of the repository's and the file's."""
        return Path(copy_name(self.location.repo.name, self.location.path))

    def _about_the_projector(self, folder: Path) -> list[str]:
        """Return a warning if the repository has a projector, which is not downloaded with it."""
        repo, projector = self.location.repo, self.location.projector()
        if projector is None:
            return []
        revision = ["--revision", repo.revision] if repo.revision else []
        words = ["hf", "download", repo.name, Path(projector), *revision, "--local-dir", folder]
        return [
            "the repository has a projector, which the model needs to see images and which is not "
            f"downloaded. To get it: {command(*words)}"
        ]
