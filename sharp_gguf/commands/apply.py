"""The one route from a command to its result, wherever the model is and wherever it goes."""

import os
from dataclasses import replace

from sharp_gguf.errors import UsageError, concerning
from sharp_gguf.models.locations import Address, Location
from sharp_gguf.planning.advice import EditCommand
from sharp_gguf.planning.edits import Edit
from sharp_gguf.planning.options import Run
from sharp_gguf.planning.result import Result
from sharp_gguf.storage.executor import UNCHANGED
from sharp_gguf.storage.plan import Progress
from sharp_gguf.stores.discovery import Found
from sharp_gguf.stores.known import locate, store_of
from sharp_gguf.stores.outputs import settle_existing
from sharp_gguf.stores.selecting import find_one
from sharp_gguf.stores.store import Job


def change_one(
    model: Address, output: Address | None, in_place: bool, edit: Edit, run: Run
) -> Result:
    """Change one model in place, or into `output`, which may be a folder."""
    if (in_place or run.relink) == (output is not None):
        raise UsageError("give either an output file, or --in-place or --relink")
    if run.split and output is not None:
        raise UsageError("--split goes with --in-place")
    found = find_one(model, or_cached=run.relink)
    with concerning(found.location, UNCHANGED):
        destination = None if output is None else _destination(output, found.location)
        job = prepare(EditCommand(found.location, destination, edit, run))
        result = job.planned
        if job.outputs_may_exist:
            result = settled(result, run.force, resume=False, progress=run.progress)
        return as_found(found, job.finish(result, run))


def _destination(output: Address, target: Location) -> Location:
    store = store_of(locate(output))
    is_a_folder = os.fspath(output).endswith(("/", os.sep))
    return store.as_output(store_of(target), is_a_folder=is_a_folder)


def prepare(command: EditCommand) -> Job:
    """Plan a change to a model itself, or a changed copy of it. Nothing is written."""
    source = store_of(command.target)
    if command.destination is None:
        return source.change(command.edit, command.run)
    return store_of(command.destination).receive(source, command.edit, command.run)


def as_found(found: Found, result: Result) -> Result:
    """Give a result its model's installed name, and the address that the model has now."""
    is_renamed = result.status in ("patched", "restored") and result.plan and result.plan.other_name
    address = str(result.output) if is_renamed else found.address
    return replace(result, listed_as=found.listed_as, address=address)


def settled(result: Result, force: bool, *, resume: bool, progress: Progress | None) -> Result:
    """Return the result with what is to become of the outputs that are there already."""
    assert result.plan is not None
    plan = settle_existing(result.plan, force=force, resume=resume, progress=progress)
    return replace(result, plan=plan)
