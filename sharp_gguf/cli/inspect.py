"""`sharp-gguf inspect`. The function's docstring is its help."""

from typing import Annotated

import typer
from typer import Option

from sharp_gguf.cli import inspection_views as views
from sharp_gguf.cli import options, reports, terminal
from sharp_gguf.cli.next_steps import Selection
from sharp_gguf.commands import inspect as library
from sharp_gguf.errors import UnsupportedError, UsageError


def inspect(
    targets: options.Targets = None,
    installed: options.Installed = False,
    raw: Annotated[
        bool, Option("--raw", help="Print the template itself, without padding.")
    ] = False,
    diff: Annotated[
        str | None, Option(metavar="OTHER", help="Show how OTHER's template differs from this one.")
    ] = None,
    metadata: Annotated[
        bool, Option("--metadata", help="List every key, with its type and value.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Show which template and tokens a model holds.

    \b
    Examples:
      sharp-gguf inspect --installed
      sharp-gguf inspect model.gguf
      sharp-gguf inspect models
      sharp-gguf inspect model.gguf --diff hf://owner/repo/tokenizer_config.json
    """
    with terminal.ending_on_errors(as_json):
        targets = targets or []
        if (raw or diff is not None) and (installed or len(targets) != 1):
            raise UsageError("--raw and --diff take one target")
        if raw and (as_json or diff is not None):
            raise UsageError("--raw goes with neither --json nor --diff")
        if metadata and (raw or diff is not None):
            raise UsageError("--metadata goes with neither --raw nor --diff")
        if raw:
            terminal.write_exactly(library.read_template(targets[0]))
        elif diff is None:
            found = library.inspect(*targets, installed=installed, metadata=metadata)
            _show(found, Selection(targets, installed), as_json=as_json)
        elif as_json:
            text = library.diff(targets[0], diff)
            terminal.print_json({"identical": not text, "diff": text})
        else:
            views.show_diff(library.diff(targets[0], diff))


def _show(inspections: list[library.Inspection], selection: Selection, *, as_json: bool) -> None:
    """Print the inspections, and exit with 1 if a target could not be read."""
    if not inspections:
        terminal.nothing_installed(as_json)
    elif as_json:
        terminal.print_json({"files": list(map(reports.inspection, inspections))})
    elif len(inspections) > 1 or selection.installed:
        views.show_inspections(inspections, selection)
    elif not inspections[0].error:
        views.show_inspection(inspections[0])
    for inspection in inspections:
        if inspection.metadata and not as_json:
            views.show_metadata(inspection.path, inspection.metadata)
        terminal.warn(inspection.warnings, inspection.path)
        # An installed model's error has its line in the table.
        if inspection.error and not inspection.program:
            terminal.show_error(inspection.error)
    if any(map(_fails_the_run, inspections)):
        raise typer.Exit(1)


def _fails_the_run(inspection: library.Inspection) -> bool:
    """Tell whether a target could not be read. An installed file that is no model is no error."""
    if inspection.program and isinstance(inspection.error, UnsupportedError):
        return False
    return inspection.error is not None
