"""`patch`: give one model the wanted template, in a new file or in place."""

import os
from dataclasses import replace
from pathlib import Path

from sharp_gguf.errors import StorageError, UsageError, concerning
from sharp_gguf.planning.options import Template
from sharp_gguf.planning.outputs import settle_existing
from sharp_gguf.planning.patching import plan_patch
from sharp_gguf.planning.recipe import Recipe
from sharp_gguf.planning.result import Result, carry_out
from sharp_gguf.storage.executor import UNCHANGED, Progress
from sharp_gguf.targets.locations import Address, Location, local, locate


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


def _output_path(output: Address, source: Location) -> Path:
    path = local(locate(output))
    if path.is_dir() or os.fspath(output).endswith(("/", os.sep)):
        path /= source.name
    if not path.parent.is_dir():
        raise StorageError(
            "no such folder for the output", path=path.parent, advice="Create it first."
        )
    return path
