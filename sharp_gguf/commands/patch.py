"""`patch`: give one model the wanted template, in a new file or in place."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from sharp_gguf.errors import StorageError, UsageError, concerning
from sharp_gguf.families.identity import identify
from sharp_gguf.planning.in_place import plan_in_place
from sharp_gguf.planning.options import Template
from sharp_gguf.planning.outputs import plan_copy, settle_existing
from sharp_gguf.planning.recipe import Recipe
from sharp_gguf.planning.result import Result, Status
from sharp_gguf.runtimes.llama_parsers import llama_cpp_parser
from sharp_gguf.storage.copying import require_space
from sharp_gguf.storage.executor import UNCHANGED, Progress, execute
from sharp_gguf.targets.base import DEFAULT, TOOL_USE
from sharp_gguf.targets.locations import Address, Location, local, locate
from sharp_gguf.targets.opening import open_model


def patch(
    model: Address,
    output: Address | None = None,
    *,
    in_place: bool = False,
    template: Template = None,
    force: bool = False,
    dry_run: bool = False,
    verify: bool = False,
    pad: bool | None = None,
    progress: Progress | None = None,
) -> Result:
    """Embed a chat template, by default Sharp. Raises `SharpError` if that cannot be done.

    `output` may be a folder. `pad` is on unless another template goes into a new file.
    """
    if in_place == (output is not None):
        raise UsageError("give either an output file or --in-place")
    location = locate(model)
    with concerning(location, UNCHANGED):
        path = None if output is None else _output_path(output, location)
        result = plan_patch(location, path, Recipe(template), pad)
        if result.plan and path:
            plan = settle_existing(result.plan, force=force, resume=False, progress=progress)
            result = replace(result, plan=plan)
    return carry_out(result, "patched", dry_run=dry_run, verify=verify, progress=progress)


def plan_patch(location: Location, output: Path | None, recipe: Recipe, pad: bool | None) -> Result:
    """Decide everything, and write nothing."""
    model = open_model(location)
    wanted = recipe.wanted_for(model)
    warnings = list(wanted.warnings)
    if kept := sorted(model.templates.keys() - {DEFAULT, TOOL_USE}):
        warnings.append(f"other named templates are kept as they are: {', '.join(kept)}")
    if pad is None:
        pad = output is None or recipe.options.source is None
    default = wanted.default.encode()
    slots = model.slots_for(
        default, None if wanted.tool_use is None else wanted.tool_use.encode(), pad
    )
    if output is None:
        plan, about_record = plan_in_place(model, slots, wanted.guarded)
        warnings += about_record
    else:
        plan = plan_copy(model, slots, wanted.guarded, output)
    warnings += model.obstacles(default, output or model.location)
    return Result(
        str(model.location),
        "planned",
        output=local(model.location) if output is None else plan.subject,
        previous=model.identity,
        template=identify(default),
        llama_cpp_parser=llama_cpp_parser(wanted.default),
        plan=plan,
        warnings=tuple(warnings),
    )


def carry_out(
    planned: Result,
    done: Status,
    *,
    dry_run: bool,
    verify: bool = False,
    progress: Progress | None = None,
    before_commit: Callable[[], None] | None = None,
) -> Result:
    plan = planned.plan
    assert plan is not None
    if dry_run:
        with concerning(plan.subject, UNCHANGED):
            require_space(plan.changes)
    else:
        execute(plan, verify=verify, progress=progress, before_commit=before_commit)
    if not (plan.work or plan.record):
        return replace(planned, status="unchanged")
    return planned if dry_run else replace(planned, status=done, verified=verify)


def _output_path(output: Address, source: Location) -> Path:
    path = local(locate(output))
    if path.is_dir() or os.fspath(output).endswith(("/", os.sep)):
        path /= source.name
    if not path.parent.is_dir():
        raise StorageError(
            "no such folder for the output", path=path.parent, advice="Create it first."
        )
    return path
