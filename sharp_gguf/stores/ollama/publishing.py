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
from sharp_gguf.phrases import command, size
from sharp_gguf.planning.edits import Edit
from sharp_gguf.planning.options import Run
from sharp_gguf.planning.result import Result
from sharp_gguf.planning.setting import Setting
from sharp_gguf.runtimes import ollama
from sharp_gguf.storage.copying import Advance
from sharp_gguf.storage.executor import already_changed, counting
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

    def __init__(self, model: Model, output: OllamaModel, edit: Edit, run: Run) -> None:
        """Every refusal comes here, before anything is sent."""
        old = model.location if isinstance(model.location, OllamaModel) else None
        if old and old.is_named(output.parts):
            advice = f"The old model is never changed. Name a new one, such as {old.copy_at()}."
            raise RefusedError("the output is the same model as the input", advice=advice)
        on_disk(model.location)
        slots, guard, result = edit.decide(model, output, run.pad)
        if run.pad is not False and not isinstance(edit, Setting):
            slots = _away_from_go_templates(model, slots)
        change, *others = model.changes(slots, guard=guard, copying=True)
        if others or model.form != "gguf":
            advice = "Convert a folder to a GGUF, or join shards with `llama-gguf-split --merge`."
            cause = "is not one GGUF file, which is what Ollama takes"
            raise UnsupportedError(cause, advice=advice)
        self._change = change = replace(change, target=Path(output.name), action="write")
        self._model, self._old, self._output, self._server = model, old, output, OllamaServer()
        self._template = dict(model.templates_in(slots)).get(DEFAULT, b"").decode(errors="replace")
        self._obstacles = self._vet(run)
        parts = old.own_parts(model.text() or "") if old else []
        cautions = (
            *(f"Ollama will ignore the template: {reason}" for reason in self._obstacles),
            parts and f"the new model is {ollama.what_is_lost(parts)}",
            ollama.about_generate(self._server.version),
            is_hidden_once_converted(model) and not self._obstacles and CONVERTED,
        )
        needed = size(ollama.SPACE_FACTOR * change.size_bytes)
        self.planned = replace(
            result,
            published=str(output),
            plan=Plan(change.target, (change,), in_place=False),
            warnings=(
                *result.warnings,
                *(caution for caution in cautions if isinstance(caution, str)),
            ),
            notes=(f"while it creates the model, Ollama needs up to {needed} free in its store",),
        )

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

    def _vet(self, run: Run) -> list[str]:
        """Refuse what would be a useless upload. Returns what was overruled."""
        server, output = self._server, self._output
        too_old = ollama.why_too_old(server.version)
        reason = too_old or ollama.why_unused(self._model.architecture)
        if reason and not run.skip_checks:
            advice = (
                "Upgrade Ollama." if too_old else "Patch to a file, for llama.cpp or LM Studio."
            )
            cause = f"Ollama would ignore the template: {reason}"
            raise RefusedError(cause, path=output, advice=f"{advice} --skip-checks goes on anyway.")
        if is_hidden_once_converted(self._model) and ollama.converts_old_files(server.version):
            if not run.skip_checks:
                advice = f"{what_works(self._old)} --skip-checks goes on anyway."
                raise RefusedError(f"Ollama would ignore the template: {CONVERTED}", advice=advice)
            reason = reason or CONVERTED
        if self._old and (
            part := ollama.refused_in_create(server.version, self._old.doubtful_parts())
        ):
            cause = f"has {part}, with which this Ollama creates no model"
            raise UnsupportedError(cause, advice="Patch to a file, for llama.cpp or LM Studio.")
        if server.has_model(output.listed_as):
            self._refuse_to_replace(force=run.force)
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
        change, server, name = self._change, self._server, self._output.listed_as
        # Two passes: Ollama wants the hash before the bytes.
        advance = counting(2 * change.size_bytes + run.verify * change.carried_bytes, run.progress)
        data = [(change.source, change.data_offset or 0)]
        digest = data_digests(data, advance)[1] if run.verify else None
        fields = _carried_over(server, self._old) if self._old else {"files": {}}
        fields["files"] = {"model.gguf": _upload(server, change, advance), **fields["files"]}
        if stamp_of(change.source) != change.stamp:
            cause = "the input changed during this run"
            raise RefusedError(cause, advice="Try again once it is still.")
        if run.before_commit:
            run.before_commit()
        # Ollama goes on with a `create` whose client has gone.
        unknown = f"Ollama may have created {name}, or may yet do so: `ollama list` shows that."
        with already_changed(self._output, f"{unknown} The input is unchanged."):
            server.create(name, fields)
        created = f"The model {name} was created. The input is unchanged."
        with already_changed(self._output, created):
            self._confirm(fields.get("messages", []))
        return digest

    def _confirm(self, stored: Sequence[Message]) -> None:
        name = self._output.listed_as
        removal = f"To remove it: {command('ollama', 'rm', name)}"
        if self._server.has_go_template(name):
            cause = "Ollama attached a Go template of its own, which hides the new one"
            raise StorageError(cause, advice=f"Padding keeps it from doing so. {removal}")
        subject = TemplateCache().load(self._template, None, self._model.vocabulary())
        found = ask_ollama(self._server, name, subject, stored, self._obstacles, _LOADING_SECONDS)
        if not found.passed:
            shown = found.mismatches[0].actual[:200]
            cause = f"Ollama does not render the new template. It renders: {shown!r}"
            raise StorageError(cause, advice=f"{found.advice} {removal}")


def _away_from_go_templates(model: Model, slots: Slots) -> Slots:
    """Pad a template that is not ours, or `create` may attach a Go template that is like it."""
    templates = dict(reversed(model.templates_in(slots)))
    default = templates.get(DEFAULT)
    if default is None or identify(default).claim:
        return slots
    padded = padding.pad(default, len(default) + ollama.DISTANCE_BYTES) or default
    return {**slots, **model.slots_for(padded, templates.get(TOOL_USE), None)}


def _carried_over(server: OllamaServer, old: OllamaModel) -> dict[str, Any]:
    """All of the old model but its Go template, renderer and parser, which would hide ours."""

    def files(kind: str) -> dict[str, str]:
        found = {}
        for index, path in enumerate(old.layers(kind)):
            digest = path.name.removeprefix("sha256-")
            if not server.has_blob(digest):  # a server with another store
                _upload(server, Change(path, stamp_of(path), path, "write"), lambda _: None)
            found[f"{kind}-{index}.gguf"] = f"sha256:{digest}"
        return found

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
