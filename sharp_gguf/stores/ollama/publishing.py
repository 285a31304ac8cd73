"""`patch IN ollama://NAME`: a new model, made through Ollama's API and never in its store."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sharp_gguf.checks.template import TemplateCache
from sharp_gguf.errors import (
    RefusedError,
    SharpError,
    StorageError,
    UnsupportedError,
    concerning,
)
from sharp_gguf.families.known import identify
from sharp_gguf.jinja import padding
from sharp_gguf.jinja.chats import Message
from sharp_gguf.models.base import DEFAULT, TOOL_USE, Model
from sharp_gguf.models.locations import on_disk
from sharp_gguf.models.vocabulary import Vocabulary
from sharp_gguf.phrases import command, size
from sharp_gguf.planning.edits import Edit
from sharp_gguf.planning.options import Run
from sharp_gguf.planning.result import Result
from sharp_gguf.planning.setting import SettingsEdit
from sharp_gguf.runtimes import ollama
from sharp_gguf.storage.copying import Advance
from sharp_gguf.storage.executor import already_changed, counting, input_changed
from sharp_gguf.storage.plan import Change, Plan, stamp_of
from sharp_gguf.storage.read_back import chunks_of, data_digests
from sharp_gguf.storage.undo import Slots
from sharp_gguf.stores.ollama.asking import ask_ollama
from sharp_gguf.stores.ollama.client import OllamaServer
from sharp_gguf.stores.ollama.conversion import CONVERTED, is_hidden_once_converted, what_works
from sharp_gguf.stores.ollama.layout import OllamaModel
from sharp_gguf.stores.outputs import holds_other_weights

_LOADING_SECONDS = 600


class Upload:
    """One changed model on its way into Ollama, under a new name."""

    def __init__(
        self, model: Model, output: OllamaModel, edit: Edit, run: Run, *, renewing: bool = False
    ) -> None:
        """Plan the upload, and raise every refusal before anything is sent.

        `renewing` says that `model` is a copy that we made, which the new one takes the place of.
        """
        old = model.location if isinstance(model.location, OllamaModel) else None
        if old and old.has_the_name_of(output) and not renewing:
            advice = f"The old model is never changed. Name a new one, such as {old.copy_at()}."
            raise RefusedError("the output is the same model as the input", advice=advice)
        on_disk(model.location)  # which refuses a model on the hub
        slots, guard, result = edit.decide(model, output, run.pad)
        if run.pad is not False and not isinstance(edit, SettingsEdit):
            slots = _away_from_go_templates(model, slots)
        change, *others = model.changes(slots, guard=guard, copying=True)
        if others or model.form != "gguf":
            advice = "Convert a folder to a GGUF, or join shards with `llama-gguf-split --merge`."
            cause = "is not one GGUF file, which is what Ollama takes"
            raise UnsupportedError(cause, advice=advice)
        self._change = change = replace(change, target=Path(output.name), action="write")
        self._model = model
        self._old = old
        self._output = output
        self._server = OllamaServer()
        self._template = model.templates_by_name(slots).get(DEFAULT, b"").decode(errors="replace")
        self._obstacles = self._refuse_if_useless(edit)
        if not renewing and self._server.has_model(output.listed_as):
            self._refuse_to_replace(force=run.force)
        needed = size(ollama.SPACE_FACTOR * change.size_bytes)
        self.planned = replace(
            result,
            published=str(output),
            plan=Plan(change.target, (change,), in_place=False),
            warnings=(*result.warnings, *self._warnings()),
            notes=(f"while it creates the model, Ollama needs up to {needed} free in its store",),
        )

    def _warnings(self) -> Iterator[str]:
        """Yield what may keep the template from the prompt, and what the new model loses."""
        for reason in self._obstacles:
            yield f"Ollama will ignore the template: {reason}"
        lost_parts = self._old.own_parts(self._model.text() or "") if self._old else []
        if lost_parts:
            yield f"the new model is {ollama.what_is_lost(lost_parts)}"
        about_generate = ollama.about_generate(self._server.version)
        if about_generate:
            yield about_generate
        if is_hidden_once_converted(self._model) and not self._obstacles:
            yield CONVERTED

    def finish(self, planned: Result, run: Run) -> Result:
        """Upload the changed bytes, create the model, and confirm that Ollama renders them."""
        if run.dry_run:
            return planned
        try:
            digest = self._create(run)
        except SharpError as error:
            error.warnings = planned.warnings
            raise
        return replace(planned, status="patched", verified=run.verify, tensor_sha256=digest)

    def _refuse_if_useless(self, edit: Edit) -> list[str]:
        """Refuse a useless upload, and return the reasons that `--skip-checks` has overruled."""
        server = self._server
        output = self._output
        skips_checks = edit.command.template.skip_checks
        # `set` has no such option.
        or_skip = "" if isinstance(edit, SettingsEdit) else " --skip-checks goes on anyway."
        too_old = ollama.why_too_old(server.version)
        reason = too_old or ollama.why_unused(self._model.architecture)
        if reason and not skips_checks:
            advice = (
                "Upgrade Ollama." if too_old else "Patch to a file, for llama.cpp or LM Studio."
            )
            cause = f"Ollama would ignore the template: {reason}"
            raise RefusedError(cause, path=output, advice=advice + or_skip)
        if is_hidden_once_converted(self._model) and ollama.converts_old_files(server.version):
            if not skips_checks:
                advice = what_works(self._old) + or_skip
                raise RefusedError(f"Ollama would ignore the template: {CONVERTED}", advice=advice)
            reason = reason or CONVERTED
        part = self._old and ollama.refused_in_create(
            server.version, self._old.parts_that_may_be_refused()
        )
        if part:
            cause = f"has {part}, with which this Ollama creates no model"
            raise UnsupportedError(cause, advice="Patch to a file, for llama.cpp or LM Studio.")
        return [reason] if reason else []

    def _refuse_to_replace(self, *, force: bool) -> None:
        """Refuse a name that is another model's, and without `force` any name that is taken."""
        output = self._output
        removal = command("ollama", "rm", output.listed_as)
        advice = f"Choose another name. If you no longer need that model, remove it: {removal}"
        try:
            is_another = holds_other_weights(output.on_disk(), self._change.source, exactly=force)
        except (SharpError, OSError):  # the server has a store of its own, or this is no GGUF
            cause = "already exists, and may be another model: its weights cannot be read from here"
            raise RefusedError(cause, path=output, advice=advice) from None
        if is_another:
            cause = "is another model: it holds other tensors than the input"
            raise RefusedError(cause, path=output, advice=advice)
        if not force:
            advice = (
                "Choose another name. --force replaces it, and the template, system prompt and "
                "parameters that it has now are lost."
            )
            raise RefusedError("already exists", path=output, advice=advice)

    def _create(self, run: Run) -> str | None:
        """Upload the files and create the model. With `verify`, return the tensor data's hash."""
        change = self._change
        server = self._server
        name = self._output.listed_as
        total_bytes = 2 * change.size_bytes  # Ollama wants the hash before the bytes
        if run.verify:
            total_bytes += change.carried_bytes
        advance = counting(total_bytes, run.progress)
        digest = None
        if run.verify:
            digest = data_digests([(change.source, change.data_offset or 0)], advance).of_all
        fields = _carried_over(server, self._old) if self._old else {"files": {}}
        fields["files"] = {"model.gguf": _upload(server, change, advance), **fields["files"]}
        if stamp_of(change.source) != change.stamp:
            raise input_changed()
        vocabulary = self._model.vocabulary()  # Ollama deletes the file of a model that it replaces
        if run.before_commit:
            run.before_commit()
        # Ollama goes on with a `create` whose client has gone.
        unknown = f"Ollama may have created {name}, or may yet do so: `ollama list` shows that."
        with already_changed(self._output, f"{unknown} The input is unchanged."):
            server.create(name, fields)
        created = f"The model {name} was created. The input is unchanged."
        with already_changed(self._output, created):
            self._confirm(fields.get("messages", []), vocabulary)
        return digest

    def _confirm(self, stored: Sequence[Message], vocabulary: Vocabulary) -> None:
        """Raise unless Ollama renders the new template. `stored` are the model's own messages."""
        name = self._output.listed_as
        removal = f"To remove it: {command('ollama', 'rm', name)}"
        if self._server.has_go_template(name):
            cause = "Ollama attached a Go template of its own, which hides the new one"
            raise StorageError(cause, advice=f"Padding keeps it from doing so. {removal}")
        subject = TemplateCache().load(self._template, None, vocabulary)
        finding = ask_ollama(self._server, name, subject, stored, self._obstacles, _LOADING_SECONDS)
        if not finding.passed:
            shown = finding.mismatches[0].actual[:200]
            cause = f"Ollama does not render the new template. It renders: {shown!r}"
            raise StorageError(cause, advice=f"{finding.advice} {removal}")


def _away_from_go_templates(model: Model, slots: Slots) -> Slots:
    """Pad a template that is not ours, or `create` may attach a Go template that is like it."""
    templates = model.templates_by_name(slots)
    default = templates.get(DEFAULT)
    if default is None or identify(default).claim:
        return slots
    padded = padding.pad(default, len(default) + ollama.DISTANCE_BYTES) or default
    return {**slots, **model.slots_for(padded, templates.get(TOOL_USE), None)}


def _carried_over(server: OllamaServer, old: OllamaModel) -> dict[str, Any]:
    """Return the fields for `create` that keep all but what would hide our template."""

    def files(kind: str) -> dict[str, str]:
        digests_by_name = {}
        for index, path in enumerate(old.layers(kind)):
            digest = path.name.removeprefix("sha256-")
            if not server.has_blob(digest):  # a server with another store
                _upload(server, Change(path, stamp_of(path), path, "write"), lambda _: None)
            digests_by_name[f"{kind}-{index}.gguf"] = f"sha256:{digest}"
        return digests_by_name

    licences = old.texts("license")
    optional = {
        "adapters": files("adapter"),
        "draft_files": files("draft"),
        "system": "".join(old.texts("system")),
        "license": licences[0] if len(licences) == 1 else licences,
        "parameters": old.stored("params"),
        "messages": old.stored("messages"),
    }
    return {"files": files("projector")} | {key: value for key, value in optional.items() if value}


def _upload(server: OllamaServer, change: Change, advance: Advance) -> str:
    """Send the file that `change` makes, unless Ollama has it already, and return its digest."""

    def chunks() -> Iterator[bytes]:
        with concerning(change.source):
            for chunk in filter(None, chunks_of(change)):
                yield chunk
                advance(len(chunk))

    digest = hashlib.sha256()
    for chunk in chunks():
        digest.update(chunk)
    if server.has_blob(digest.hexdigest()):
        advance(change.size_bytes)
    else:
        server.upload(digest.hexdigest(), chunks(), change.size_bytes)
    return f"sha256:{digest.hexdigest()}"
