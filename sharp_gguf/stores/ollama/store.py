"""A model in Ollama, whose store is never written. A change makes a new model, by its API."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from sharp_gguf.errors import RefusedError, SharpError, UnsupportedError
from sharp_gguf.families.known import identify, is_up_to_date
from sharp_gguf.models.base import DEFAULT, Model
from sharp_gguf.models.opening import open_model
from sharp_gguf.phrases import command, our_command
from sharp_gguf.planning.earlier import holding_ours
from sharp_gguf.planning.edits import Edit
from sharp_gguf.planning.options import Run
from sharp_gguf.planning.result import Result
from sharp_gguf.runtimes import ollama
from sharp_gguf.status import Advice, MendStatus
from sharp_gguf.storage.shared_files import why_shared
from sharp_gguf.stores.ollama.layout import OllamaModel
from sharp_gguf.stores.store import Job, Place

if TYPE_CHECKING:
    from sharp_gguf.planning.fixing import Fixing


class InOllama(Place[OllamaModel]):
    def change(self, edit: Edit, run: Run) -> Job:
        open_model(self.location)  # which says if there is no such model
        cause = f"cannot be changed in place: {why_shared(self.location.on_disk())}"
        copy = self.command(edit)._replace(run=run)
        raise RefusedError(cause, advice=f"Change a copy: {copy}")

    def receive(self, model: Model, edit: Edit, run: Run) -> Job:
        from sharp_gguf.stores.ollama.publishing import Upload

        upload = Upload(model, self.location, edit, run)
        return Job(upload.planned, upload.finish)

    def fix(self, fixing: "Fixing", run: Run) -> Job | Result:
        model, source, copy = open_model(self.location), self.location.copied_from(), self.copy_at()
        if source and source.exists() and self.was_changed:
            raise UnsupportedError(f"is the mended copy of {source.listed_as}")
        self._require_it_runs_the_template(model)
        if reason := _why_not_the_server():
            raise reason
        earlier = self._mended_copy(model)
        decision = fixing.decide(earlier or model, copy, True)
        if decision.slots == (earlier or model).slots:
            name, published = str(self.location), str(copy) if earlier else None
            return replace(decision.result, path=name, status="unchanged", published=published)
        held = model.holding(earlier.templates) if earlier else model
        job = InOllama(copy).receive(held, fixing, run._replace(force=earlier is not None))
        return job.noting(
            f"use it as {copy.listed_as}", f"to undo: {command('ollama', 'rm', copy.listed_as)}"
        )

    def restore(self, force: bool) -> Job:
        if self.was_changed:
            removal = command("ollama", "rm", self.location.listed_as)
            raise UnsupportedError(
                f"is a copy, and the original was never changed. To remove it: {removal}"
            )
        return super().restore(force)

    @property
    def was_changed(self) -> bool:
        with suppress(SharpError):
            if self.location.copied_from():
                return identify(open_model(self.location).templates.get(DEFAULT)).is_our_work
        return False

    def copy_at(self) -> OllamaModel:
        return self.location.copy_at()

    def status(self, model: Model, usual: MendStatus, address: str | None) -> MendStatus:
        """A server that is stopped says nothing about a model."""
        if usual.name == "needs nothing":
            return usual
        try:
            self._require_it_runs_the_template(model)
            if isinstance(reason := _why_not_the_server(), _TooOldError):
                raise reason
            copy = self._mended_copy(model) if usual.name == "not mended" else None
        except SharpError as error:
            return MendStatus("cannot be mended here", error.cause.partition("\n")[0])
        if usual.in_effect:
            return MendStatus("in effect", "Ollama runs the mended template under this name")
        if copy and is_up_to_date(copy.text() or "", ()):
            name = self.copy_at().listed_as
            return MendStatus(
                "needs its copy", f"the mends are in {name}", Advice(command("ollama", "run", name))
            )
        return usual

    def advice(self, verb: str, flags: Sequence[str], address: str | None) -> Advice | None:
        if (source := self.location.copied_from()) and source.exists() and self.was_changed:
            return InOllama(source).advice(verb, flags, None)
        return self._advised(verb, flags, address) if verb == "fix" else None

    def _require_it_runs_the_template(self, model: Model) -> None:
        if reason := ollama.why_unused(model.architecture):
            raise UnsupportedError(f"Ollama would ignore a mended template: {reason}")
        if parts := self.location.own_parts(model.text() or ""):
            cause = f"Ollama renders it with its own {' and '.join(parts)}, which a copy would lose"
            by_hand = our_command("patch", self.location, self.copy_at(), "--overlay", "--no-terse")
            raise UnsupportedError(cause, advice=f"To make the copy all the same: {by_hand}")

    def _mended_copy(self, model: Model) -> Model | None:
        """What `fix` has made of it. Another model of that name is an error."""
        if not (destination := self.copy_at()).exists():
            return None
        copy = open_model(destination)
        is_alike = copy.weights_digest() == model.weights_digest()
        if not (is_alike and holding_ours(model, copy.templates.get(DEFAULT, b""))):
            raise UnsupportedError(
                f"{destination.listed_as} is there already, and is no mended copy of it",
                advice="Rename that one with `ollama cp`, or remove it with `ollama rm`.",
            )
        return copy


class _TooOldError(UnsupportedError):
    pass


def _why_not_the_server() -> UnsupportedError | None:
    from sharp_gguf.stores.ollama.client import OllamaServer

    try:
        too_old = ollama.why_too_old(OllamaServer().version)
    except SharpError as error:
        return UnsupportedError("Ollama is not running", advice=error.advice)
    return _TooOldError(too_old, advice="Upgrade Ollama.") if too_old else None
