"""The template file that `fix` writes for a cached model that is not to be relinked."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from sharp_gguf.container.shards import quant_in, with_quant
from sharp_gguf.container.splices import Splice
from sharp_gguf.errors import RefusedError, UnsupportedError
from sharp_gguf.families.known import identify
from sharp_gguf.models.base import DEFAULT, TOOL_USE, Model
from sharp_gguf.models.locations import on_disk, read_small
from sharp_gguf.models.settings import Settings
from sharp_gguf.phrases import FileText
from sharp_gguf.planning.edits import decision_for
from sharp_gguf.planning.result import Result
from sharp_gguf.runtimes.known import RUNTIMES
from sharp_gguf.runtimes.runtime import ServingSetup
from sharp_gguf.storage import undo
from sharp_gguf.storage.plan import Change, Plan, RecordChange, stamp_of
from sharp_gguf.storage.undo import Record
from sharp_gguf.stores.hub_cache.data_folder import template_file_for
from sharp_gguf.stores.hub_cache.file_records import is_edited
from sharp_gguf.stores.hub_cache.layout import cached_at
from sharp_gguf.stores.hub_cache.surroundings import fingerprint_of
from sharp_gguf.stores.store import Job, write_outputs

if TYPE_CHECKING:
    from sharp_gguf.planning.fixing import FixEdit


def plan_writing(model: Model, fixing: "FixEdit") -> Job | Result:
    """Plan the model's template file, and the command that serves the model with it."""
    file = template_file_for(on_disk(model.location))
    _refuse_if_edited(file, force=fixing.force)
    built, settings = fixing.build(model, can_retype=False, can_set=model.form == "gguf")
    result = decision_for(model, built, None, pad=False).result
    template = built.default.encode()
    if template == model.templates.get(DEFAULT) and not settings:
        plan = plan_update(model, template)
        if plan is None:
            return replace(result, status="unchanged")
        return Job(replace(result, output=file, plan=plan), write_outputs)
    if model.text(TOOL_USE) not in (None, model.text()):
        cause = "has two templates, and a server takes only one from a file"
        relinking = fixing.command.on(model.location).with_run(relink=True)
        advice = f"To mend both: {relinking}"
        raise UnsupportedError(cause, advice=advice)
    result = replace(
        result,
        output=file,
        plan=_plan_file(file, template, fingerprint_of(model)),
        command=_serving(model, FileText(built.default, file), settings),
        settings=tuple(settings.words()),
    )
    return Job(result, write_outputs)


def plan_update(model: Model, template: bytes) -> Plan | None:
    """Plan to give an earlier template file the model's `template`, unless someone has edited it.

    Otherwise a command that names the file would go on serving choices that were taken back.
    """
    file = template_file_for(on_disk(model.location))
    if not file.is_file() or read_small(file) == template or _is_edited(file):
        return None
    return _plan_file(file, template, fingerprint_of(model))


def _plan_file(file: Path, template: bytes, fingerprint: str) -> Plan:
    """Plan to write a template file, with the record that ties it to the model's `fingerprint`."""
    stamp = stamp_of(file)
    record_path = undo.record_for(file)
    old = read_small(file) if stamp else b""
    splices = (Splice("the template", 0, old, template),) if template != old else ()
    change = Change(file, stamp, file, "write" if splices else "keep", splices)
    record = Record(
        binding=undo.WHOLE,
        gap=b"",
        original={file.name: None},
        before={file.name: old},
        after={file.name: template},
        weights=fingerprint,
    )
    known = None if splices else undo.load(record_path)
    is_on_record = known is not None and known.weights == fingerprint
    written = None if is_on_record else RecordChange.of(record_path, record)
    return Plan(file, (change,), in_place=False, replace=True, record=written)


def plan_removal(name: str, file: Path, force: bool) -> Result:
    """Plan to remove a template file and its record, as a result for the model `name`."""
    _refuse_if_edited(file, force=force)
    record_path = undo.record_for(file)
    removal = RecordChange.of(record_path, None) if record_path.exists() else None
    change = Change(file, stamp_of(file), file, "remove")
    plan = Plan(file, (change,), in_place=True, record=removal, model=Path(name))
    warning = (
        f"a command that names the template file {file} will stop working: leave that flag out"
    )
    return Result(name, "planned", output=file, plan=plan, warnings=(warning,))


def _is_edited(file: Path) -> bool:
    """Tell by its record, or else by its text, whether someone has changed a template file."""
    held = read_small(file)
    record = undo.load(undo.record_for(file))
    return is_edited(record, held) if record else identify(held).kind == "edited"


def _refuse_if_edited(file: Path, *, force: bool) -> None:
    if not force and file.is_file() and _is_edited(file):
        advice = "Move it elsewhere to keep it. --force discards the edit."
        raise RefusedError("was edited since sharp-gguf wrote it", path=file, advice=advice)


def _serving(model: Model, template: FileText, settings: Settings) -> tuple[str, ...] | None:
    """Return the command that serves the model with this template.

    It names the repository where it can, so that it keeps working after a new download.
    """
    setup = ServingSetup(str(model.location), template, settings.values, model.is_for_mlx)
    cached = cached_at(on_disk(model.location))
    if cached and (model.form == "gguf" or not cached.inner):
        snapshot = cached._replace(inner="").path
        files = [path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*")]
        quant = quant_in(cached.inner)
        if with_quant(files, quant) != [cached.inner]:
            quant = None  # it would not pick this very file
        setup = setup._replace(repository=cached.name, quant=quant, file=cached.inner)
    elif model.form == "gguf":
        projectors = sorted(
            str(path) for path in model.location.parent.iterdir() if "mmproj" in path.name.lower()
        )
        setup = setup._replace(projector=next(iter(projectors), None))
    for runtime in RUNTIMES:
        if model.form in runtime.formats:
            words = runtime.command(setup)
            if words:
                return tuple(words)
    return None
