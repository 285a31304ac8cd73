"""How `fix` reaches a model in each place where one can be."""

from dataclasses import replace
from pathlib import Path

from sharp_gguf.commands.apply import Job, carry_out_here, prepare
from sharp_gguf.commands.status import mended_copy, require_ollama_runs
from sharp_gguf.container.shards import quant_in, with_quant
from sharp_gguf.container.splices import Splice
from sharp_gguf.errors import UnsupportedError
from sharp_gguf.families.known import identify
from sharp_gguf.phrases import FileText, command
from sharp_gguf.planning.advice import EditCommand, fix_command
from sharp_gguf.planning.edits import decision_for
from sharp_gguf.planning.fixing import Fixing
from sharp_gguf.planning.options import Run
from sharp_gguf.planning.result import Result
from sharp_gguf.runtimes.known import RUNTIMES
from sharp_gguf.runtimes.runtime import Served
from sharp_gguf.storage.plan import Change, Plan, stamp_of
from sharp_gguf.targets.base import DEFAULT, TOOL_USE, Model
from sharp_gguf.targets.caches import template_file_for
from sharp_gguf.targets.locations import Location, Remote, read_small
from sharp_gguf.targets.ollama import OllamaModel
from sharp_gguf.targets.opening import open_model
from sharp_gguf.targets.settings import Settings


def job_for(location: Location, edit: Fixing, run: Run) -> Job | Result:
    if isinstance(location, OllamaModel):
        return _in_ollama(open_model(location), location, edit, run)
    if isinstance(location, Remote):
        step = fix_command(open_model(location.as_model()), None)
        raise UnsupportedError(
            "is not on this machine", advice=f"This downloads it, and mends it: {step}"
        )
    if (file := template_file_for(location)) and not run.relink:
        return _beside_a_cache(open_model(location), file, edit)
    job = prepare(EditCommand(location, None, edit, run))
    notes = ("restart whatever has it loaded",) if job.planned.has_work else ()
    return job._replace(planned=replace(job.planned, notes=(*job.planned.notes, *notes)))


def _beside_a_cache(model: Model, file: Path, edit: Fixing) -> Job | Result:
    built, settings = edit.build(model, can_retype=False, can_set=model.form == "gguf")
    result, new = decision_for(model, built, None, False).result, built.default.encode()
    if new == model.templates.get(DEFAULT) and not settings:
        return replace(result, status="unchanged")
    if model.text(TOOL_USE) not in (None, model.text()):
        cause = "has two templates, and a server takes only one from a file"
        raise UnsupportedError(cause, advice=f"To mend both: {fix_command(model, None)}")
    stamp = stamp_of(file)
    old = read_small(file) if stamp else b""
    splices = (Splice("the template", 0, old, new),) if new != old else ()
    change = Change(file, stamp, file, "write" if splices else "keep", splices)
    result = replace(
        result,
        output=file,
        plan=Plan(file, (change,), in_place=False, replace=True),
        command=_serving(model, FileText(built.default, file), settings),
        settings=tuple(settings.words()),
    )
    return Job(result, carry_out_here)


def _serving(model: Model, template: FileText, settings: Settings) -> tuple[str, ...] | None:
    """The command keeps the name under which a model is served, and pins no snapshot."""
    served = Served(str(model.location), template, settings.values, model.is_for_mlx)
    if (cached := model.cached) and (model.form == "gguf" or not cached.inner):
        snapshot = cached._replace(inner="").path
        files = [path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*")]
        quant = quant_in(cached.inner)
        quant = quant if with_quant(files, quant) == [cached.inner] else None
        served = served._replace(repository=cached.name, quant=quant, file=cached.inner)
    elif model.form == "gguf":
        beside = sorted(
            str(path) for path in model.location.parent.iterdir() if "mmproj" in path.name.lower()
        )
        served = served._replace(projector=next(iter(beside), None))
    able = (runtime for runtime in RUNTIMES if model.form in runtime.formats)
    return next((tuple(words) for runtime in able if (words := runtime.command(served))), None)


def _in_ollama(model: Model, location: OllamaModel, edit: Fixing, run: Run) -> Job | Result:
    from sharp_gguf.transfers.publishing import Upload

    source, destination = location.copied_from(), location.copy_at()
    if source and source.exists() and identify(model.templates.get(DEFAULT)).is_our_work:
        raise UnsupportedError(f"is the mended copy of {source.listed_as}")
    require_ollama_runs(model)
    earlier = mended_copy(model)
    decision = edit.decide(earlier or model, destination, True)
    if decision.slots == (earlier or model).slots:
        published = str(destination) if earlier else None
        return replace(decision.result, path=str(location), status="unchanged", published=published)
    held = model.holding(earlier.templates) if earlier else model
    upload = Upload(held, destination, edit, run._replace(force=earlier is not None))
    notes = (
        f"use it as {destination.listed_as}",
        f"to undo: {command('ollama', 'rm', destination.listed_as)}",
    )
    return Job(replace(upload.planned, notes=(*notes, *upload.planned.notes)), upload.finish)
