"""The overlay as a stored format: one line before a vendor's template.

The line starts with a comment that holds the format's version and a JSON object. It ends in a
block tag and a newline, which `trim_blocks` removes. Every later release must recognise version 1
and take it off. Baked kwargs, if there are any, have their line above it.
"""

import hashlib
import json
import re
from contextlib import suppress
from typing import NamedTuple

from sharp_gguf.jinja.baking import unbake
from sharp_gguf.jinja.bundled import TERSE_PROMPT
from sharp_gguf.jinja.literals import text_after

VERSION = 1
REVISION = 3
"""It rises whenever a release would choose or write other mends, so that `fix` renews the old."""
_LINE = re.compile(r"\{# sharp-gguf overlay (\d{1,9}): (\{[^#\n]*\}) #\}[^\n]*%\}\r?\n")


class Label(NamedTuple):
    """What the comment says."""

    mends: tuple[str, ...]
    terse_default: bool | None
    """None if the overlay has no terseness prompt."""
    has_system: bool = False
    version: int = VERSION
    revision: int = REVISION
    ignored: tuple[str, ...] = ()
    """The rules that were to get no mends."""


def put_on(label: Label, statements: str, base: str) -> str:
    fields: dict[str, object] = {
        "mends": label.mends,
        "terse": label.terse_default,
        "system": label.has_system,
    }
    fields["revision"] = label.revision
    fields |= {"ignored": label.ignored} if label.ignored else {}
    # vLLM searches a template for that role in quotes. JSON reads the escape as the letter.
    spelt = json.dumps(fields).replace('"developer"', '"\\u0064eveloper"')
    return f"{{# sharp-gguf overlay {label.version}: {spelt} #}}{statements}\n{base}"


def take_off(text: str) -> tuple[Label | None, str]:
    """The overlay's label, if `text` has one, and the template beneath it."""
    if found := _LINE.match(text):
        with suppress(ValueError, KeyError, TypeError, RecursionError):
            fields = json.loads(found[2])
            mends, terse = tuple(map(str, fields["mends"])), fields["terse"]
            terse = None if terse is None else bool(terse)
            has_system, revision = bool(fields.get("system")), int(fields.get("revision", 1))
            ignored = tuple(map(str, fields.get("ignored", ())))
            label = Label(mends, terse, has_system, int(found[1]), revision, ignored)
            return label, text[found.end() :]
    return None, text


def version_of(text: str) -> int:
    """Even of an overlay whose form is not known. 0 if there is none."""
    found = re.match(r"\{# sharp-gguf overlay (\d{1,9})\b", text)
    return int(found[1]) if found else 0


def texts_in(text: str) -> tuple[str | None, str | None]:
    """An overlay's terseness prompt, unless that is the bundled one, and its system text."""
    line = text.partition("\n")[0]
    prompt, system = (text_after(f"set sharp_{name}=", line) for name in ("prompt", "system"))
    return None if prompt == TERSE_PROMPT else prompt, system


def folded(text: str) -> str:
    """For a reader: an overlay's statements give way to a line that tells them from others."""

    def short(found: re.Match[str]) -> str:
        label, _, statements = found[0].partition("#}")
        digest = hashlib.sha256(statements.encode(errors="replace")).hexdigest()[:8]
        return f"{label}#}}\n(the overlay's statements: {len(statements)} characters, {digest})\n"

    return _LINE.sub(short, text, count=1)


def vendors_text(text: str) -> str:
    """`text` without what we put before it: baked kwargs and an overlay."""
    return take_off(unbake(text)[1])[1]


def is_current(text: str, ignored: frozenset[str] = frozenset()) -> bool:
    """Whether it has an overlay with all the mends that this release knows, but for `ignored`."""
    label = take_off(unbake(text)[1])[0]
    if label is None or not ignored.issuperset(label.ignored):
        return False
    return label.version == VERSION and label.revision >= REVISION
