"""The `sharp-gguf` program: its commands, and how it starts and ends."""

import signal
import sys
from contextlib import suppress
from typing import Annotated

import typer

import sharp_gguf
from sharp_gguf.cli import inspect as read_commands
from sharp_gguf.cli import patch as write_commands
from sharp_gguf.cli import terminal
from sharp_gguf.errors import StorageError

app = typer.Typer(
    name="sharp-gguf",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "terminal_width": 80},
)
COMMANDS = (
    write_commands.patch,
    read_commands.inspect,
    write_commands.batch,
    write_commands.restore,
    read_commands.check,
    read_commands.render,
    write_commands.export,
)
for _command in COMMANDS:
    app.command(no_args_is_help=_command is not write_commands.export)(_command)


def _show_version(asked: bool) -> None:
    if asked:
        terminal.say(f"sharp-gguf {sharp_gguf.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Change the chat template inside a model file: fast, checked and undoable.

    \b
    Example:
      sharp-gguf inspect model.gguf
      sharp-gguf patch model.gguf --in-place
      sharp-gguf check model.gguf
    """


def main() -> None:
    terminal.prepare_streams()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up as Ctrl-C does
    try:
        app(prog_name="sharp-gguf", windows_expand_args=False)
    except OSError as error:  # the library turns its own into `SharpError`, so this is printing
        with suppress(OSError):
            sys.stdout.close()  # or Python tries again as it exits
        cause = f"the output could not be printed: {error.strerror}"
        terminal.show_error(StorageError(cause, advice="`inspect` shows what a model now holds."))
        sys.exit(1)
