"""The lines under a finding that show where it lies, and that can go into a bug report."""

import json

from sharp_gguf.checks.findings import CheckReport, Mismatch, SourceError
from sharp_gguf.cli.terminal import counted, say, shortened
from sharp_gguf.jinja.text import common_length
from sharp_gguf.models.base import DEFAULT
from sharp_gguf.version import __version__

INDENT = " " * 6
_MESSAGE_CHARS = 300
_PROMPT_CHARS = 300
_CONTEXT_CHARS = 30
_SPAN_CHARS = 70
_EDITS_SHOWN = 5


def show_mismatch(mismatch: Mismatch, *, verbose: bool) -> None:
    """Print what came of one request: an error, the prompt's end, or where the prompt differs."""
    if verbose and mismatch.request:
        # One line of ASCII stays valid JSON, whatever the terminal can show.
        say(f"{INDENT}request:  {json.dumps(mismatch.request)}", folds=False)
    if mismatch.error:
        show_error(mismatch.error, verbose=verbose)
    elif not mismatch.problem:
        expected, actual = _excerpts(mismatch.expected, mismatch.actual)
        say(f"{INDENT}expected: {expected}")
        say(f"{INDENT}actual:   {actual}")
    elif mismatch.actual != mismatch.problem:  # if they are equal, there is no prompt to show
        say(f"{INDENT}gives:    {_end_of(mismatch.actual, _PROMPT_CHARS)}")


def show_error(error: SourceError, *, verbose: bool) -> None:
    """Print an engine's message behind its line's number. `verbose` adds the line itself."""
    where = "error" if error.line is None else f"line {error.line}"
    if error.template != DEFAULT:
        where += f" of the `{error.template}` template"
    say(f"{INDENT}{where}: {shortened(error.message, _MESSAGE_CHARS)}")
    if verbose and error.source:
        say(f"{INDENT}source:   {error.source}", folds=False)


def show_origin(report: CheckReport) -> None:
    """Print what a vendor needs to find the same fault: our version, and the template's hash."""
    line = f"{INDENT}found by: sharp-gguf {__version__}"
    if report.template_sha256:
        line += f", in the template with SHA-256 {report.template_sha256}"
    say(line, folds=False)


def show_edit(original: str, edited: str) -> None:
    """Print the first few places in which a template was edited, each with its line's number."""
    from difflib import SequenceMatcher

    old_lines, new_lines = _lines(original), _lines(edited)
    steps = SequenceMatcher(None, old_lines, new_lines).get_opcodes()
    edits = [spans for kind, *spans in steps if kind != "equal"]
    for old_start, old_end, new_start, new_end in edits[:_EDITS_SHOWN]:
        old_text = "\n".join(old_lines[old_start:old_end])
        new_text = "\n".join(new_lines[new_start:new_end])
        was, now = _excerpts(old_text, new_text)
        say(f"{INDENT}line {new_start + 1} was: {was}")
        say(f"{INDENT}line {new_start + 1} now: {now}")
    if len(edits) > _EDITS_SHOWN:
        rest = counted(len(edits) - _EDITS_SHOWN, "more edit")
        say(f"{INDENT}and {rest}")


def _lines(template: str) -> list[str]:
    """Split a template into lines, without what an editor changes unasked."""
    return template.replace("\r\n", "\n").rstrip().split("\n")


def _excerpts(first: str, second: str) -> tuple[str, str]:
    """Return of each text the part in which the two differ, between « and » and in its context."""
    same_start = common_length(first, second)
    same_end = common_length(first[same_start:][::-1], second[same_start:][::-1])

    def excerpt(text: str) -> str:
        end = len(text) - same_end
        before = _end_of(text[:same_start].lstrip(" "), _CONTEXT_CHARS)
        differing = shortened(text[same_start:end], _SPAN_CHARS)
        return f"{before}«{differing}»{shortened(text[end:], _CONTEXT_CHARS)}"

    return excerpt(first), excerpt(second)


def _end_of(text: str, count_chars: int) -> str:
    return text if len(text) <= count_chars else f"...{text[-count_chars:]}"
