"""`patch`: give one model the wanted template, in a new file or in place."""

from sharp_gguf.commands.apply import change_one
from sharp_gguf.models.locations import Address
from sharp_gguf.planning.builder import TemplateBuilder
from sharp_gguf.planning.options import Run, Template
from sharp_gguf.planning.result import Result
from sharp_gguf.storage.plan import Progress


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
    split: bool = False,
    relink: bool = False,
    progress: Progress | None = None,
) -> Result:
    """Embed a chat template, by default Sharp. Raises `SharpError` if that cannot be done.

    `model` may be on the hub or in Ollama, and `output` may be a folder or `ollama://NAME`.
    `pad` is on unless another template goes into a new file. With `split`, a header that grows in
    place goes into a new first shard, so the model gets a new name and is not copied. `relink`
    changes a model in the Hugging Face cache through a new blob, and any other in place.
    """
    builder = TemplateBuilder(template)
    run = Run(
        force,
        dry_run,
        verify,
        pad,
        progress,
        skip_checks=builder.options.skip_checks,
        split=split,
        relink=relink,
    )
    return change_one(model, output, in_place, builder, run)
