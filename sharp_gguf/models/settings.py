"""Changes to a model's settings, as a user spells them."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sharp_gguf.decoding import MAX_TEXT_BYTES
from sharp_gguf.errors import RefusedError
from sharp_gguf.phrases import size

MAX_ARRAY_ITEMS = 4096
"""The longest array that is changed. One with an item for each layer stays far below it."""


class Settings(NamedTuple):
    """The keys to set, the keys to remove and the tokens to give a type. Empty ones are false."""

    values: Mapping[str, Any] = {}
    """The new values, by `KEY` or by `KEY:TYPE`. A string is read as the key's type asks."""
    removed: Sequence[str] = ()
    token_types: Mapping[str, str] = {}

    def __or__(self, other: "Settings") -> "Settings":
        return Settings(
            values={**self.values, **other.values},
            removed=(*self.removed, *other.removed),
            token_types={**self.token_types, **other.token_types},
        )

    def __bool__(self) -> bool:
        return any(self)

    def words(self) -> list[str]:
        """Return the arguments with which `sharp-gguf set` makes these changes."""
        words = [f"{key}={spelt(value)}" for key, value in self.values.items()]
        for key in self.removed:
            words += ["--remove", key]
        for token, token_type in self.token_types.items():
            words += ["--token-type", f"{token}={token_type}"]
        return words


class Field(NamedTuple):
    """One key, as `inspect --metadata` shows it."""

    type: str
    value: Any
    """Its value. An array that is too long to be changed gives only its first items."""
    length: int | None = None
    token: str | None = None
    """The token that an id names."""


def spelt(value: object) -> str:
    """Return a value as it is typed on the command line: text as it is, and all else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, default=str)


def parse_array(key: str, text: str) -> list[bool | int | float | str]:
    """Return the numbers, booleans or strings that `text` lists as JSON, within the limits."""
    if len(text.encode(errors="replace")) > MAX_TEXT_BYTES:
        raise RefusedError(f"the value of `{key}` is over the limit of {size(MAX_TEXT_BYTES)}")
    try:
        items = json.loads(text, parse_constant=int)  # which refuses NaN and Infinity
    except (ValueError, RecursionError):
        items = None
    scalars = (int, float, str)
    if not isinstance(items, list) or not all(isinstance(item, scalars) for item in items):
        raise RefusedError(
            f"`{key}` is an array, and {text[:80]!r} is no JSON list of numbers, booleans or "
            "strings",
            advice='Write it like [1, 2], [true, false] or ["a", "b"], in quotes for the shell.',
        )
    if len(items) > MAX_ARRAY_ITEMS:
        cause = f"`{key}` would have {len(items)} items, over the limit of {MAX_ARRAY_ITEMS}"
        raise RefusedError(cause)
    return items


def nearest(word: str, known: Iterable[str]) -> str:
    """Return advice for a word that may be mistyped, or "" if nothing is like it."""
    from difflib import get_close_matches

    names = list(known)
    with_prefix = [name for name in names if name.endswith(f".{word}")]
    alike = with_prefix or get_close_matches(word, names, n=1, cutoff=0.8)
    return f"Did you mean `{alike[0]}`?" if alike else ""
