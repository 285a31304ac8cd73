"""The template file that `fix` writes for a cached model that is not to be relinked."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from sharp_gguf.container.shards import quant_in, with_quant
from sharp_gguf.container.splices import Splice
from sharp_gguf.errors import RefusedError, UnsupportedError
from sharp_gguf.families.known import identify
from sharp_gguf.models.base import DEFAULT, TOOL_USE, Model
from sharp_gguf.models.locations import read_small
from sharp_gguf.models.settings import Settings
from sharp_gguf.phrases import FileText, our_command
from sharp_gguf.planning.earlier import fingerprint_of
from sharp_gguf.planning.edits import decision_for
from sharp_gguf.planning.result import Result
from sharp_gguf.runtimes.known import RUNTIMES
from sharp_gguf.runtimes.runtime import Served
from sharp_gguf.storage import undo
from sharp_gguf.storage.plan import Change, Plan, RecordChange, stamp_of
from sharp_gguf.storage.undo import Record
from sharp_gguf.stores.hub_cache.relinking import is_edited
from sharp_gguf.stores.store import Job, carry_out_here

if TYPE_CHECKING:
    from sharp_gguf.planning.fixing import Fixing


def plan_writing(model: Model, file: Path, fixing: "Fixing") -> Job | Result:
    _refuse_if_edited(file, fixing.options.force)
    built, settings = fixing.build(model, can_retype=False, can_set=model.form == "gguf")
    result, new = decision_for(model, built, None, False).result, built.default.encode()
    if new == model.templates.get(DEFAULT) and not settings:
        return replace(result, status="unchanged")
    if model.text(TOOL_USE) not in (None, model.text()):
        cause = "has two templates, and a server takes only one from a file"
        advice = f"To mend both: {our_command('fix', model.location, '--relink')}"
        raise UnsupportedError(cause, advice=advice)
    stamp, path = stamp_of(file), undo.record_for(file)
    old = read_small(file) if stamp else b""
    splices = (Splice("the template", 0, old, new),) if new != old else ()
    change = Change(file, stamp, file, "write" if splices else "keep", splices)
    slots = ({file.name: held} for held in (None, old, new))
    record = Record(
        undo.WHOLE, b"", next(slots), next(slots), next(slots), weights=fingerprint_of(model)
    )
    is_known = not splices and (known := undo.load(path)) and known.weights == record.weights
    written = None if is_known else RecordChange.of(path, record)
    result = replace(
        result,
        output=file,
        plan=Plan(file, (change,), in_place=False, replace=True, record=written),
        command=_serving(model, FileText(built.default, file), settings),
        settings=tuple(settings.words()),
    )
    return Job(result, carry_out_here)


def plan_removal(name: str, file: Path, force: bool) -> Result:
    _refuse_if_edited(file, force)
    path, change = undo.record_for(file), Change(file, stamp_of(file), file, "remove")
    plan = Plan(
        file, (change,), True, record=RecordChange.of(path, None) if path.exists() else None
    )
    warning = (
        f"a command that names the template file {file} will stop working: leave that flag out"
    )
    return Result(name, "planned", output=file, plan=plan, warnings=(warning,))


def _refuse_if_edited(file: Path, force: bool) -> None:
    if force or not file.is_file():
        return
    held, record = read_small(file), undo.load(undo.record_for(file))
    if is_edited(record, held) if record else identify(held).kind == "edited":
        advice = "Move it elsewhere to keep it. --force discards the edit."
        raise RefusedError("was edited since we wrote it", path=file, advice=advice)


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
