"""`sharp-gguf restore`. The function's docstring is its help."""

from functools import partial
from typing import Annotated

from typer import Argument, Option

from sharp_gguf.cli import options, terminal
from sharp_gguf.cli.progress import Bars
from sharp_gguf.cli.result_views import conclude
from sharp_gguf.commands import restore as library


def restore(
    targets: Annotated[
        list[str], Argument(metavar="TARGET...", help="Models, or folders of them.")
    ],
    force: Annotated[
        bool, Option("--force", help="Restore even if another program has changed the file since.")
    ] = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
) -> None:
    """Undo --in-place, giving back the original bytes.

    \b
    Example:
      sharp-gguf restore model.gguf
    """
    with terminal.ending_on_errors(as_json), Bars() as bars:
        progress = partial(bars.file, "restoring")
        results = library.restore(*targets, force=force, dry_run=dry_run, progress=progress)
    conclude(
        results,
        as_json,
        as_table=len(results) > 1 or results[0].status == "skipped",
        restoring=True,
    )
