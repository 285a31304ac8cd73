"""`sharp-gguf measure`. The function's docstring is its help."""

from dataclasses import asdict
from typing import Annotated

import typer
from typer import Option

from sharp_gguf.cli import measure_views, options, terminal
from sharp_gguf.cli.progress import Bars
from sharp_gguf.commands import measure as library
from sharp_gguf.errors import StorageError


def measure(
    server: Annotated[str, Option(metavar="URL", help="An OpenAI-compatible server.")],
    model: Annotated[
        str | None, Option(metavar="NAME", help="Which model, if it has several.")
    ] = None,
    tasks: Annotated[
        str | None,
        Option(metavar="FILE", help="Your own tasks: JSON Lines, or a .txt file of prompts."),
    ] = None,
    limit: Annotated[int | None, Option(metavar="N", help="Use only the first N tasks.")] = None,
    repeats: Annotated[int, Option(metavar="N", help="Pairs of requests for each task.")] = 1,
    max_tokens: Annotated[int, Option(metavar="N", help="Where a reply is cut.")] = 2048,
    jobs: Annotated[int, Option("--jobs", "-j", metavar="N", help="Requests at once.")] = 1,
    log: Annotated[
        str | None,
        Option(metavar="FILE", help="Keep the replies here, and go on from those that it holds."),
    ] = None,
    api_key: options.ApiKey = None,
    timeout: Annotated[float, Option(metavar="SECONDS", help="How long one reply may take.")] = 600,
    as_json: options.Json = False,
) -> None:
    """Measure what the terseness prompt does to a model's answers.

    \b
    Examples:
      sharp-gguf measure --server http://127.0.0.1:8080
      sharp-gguf measure --server http://127.0.0.1:8080 --tasks mine.jsonl --log run.jsonl
    """
    with terminal.ending_on_errors(as_json), Bars("requests") as bars:
        found = library.measure(
            server,
            model=model,
            tasks=tasks,
            limit=limit,
            repeats=repeats,
            max_tokens=max_tokens,
            jobs=jobs,
            log=log,
            api_key=api_key,
            timeout_seconds=timeout,
            progress=bars.overall,
        )
    if as_json:
        terminal.print_json({**asdict(found), "summary": found.summary})
    else:
        measure_views.report(found)
    terminal.warn(found.warnings)
    if found.stopped or not found.pairs:
        cause = "interrupted" if found.stopped == "interrupted" else "the server keeps failing"
        advice = (
            "Run the same command again to go on." if log else "With --log, a run can be resumed."
        )
        terminal.show_error(
            StorageError(f"{cause}: the report is on the pairs so far", advice=advice)
        )
        raise typer.Exit(130 if found.stopped == "interrupted" else 1)
