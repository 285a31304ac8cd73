"""`sharp-gguf measure`. The function's docstring is its help."""

from dataclasses import asdict
from typing import Annotated

import typer
from typer import Option

from sharp_gguf.cli import options, terminal
from sharp_gguf.cli.progress import Bars
from sharp_gguf.cli.terminal import say, show_table
from sharp_gguf.commands import measure as library
from sharp_gguf.errors import StorageError
from sharp_gguf.measuring.bootstrap import Estimate
from sharp_gguf.measuring.report import Measurement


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
        _report(found)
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


def _report(found: Measurement) -> None:
    planned = f" of {found.pairs_planned}" if found.pairs < found.pairs_planned else ""
    say(f"{found.model or 'The model'}: {found.tasks} tasks, {found.pairs}{planned} pairs")
    on, off = found.on, found.off
    rows = (
        (
            "tokens a reply",
            on.completion_tokens,
            off.completion_tokens,
            ".1f",
            _change(found.token_change, "%"),
        ),
        ("  of reasoning", on.reasoning_tokens, off.reasoning_tokens, ".1f", ""),
        ("  of the answer", on.answer_tokens, off.answer_tokens, ".1f", ""),
        ("right answers", on.correct, off.correct, ".0%", _change(found.correct_change, " points")),
        ("cut at the limit", on.cut, off.cut, ".0%", ""),
        ("failed requests", on.failed, off.failed, "d", ""),
    )
    show_table(
        ["", "terse on", "terse off", "change (95% interval)"],
        (
            [name, format(left, form), format(right, form), change]
            for name, left, right, form, change in rows
            if left is not None and right is not None
        ),
    )
    say()
    if found.prompt_tokens is not None:
        say(f"The terseness prompt itself adds {found.prompt_tokens:.0f} tokens to each request.")
    say(found.summary)


def _change(change: Estimate | None, unit: str) -> str:
    if change is None:
        return ""
    estimate = f"{change.estimate * 100:+.0f}{unit}"
    if change.low is None or change.high is None:
        return estimate
    return f"{estimate} ({change.low * 100:+.0f} to {change.high * 100:+.0f})"
