"""`patch`: give one model the wanted template, in a new file or in place."""

from sharp_gguf.commands.apply import change_one
from sharp_gguf.commands.editing import open_source
from sharp_gguf.models.locations import Address
from sharp_gguf.planning.advice import Command
from sharp_gguf.planning.options import Run, Template, as_options
from sharp_gguf.planning.result import Result
from sharp_gguf.planning.template_edit import TemplateEdit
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

    Earlier choices stay, unless `template` changes them.
    `model` may be on the hub or in Ollama, and `output` may be a folder or `ollama://NAME`.
    `pad` is on unless another template goes into a new file. With `split`, a header that grows in
    place goes into a new first shard, so the model gets a new name and is not copied. `relink`
    changes a model in the Hugging Face cache through a new blob, and any other in place.
    """
    options = as_options(template)
    run = Run(
        force=force,
        dry_run=dry_run,
        verify=verify,
        pad=pad,
        progress=progress,
        split=split,
        relink=relink,
    )
    edit = TemplateEdit(Command("patch", template=options, run=run), open_source(options))
    return change_one(model, output, edit, in_place=in_place)
