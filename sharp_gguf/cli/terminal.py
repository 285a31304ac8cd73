"""Putting text on a terminal so that it stays text, and ending a command that cannot go on."""

import errno
import io
import json
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

import typer

from sharp_gguf.errors import SharpError, UsageError

SCHEMA_VERSION = 1
_WIDEST, _NARROWEST_CELL = 160, 24
_COMMAND = re.compile(r"sharp-gguf \w|llama-server -(m|hf) |vllm serve |mlx_lm.server --")
_LEAD = re.compile(r"[\w .:]{0,18}  +")
"""An indent or a label, below which a folded line goes on."""
Cell = str | tuple[str, str]
"""Text, or text and its colour."""


def prepare_streams() -> None:
    """Make both streams take any text, and write all of it or fail."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name) or open(os.devnull, "w")  # noqa: SIM115
        if isinstance(stream, io.TextIOWrapper):
            if isinstance(stream.buffer, io.RawIOBase):  # unbuffered, where a write may be short
                stream = io.TextIOWrapper(io.BufferedWriter(stream.buffer), stream.encoding)
            stream.reconfigure(errors="backslashreplace", line_buffering=True)
        setattr(sys, name, stream)


def visible(text: str) -> str:
    """Control characters as their escapes, so that a name from a file cannot steer the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def say(
    line: str = "", colour: str | None = None, *, to_stderr: bool = False, folds: bool = True
) -> None:
    """A long line is folded, unless it holds a command to paste."""
    stream, lines = sys.stderr if to_stderr else sys.stdout, [visible(line)]
    if folds and len(lines[0]) > (columns := width(stream)) and not _COMMAND.search(line):
        lead = _LEAD.match(line)
        lines = _folded(lines[0], columns, " " * (len(lead[0]) if lead else 2))
    for text in lines:
        typer.echo(typer.style(text, fg=colour) if colour else text, file=stream)


def width(stream: TextIO) -> int:
    return min(shutil.get_terminal_size().columns, _WIDEST) if stream.isatty() else _WIDEST


def _folded(text: str, columns: int, indent: str = "") -> list[str]:
    import textwrap

    return textwrap.wrap(
        text,
        columns,
        subsequent_indent=indent,
        break_long_words=len(max(text.split(), key=len, default="")) > _WIDEST - len(indent),
        break_on_hyphens=False,
    )


def shortened(text: str, count_chars: int) -> str:
    return text if len(text) <= count_chars else f"{text[: count_chars - 3]}..."


def write_exactly(data: bytes) -> None:
    if sys.__stdout__ is None:
        raise OSError(errno.EBADF, "standard output is closed")
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def print_json(fields: Mapping[str, Any]) -> None:
    write_exactly(
        json.dumps({"schema_version": SCHEMA_VERSION, **fields}, indent=2).encode() + b"\n"
    )


def nothing_installed(as_json: bool) -> None:
    from sharp_gguf.stores.installed import searched_folders

    if as_json:
        print_json({"files": [], "searched": [str(folder) for _, folder in searched_folders()]})
        return
    say("No model was found. These folders were searched:")
    for program, folder in searched_folders():
        say(f"  {program:<14}{folder}")
    say("A model elsewhere can be named by its path: sharp-gguf inspect FILE")


def can_ask() -> bool:
    return bool(sys.stdin and sys.stdin.isatty())


def ask(question: str) -> bool:
    if not can_ask():
        raise UsageError("there is no terminal to ask in", advice="Give --yes to go ahead.")
    try:
        return typer.confirm(question, err=True)
    except typer.Abort:
        raise KeyboardInterrupt from None


def warn(warnings: Iterable[str], path: str | None = None) -> None:
    for warning in warnings:
        _labelled("warning", f"{visible(path)}: {warning}" if path else warning, "yellow")


def show_error(error: SharpError) -> None:
    _labelled("error", str(error), "red")


def _labelled(label: str, message: str, colour: str) -> None:
    first, *rest = message.split("\n")
    say(f"{label}: {first}", colour, to_stderr=True)
    for line in rest:
        say(f"  {line}", to_stderr=True)


def show_fields(title: str, fields: Mapping[str, object]) -> None:
    say(title)
    for label, value in fields.items():
        for index, line in enumerate(value if isinstance(value, list) else [value]):
            if line:
                say(f"  {'' if index else label:<18}{line}")


def text_of(cell: Cell) -> str:
    return cell if isinstance(cell, str) else cell[0]


def show_table(headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """The last column is folded to fit. Only a table that is still too wide pays for Rich."""
    table = [
        [
            (visible(cell), "") if isinstance(cell, str) else (visible(cell[0]), cell[1])
            for cell in row
        ]
        for row in (headings, *rows)
    ]
    widths = [max(len(text) for text, _ in column) for column in zip(*table, strict=True)]
    indent = sum(widths[:-1]) + 2 * len(widths[:-1])
    room = width(sys.stdout) - indent
    if sys.stdout.isatty() and room < min(widths[-1], _NARROWEST_CELL):
        _show_wrapped(headings, table[1:])
        return

    def styled(text: str, colour: str) -> str:
        return typer.style(text, fg=colour) if text and colour else text

    for *row, (last, colour) in table:
        if len(last) > room and not _COMMAND.search(last):
            last = f"\n{' ' * indent}".join(_folded(last, max(room, _NARROWEST_CELL)))
        cells = (
            styled(*cell) + " " * (columns - len(cell[0]))
            for cell, columns in zip(row, widths, strict=False)
        )
        typer.echo("  ".join([*cells, styled(last, colour)]).rstrip())


def _show_wrapped(headings: Sequence[str], rows: Iterable[Sequence[tuple[str, str]]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(heading, overflow="fold") for heading in headings)
    table = Table(*columns, box=None, pad_edge=False, header_style="bold")
    for row in rows:
        table.add_row(*(Text(text, colour) for text, colour in row))
    Console().print(table)


@contextmanager
def ending_on_errors(as_json: bool = False) -> Iterator[None]:
    """Where the library's errors, and Ctrl-C, become messages and exit codes."""
    try:
        yield
    except SharpError as error:
        warn(error.warnings, error.path)
        show_error(error)
        if as_json:
            print_json({"files": [], "error": str(error)})
        raise typer.Exit(2 if isinstance(error, UsageError) else 1) from None
    except KeyboardInterrupt as interruption:
        usual = "No output is half written. A download goes on from where it stopped."
        states = getattr(interruption, "__notes__", [usual])
        _labelled("error", "\n".join(["interrupted", *states]), "red")
        raise typer.Exit(130) from None
