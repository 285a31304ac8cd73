"""How the results of a command that writes are shown for many models."""

from collections import Counter
from collections.abc import Iterable, Sequence

from sharp_gguf.cli import next_steps
from sharp_gguf.cli.result_words import bytes_to_write, name_of, summary_of
from sharp_gguf.cli.terminal import Cell, say, show_table
from sharp_gguf.phrases import command
from sharp_gguf.planning.result import Result
from sharp_gguf.storage.executor import UNCHANGED

_COLOURS = {"patched": "green", "restored": "green", "skipped": "yellow", "failed": "red"}


def show_results(results: Sequence[Result]) -> None:
    """Print a row for each model, and count the results below."""
    rows: list[list[Cell]] = [
        [name_of(result), _coloured_status(result), summary_of(result)] for result in results
    ]
    show_table(["model", "result", "detail"], rows)
    _say_counts(result.status for result in results)


def show_fix_results(results: Sequence[Result], selection: next_steps.Selection) -> None:
    """Print for each model whether its mends are in effect, and below what is left to do."""
    is_a_plan = any(result.status == "planned" for result in results)
    outcomes = [_fix_outcome(result) for result in results]
    columns: dict[str, Sequence[Cell]] = {"model": list(map(name_of, results)), "result": outcomes}
    if is_a_plan:
        columns["to write"] = list(map(bytes_to_write, results))
    columns["detail"] = list(map(summary_of, results))
    show_table(list(columns), zip(*columns.values(), strict=True))
    _say_notes_and_advice(results)
    _say_how_to_serve(results, selection, is_a_plan=is_a_plan)
    _say_counts(words for words, _ in outcomes)
    _say_what_was_written(results)


def _coloured_status(result: Result) -> tuple[str, str]:
    return result.status, _COLOURS.get(result.status, "")


def _fix_outcome(result: Result) -> tuple[str, str]:
    """Return a word and its colour. Only a mend that is in effect counts as one."""
    status = result.mend_status
    if result.status == "planned":
        return "to mend", ""
    if result.status in ("skipped", "failed") or not status:
        return _coloured_status(result)
    if status.in_effect is None:
        return status.name, ""
    if not status.in_effect:
        return status.name, "yellow"
    return ("mended" if result.status == "patched" else "mended already"), "green"


def _say_notes_and_advice(results: Sequence[Result]) -> None:
    """Print each note and each error's advice once, however many models it applies to."""
    notes = [note for result in results if result.status == "patched" for note in result.notes]
    for note in dict.fromkeys(notes):
        say(f"Note: {note}.")
    all_advice = [result.error.advice or "" for result in results if result.error]
    for advice in dict.fromkeys(all_advice):
        for line in advice.splitlines():
            say(line)


def _say_how_to_serve(
    results: Sequence[Result], selection: next_steps.Selection, *, is_a_plan: bool
) -> None:
    """Give the two ways to use mends that went into a template file, and not into the model."""
    rows = []
    for result in results:
        advice = result.mend_status.advice if result.command and result.mend_status else None
        rows.append(
            next_steps.AdvisedModel(result.path, advice, is_skipped=result.status == "skipped")
        )
    next_steps.show("To put them in effect under their usual names", rows, selection)
    commands = [command(*result.command) for result in results if result.command]
    if commands and not is_a_plan:
        say("Or serve them with:")
        for line in commands:
            say(f"  {line}")


def _say_what_was_written(results: Sequence[Result]) -> None:
    """Name each model that an error left half done, or say that no file was touched."""
    errors = [result.error for result in results if result.error]
    half_done = [error for error in errors if error.state != UNCHANGED]
    for error in half_done:
        say(f"{error.path}: {error.state}")
    if not (half_done or any(result.status == "patched" for result in results)):
        say("Nothing was written.")


def _say_counts(words: Iterable[str]) -> None:
    """Print how many models have each result, as in "2 patched, 1 skipped"."""
    say(", ".join(f"{count} {word}" for word, count in Counter(words).items()))
