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
_WIDEST = 160
_NARROWEST_CELL = 24
_COMMAND = re.compile(r"sharp-gguf \w|llama-server -(m|hf) |vllm serve |mlx_lm.server --")
"""A command to paste, which folding would break."""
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
    """Escape control characters, so that a name from a file cannot steer the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def say(
    line: str = "", colour: str | None = None, *, to_stderr: bool = False, folds: bool = True
) -> None:
    """Print a line. A long one is folded, unless it holds a command to paste."""
    stream = sys.stderr if to_stderr else sys.stdout
    text, columns = visible(line), width(stream)
    lines = [text]
    if folds and len(text) > columns and not _COMMAND.search(line):
        lead = _LEAD.match(line)
        indent_chars = len(lead[0]) if lead else 2
        lines = _folded(text, columns, " " * indent_chars)
    for text in lines:
        typer.echo(_styled(text, colour), file=stream)


def _styled(text: str, colour: str | None) -> str:
    return typer.style(text, fg=colour) if text and colour else text


def sentence(words: str) -> str:
    """Give a clause a capital letter and a full stop. A name such as llama.cpp keeps its case."""
    first_word = words.partition(" ")[0].rstrip(",:")
    if first_word.isalpha() and first_word.islower():
        words = words[0].upper() + words[1:]
    return words if words.endswith((".", "?", "!")) else f"{words}."


def counted(count: int, noun: str) -> str:
    """Put a number before a noun whose plural ends in s."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def width(stream: TextIO) -> int:
    """Return the number of columns that a line on this stream may take."""
    return min(shutil.get_terminal_size().columns, _WIDEST) if stream.isatty() else _WIDEST


def _folded(text: str, columns: int, indent: str = "") -> list[str]:
    """Break a text between words. Only a word that no terminal could hold is broken itself."""
    import textwrap

    longest_word_chars = max(map(len, text.split()), default=0)
    return textwrap.wrap(
        text,
        columns,
        subsequent_indent=indent,
        break_long_words=longest_word_chars > _WIDEST - len(indent),
        break_on_hyphens=False,
    )


def shortened(text: str, count_chars: int) -> str:
    """Cut a text to this length, with three dots where it was cut."""
    return text if len(text) <= count_chars else f"{text[: count_chars - 3]}..."


def write_exactly(data: bytes) -> None:
    """Write bytes to standard output, whatever its encoding and its line ends are."""
    if sys.__stdout__ is None:
        raise OSError(errno.EBADF, "standard output is closed")
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def print_json(fields: Mapping[str, Any]) -> None:
    """Print the one JSON object of a run, with the version of its schema."""
    text = json.dumps({"schema_version": SCHEMA_VERSION, **fields}, indent=2)
    write_exactly(f"{text}\n".encode())


def nothing_installed(as_json: bool) -> None:
    """Say that no installed model was found, and where we looked."""
    from sharp_gguf.stores.installed import searched_folders

    if as_json:
        print_json({"files": [], "searched": [str(folder) for _, folder in searched_folders()]})
        return
    say("No model was found. These folders were searched:")
    for program, folder in searched_folders():
        say(f"  {program:<14}{folder}")
    say("A model elsewhere can be named by its path: sharp-gguf inspect FILE")


def can_ask() -> bool:
    """Tell whether someone is at a terminal to answer a question."""
    return bool(sys.stdin and sys.stdin.isatty())


def ask(question: str) -> bool:
    """Ask for a yes or a no, and raise `UsageError` if nobody is there to answer."""
    if not can_ask():
        raise UsageError(
            "this needs your consent, and there is no terminal in which to ask for it",
            advice="Give --yes to go ahead.",
        )
    try:
        return typer.confirm(question, err=True)
    except typer.Abort:
        raise KeyboardInterrupt from None


def warn(warnings: Iterable[str], path: str | None = None) -> None:
    """Print warnings on standard error, each behind the path that it is about."""
    subject = f"{visible(path)}: " if path else ""
    for warning in warnings:
        _labelled("warning", subject + warning, "yellow")


def show_error(error: SharpError) -> None:
    """Print an error on standard error: its cause, the state of the files, and its advice."""
    _labelled("error", str(error), "red")


def _labelled(label: str, message: str, colour: str) -> None:
    """Print a message on standard error, behind a label, with its later lines indented."""
    first, *rest = message.split("\n")
    say(f"{label}: {first}", colour, to_stderr=True)
    for line in rest:
        say(f"  {line}", to_stderr=True)


def show_fields(title: str, fields: Mapping[str, object]) -> None:
    """Print a title, and each value that is not empty beside its name. A list takes many lines."""
    say(title)
    for name, value in fields.items():
        lines = value if isinstance(value, list) else [value]
        for line in filter(None, lines):
            say(f"  {name:<18}{line}")
            name = ""


def text_of(cell: Cell) -> str:
    """Return a cell's text, without its colour."""
    return cell if isinstance(cell, str) else cell[0]


def _printable(cell: Cell) -> tuple[str, str]:
    """Return a cell's text, with control characters escaped, and its colour."""
    text, colour = (cell, "") if isinstance(cell, str) else cell
    return visible(text), colour


def show_table(headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """Print a table, with its last column folded to fit.

    If a terminal is too narrow even for that, every column is folded.
    """
    table = [list(map(_printable, row)) for row in (headings, *rows)]
    *widths, last_width = (
        max(len(text) for text, _ in column) for column in zip(*table, strict=True)
    )
    indent = sum(widths) + 2 * len(widths)
    room = width(sys.stdout) - indent
    if sys.stdout.isatty() and room < min(last_width, _NARROWEST_CELL):
        _show_wrapped(headings, table[1:])
        return
    for *row, (last_text, last_colour) in table:
        if len(last_text) > room and not _COMMAND.search(last_text):
            lines = _folded(last_text, max(room, _NARROWEST_CELL))
            last_text = ("\n" + " " * indent).join(lines)
        cells = [
            _styled(text, colour) + " " * (columns - len(text))
            for (text, colour), columns in zip(row, widths, strict=True)
        ]
        cells.append(_styled(last_text, last_colour))
        typer.echo("  ".join(cells).rstrip())


def _show_wrapped(headings: Sequence[str], rows: Iterable[Sequence[tuple[str, str]]]) -> None:
    """Print a table in which Rich folds every column."""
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
    """Turn the library's errors, and Ctrl-C, into messages and exit codes."""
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
