"""The one route from a command to its result, wherever the model is and wherever it goes."""

import os
from dataclasses import replace

from sharp_gguf.errors import UsageError, concerning
from sharp_gguf.models.base import DEFAULT
from sharp_gguf.models.locations import Address, Location
from sharp_gguf.planning.advice import Command
from sharp_gguf.planning.builder import NoBundledTemplateError
from sharp_gguf.planning.edits import Edit
from sharp_gguf.planning.result import Result
from sharp_gguf.storage.executor import UNCHANGED
from sharp_gguf.storage.plan import Progress
from sharp_gguf.stores.discovery import FoundModel
from sharp_gguf.stores.known import locate, store_of
from sharp_gguf.stores.opening import open_model
from sharp_gguf.stores.outputs import settle_existing
from sharp_gguf.stores.selecting import find_one
from sharp_gguf.stores.store import Job


def change_one(model: Address, output: Address | None, edit: Edit, *, in_place: bool) -> Result:
    """Run an edit's command on one model: in place, or into `output`, which may be a folder."""
    run = edit.command.run
    if (in_place or run.relink) == (output is not None):
        raise UsageError("give either an output file, or --in-place or --relink")
    if run.split and output is not None:
        raise UsageError("--split goes with --in-place")
    found = find_one(model, hub_as_cache=run.relink)
    with concerning(found.location, UNCHANGED):
        destination = None if output is None else _destination(output, found.location)
        try:
            job = prepare(found.location, destination, edit)
        except NoBundledTemplateError as error:
            error.advice = "\n".join([*_to_mend_instead(found, edit.command), error.advice])
            raise
        result = job.planned
        if job.outputs_may_exist:
            result = settled(result, force=run.force, resume=False, progress=run.progress)
        return with_names(found, job.finish(result, run))


def _to_mend_instead(found: FoundModel, patch: Command) -> list[str]:
    """Return a line that advises `fix` for a model that Sharp is not made for, if that works."""
    from sharp_gguf.commands.status import status_of

    model = open_model(found.location)
    if DEFAULT not in model.templates:
        return []
    fix = Command("fix", template=patch.template).with_template(drop=())
    status = status_of(model, found.address, has_faults=True, command=fix)
    if status.name == "edited" or not isinstance(status.advice, Command):
        return []
    return [f"To mend its own template: {status.advice}"]


def _destination(output: Address, target: Location) -> Location:
    """Return where the copy of `target` goes. In a folder, it keeps its name."""
    store = store_of(locate(output))
    is_a_folder = os.fspath(output).endswith(("/", os.sep))
    return store.as_output(store_of(target), is_a_folder=is_a_folder)


def prepare(target: Location, destination: Location | None, edit: Edit) -> Job:
    """Plan a change to a model itself, or a changed copy at `destination`. Nothing is written."""
    source, run = store_of(target), edit.command.run
    if destination is None:
        return source.change(edit, run)
    return store_of(destination).receive(source, edit, run)


def with_names(found: FoundModel, result: Result) -> Result:
    """Give a result its model's installed name, and the address that the model has now."""
    is_done = result.status in ("patched", "restored")
    is_renamed = is_done and result.plan and result.plan.other_name
    address = str(result.output) if is_renamed else found.address
    return replace(result, listed_as=found.listed_as, address=address)


def settled(result: Result, *, force: bool, resume: bool, progress: Progress | None) -> Result:
    """Decide about the outputs that exist already: each is kept, replaced, or refused."""
    assert result.plan is not None
    plan = settle_existing(result.plan, force=force, resume=resume, progress=progress)
    return replace(result, plan=plan)
