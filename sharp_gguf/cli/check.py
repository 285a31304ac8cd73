"""`sharp-gguf check`. The function's docstring is its help."""

from typing import Annotated

import typer
from typer import Option

from sharp_gguf.cli import check_views as views
from sharp_gguf.cli import options, reports, terminal
from sharp_gguf.commands import check as library


def check(
    target: options.Target,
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
        report = library.check(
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
