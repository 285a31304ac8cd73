"""The overlay as a stored format: one line before a vendor's template.

The line starts with a comment that holds the format's version and a JSON object, the label. It ends
in a block tag and a newline, which `trim_blocks` removes. Every later release must recognise
version 1 and take it off. Baked kwargs, if there are any, have their line above it.
"""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from sharp_gguf.jinja.baking import unbake
from sharp_gguf.jinja.bundled import TERSE_PROMPT
from sharp_gguf.jinja.literals import text_after

VERSION = 1
REVISION = 5
"""It rises whenever a release would choose or write other mends, so that `fix` renews the old."""
LAST_STATEMENT = "{%set messages=sharp.turns%}"
_LINE = re.compile(
    r"\{# sharp-gguf overlay (\d{1,9}): (\{[^#\n]*\}) #\}"
    rf"(?:[^\n]*%\}}|\r?\n(?s:.*?){re.escape(LAST_STATEMENT)})\r?\n"  # or in its readable form
)
_OUR_LINE = re.compile(
    r"\{# sharp-gguf (?:overlay \d+|kwargs): \{|\{#- [^\n(#]{1,200} \(sharp-gguf edition \d"
)
KEEPS = "sharp_keeps"
"""The variable that is true while the prompt cache is to be kept."""


class ForcedTest(NamedTuple):
    """A condition in the vendor's text that has a fixed value while the cache is kept."""

    start: int
    end: int
    value: bool

    @property
    def opening(self) -> str:
        return f" ({str(self.value).lower()} if {KEEPS} else ("


class CacheSwitch(NamedTuple):
    """What makes a template's prompts only grow."""

    kwargs: Mapping[str, bool] = {}
    tests: Sequence[ForcedTest] = ()

    def put_in(self, text: str) -> str:
        for test in sorted(self.tests, reverse=True):
            before, inner = text[: test.start], text[test.start : test.end]
            text = f"{before}{test.opening}{inner})){text[test.end :]}"
        return text

    def taken_out(self, text: str) -> str:
        """A text that has been edited since stays as it is."""
        plain = text
        for test in sorted(self.tests):
            rest, count = plain[test.start + len(test.opening) :], test.end - test.start
            plain = plain[: test.start] + rest[:count] + rest[count + 2 :]
        return plain if self.put_in(plain) == text else text


class Label(NamedTuple):
    """What the comment says. From revision 4, `fields` is enough to build the overlay again."""

    mends: tuple[str, ...]
    terse_default: bool | None
    """None if the overlay has no terseness prompt."""
    version: int
    revision: int
    ignored: tuple[str, ...]
    """The rules that were to get no mends."""
    runtimes: tuple[str, ...]
    """Those that the mends were chosen for."""
    cache: CacheSwitch | None
    fields: Mapping[str, Any]


def take_off(text: str) -> tuple[Label | None, str]:
    """The overlay's label, if `text` has one, and the vendor's template beneath it."""
    if found := _LINE.match(text):
        with suppress(ValueError, KeyError, TypeError, RecursionError):
            fields, cache, base = json.loads(found[2]), None, text[found.end() :]
            if kept := fields.get("cache"):
                kwargs = {str(key): bool(value) for key, value in dict(kept[0]).items()}
                tests = [ForcedTest(int(start), int(end), bool(to)) for start, end, to in kept[1]]
                cache = CacheSwitch(kwargs, tests)
            label = Label(
                tuple(map(str, fields["mends"])),
                None if fields["terse"] is None else bool(fields["terse"]),
                int(found[1]),
                int(fields.get("revision", 1)),
                tuple(map(str, fields.get("ignored", ()))),
                tuple(map(str, fields.get("runtimes", ()))),
                cache,
                fields,
            )
            return label, cache.taken_out(base) if cache else base
    return None, text


def label_of(text: str) -> Label | None:
    return take_off(unbake(text)[1])[0]


def version_of(text: str) -> int:
    """Even of an overlay whose form is not known. 0 if there is none."""
    found = re.match(r"\{# sharp-gguf overlay (\d{1,9})\b", text)
    return int(found[1]) if found else 0


def texts_in(text: str) -> tuple[str | None, str | None]:
    """An overlay's terseness prompt, unless that is the bundled one, and its system text."""
    found = _LINE.match(text)
    line = found[0] if found else ""
    prompt, system = (text_after(f"set sharp_{name} ?= ?", line) for name in ("prompt", "system"))
    return None if prompt == TERSE_PROMPT else prompt, system


def folded(text: str) -> str:
    """For a reader: the statements of an overlay that has been verified give way to its texts."""
    first = text.removesuffix(plain := unbake(text)[1])

    def short(found: re.Match[str]) -> str:
        label, _, statements = found[0].partition("#}")
        digest = hashlib.sha256(statements.encode(errors="replace")).hexdigest()[:8]
        texts = zip(("terseness prompt", "system prompt"), texts_in(plain), strict=True)
        shown = "".join(f"(its {name}: {json.dumps(said)})\n" for name, said in texts if said)
        size = f"{len(statements)} characters, {digest}"
        return f"{label}#}}\n(the overlay's statements: {size})\n{shown}"

    return first + _LINE.sub(short, plain, count=1)


def without_insertions(text: str) -> str:
    """Return `text` without what someone has put above our lines, or between them."""
    text = _from_our_line(text)
    plain = unbake(text)[1]
    has_a_baked_line_first = plain != text and text.endswith(plain)
    return text.removesuffix(plain) + _from_our_line(plain) if has_a_baked_line_first else text


def _from_our_line(text: str) -> str:
    found = _OUR_LINE.search(text)
    return text[found.start() :] if found else text


def vendors_text(text: str) -> str:
    """Return `text` without baked kwargs and overlays, even if an earlier release stacked those."""
    while True:
        beneath = take_off(unbake(without_insertions(text))[1])[1]
        if beneath == text:
            return text
        text = beneath
