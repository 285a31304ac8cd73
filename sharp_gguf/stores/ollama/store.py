"""A model in Ollama, whose store is never written. A change makes a new model, by its API."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from sharp_gguf.errors import RefusedError, SharpError, StorageError, UnsupportedError
from sharp_gguf.families.known import identity_of
from sharp_gguf.models.base import DEFAULT, Model, Surroundings, Target
from sharp_gguf.models.locations import Location
from sharp_gguf.phrases import command
from sharp_gguf.planning.advice import Command
from sharp_gguf.planning.earlier import holding_ours
from sharp_gguf.planning.edits import Edit
from sharp_gguf.planning.options import Run
from sharp_gguf.planning.result import Result
from sharp_gguf.runtimes import ollama
from sharp_gguf.status import MendStatus
from sharp_gguf.stores.ollama.conversion import CONVERTED, is_hidden_once_converted, what_works
from sharp_gguf.stores.ollama.layout import OllamaModel
from sharp_gguf.stores.shared_files import why_shared
from sharp_gguf.stores.store import Job, ReadOnlySurroundings, ServerReport, Store, unused

if TYPE_CHECKING:
    from sharp_gguf.checks.template import ChatTemplate
    from sharp_gguf.planning.fixing import FixEdit


_MAY_NOT_LOAD = (
    "Ollama repairs some formats of its own as it loads them, so a file that is copied out of it "
    "may not load in llama.cpp"
)


class _OllamaSurroundings(ReadOnlySurroundings):
    """A model whose manifest may name something that takes the place of its template."""

    def __init__(self, name: OllamaModel) -> None:
        self._name = name

    def obstacles(self, target: Target) -> tuple[str, ...]:
        return self._name.obstacles(target.architecture, target.text() or "")


class OllamaStore(Store[OllamaModel]):
    """A name in Ollama. Its mended copy has the same name with `-sharp` added."""

    def surroundings(self) -> Surroundings:
        """Return what its manifest says, which may hide the embedded template."""
        return _OllamaSurroundings(self.location)

    def change(self, edit: Edit, run: Run) -> Job:
        """Refuse, and name the command that makes a changed copy."""
        model = self.open_model()
        copy = self.advised_for_a_copy(edit.command, model)
        edit.decide(model, copy.output, run.pad)  # which refuses what the copy would
        cause = f"cannot be changed in place: {why_shared(self.location.on_disk())}"
        raise RefusedError(cause, advice=f"Change a copy: {copy}")

    def copy(self, output: Path, edit: Edit, run: Run) -> Job:
        """Plan a changed copy in a file, with the warning that llama.cpp may not load it."""
        job = super().copy(output, edit, run)
        warnings = (*job.planned.warnings, _MAY_NOT_LOAD)
        return job._replace(planned=replace(job.planned, warnings=warnings))

    def receive(self, source: Store[Location], edit: Edit, run: Run) -> Job:
        """Plan the upload of a changed copy under this name."""
        return self._upload(source.open_model(), edit, run)

    def _upload(self, model: Model, edit: Edit, run: Run) -> Job:
        from sharp_gguf.stores.ollama.publishing import Upload

        upload = Upload(model, self.location, edit, run)
        return Job(upload.planned, upload.finish)

    def _renew(self, model: Model, edit: Edit, run: Run) -> Job:
        """Plan to make a mended copy anew from itself, so that a user's changes to it stay."""
        from sharp_gguf.stores.ollama.publishing import Upload

        self._require_it_runs_the_template(model, edit.command)
        upload = Upload(model, self.location, edit, run, renewing=True)
        return Job(upload.planned, upload.finish)

    def fix(self, fixing: "FixEdit", run: Run) -> Job | Result:
        """Plan its mended copy."""
        return self.change_installed(fixing, run)

    def change_installed(self, edit: Edit, run: Run) -> Job | Result:
        """Plan its copy, or the renewal of that, if Ollama would run the copy's template."""
        model = self.open_model()
        copy = self.copy_at()
        original = self._original()
        if original:
            raise UnsupportedError(f"is the mended copy of {original.listed_as}")
        self._require_it_runs_the_template(model, edit.command)
        self._require_a_fit_server(model)
        earlier = self._mended_copy(model)
        decision = edit.decide(earlier or model, copy, pad=True)
        if decision.slots == (earlier or model).slots:
            name = str(self.location)
            published = str(copy) if earlier else None
            return replace(decision.result, path=name, status="unchanged", published=published)
        if earlier:
            job = OllamaStore(copy)._renew(earlier, edit, run)
        else:
            job = OllamaStore(copy)._upload(model, edit, run._replace(force=False))
        return job.noting(
            f"use it as {copy.listed_as}", f"to undo: {command('ollama', 'rm', copy.listed_as)}"
        )

    def restore(self, force: bool) -> Job:
        """Refuse a copy that we made, and name the command that removes it."""
        if self.holds_our_template:
            removal = command("ollama", "rm", self.location.listed_as)
            raise UnsupportedError(
                f"is a copy, and the original was never changed. To remove it: {removal}"
            )
        return super().restore(force)

    def copy_at(self) -> OllamaModel:
        """Return the name of its mended copy."""
        return self.location.copy_at()

    def status(self, model: Model, usual: MendStatus, mending: Command) -> MendStatus:
        """Correct the status by whether Ollama runs the template, and by any mended copy."""
        if usual.name == "needs nothing":
            return usual
        try:
            self._require_it_runs_the_template(model, mending)
            with suppress(_NotRunningError):  # a server that is stopped says nothing about a model
                self._require_a_fit_server(model)
            copy = None if usual.in_effect or self._original() else self._mended_copy(model)
        except SharpError as error:
            return MendStatus("cannot be mended here", error.cause.partition("\n")[0])
        if usual.in_effect:
            return MendStatus("in effect", "Ollama runs the mended template under this name")
        if copy is None:
            return usual
        name = self.copy_at().listed_as
        if identity_of(copy).is_outdated:
            fix = replace(mending, verb="fix")
            return MendStatus("outdated", f"an earlier release wrote its copy {name}", fix)
        return MendStatus("needs its copy", f"the mends are in {name}", _RunInOllama(name))

    def ask_server(self, target: Target, template: "ChatTemplate", seconds: float) -> ServerReport:
        """Compare a prompt that Ollama renders with the template's, if Ollama is running."""
        from sharp_gguf.stores.ollama.asking import OLLAMA_ID, judge_ollama

        try:
            return ServerReport(
                [judge_ollama(self.location, target.architecture, template, seconds)]
            )
        except StorageError as error:  # reading needs no server
            return ServerReport(skipped={OLLAMA_ID: error.cause})

    def advised(self, command: Command, model: Model, address: str | None = None) -> Command:
        """Aim a command at the mended copy, which `fix` makes or renews from the original."""
        original = self._original()
        has_a_copy = False
        with suppress(SharpError):
            has_a_copy = bool(original or self._mended_copy(model))
        is_plain_patch = command.verb == "patch" and command.template.source is None
        if has_a_copy and is_plain_patch and not command.template.drop:
            command = replace(command, verb="fix")  # `patch` would need another name
        if command.verb != "fix" or not self._takes_a_copy(model, by_fix=True):
            return self.advised_for_a_copy(command, model)
        if original:
            return command.on(original)
        return command.on(self.location, address)

    def advised_for_a_copy(self, command: Command, model: Model) -> Command:
        """Aim a command at a new name, or at a file if this Ollama would ignore the template."""
        if self._takes_a_copy(model, by_fix=False):
            return command.on_a_copy(model, self._unused_name())
        file_name = self.copy_at().listed_as.replace("/", "-").replace(":", "-")
        return command.on_a_copy(model, unused(Path(f"{file_name}.gguf")))

    def _takes_a_copy(self, model: Model, *, by_fix: bool) -> bool:
        """Tell whether Ollama would run the template of a copy of the model.

        `by_fix` also asks that the copy lose no renderer, parser or Go template, as `fix` does.
        """
        if ollama.why_unused(model.architecture):
            return False
        if by_fix and self.location.own_parts(model.text() or ""):
            return False
        try:
            self._require_a_fit_server(model)
        except _NotRunningError:  # which says nothing about the model
            return True
        except SharpError:
            return False
        return True

    def _unused_name(self) -> OllamaModel:
        """Return the name of its mended copy, with a number added if that name is taken."""
        name = self.copy_at()
        stem = name.model
        number = 1
        while name.exists():
            number += 1
            name = replace(name, model=f"{stem}-{number}")
        return name

    def _original(self) -> OllamaModel | None:
        """Return the model of which this one is the mended copy, if it is one."""
        source = self.location.copied_from()
        return source if source and source.exists() and self.holds_our_template else None

    def _require_it_runs_the_template(self, model: Model, command: Command) -> None:
        """Refuse a model whose mended copy Ollama would render with something else."""
        reason = ollama.why_unused(model.architecture)
        if reason:
            raise UnsupportedError(f"Ollama would ignore a mended template: {reason}")
        parts = self.location.own_parts(model.text() or "")
        if parts:
            cause = f"Ollama renders it with its own {' and '.join(parts)}, which a copy would lose"
            by_hand = self.advised_for_a_copy(command, model)
            raise UnsupportedError(cause, advice=f"To make the copy all the same: {by_hand}")

    def _mended_copy(self, model: Model) -> Model | None:
        """Return what `fix` has made of the model. Another model of that name is an error."""
        destination = self.copy_at()
        if not destination.exists():
            return None
        copy = OllamaStore(destination).open_model()
        is_alike = copy.weights_digest() == model.weights_digest()
        if not (is_alike and holding_ours(model, copy.templates.get(DEFAULT, b""))):
            raise UnsupportedError(
                f"{destination.listed_as} is there already, and is no mended copy of it",
                advice="Rename that one with `ollama cp`, or remove it with `ollama rm`.",
            )
        return copy

    def _require_a_fit_server(self, model: Model) -> None:
        """Refuse a version of Ollama that would make no copy, or not run its embedded template."""
        from sharp_gguf.stores.ollama.client import OllamaServer

        try:
            version = OllamaServer().version
        except SharpError as error:
            raise _NotRunningError("Ollama is not running", advice=error.advice) from None
        too_old = ollama.why_too_old(version)
        if too_old:
            raise UnsupportedError(too_old, advice="Upgrade Ollama.")
        if is_hidden_once_converted(model) and ollama.converts_old_files(version):
            cause = f"Ollama would ignore a mended template: {CONVERTED}"
            raise UnsupportedError(cause, advice=what_works(None))
        part = ollama.refused_in_create(version, self.location.parts_that_may_be_refused())
        if part and not identity_of(model).is_our_work:
            cause = f"has {part}, with which this Ollama creates no model"
            raise UnsupportedError(cause, advice="Patch to a file, for llama.cpp or LM Studio.")


class _NotRunningError(UnsupportedError):
    """Ollama is not running, so its version is not known."""


class _RunInOllama(NamedTuple):
    """The advice to start a model in Ollama."""

    name: str

    def __str__(self) -> str:
        return command("ollama", "run", self.name)
