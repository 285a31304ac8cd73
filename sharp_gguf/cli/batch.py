"""`sharp-gguf batch`. The function's docstring is its help."""

from typing import Annotated

from typer import Argument, Option

from sharp_gguf.cli import help_groups, options, terminal
from sharp_gguf.cli.progress import ProgressBars
from sharp_gguf.cli.questions import asking_to_go_ahead
from sharp_gguf.cli.result_views import conclude
from sharp_gguf.cli.template_flags import with_template_flags
from sharp_gguf.commands import batch as library
from sharp_gguf.planning.options import TemplateOptions


@with_template_flags
def batch(
    inputs: Annotated[
        list[str] | None,
        Argument(metavar="[INPUT]...", show_default=False, help="Files, folders or wildcards."),
    ] = None,
    out_dir: Annotated[
        str | None, Option(metavar="DIR", help="Write copies here, keeping names and subfolders.")
    ] = None,
    in_place: options.InPlace = False,
    installed: options.Installed = False,
    yes: options.Yes = False,
    jobs: Annotated[
        int,
        Option(
            "--jobs",
            "-j",
            metavar="N",
            help="Models to work on at once.",
            rich_help_panel=help_groups.WRITING,
        ),
    ] = 2,
    *,
    template: TemplateOptions,
    split: options.Split = False,
    relink: options.Relink = False,
    force: options.Force = False,
    dry_run: options.DryRun = False,
    verify: options.Verify = False,
    pad: options.Pad = None,
    as_json: options.Json = False,
) -> None:
    """Patch many models, each with its own profile.

    Projectors, adapters and imatrix files are skipped, and so are families other than LFM2.5
    unless --overlay or --template is given. Outputs that are already right are left alone.
    With --installed, a model in a cache is relinked, and one in Ollama gets a copy.

    \b
    Examples:
      sharp-gguf batch models --in-place
      sharp-gguf batch "models/*-Q4*.gguf" --out-dir sharp
      sharp-gguf batch --installed
    """
    with terminal.ending_on_errors(as_json), ProgressBars() as bars:
        results = library.batch(
            inputs or (),
            out_dir,
            in_place=in_place,
            installed=installed,
            template=template,
            force=force,
            dry_run=dry_run,
            verify=verify,
            pad=pad,
            split=split,
            relink=relink,
            jobs=jobs,
            confirm=None if yes else asking_to_go_ahead(bars, as_json=as_json),
            progress=bars.file,
            overall=bars.overall,
        )
    if results:
        conclude(results, as_json=as_json, as_table=True)
    else:
        terminal.nothing_installed(as_json)
