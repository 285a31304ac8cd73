"""`sharp-gguf fix`. The function's docstring is its help."""

from typing import Annotated

from typer import Argument, Option

from sharp_gguf.cli import help_groups, options, terminal
from sharp_gguf.cli.next_steps import Selection
from sharp_gguf.cli.progress import ProgressBars
from sharp_gguf.cli.questions import asking_to_go_ahead, offering_to_relink
from sharp_gguf.cli.result_views import conclude
from sharp_gguf.cli.template_flags import with_template_flags
from sharp_gguf.commands import fix as library
from sharp_gguf.errors import UsageError
from sharp_gguf.planning.options import TemplateOptions


@with_template_flags
def fix(
    targets: Annotated[
        list[str] | None,
        Argument(
            metavar="[TARGET]...",
            show_default=False,
            help="Models, folders of them, or the names of installed ones.",
        ),
    ] = None,
    installed: options.Installed = False,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
    *,
    template: TemplateOptions,
    base: Annotated[
        str | None,
        Option(
            metavar="OTHER",
            help="First take the template and token settings of OTHER.",
            rich_help_panel=help_groups.TEMPLATES,
        ),
    ] = None,
    force: Annotated[
        bool, Option("--force", help="Discard an edit to a template that sharp-gguf wrote.")
    ] = False,
    split: options.Split = False,
    relink: options.Relink = False,
    server: Annotated[
        str | None,
        Option(
            metavar="URL",
            help="Mend the model that this llama-server has loaded.",
            rich_help_panel=help_groups.SERVER,
        ),
    ] = None,
    model: options.RouterModel = None,
    api_key: options.ApiKey = None,
    llama_server: Annotated[
        str | None,
        Option(
            metavar="PROGRAM",
            help="Try a GGUF's mends in this program, not in the one on the PATH.",
            rich_help_panel=help_groups.SERVER,
        ),
    ] = None,
    no_llama_server: Annotated[
        bool,
        Option(
            "--no-llama-server",
            help="Do not try the mends in a real llama-server.",
            rich_help_panel=help_groups.SERVER,
        ),
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Mend any model's own template, and add no prompt.

    Your own files and LM Studio's are changed in place. A model in a cache is relinked if you
    agree, and otherwise gets a template file. One in Ollama gets a copy. `restore` undoes it.

    \b
    Examples:
      sharp-gguf fix model.gguf
      sharp-gguf fix model.gguf --thinking off
      sharp-gguf fix owner/repo:Q4_K_M --relink
      sharp-gguf fix --installed --relink
    """
    with terminal.ending_on_errors(as_json), ProgressBars() as bars:
        if llama_server and no_llama_server:
            raise UsageError("give either --llama-server or --no-llama-server")
        can_offer_relink = terminal.can_ask() and not (relink or yes or dry_run)
        results = library.fix(
            *(targets or ()),
            installed=installed,
            template=template,
            base=base,
            force=force,
            split=split,
            relink=offering_to_relink(bars) if can_offer_relink else relink,
            server=server,
            model=model,
            api_key=api_key,
            llama_server=llama_server or not no_llama_server,
            dry_run=dry_run,
            confirm=None if yes else asking_to_go_ahead(bars, as_json=as_json),
            progress=bars.file,
            overall=bars.overall,
        )
    if results:
        conclude(
            results,
            as_json=as_json,
            as_table=installed or len(results) > 1 or results[0].status == "skipped",
            verb="fix",
            selection=Selection(targets or (), installed),
        )
    else:
        terminal.nothing_installed(as_json)
