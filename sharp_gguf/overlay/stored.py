"""The overlay as a stored format: one line before a vendor's template.

The line starts with a comment that holds the format's version and a JSON object, the label. It ends
in a block tag and a newline, which `trim_blocks` removes. Every later release must recognise
version 1 and take it off. Baked kwargs, if there are any, have their line above it.
"""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sharp_gguf.jinja.baking import unbake
from sharp_gguf.jinja.bundled import TERSE_PROMPT
from sharp_gguf.jinja.literals import text_after

VERSION = 1
REVISION = 6
"""It rises whenever a release would choose or write other mends, so that `fix` renews the old."""
LAST_STATEMENT = "{%set messages=sharp.turns%}"
_LINE = re.compile(
    r"\{# sharp-gguf overlay (\d{1,9}): (\{[^#\n]*\}) #\}"
    rf"(?:[^\n]*%\}}|\r?\n(?s:.*?){re.escape(LAST_STATEMENT)})\r?\n"  # or in its readable form
)
_OUR_LINE = re.compile(
    r"\{# sharp-gguf (?:overlay \d+|kwargs): \{|\{#- [^\n(#]{1,200} \(sharp-gguf edition \d"
)
_VERSION_NUMBER = re.compile(r"\{# sharp-gguf overlay (\d{1,9})\b")
_AFTER_A_FORCED_TEST = "))"
KEEPS = "sharp_keeps"
"""The variable that is true while the prompt cache is to be kept."""


class ForcedTest(NamedTuple):
    """A condition in the vendor's text that has a fixed value while the cache is kept."""

    start: int
    end: int
    """With `start`, this is where the condition lies in the unchanged text."""
    value: bool

    @property
    def opening(self) -> str:
        """The Jinja that goes before the condition, and overrules it while the cache is kept."""
        return f" ({str(self.value).lower()} if {KEEPS} else ("


class CacheSwitch(NamedTuple):
    """The kwargs and forced conditions with which each prompt starts with the one before it."""

    kwargs: Mapping[str, bool] = {}
    tests: Sequence[ForcedTest] = ()

    def put_in(self, text: str) -> str:
        """Return the vendor's text with each forced condition wrapped in its switch."""
        for test in sorted(self.tests, reverse=True):  # so that the earlier offsets stay true
            before, after = text[: test.start], text[test.end :]
            condition = text[test.start : test.end]
            text = before + test.opening + condition + _AFTER_A_FORCED_TEST + after
        return text

    def taken_out(self, text: str) -> str:
        """Undo `put_in`. A text that has been edited since is returned as it is."""
        original = text
        for test in sorted(self.tests):
            before = original[: test.start]
            rest = original[test.start + len(test.opening) :]
            length = test.end - test.start
            original = before + rest[:length] + rest[length + len(_AFTER_A_FORCED_TEST) :]
        if self.put_in(original) != text:
            return text
        return original


class Label(NamedTuple):
    """What the comment at the start of an overlay says about it."""

    mends: tuple[str, ...]
    """These are the ids of the rules that the overlay mends."""
    terse_default: bool | None
    """This is None if the overlay has no terseness prompt."""
    version: int
    revision: int
    ignored: tuple[str, ...]
    """These rules were to get no mends."""
    runtimes: tuple[str, ...]
    """The mends were chosen for these runtimes."""
    cache: CacheSwitch | None
    fields: Mapping[str, Any]
    """This is all of the JSON object. From revision 4, the overlay can be built again from it."""


def take_off(text: str) -> tuple[Label | None, str]:
    """Split a template into its overlay's label and the vendor's text.

    A template without an overlay that we can read comes back as it is, with no label.
    """
    line = _LINE.match(text)
    if line is None:
        return None, text
    try:
        label = _read_label(version=int(line[1]), fields=json.loads(line[2]))
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        return None, text
    rest = text[line.end() :]
    if label.cache:
        rest = label.cache.taken_out(rest)
    return label, rest


def _read_label(version: int, fields: Mapping[str, Any]) -> Label:
    """Make a label of its JSON object. The keys that early revisions lack get their defaults."""
    terse_default = None
    if fields["terse"] is not None:
        terse_default = bool(fields["terse"])
    cache = None
    if fields.get("cache"):
        cache = _read_cache_switch(fields["cache"])
    return Label(
        mends=tuple(map(str, fields["mends"])),
        terse_default=terse_default,
        version=version,
        revision=int(fields.get("revision", 1)),
        ignored=tuple(map(str, fields.get("ignored", ()))),
        runtimes=tuple(map(str, fields.get("runtimes", ()))),
        cache=cache,
        fields=fields,
    )


def _read_cache_switch(stored: Sequence[Any]) -> CacheSwitch:
    """Make a switch of its JSON form, which is a list of the kwargs and the forced conditions."""
    stored_kwargs, stored_tests = stored[:2]
    kwargs = {str(key): bool(value) for key, value in dict(stored_kwargs).items()}
    tests = [ForcedTest(int(start), int(end), bool(value)) for start, end, value in stored_tests]
    return CacheSwitch(kwargs, tests)


def version_of(text: str) -> int:
    """Return the format's version, even for an overlay that we cannot read, or 0 without one."""
    number = _VERSION_NUMBER.match(text)
    if number is None:
        return 0
    return int(number[1])


def texts_in(text: str) -> tuple[str | None, str | None]:
    """Return an overlay's terseness prompt, unless it is the bundled one, and its system prompt."""
    line = _LINE.match(text)
    if line is None:
        return None, None
    terse_prompt = text_after("set sharp_prompt ?= ?", line[0])
    system_prompt = text_after("set sharp_system ?= ?", line[0])
    if terse_prompt == TERSE_PROMPT:
        terse_prompt = None
    return terse_prompt, system_prompt


def folded(text: str) -> str:
    """Shorten a template for a reader: a summary replaces the statements of its overlay.

    This would hide an edit of those statements, so it is only for an overlay that was verified.
    """
    _, unbaked = unbake(text)
    line = _LINE.match(unbaked)
    if line is None:
        return text
    comment, _, statements = line[0].partition("#}")
    digest = hashlib.sha256(statements.encode(errors="replace")).hexdigest()[:8]
    summary = f"{comment}#}}\n(the overlay's statements: {len(statements)} characters, {digest})\n"
    terse_prompt, system_prompt = texts_in(unbaked)
    if terse_prompt:
        summary += f"(its terseness prompt: {json.dumps(terse_prompt)})\n"
    if system_prompt:
        summary += f"(its system prompt: {json.dumps(system_prompt)})\n"
    return text.removesuffix(unbaked) + summary + unbaked[line.end() :]


def without_insertions(text: str) -> str:
    """Return `text` without what someone has put above our lines, or between them."""
    text = _from_our_line(text)
    _, unbaked = unbake(text)
    starts_with_kwargs = unbaked != text and text.endswith(unbaked)
    if not starts_with_kwargs:
        return text
    kwargs_line = text.removesuffix(unbaked)
    return kwargs_line + _from_our_line(unbaked)


def _from_our_line(text: str) -> str:
    """Cut off all that stands before the first line of ours, if there is such a line."""
    line = _OUR_LINE.search(text)
    if line is None:
        return text
    return text[line.start() :]


def vendors_text(text: str) -> str:
    """Return `text` without baked kwargs and overlays, even if an earlier release stacked those."""
    while True:
        _, unbaked = unbake(without_insertions(text))
        _, rest = take_off(unbaked)
        if rest == text:
            return text
        text = rest
