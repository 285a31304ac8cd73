"""`sharp-gguf export`. The function's docstring is its help."""

from dataclasses import replace
from typing import Annotated

from typer import Option

from sharp_gguf.cli import options, terminal
from sharp_gguf.cli.template_flags import with_template_flags
from sharp_gguf.commands import export as library
from sharp_gguf.planning.options import TemplateOptions


@with_template_flags
def export(
    output: Annotated[
        str | None,
        Option("--output", "-o", metavar="FILE", help="Write here, not to standard output."),
    ] = None,
    *,
    template: TemplateOptions,
    readable: Annotated[
        bool, Option("--readable", help="Print the mends on separate lines, with their comments.")
    ] = False,
    force: options.Force = False,
) -> None:
    """Print the Sharp template, or another template with its mends.

    \b
    Example:
      sharp-gguf export --profile standard -o sharp.jinja
      llama-server -m model.gguf --chat-template-file sharp.jinja
    """
    path = None if output == "-" else output
    with terminal.ending_on_errors():
        exported = library.export(
            path,
            template=replace(template, readable=readable),
            force=force,
        )
    terminal.warn(exported.warnings)
    if path is None:
        terminal.write_exactly(exported.text.encode())
