"""Planning one model's patch: everything is decided, and nothing is written."""

from pathlib import Path

from sharp_gguf.families.known import identify
from sharp_gguf.planning.in_place import plan_in_place
from sharp_gguf.planning.outputs import plan_copy
from sharp_gguf.planning.recipe import Recipe
from sharp_gguf.planning.result import Result
from sharp_gguf.runtimes.llama_parsers import llama_cpp_parser
from sharp_gguf.targets.base import DEFAULT, TOOL_USE
from sharp_gguf.targets.locations import Location, local
from sharp_gguf.targets.opening import open_model

_OVERLAY_SPARE_BYTES = 2048


def plan_patch(location: Location, output: Path | None, recipe: Recipe, pad: bool | None) -> Result:
    model = open_model(location)
    wanted = recipe.wanted_for(model)
    warnings = list(wanted.warnings)
    if kept := sorted(model.templates.keys() - {DEFAULT, TOOL_USE}):
        warnings.append(f"other named templates are kept as they are: {', '.join(kept)}")
    if pad is None:
        pad = output is None or recipe.options.source is None or recipe.options.overlay
    # A later overlay, with other options, should fit in the padding of the first.
    spare_bytes = (0 if wanted.mended is None else _OVERLAY_SPARE_BYTES) if pad else None
    default = wanted.default.encode()
    slots = model.slots_for(
        default, None if wanted.tool_use is None else wanted.tool_use.encode(), spare_bytes
    )
    if output is None:
        plan, about_record = plan_in_place(model, slots, wanted.guard)
        warnings += about_record
    else:
        plan = plan_copy(model, slots, wanted.guard, output)
    warnings += model.obstacles(default, output or model.location)
    return Result(
        str(model.location),
        "planned",
        output=local(model.location) if output is None else plan.subject,
        previous=identify(model.templates.get(DEFAULT)),
        template=identify(default),
        llama_cpp_parser=llama_cpp_parser(wanted.default),
        plan=plan,
        warnings=tuple(warnings),
        mended=wanted.mended,
        unmended=dict(wanted.unmended),
    )
