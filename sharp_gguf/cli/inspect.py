"""`inspect`, `check` and `render`. Each docstring is the command's help."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import sharp_gguf
from sharp_gguf.cli import options, reports, terminal
from sharp_gguf.cli import result_views as views
from sharp_gguf.decoding import parse_json
from sharp_gguf.errors import StorageError, UsageError, concerning

_TARGET_HELP = (
    "A GGUF, a .jinja file, a tokenizer_config.json, a model folder or hf://owner/repo/path."
)
Target = Annotated[str, Argument(metavar="TARGET", help=_TARGET_HELP)]


def inspect(
    targets: Annotated[
        list[str],
        Argument(
            metavar="TARGET...",
            help=f"{_TARGET_HELP} Any other folder stands for the models below it.",
        ),
    ],
    raw: Annotated[
        bool, Option("--raw", help="Print the template itself, without padding.")
    ] = False,
    diff: Annotated[
        str | None, Option(metavar="OTHER", help="Show how OTHER's template differs from this one.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Show which template a model holds.

    \b
    Examples:
      sharp-gguf inspect model.gguf
      sharp-gguf inspect models
      sharp-gguf inspect model.gguf --diff hf://owner/repo/tokenizer_config.json
    """
    with terminal.ending_on_errors(as_json):
        if (raw or diff is not None) and len(targets) > 1:
            raise UsageError("--raw and --diff take one target")
        if raw and (as_json or diff is not None):
            raise UsageError("--raw goes with neither --json nor --diff")
        if raw:
            terminal.write_exactly(sharp_gguf.read_template(targets[0]))
        elif diff is None:
            _show(sharp_gguf.inspect(*targets), as_json)
        elif as_json:
            text = sharp_gguf.diff(targets[0], diff)
            terminal.print_json({"identical": not text, "diff": text})
        else:
            views.diff(sharp_gguf.diff(targets[0], diff))


def _show(inspections: list["sharp_gguf.Inspection"], as_json: bool) -> None:
    if as_json:
        terminal.print_json({"files": [reports.inspection(one) for one in inspections]})
    elif len(inspections) > 1:
        views.inspection_table(inspections)
    elif not inspections[0].error:
        views.inspection(inspections[0])
    for one in inspections:
        terminal.warn(one.warnings, one.path)
        if one.error:
            terminal.show_error(one.error)
    if any(one.error for one in inspections):
        raise typer.Exit(1)


def check(
    target: Target,
    stock: Annotated[
        str | None, Option(metavar="OTHER", help="Also check that all else renders as OTHER does.")
    ] = None,
    server: Annotated[
        str | None, Option(metavar="URL", help="Also ask a running llama-server.")
    ] = None,
    model: Annotated[
        str | None, Option(metavar="NAME", help="Which model to ask, if the server is a router.")
    ] = None,
    api_key: Annotated[
        str | None, Option(metavar="KEY", envvar="LLAMA_API_KEY", help="The server's API key.")
    ] = None,
    timeout: Annotated[float, Option(metavar="SECONDS", help="How long the server may take.")] = 10,
    as_json: options.Json = False,
) -> None:
    """Test a model's template by rendering with it.

    \b
    Examples:
      sharp-gguf check model-sharp.gguf --stock model.gguf
      sharp-gguf check model-sharp.gguf --server http://127.0.0.1:8080
    """
    with terminal.ending_on_errors(as_json):
        report = sharp_gguf.check(
            target,
            stock=stock,
            server=server,
            model=model,
            api_key=api_key,
            timeout_seconds=timeout,
        )
    if as_json:
        terminal.print_json({"files": [reports.check(report)]})
    else:
        views.check(report)
    if not report.passed:
        raise typer.Exit(1)


def render(
    target: Target,
    request: Annotated[
        str,
        Argument(
            metavar="REQUEST.json",
            help="An OpenAI-style request body, or a list of messages. - reads standard input.",
        ),
    ],
    kwargs: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Pass a kwarg. VALUE is JSON, else a string."),
    ] = None,
) -> None:
    """Print the exact prompt that a request becomes.

    \b
    Example:
      sharp-gguf render model.gguf request.json --set terse=false
    """
    with terminal.ending_on_errors():
        values = options.key_values(kwargs)
        with concerning("standard input" if request == "-" else request):
            if request == "-" and sys.stdin is None:
                raise StorageError("is closed", advice="Pipe a request in, or name a file.")
            data = sys.stdin.buffer.read() if request == "-" else Path(request).read_bytes()
            prompt = sharp_gguf.render(target, parse_json(data), values)
    terminal.warn(prompt.warnings)
    terminal.write_exactly(prompt.text.encode(errors="backslashreplace"))
