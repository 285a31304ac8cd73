"""How `fix` reaches a model in each place where one can be."""

from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

from sharp_gguf.commands.apply import Job, carry_out_here, prepare
from sharp_gguf.container.splices import Splice
from sharp_gguf.errors import SharpError, UnsupportedError
from sharp_gguf.families.known import identify
from sharp_gguf.jinja.overlay import vendors_text
from sharp_gguf.jinja.portable import for_llama_cpp
from sharp_gguf.phrases import command
from sharp_gguf.planning.advice import EditCommand, fix_command
from sharp_gguf.planning.edits import decision_for
from sharp_gguf.planning.fixing import Fixing
from sharp_gguf.planning.options import Run
from sharp_gguf.planning.result import Result
from sharp_gguf.runtimes import ollama
from sharp_gguf.runtimes.ollama_server import OllamaServer
from sharp_gguf.storage.plan import Change, Plan, stamp_of
from sharp_gguf.targets.base import DEFAULT, TOOL_USE, Model
from sharp_gguf.targets.caches import template_file_for
from sharp_gguf.targets.locations import Location, Remote, read_small
from sharp_gguf.targets.ollama import OllamaModel
from sharp_gguf.targets.opening import open_model
from sharp_gguf.targets.settings import spelt

_OVERRIDES: dict[type, str] = {bool: "bool", int: "int", str: "str"}


def job_for(location: Location, edit: Fixing, run: Run) -> Job | Result:
    if isinstance(location, OllamaModel):
        return _in_ollama(location, edit, run)
    if isinstance(location, Remote):
        advice = (
            f"This downloads it, and mends it: {fix_command(open_model(location.as_model()), None)}"
        )
        raise UnsupportedError("is not on this machine", advice=advice)
    if file := template_file_for(location):
        return _beside_a_cache(open_model(location), file, edit)
    job = prepare(EditCommand(location, None, edit, run))
    notes = (
        ("restart whatever has it loaded",) if job.planned.plan and job.planned.plan.work else ()
    )
    return job._replace(planned=replace(job.planned, notes=(*job.planned.notes, *notes)))


def _holding(model: Model, template: bytes) -> Model | None:
    """The model as if it held what an earlier run made of its template. None for any other."""
    own, theirs = (
        vendors_text(text) for text in (model.text() or "", template.decode(errors="replace"))
    )
    if identify(template).kind != "sharp" and theirs not in (own, for_llama_cpp(own)):
        return None
    other = copy(model)
    other.templates = {**model.templates, DEFAULT: template}
    return other


def _beside_a_cache(model: Model, file: Path, edit: Fixing) -> Job:
    if model.text(TOOL_USE) not in (None, model.text()):
        advice = "Copy it out of the cache, and fix the copy."
        raise UnsupportedError(
            "has two templates, and a server takes only one from a file", advice=advice
        )
    stamp = stamp_of(file)
    old = read_small(file) if stamp else b""
    is_gguf = model.form == "gguf"
    built, settings = edit.build(
        (old and _holding(model, old)) or model, can_retype=False, can_set=is_gguf
    )
    result = decision_for(model, built, None, False).result
    new = built.default.encode()
    needs_file = bool(stamp) or new != model.templates.get(DEFAULT)
    splices = (Splice("the template", 0, old, new),) if needs_file and new != old else ()
    change = Change(file, stamp, file, "write" if splices else "keep", splices)
    if is_gguf:
        words = ["llama-server", "-m", str(model.location), "--jinja"]
        words += ["--chat-template-file", str(file)] if needs_file else []
        beside = sorted(
            name
            for name in map(str, model.location.parent.iterdir())
            if "mmproj" in Path(name).name.lower()
        )
        words += ["--mmproj", *beside[:1]] if beside else []
        overrides = ",".join(_override(*pair) for pair in settings.values.items())
        words += ["--override-kv", overrides] if overrides else []
    else:
        words = ["vllm", "serve", str(model.location), "--chat-template", str(file)]
    result = replace(
        result,
        output=file if needs_file else None,
        plan=Plan(file, (change,), in_place=False, replace=True),
        command=tuple(words) if needs_file or settings else None,
        settings=tuple(settings.words()),
    )
    return Job(result, carry_out_here)


def _override(key: str, value: Any) -> str:
    return f"{key}={_OVERRIDES[type(value)]}:{spelt(value)}"


def _in_ollama(location: OllamaModel, edit: Fixing, run: Run) -> Job | Result:
    from sharp_gguf.transfers.publishing import Upload

    model, destination = open_model(location), location.copy_at()
    if (
        (source := location.copied_from())
        and source.exists()
        and identify(model.templates.get(DEFAULT)).is_our_work
    ):
        raise UnsupportedError(f"is the mended copy of {source.listed_as}")
    by_hand = f"To make the copy all the same: {fix_command(model, None)}"
    if reason := ollama.why_unused(model.architecture):
        raise UnsupportedError(f"Ollama would ignore a mended template: {reason}")
    if parts := location.own_parts():
        raise UnsupportedError(
            f"a mended copy would be {ollama.what_is_lost(parts)}", advice=by_hand
        )
    held, earlier = model, open_model(destination) if destination.exists() else None
    if earlier:
        is_alike = earlier.weights_digest() == model.weights_digest()
        if not (is_alike and (found := _holding(model, earlier.templates.get(DEFAULT, b"")))):
            raise UnsupportedError(
                f"{destination.listed_as} is there already, and is no mended copy of it",
                advice="Rename that one with `ollama cp`, or remove it with `ollama rm`.",
            )
        held = found
    decision = edit.decide(earlier or model, destination, True)
    if decision.slots == (earlier or model).slots:
        published = str(destination) if earlier else None
        return replace(decision.result, path=str(location), status="unchanged", published=published)
    try:
        too_old = ollama.why_too_old(OllamaServer().version)
    except SharpError as error:
        raise UnsupportedError(
            f"Ollama must be running for it: {error.cause}", advice=error.advice
        ) from None
    if too_old:
        raise UnsupportedError(too_old, advice="Upgrade Ollama.")
    upload = Upload(held, destination, edit, run._replace(force=earlier is not None))
    notes = (
        f"use it as {destination.listed_as}",
        f"to undo: {command('ollama', 'rm', destination.listed_as)}",
    )
    return Job(replace(upload.planned, notes=(*notes, *upload.planned.notes)), upload.finish)
