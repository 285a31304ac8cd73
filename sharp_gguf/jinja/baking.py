"""Keyword arguments baked into a template, for runtimes that cannot pass any.

They take one line at the top, below our banner if there is one: a comment that records them as
JSON, then a `set` statement for each. The line ends in a block tag and a newline, which
`trim_blocks` removes, so the template still begins at the start of a line and renders as before.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from sharp_gguf.decoding import MAX_JSON_DEPTH, is_deeper
from sharp_gguf.jinja import banner
from sharp_gguf.jinja.literals import literal

_LINE = re.compile(r"\{# sharp-gguf kwargs: (\{[^#\n]*\}) #\}[^\n]*%\}\r?\n")


@dataclass(frozen=True)
class Baked:
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Values that a request can override."""
    pins: Mapping[str, Any] = field(default_factory=dict)
    """Values that nothing overrides."""

    @property
    def values(self) -> dict[str, Any]:
        return {**self.defaults, **self.pins}

    def without(self, *keys: str) -> "Baked":
        held = (self.defaults, self.pins)
        return Baked(*({key: values[key] for key in values if key not in keys} for values in held))


def bake(text: str, new: Baked) -> str:
    """`text` with `new` baked in. A key that was baked before gets its new value and strength."""
    if not new.values:
        return text
    old, plain = unbake(text)
    kept = old.without(*new.values)
    defaults = dict(sorted({**kept.defaults, **new.defaults}.items()))
    pins = dict(sorted({**kept.pins, **new.pins}.items()))
    record = json.dumps({"defaults": defaults, "pins": pins}).replace("#", "\\u0023")
    line = f"{{# sharp-gguf kwargs: {record} #}}"
    for key, value in defaults.items():
        line += f"{{% set {key} = {key} if {key} is defined else ({literal(value)}) %}}"
    for key, value in pins.items():
        line += f"{{% set {key} = {literal(value)} %}}"
    first, body = banner.split(plain)
    if new.values.get("terse") is not None:
        first = re.sub(r"terse o\w+", "terse on" if new.values["terse"] else "terse off", first)
    return f"{first}{line}\n{body}"


def unbake(text: str) -> tuple[Baked, str]:
    """What is baked into `text`, and `text` without it."""
    first, rest = banner.split(text)
    if found := _LINE.match(rest):
        try:
            record = json.loads(found[1])
            baked = Baked(dict(record["defaults"]), dict(record["pins"]))
        except (ValueError, KeyError, TypeError, RecursionError):
            return Baked(), text  # someone else's comment that only resembles ours
        if not is_deeper(record, MAX_JSON_DEPTH):
            return baked, first + rest[found.end() :]
    return Baked(), text
