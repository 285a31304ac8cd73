"""`sharp-gguf measure`. The function's docstring is its help."""

from dataclasses import asdict
from typing import Annotated, NoReturn

import typer
from typer import Option

from sharp_gguf.cli import options, terminal
from sharp_gguf.cli.progress import ProgressBars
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
    api_key: Annotated[
        str | None, Option(metavar="KEY", envvar="LLAMA_API_KEY", help="The server's API key.")
    ] = None,
    timeout: Annotated[float, Option(metavar="SECONDS", help="How long one reply may take.")] = 600,
    as_json: options.Json = False,
) -> None:
    """Measure what the terseness prompt does to a model's answers.

    \b
    Examples:
      sharp-gguf measure --server http://127.0.0.1:8080
      sharp-gguf measure --server http://127.0.0.1:8080 --tasks mine.jsonl --log run.jsonl
    """
    with terminal.ending_on_errors(as_json), ProgressBars("requests") as bars:
        measured = library.measure(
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
        terminal.print_json({**asdict(measured), "summary": measured.summary})
    else:
        _show(measured)
    terminal.warn(measured.warnings)
    if measured.stopped or not measured.pairs:
        _end_unfinished(measured, has_log=bool(log))


def _end_unfinished(measured: Measurement, *, has_log: bool) -> NoReturn:
    """Say why the run stopped early and how to go on, and exit."""
    cause, code = "the server keeps failing", 1
    if measured.stopped == "interrupted":
        cause, code = "interrupted", 130
    advice = "With --log, a run can be resumed."
    if has_log:
        advice = "Run the same command again to go on."
    terminal.show_error(
        StorageError(f"{cause}: the report covers the pairs that were finished", advice=advice)
    )
    raise typer.Exit(code)


def _show(measured: Measurement) -> None:
    pairs = str(measured.pairs)
    if measured.pairs < measured.pairs_planned:
        pairs += f" of {measured.pairs_planned}"
    say(f"{measured.model or 'The model'}: {measured.tasks} tasks, {pairs} pairs")
    show_table(["", "terse on", "terse off", "change (95% interval)"], _rows(measured))
    say()
    if measured.prompt_tokens is not None:
        added = f"{measured.prompt_tokens:.0f} tokens"
        say(f"The terseness prompt itself adds {added} to each request.")
    say(measured.summary)


def _rows(measured: Measurement) -> list[list[str]]:
    """Return a row for each figure that is known both with the prompt and without it."""
    rows = []

    def add(name: str, on: float | None, off: float | None, form: str, change: str = "") -> None:
        if on is not None and off is not None:
            rows.append([name, format(on, form), format(off, form), change])

    on, off = measured.on, measured.off
    token_change = _change(measured.token_change, "%")
    add("tokens a reply", on.completion_tokens, off.completion_tokens, ".1f", token_change)
    add("  of reasoning", on.reasoning_tokens, off.reasoning_tokens, ".1f")
    add("  of the answer", on.answer_tokens, off.answer_tokens, ".1f")
    correct_change = _change(measured.correct_change, " points")
    add("right answers", on.correct, off.correct, ".0%", correct_change)
    add("cut at the limit", on.cut, off.cut, ".0%")
    add("failed requests", on.failed, off.failed, "d")
    return rows


def _change(change: Estimate | None, unit: str) -> str:
    """Spell a share in hundredths, with its interval if that is known."""
    if change is None:
        return ""
    estimate = f"{change.estimate * 100:+.0f}{unit}"
    if change.low is None or change.high is None:
        return estimate
    return f"{estimate} ({change.low * 100:+.0f} to {change.high * 100:+.0f})"
