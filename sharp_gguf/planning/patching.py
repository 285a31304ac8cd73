"""Planning one model's patch: everything is decided, and nothing is written."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from sharp_gguf.families.known import identify
from sharp_gguf.planning.in_place import plan_in_place
from sharp_gguf.planning.outputs import plan_copy
from sharp_gguf.planning.recipe import Recipe
from sharp_gguf.planning.result import Result
from sharp_gguf.runtimes.llama_parsers import llama_cpp_parser
from sharp_gguf.storage.undo import Slots
from sharp_gguf.targets.base import DEFAULT, TOOL_USE, Guard, Model
from sharp_gguf.targets.locations import Location, on_disk

_OVERLAY_SPARE_BYTES = 2048
"""A later overlay, with other options, should fit in the padding of the first."""


class Decision(NamedTuple):
    """What a model is to hold, wherever it is then written."""

    slots: Slots
    guard: Guard | None
    result: Result
    """As yet without an output and a plan."""


def decide(model: Model, recipe: Recipe, pad: bool | None, output: Location | None) -> Decision:
    wanted = recipe.wanted_for(model)
    warnings = list(wanted.warnings)
    if kept := sorted(model.templates.keys() - {DEFAULT, TOOL_USE}):
        warnings.append(f"other named templates are kept as they are: {', '.join(kept)}")
    if pad is None:
        pad = output is None or recipe.options.source is None or recipe.options.overlay
    spare_bytes = (0 if wanted.mended is None else _OVERLAY_SPARE_BYTES) if pad else None
    default = wanted.default.encode()
    tool_use = None if wanted.tool_use is None else wanted.tool_use.encode()
    if output is None or isinstance(output, Path):
        warnings += model.obstacles(default, output or model.location)
    result = Result(
        str(model.location),
        "planned",
        previous=identify(model.templates.get(DEFAULT)),
        template=identify(default),
        llama_cpp_parser=llama_cpp_parser(wanted.default),
        warnings=tuple(warnings),
        mended=wanted.mended,
        unmended=dict(wanted.unmended),
    )
    return Decision(model.slots_for(default, tool_use, spare_bytes), wanted.guard, result)


def plan_patch(model: Model, output: Path | None, recipe: Recipe, pad: bool | None) -> Result:
    """From a file on this machine to another, or in place."""
    path = on_disk(model.location)
    slots, guard, result = decide(model, recipe, pad, output)
    if output is not None:
        plan = plan_copy(model, slots, guard, output)
        return replace(result, output=plan.subject, plan=plan)
    plan, warnings = plan_in_place(model, slots, guard)
    return replace(result, output=path, plan=plan, warnings=(*result.warnings, *warnings))
