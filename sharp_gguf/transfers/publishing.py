"""`patch IN ollama://NAME`: a new model, made through Ollama's API and never in its store."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from sharp_gguf.checks.ollama_row import ask_ollama
from sharp_gguf.checks.subject import Subject
from sharp_gguf.errors import (
    RefusedError,
    SharpError,
    StorageError,
    UnsupportedError,
    UsageError,
    concerning,
)
from sharp_gguf.jinja.sandbox import Shelf
from sharp_gguf.phrases import shell_word
from sharp_gguf.planning.patching import decide
from sharp_gguf.planning.recipe import Recipe
from sharp_gguf.planning.result import Result, Run
from sharp_gguf.runtimes.ollama import why_too_old, why_unused
from sharp_gguf.runtimes.ollama_server import OllamaServer
from sharp_gguf.storage.comparing import chunks_of, data_digests
from sharp_gguf.storage.copying import Advance
from sharp_gguf.storage.executor import counting
from sharp_gguf.storage.plan import Change, Plan, stamp_of
from sharp_gguf.targets.base import DEFAULT, Model
from sharp_gguf.targets.locations import Remote, on_disk
from sharp_gguf.targets.ollama import OllamaModel

_LOADING_SECONDS = 600


def publish(model: Model, output: Remote, recipe: Recipe, pad: bool | None, run: Run) -> Result:
    if not isinstance(output, OllamaModel):
        raise UsageError("cannot be written to: give a file, or ollama://NAME", path=output)
    old = model.location if isinstance(model.location, OllamaModel) else None
    if old and old.is_named(output.parts):
        advice = (
            f"The old model is never changed. Name a new one, such as {old.suggested_output()}."
        )
        raise RefusedError("the output is the same model as the input", advice=advice)
    on_disk(model.location)
    slots, guard, result = decide(model, recipe, pad, output)
    change, *others = model.changes(slots, guard=guard, copying=True)
    if others or model.form != "gguf":
        advice = "Convert a folder to a GGUF, or join shards with `llama-gguf-split --merge`."
        raise UnsupportedError("is not one GGUF file, which is what Ollama takes", advice=advice)
    change = replace(change, target=Path(output.name), action="write")
    server = OllamaServer()
    warnings = _vet(server, output, model, recipe.options.skip_checks, run.force)
    plan = Plan(change.target, (change,), in_place=False)
    result = replace(
        result, published=str(output), plan=plan, warnings=(*result.warnings, *warnings)
    )
    if run.dry_run:
        return result

    try:
        # Two passes: Ollama wants the hash before the bytes.
        advance = counting(2 * change.size_bytes + run.verify * change.carried_bytes, run.progress)
        data = (
            data_digests([(change.source, change.data_offset or 0)], advance)[1]
            if run.verify
            else None
        )
        fields = _carried_over(server, old) if old else {"files": {}}
        fields["files"] = {"model.gguf": _upload(server, change, advance), **fields["files"]}
        if stamp_of(change.source) != change.stamp:
            raise RefusedError(
                "the input changed during this run", advice="Try again once it is still."
            )
        server.create(output.listed_as, fields)
        with concerning(
            output, f"The model {output.listed_as} was created. The input is unchanged."
        ):
            template = dict(model.templates_in(slots))[DEFAULT].decode()
            _confirm(
                server, output, Subject(Shelf(), template, model.vocabulary()), fields, warnings
            )
    except SharpError as error:
        error.warnings = result.warnings
        raise
    return replace(result, status="patched", verified=run.verify, tensor_sha256=data)


def _vet(
    server: OllamaServer, output: OllamaModel, model: Model, anyway: bool, force: bool
) -> list[str]:
    """Refuse what would be a useless upload. Returns warnings."""
    reason = why_too_old(server.version) or why_unused(model.architecture)
    if reason and not anyway:
        advice = (
            "Upgrade Ollama."
            if why_too_old(server.version)
            else "Patch to a file, for llama.cpp or LM Studio."
        )
        cause = f"Ollama would ignore the template: {reason}"
        raise RefusedError(cause, path=output, advice=f"{advice} --skip-checks goes on anyway.")
    if not force and server.has_model(output.listed_as):
        raise RefusedError("already exists", path=output, advice="Use --force to replace it.")
    return [f"Ollama will ignore the template: {reason}"] if reason else []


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


def _confirm(
    server: OllamaServer,
    output: OllamaModel,
    subject: Subject,
    fields: dict[str, Any],
    reasons: list[str],
) -> None:
    stored = fields.get("messages", [])
    found = ask_ollama(server, output.listed_as, subject, stored, reasons, _LOADING_SECONDS)
    if not found.passed:
        shown = found.mismatches[0].actual[:200]
        advice = f"{found.advice} To remove it: ollama rm {shell_word(output.listed_as)}"
        raise StorageError(
            f"Ollama does not render the new template. It renders: {shown!r}", advice=advice
        )
