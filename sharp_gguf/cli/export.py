"""`sharp-gguf export`. The function's docstring is its help."""

from typing import Annotated

from typer import Option

from sharp_gguf.cli import options, terminal, wanted
from sharp_gguf.commands import export as library


def export(
    output: Annotated[
        str | None,
        Option("--output", "-o", metavar="FILE", help="Write here, not to standard output."),
    ] = None,
    overlay: wanted.Overlay = False,
    terse: wanted.Terse = None,
    terse_prompt: wanted.TersePrompt = None,
    system: wanted.System = None,
    profile: Annotated[
        str | None, Option(metavar="NAME", help="think (the default), standard, early or vision.")
    ] = None,
    template: wanted.Template = None,
    default: wanted.Default = None,
    pin: wanted.Pin = None,
    portable: wanted.Portable = False,
    skip_checks: wanted.SkipChecks = False,
    force: options.Force = False,
) -> None:
    """Print the Sharp template in its readable form.

    \b
    Example:
      sharp-gguf export --profile standard -o sharp.jinja
      llama-server -m model.gguf --chat-template-file sharp.jinja
    """
    path = None if output == "-" else output
    with terminal.ending_on_errors():
        exported = library.export(
            path,
            template=wanted.template_options(
                overlay=overlay,
                system=system,
                terse=terse,
                terse_prompt=terse_prompt,
                profile=profile,
                source=template,
                defaults=default,
                pins=pin,
                portable=portable,
                skip_checks=skip_checks,
            ),
            force=force,
        )
    terminal.warn(exported.warnings)
    if path is None:
        terminal.write_exactly(exported.text.encode())
