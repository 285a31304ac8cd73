"""`sharp-gguf check`. The function's docstring is its help."""

from typing import Annotated

import typer
from typer import Option

from sharp_gguf.checks.findings import CheckReport
from sharp_gguf.cli import help_groups, options, reports, terminal
from sharp_gguf.cli.check_table import show_reports
from sharp_gguf.cli.check_views import show_report
from sharp_gguf.cli.next_steps import Selection
from sharp_gguf.cli.progress import ProgressBars
from sharp_gguf.cli.render import RuntimeOption
from sharp_gguf.commands import check as library


def check(
    targets: options.Targets = None,
    installed: options.Installed = False,
    request: Annotated[
        list[str] | None,
        Option(
            metavar="FILE",
            help="Judge this request (Chat Completions, Responses or Anthropic), or those "
            "in a log of llama-server -v. - reads standard input.",
        ),
    ] = None,
    runtime: RuntimeOption = None,
    llama_server: options.LlamaServer = None,
    verbose: Annotated[
        bool, Option("--verbose", help="Also show the requests, the notes and what passed.")
    ] = False,
    strict: Annotated[
        bool,
        Option(
            "--strict", help="Exit with 1 for a warning too.", rich_help_panel=help_groups.RULES
        ),
    ] = False,
    ignore: options.Ignore = None,
    stock: Annotated[
        str | None,
        Option(
            metavar="OTHER",
            help="Also check that a patch has changed no prompt of OTHER, the original.",
            rich_help_panel=help_groups.COMPARING,
        ),
    ] = None,
    base: Annotated[
        str | None,
        Option(
            metavar="OTHER",
            help="Also warn of any difference from OTHER, the base model.",
            rich_help_panel=help_groups.COMPARING,
        ),
    ] = None,
    server: Annotated[
        str | None,
        Option(
            metavar="URL", help="Say which template this running llama-server has, and judge it."
        ),
    ] = None,
    model: options.RouterModel = None,
    api_key: options.ApiKey = None,
    timeout: Annotated[
        float,
        Option(
            metavar="SECONDS",
            help="How long the server may take in all.",
            rich_help_panel=help_groups.SERVER,
        ),
    ] = 10,
    as_json: options.Json = False,
) -> None:
    """Find what is wrong with a model, or with a request to it.

    \b
    Examples:
      sharp-gguf check --installed
      sharp-gguf check model.gguf --runtime llama.cpp
      sharp-gguf check model.gguf --request server.log
      sharp-gguf check models --strict --ignore attachments
      sharp-gguf check model.gguf --base hf://owner/repo
      sharp-gguf check --server http://127.0.0.1:8080
    """
    with terminal.ending_on_errors(as_json), ProgressBars() as bars:
        checked = library.check_all(
            *(targets or ()),
            installed=installed,
            strict=strict,
            ignore=ignore or (),
            runtime=runtime,
            requests=request or (),
            llama_server=llama_server,
            stock=stock,
            base=base,
            server=server,
            model=model,
            api_key=api_key,
            timeout_seconds=timeout,
            progress=bars.overall,
        )
        if len(checked) == 1 and checked[0].error and not installed:
            raise checked[0].error
    if not checked:
        terminal.nothing_installed(as_json)
    elif as_json:
        terminal.print_json({"files": [reports.check(report) for report in checked]})
    elif len(checked) == 1 and not installed:
        show_report(checked[0], verbose=verbose)
    else:
        show_reports(checked, Selection(targets or (), installed), verbose=verbose)
    _exit_by_verdict(checked, installed=installed)


def _exit_by_verdict(all_reports: list[CheckReport], *, installed: bool) -> None:
    """Print the errors, and exit with 1 if a model failed or none of those named was checked."""
    checked = [report for report in all_reports if not report.was_skipped]
    for report in checked:
        if report.error and not installed:  # an installed one has its line in the table
            terminal.show_error(report.error)
    if not (checked or installed) or not all(report.passed for report in checked):
        raise typer.Exit(1)
