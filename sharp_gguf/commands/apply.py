"""The one route from a command to its result, wherever the model is and wherever it goes."""

import os
from dataclasses import replace
from pathlib import Path

from sharp_gguf.errors import StorageError, UsageError, concerning
from sharp_gguf.models.locations import Address, Location, Remote, locate
from sharp_gguf.models.opening import open_model
from sharp_gguf.planning.advice import EditCommand
from sharp_gguf.planning.edits import Edit
from sharp_gguf.planning.options import Run
from sharp_gguf.planning.outputs import settle_existing
from sharp_gguf.planning.result import Result
from sharp_gguf.storage.executor import UNCHANGED
from sharp_gguf.storage.plan import Progress
from sharp_gguf.stores.known import place_of
from sharp_gguf.stores.selecting import find_one
from sharp_gguf.stores.store import Job, carry_out_here


def change_one(
    model: Address, output: Address | None, in_place: bool, edit: Edit, run: Run
) -> Result:
    """`output` may be a folder."""
    if (in_place or run.relink) == (output is not None):
        raise UsageError("give either an output file, or --in-place or --relink")
    if run.split and output is not None:
        raise UsageError("--split goes with --in-place")
    found = find_one(model, or_cached=run.relink)
    with concerning(found.location, UNCHANGED):
        destination = None if output is None else _destination(output, found.location)
        job = prepare(EditCommand(found.location, destination, edit, run))
        result = job.planned
        if job.finish is carry_out_here and destination:
            result = settled(result, run.force, resume=False, progress=run.progress)
        return replace(job.finish(result, run), listed_as=found.listed_as)


def _destination(output: Address, target: Location) -> Location:
    if isinstance(path := locate(output), Remote):
        return path
    if path.is_dir() or os.fspath(output).endswith(("/", os.sep)):
        path /= (target.as_model() if isinstance(target, Remote) else target).name
    if not path.parent.is_dir():
        cause = "no such folder for the output"
        raise StorageError(cause, path=path.parent, advice="Create it first.")
    return path


def prepare(command: EditCommand) -> Job:
    target, destination, edit, run = command
    if destination is None:
        return place_of(target).change(edit, run)
    if isinstance(destination, Path):
        return place_of(target).copy(destination, edit, run)
    model = open_model(target.as_model() if isinstance(target, Remote) else target)
    return place_of(destination).receive(model, edit, run)


def settled(result: Result, force: bool, *, resume: bool, progress: Progress | None) -> Result:
    """With what is to become of the outputs that are there already."""
    assert result.plan is not None
    plan = settle_existing(result.plan, force=force, resume=resume, progress=progress)
    return replace(result, plan=plan)
