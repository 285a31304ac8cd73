"""`sharp-gguf fix`. The function's docstring is its help."""

from typing import Annotated

from typer import Argument, Option

from sharp_gguf.cli import options, terminal
from sharp_gguf.cli.progress import Bars
from sharp_gguf.cli.result_views import asking, conclude
from sharp_gguf.commands import fix as library


def fix(
    targets: Annotated[
        list[str] | None,
        Argument(
            metavar="[TARGET]...",
            show_default=False,
            help="Models, folders of them, or ollama://NAME.",
        ),
    ] = None,
    installed: options.Installed = False,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
    terse: Annotated[bool, Option("--terse", help="Also add the terseness prompt.")] = False,
    base: Annotated[
        str | None,
        Option(metavar="OTHER", help="First take this model's template and token settings."),
    ] = None,
    ignore: options.Ignore = None,
    split: options.Split = False,
    relink: options.Relink = False,
    as_json: options.Json = False,
) -> None:
    """Mend all that check can prove, and add no prompt.

    Your own files and LM Studio's are changed in place. A model in a cache gets a template file,
    and one in Ollama a copy. `restore` undoes it.

    \b
    Examples:
      sharp-gguf fix model.gguf
      sharp-gguf fix --installed
    """
    with terminal.ending_on_errors(as_json), Bars() as bars:
        results = library.fix(
            *(targets or ()),
            installed=installed,
            terse=terse,
            base=base,
            ignore=ignore or (),
            split=split,
            dry_run=dry_run,
            confirm=None if yes else asking(bars, as_json),
            progress=bars.file,
            overall=bars.overall,
        )
    if results:
        conclude(
            results,
            as_json,
            as_table=installed or len(results) > 1 or results[0].status == "skipped",
            verb="fix",
        )
    else:
        terminal.nothing_installed(as_json)
