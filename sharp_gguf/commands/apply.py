"""The one route from a order to its result, wherever the model is and wherever it goes."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from sharp_gguf.errors import RefusedError, SharpError, StorageError, UsageError, concerning
from sharp_gguf.planning import splitting
from sharp_gguf.planning.advice import EditCommand, is_changeable
from sharp_gguf.planning.edits import Edit
from sharp_gguf.planning.in_place import plan_in_place
from sharp_gguf.planning.options import Run
from sharp_gguf.planning.outputs import plan_copy, settle_existing
from sharp_gguf.planning.relinking import VERIFY_NOTE
from sharp_gguf.planning.result import Result, carry_out
from sharp_gguf.planning.setting import Setting
from sharp_gguf.storage.executor import UNCHANGED, execute
from sharp_gguf.storage.plan import Plan, Progress
from sharp_gguf.targets.base import Model
from sharp_gguf.targets.discovery import installed_as
from sharp_gguf.targets.locations import Address, Location, Remote, locate, on_disk
from sharp_gguf.targets.opening import find, open_model


class Job(NamedTuple):
    """A change that is planned. As yet nothing is written."""

    planned: Result
    finish: Callable[[Result, Run], Result]


def change_one(
    model: Address, output: Address | None, in_place: bool, edit: Edit, run: Run
) -> Result:
    """`output` may be a folder."""
    if (in_place or run.relink) == (output is not None):
        raise UsageError("give either an output file, or --in-place or --relink")
    if run.split and output is not None:
        raise UsageError("--split goes with --in-place")
    target = find(model, or_cached=run.relink)
    with concerning(target, UNCHANGED):
        destination = None if output is None else _destination(output, target)
        job = prepare(EditCommand(target, destination, edit, run))
        result = job.planned
        if job.finish is carry_out_here and destination:
            result = settled(result, run.force, resume=False, progress=run.progress)
        named = installed_as(model, run.relink)
        return replace(job.finish(result, run), listed_as=named[0].listed_as if named else None)


def _destination(output: Address, target: Location) -> Location:
    if isinstance(path := locate(output), Remote):
        return path
    if path.is_dir() or os.fspath(output).endswith(("/", os.sep)):
        path /= (target.as_model() if isinstance(target, Remote) else target).name
    if not path.parent.is_dir():
        cause = "no such folder for the output"
        raise StorageError(cause, path=path.parent, advice="Create it first.")
    return path


def prepare(order: EditCommand) -> Job:
    target, destination, edit, run = order
    if isinstance(target, Remote) and target.on_disk() is None:
        target = target.as_model()
        if destination is None:
            advice = f"To download and patch it: {order._replace(target=target).on_a_copy()}"
            raise RefusedError("is not on this machine, and is only read", advice=advice)
    if destination is None:
        target = _after_a_split(target, run)
    model = open_model(target)
    if isinstance(destination, Remote):
        from sharp_gguf.transfers.publishing import Upload

        upload = Upload(model, destination, edit, run)
        return Job(upload.planned, upload.finish)
    if destination and isinstance(target, Remote) and target.on_disk() is None:
        from sharp_gguf.transfers.downloading import Download

        download = Download(model, destination, edit, run)
        return Job(download.planned, download.finish)
    result = _on_this_machine(model, destination, order._replace(target=model.location))
    return Job(result, carry_out_here)


def settled(result: Result, force: bool, *, resume: bool, progress: Progress | None) -> Result:
    """With what is to become of the outputs that are there already."""
    assert result.plan is not None
    plan = settle_existing(result.plan, force=force, resume=resume, progress=progress)
    return replace(result, plan=plan)


def carry_out_here(planned: Result, run: Run) -> Result:
    if planned.output and planned.has_work and not run.dry_run:
        planned.output.parent.mkdir(parents=True, exist_ok=True)
    try:
        return carry_out(planned, "patched", run)
    except BaseException:
        if planned.plan and (whole := planned.plan.other_name):
            with suppress(SharpError, OSError):  # if this fails too, the undo record is still there
                _after_a_split(whole, run)
        raise


def _after_a_split(target: Location, run: Run) -> Location:
    """The model's name now. A split that was stopped is first taken back."""
    if (back := splitting.plan_unsplit(target)) is None:
        return target
    if back.record:
        return target if target.is_file() else back.names.first
    if not run.dry_run:
        execute(back.plan)
    elif back.plan.work:
        raise RefusedError("an earlier --split was stopped", advice="Run it again, or `restore`.")
    return target if target.is_file() else back.names.whole


def _on_this_machine(model: Model, output: Path | None, order: EditCommand) -> Result:
    path = on_disk(model.location)
    slots, guard, result = order.edit.decide(model, output, order.run.pad)
    if output is not None:
        plan = plan_copy(model, slots, guard, output)
        return replace(result, output=plan.subject, plan=_with_advice(plan, order))
    if_shared = f"Change a copy: {order.on_a_copy()}"
    if model.cached and not isinstance(order.edit, Setting):
        relinking = order._replace(run=order.run._replace(relink=True))
        if_shared = f"To serve it changed under its own name: {relinking}\n{if_shared}"
    plan, warnings = plan_in_place(model, slots, guard, if_shared, order.run.relink)
    if plan.in_cache:
        result = replace(result, notes=(*result.notes, *([VERIFY_NOTE] if plan.work else [])))
    elif splitting.is_a_copy(plan, model) and order.run.split:
        plan, warnings = splitting.plan_split(model, slots, guard)
        path = splitting.names_for(path).first
        note = f"the model is now a set of two files, and is loaded by the name {path.name}"
        result = replace(result, notes=(*result.notes, note))
    elif splitting.is_a_copy(plan, model) and splitting.can_split(model):
        with_split = order._replace(run=order.run._replace(split=True))
        plan = replace(
            plan, if_full=f"This needs next to none, but renames the model: {with_split}"
        )
    return replace(result, output=path, plan=plan, warnings=(*result.warnings, *warnings))


def _with_advice(plan: Plan, order: EditCommand) -> Plan:
    """What else would do, should the disk be too full."""
    fits = not any(splice.growth_bytes for change in plan.changes for splice in change.splices)
    if fits and is_changeable(order.target):
        return replace(plan, if_full=f"This needs none: {order._replace(destination=None)}")
    return plan
