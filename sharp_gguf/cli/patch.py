"""`patch`, `batch`, `restore` and `export`. Each docstring is the command's help."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated

import typer
from typer import Argument, Option

import sharp_gguf
from sharp_gguf.cli import options, reports, terminal
from sharp_gguf.cli import result_views as views
from sharp_gguf.cli.progress import Bars


def patch(
    model: Annotated[
        str, Argument(metavar="IN", help="A GGUF, any of its shards, or a model folder.")
    ],
    output: Annotated[
        str | None, Argument(metavar="[OUT]", help="The new file, or a folder for it.")
    ] = None,
    in_place: options.InPlace = False,
    terse: options.Terse = None,
    terse_prompt: options.TersePrompt = None,
    profile: options.Profile = None,
    template: options.Template = None,
    default: options.Default = None,
    pin: options.Pin = None,
    portable: options.Portable = False,
    skip_checks: options.SkipChecks = False,
    force: options.Force = False,
    dry_run: options.DryRun = False,
    verify: options.Verify = False,
    pad: options.Pad = None,
    as_json: options.Json = False,
) -> None:
    """Embed the Sharp template, or any other, in a model.

    \b
    Examples:
      sharp-gguf patch model.gguf model-sharp.gguf
      sharp-gguf patch model.gguf --in-place --no-terse
      sharp-gguf patch qwen.gguf --in-place --template fixed.jinja
    """
    with terminal.ending_on_errors(as_json), Bars() as bars:
        result = sharp_gguf.patch(
            model,
            output,
            in_place=in_place,
            template=options.template_options(locals()),
            force=force,
            dry_run=dry_run,
            verify=verify,
            pad=pad,
            progress=partial(bars.file, output or model),
        )
    _conclude([result], as_json, as_table=False)


def batch(
    inputs: Annotated[list[str], Argument(metavar="INPUT...", help="Files, folders or wildcards.")],
    out_dir: Annotated[
        str | None, Option(metavar="DIR", help="Write copies here, keeping names and subfolders.")
    ] = None,
    in_place: options.InPlace = False,
    jobs: Annotated[
        int, Option("--jobs", "-j", metavar="N", help="Models to work on at once.")
    ] = 2,
    terse: options.Terse = None,
    terse_prompt: options.TersePrompt = None,
    profile: options.Profile = None,
    template: options.Template = None,
    default: options.Default = None,
    pin: options.Pin = None,
    portable: options.Portable = False,
    skip_checks: options.SkipChecks = False,
    force: options.Force = False,
    dry_run: options.DryRun = False,
    verify: options.Verify = False,
    pad: options.Pad = None,
    as_json: options.Json = False,
) -> None:
    """Patch many models, each with its own profile.

    Other model families, projectors, adapters and imatrix files are skipped. Outputs that are
    already right are left alone.

    \b
    Examples:
      sharp-gguf batch models --in-place
      sharp-gguf batch "models/*-Q4*.gguf" --out-dir sharp
    """
    with terminal.ending_on_errors(as_json), Bars() as bars:
        results = sharp_gguf.batch(
            inputs,
            out_dir,
            in_place=in_place,
            template=options.template_options(locals()),
            force=force,
            dry_run=dry_run,
            verify=verify,
            pad=pad,
            jobs=jobs,
            progress=bars.file,
            overall=bars.overall,
        )
    _conclude(results, as_json, as_table=True)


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
        results = sharp_gguf.restore(*targets, force=force, dry_run=dry_run, progress=progress)
    _conclude(
        results,
        as_json,
        as_table=len(results) > 1 or results[0].status == "skipped",
        restoring=True,
    )


def export(
    output: Annotated[
        str | None,
        Option("--output", "-o", metavar="FILE", help="Write here, not to standard output."),
    ] = None,
    terse: options.Terse = None,
    terse_prompt: options.TersePrompt = None,
    profile: Annotated[
        str | None, Option(metavar="NAME", help="think (the default), standard, early or vision.")
    ] = None,
    template: options.Template = None,
    default: options.Default = None,
    pin: options.Pin = None,
    portable: options.Portable = False,
    skip_checks: options.SkipChecks = False,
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
        exported = sharp_gguf.export(path, template=options.template_options(locals()), force=force)
    terminal.warn(exported.warnings)
    if path is None:
        terminal.write_exactly(exported.text.encode())


def _conclude(
    results: Sequence["sharp_gguf.Result"], as_json: bool, as_table: bool, restoring: bool = False
) -> None:
    for result in results:
        terminal.warn(result.warnings, result.path)
        if result.error and result.status == "failed":
            terminal.show_error(result.error)
    if as_json:
        terminal.print_json({"files": [reports.result(result) for result in results]})
    elif as_table:
        views.result_table(results, restoring)
    else:
        views.result(results[0], restoring)
    if any(result.status == "failed" for result in results):
        raise typer.Exit(1)
