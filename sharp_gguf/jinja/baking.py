"""Keyword arguments baked into a template, for runtimes that cannot pass any.

They take one line at the top, below our banner if there is one: a comment that records them as
JSON, then a `set` statement for each. The line ends in a block tag and a newline, which
`trim_blocks` removes, so the template still begins at the start of a line and renders as before.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sharp_gguf.decoding import MAX_JSON_DEPTH, is_deeper
from sharp_gguf.jinja import banner
from sharp_gguf.jinja.literals import literal

_LINE = re.compile(r"\{# sharp-gguf kwargs: (\{[^#\n]*\}) #\}[^\n]*%\}\r?\n")


class ThinkingPins(NamedTuple):
    """The record of which pins `--thinking` has made, and of when they give way."""

    level: str
    keys: tuple[str, ...]
    unless: Mapping[str, Any]
    """A request that has any of these kwargs, with this value, keeps its own say."""


@dataclass(frozen=True, eq=False)
class Baked:
    """The kwargs that a template sets for itself."""

    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Values that a request can override."""
    pins: Mapping[str, Any] = field(default_factory=dict)
    """Values that overrule a request, those of `thinking` among them."""
    thinking: ThinkingPins | None = None

    def __eq__(self, other: object) -> bool:
        # To Python, 1 equals True. To a template it does not.
        return isinstance(other, Baked) and _record(self) == _record(other)

    def __hash__(self) -> int:
        return hash(_record(self))

    @property
    def values(self) -> dict[str, Any]:
        """The defaults and the pins together."""
        return {**self.defaults, **self.pins}

    def without(self, *keys: str) -> "Baked":
        """Return all but these kwargs. The pins of `--thinking` go together or not at all."""
        dropped, thinking = set(keys), self.thinking
        if thinking and dropped.intersection(thinking.keys):
            dropped, thinking = dropped.union(thinking.keys), None
        return Baked(
            {key: value for key, value in self.defaults.items() if key not in dropped},
            {key: value for key, value in self.pins.items() if key not in dropped},
            thinking,
        )

    def without_thinking(self) -> "Baked":
        """Return only what `--default` and `--pin` have put here."""
        return self.without(*self.thinking.keys) if self.thinking else self

    def updated(self, later: "Baked") -> "Baked":
        """Return these kwargs with `later` laid over them, whose values and strengths win."""
        kept = self.without_thinking() if later.thinking else self
        kept = kept.without(*later.values)
        return Baked(
            {**kept.defaults, **later.defaults},
            {**kept.pins, **later.pins},
            later.thinking or kept.thinking,
        )


def bake(text: str, baked: Baked) -> str:
    """Return `text` with exactly these kwargs baked in, in place of any that it had."""
    earlier, plain = unbake(text)
    if baked == earlier:
        return text
    if not baked.values:
        return plain
    banner_line, body = banner.split(plain)
    terse = baked.values.get("terse")
    if terse is not None:
        banner_line = re.sub(r"terse o\w+", "terse on" if terse else "terse off", banner_line)
    comment = f"{{# sharp-gguf kwargs: {_record(baked)} #}}"
    return f"{banner_line}{comment}{_statements(baked)}\n{body}"


def unbake(text: str) -> tuple[Baked, str]:
    """Return what is baked into `text`, and `text` without it."""
    banner_line, rest = banner.split(text)
    found = _LINE.match(rest)
    if found is None:
        return Baked(), text
    try:
        record = json.loads(found[1])
        baked = Baked(dict(record["defaults"]), dict(record["pins"]), _thinking_in(record))
    except (ValueError, KeyError, TypeError, RecursionError):
        return Baked(), text  # someone else's comment that only resembles ours
    if is_deeper(record, MAX_JSON_DEPTH):
        return Baked(), text
    return baked, banner_line + rest[found.end() :]


def _thinking_in(record: Mapping[str, Any]) -> ThinkingPins | None:
    """Read what a stored record says of `--thinking`, if it says anything."""
    if "thinking" not in record:
        return None
    fields = record["thinking"]
    keys = tuple(key for key in record["pins"] if key in fields["keys"])
    return ThinkingPins(str(fields["level"]), keys, dict(fields["unless"]))


def _record(baked: Baked) -> str:
    """Write the kwargs as JSON that holds no `#`, which could end the comment around it."""
    record: dict[str, Any] = {"defaults": _sorted(baked.defaults), "pins": _sorted(baked.pins)}
    if baked.thinking:
        level, keys, unless = baked.thinking
        record["thinking"] = {"level": level, "keys": sorted(keys), "unless": _sorted(unless)}
    return json.dumps(record).replace("#", "\\u0023")


def _statements(baked: Baked) -> str:
    """Write the Jinja that sets the kwargs."""
    defaults = "".join(
        f"{{% set {key} = {key} if {key} is defined else ({literal(value)}) %}}"
        for key, value in _sorted(baked.defaults).items()
    )
    if not (baked.thinking and baked.thinking.unless):
        return defaults + _pinning(baked.pins)
    request_says_off = " or ".join(
        f"({key} is defined and {key} == {literal(value)})"
        for key, value in _sorted(baked.thinking.unless).items()
    )
    thinking_pins = _pinning({key: baked.pins[key] for key in baked.thinking.keys})
    # This comes first, so that it sees the request's kwargs and none of the baked ones.
    thinking = f"{{% if not ({request_says_off}) %}}{thinking_pins}{{% endif %}}"
    return thinking + defaults + _pinning(baked.without_thinking().pins)


def _pinning(values: Mapping[str, Any]) -> str:
    """Write the Jinja that sets these kwargs, whatever a request says."""
    return "".join(f"{{% set {key} = {literal(values[key])} %}}" for key in sorted(values))


def _sorted(values: Mapping[str, Any]) -> dict[str, Any]:
    return dict(sorted(values.items()))
