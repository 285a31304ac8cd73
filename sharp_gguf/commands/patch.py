"""`patch`: give one model the wanted template, in a new file or in place."""

import os
from dataclasses import replace
from pathlib import Path

from sharp_gguf.errors import StorageError, UsageError, concerning
from sharp_gguf.planning.options import Template
from sharp_gguf.planning.outputs import settle_existing
from sharp_gguf.planning.patching import plan_patch
from sharp_gguf.planning.recipe import Recipe
from sharp_gguf.planning.result import Result, Run, carry_out
from sharp_gguf.storage.executor import UNCHANGED, Progress
from sharp_gguf.targets.locations import Address, Location, locate, plain_path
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

    `model` may be on the hub or in Ollama, and `output` may be a folder or `ollama://NAME`.
    `pad` is on unless another template goes into a new file.
    """
    if in_place == (output is not None):
        raise UsageError("give either an output file or --in-place")
    location = locate(model)
    with concerning(location, UNCHANGED):
        destination = None if output is None else locate(output)
        recipe, run = Recipe(template), Run(force, dry_run, verify, progress)
        if destination is not None and not isinstance(destination, Path):
            from sharp_gguf.transfers.publishing import publish

            return publish(open_model(location), destination, recipe, pad, run)
        if not isinstance(location, Path) and location.on_disk() is None:
            from sharp_gguf.transfers.downloading import download, model_at

            remote = model_at(location, in_place)
            assert output is not None
            return download(remote, _output_path(output, remote.location), recipe, pad, run)
        path = None if output is None else _output_path(output, location)
        result = plan_patch(open_model(location), path, recipe, pad)
        if result.plan and output is not None:
            plan = settle_existing(result.plan, force=force, resume=False, progress=progress)
            result = replace(result, plan=plan)
    return carry_out(result, "patched", dry_run=dry_run, verify=verify, progress=progress)


def _output_path(output: Address, source: Location) -> Path:
    path = plain_path(locate(output))
    if path.is_dir() or os.fspath(output).endswith(("/", os.sep)):
        path /= source.name
    if not path.parent.is_dir():
        raise StorageError(
            "no such folder for the output", path=path.parent, advice="Create it first."
        )
    return path
