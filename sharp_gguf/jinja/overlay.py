"""The overlay as a stored format: one line before a vendor's template.

The line starts with a comment that holds the format's version and a JSON object. It ends in a
block tag and a newline, which `trim_blocks` removes. Every later release must recognise version 1
and take it off. Baked kwargs, if there are any, have their line above it.
"""

import json
import re
from contextlib import suppress
from typing import NamedTuple

from sharp_gguf.jinja.baking import unbake

VERSION = 1
_LINE = re.compile(r"\{# sharp-gguf overlay (\d{1,9}): (\{[^#\n]*\}) #\}[^\n]*%\}\r?\n")


class Label(NamedTuple):
    """What the comment says."""

    mends: tuple[str, ...]
    terse_default: bool | None
    """None if the overlay has no terseness prompt."""
    has_system: bool = False
    version: int = VERSION


def put_on(label: Label, statements: str, base: str) -> str:
    fields = {"mends": label.mends, "terse": label.terse_default, "system": label.has_system}
    return f"{{# sharp-gguf overlay {label.version}: {json.dumps(fields)} #}}{statements}\n{base}"


def take_off(text: str) -> tuple[Label | None, str]:
    """The overlay's label, if `text` has one, and the template beneath it."""
    if found := _LINE.match(text):
        with suppress(ValueError, KeyError, TypeError, RecursionError):
            fields = json.loads(found[2])
            mends, terse = tuple(map(str, fields["mends"])), fields["terse"]
            terse = None if terse is None else bool(terse)
            return Label(mends, terse, bool(fields.get("system")), int(found[1])), text[
                found.end() :
            ]
    return None, text


def vendors_text(text: str) -> str:
    """`text` without what we put before it: baked kwargs and an overlay."""
    return take_off(unbake(text)[1])[1]
