"""`sharp-gguf restore`. The function's docstring is its help."""

from functools import partial
from typing import Annotated

from typer import Argument, Option

from sharp_gguf.cli import options, terminal
from sharp_gguf.cli.progress import ProgressBars
from sharp_gguf.cli.questions import asking_to_go_ahead
from sharp_gguf.cli.result_views import conclude
from sharp_gguf.commands import restore as library


def restore(
    targets: Annotated[
        list[str] | None,
        Argument(metavar="[TARGET]...", show_default=False, help="Models, or folders of them."),
    ] = None,
    installed: options.Installed = False,
    yes: options.Yes = False,
    force: Annotated[
        bool,
        Option(
            "--force",
            help="Discard edits made since. If there is no undo record, take the mends off.",
        ),
    ] = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
) -> None:
    """Undo fix and --in-place, byte for byte.

    \b
    Examples:
      sharp-gguf restore model.gguf
      sharp-gguf restore --installed
    """
    must_ask = installed and not yes
    with terminal.ending_on_errors(as_json), ProgressBars() as bars:
        results = library.restore(
            *(targets or ()),
            installed=installed,
            force=force,
            dry_run=dry_run,
            confirm=asking_to_go_ahead(bars, as_json=as_json) if must_ask else None,
            progress=partial(bars.file, "restoring"),
        )
    as_table = len(results) != 1 or results[0].status == "skipped"
    conclude(results, as_json=as_json, as_table=as_table, verb="restore")
