"""The `sharp-gguf` program: its commands, and how it starts and ends."""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import Annotated

import typer

from sharp_gguf.cli import terminal
from sharp_gguf.cli.help_groups import GroupedCommand
from sharp_gguf.errors import StorageError
from sharp_gguf.version import __version__

COMMANDS = (
    "patch",
    "check",
    "fix",
    "restore",
    "inspect",
    "batch",
    "set",
    "render",
    "export",
    "measure",
)
"""The commands, in the order of `--help`. Each is a function in the module of the same name."""


def _app(names: Sequence[str]) -> typer.Typer:
    """Build the program with only these commands, so that no other is imported."""
    app = typer.Typer(
        name="sharp-gguf",
        add_completion=len(names) > 1,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "terminal_width": 80},
    )
    app.callback()(_root)
    for name in names:
        command = getattr(import_module(f"sharp_gguf.cli.{name}"), name)
        app.command(cls=GroupedCommand, no_args_is_help=name != "export")(command)
    return app


def _show_version(asked: bool) -> None:
    if asked:
        terminal.say(f"sharp-gguf {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Check, mend and change the chat template inside a model file.

    \b
    Four commands are all that most people need:
      sharp-gguf patch lfm2.5.gguf --in-place   embed the Sharp template
      sharp-gguf check --installed              find what is wrong with any model
      sharp-gguf fix --installed                mend it
      sharp-gguf restore --installed            undo that
    """


def main() -> None:
    """Run the command that the arguments name, and exit with its code."""
    terminal.prepare_streams()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up as Ctrl-C does
    # numpy comes with gguf's writer. Nothing here multiplies matrices, so it needs no threads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if sys.argv[1:2] in (["check"], ["fix"]):  # the sandboxes start while the rest is loaded
        import_module("sharp_gguf.jinja.sandbox").start_both()
    # Loading is most of a run, so only the command that was named is loaded.
    named = [name for name in sys.argv[1:2] if name in COMMANDS]
    app = _app(named or COMMANDS)
    # `__main__` turned collection off for loading. Exempt what was loaded, and collect rarely.
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()
    try:
        app(prog_name="sharp-gguf", windows_expand_args=False)
    except OSError as error:  # the library turns its own into `SharpError`, so this is printing
        with suppress(OSError):
            sys.stdout.close()  # or Python tries again as it exits
        cause = f"the output could not be printed: {error.strerror}"
        terminal.show_error(StorageError(cause, advice="`inspect` shows what a model now holds."))
        sys.exit(1)
