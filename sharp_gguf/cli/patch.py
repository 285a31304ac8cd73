"""`sharp-gguf patch`. The function's docstring is its help."""

from functools import partial
from typing import Annotated

from typer import Argument

from sharp_gguf.cli import options, terminal
from sharp_gguf.cli.progress import Bars
from sharp_gguf.cli.result_views import conclude
from sharp_gguf.cli.template_flags import with_template_flags
from sharp_gguf.commands import patch as library
from sharp_gguf.planning.options import TemplateOptions


@with_template_flags
def patch(
    model: Annotated[
        str,
        Argument(
            metavar="IN",
            help="A GGUF, any of its shards, a model folder, ollama://NAME or hf://owner/repo:QUANT.",
        ),
    ],
    output: Annotated[
        str | None,
        Argument(metavar="[OUT]", help="The new file, a folder for it, or ollama://NAME."),
    ] = None,
    in_place: options.InPlace = False,
    *,
    template: TemplateOptions,
    split: options.Split = False,
    force: options.Force = False,
    dry_run: options.DryRun = False,
    verify: options.Verify = False,
    pad: options.Pad = None,
    as_json: options.Json = False,
) -> None:
    """Mend a model's template, or embed another.

    \b
    Examples:
      sharp-gguf patch model.gguf model-sharp.gguf
      sharp-gguf patch model.gguf --in-place --no-terse
      sharp-gguf patch qwen.gguf --in-place --overlay
      sharp-gguf patch qwen.gguf --in-place --template fixed.jinja
      sharp-gguf patch ollama://lfm2.5 ollama://lfm2.5-sharp
      sharp-gguf patch hf://owner/repo:Q4_K_M model.gguf
    """
    with terminal.ending_on_errors(as_json), Bars() as bars:
        result = library.patch(
            model,
            output,
            in_place=in_place,
            template=template,
            force=force,
            dry_run=dry_run,
            verify=verify,
            pad=pad,
            split=split,
            progress=partial(bars.file, output or model),
        )
    conclude([result], as_json, as_table=False)
