"""The lines under a finding that show where it lies, and that can go into a bug report."""

import json

from sharp_gguf.checks.findings import CheckReport, Mismatch, SourceError
from sharp_gguf.cli.terminal import say, shortened
from sharp_gguf.models.base import DEFAULT
from sharp_gguf.version import __version__

_INDENT = " " * 6
_MESSAGE_CHARS = 300


def show_error(error: SourceError, *, verbose: bool) -> None:
    """Print an engine's message behind its line's number. `verbose` adds the line itself."""
    place = "error" if error.line is None else f"line {error.line}"
    if error.template != DEFAULT:
        place += f" of the `{error.template}` template"
    say(f"{_INDENT}{place}: {shortened(error.message, _MESSAGE_CHARS)}")
    if verbose and error.source:
        say(f"{_INDENT}source:   {error.source}", folds=False)


def show_request(mismatch: Mismatch) -> None:
    """Print the request on one line, as JSON that stays valid whatever the terminal can show."""
    if mismatch.request:
        say(f"{_INDENT}request:  {json.dumps(mismatch.request)}", folds=False)


def show_origin(report: CheckReport) -> None:
    """Print what a vendor needs to find the same fault: our version, and the template's hash."""
    template = f", in the template with SHA-256 {report.template_sha256}"
    known = template if report.template_sha256 else ""
    say(f"{_INDENT}found by: sharp-gguf {__version__}{known}", folds=False)
