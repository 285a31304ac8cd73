"""Changes to a model's settings, as a user spells them."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple


class Settings(NamedTuple):
    values: Mapping[str, Any] = {}
    """By `KEY`, or by `KEY:TYPE`. A string is read as the key's type asks."""
    removed: Sequence[str] = ()
    token_types: Mapping[str, str] = {}

    def __or__(self, other: "Settings") -> "Settings":
        values, types = {**self.values, **other.values}, {**self.token_types, **other.token_types}
        return Settings(values, (*self.removed, *other.removed), types)

    def __bool__(self) -> bool:
        return any(self)

    def words(self) -> list[str]:
        """As on the command line."""
        words = [f"{key}={spelt(value)}" for key, value in self.values.items()]
        for key in self.removed:
            words += ["--remove", key]
        for token, kind in self.token_types.items():
            words += ["--token-type", f"{token}={kind}"]
        return words


class Field(NamedTuple):
    """One key, as `inspect --metadata` shows it."""

    type: str
    value: Any
    """Of an array, its first items."""
    length: int | None = None
    token: str | None = None
    """The token that an id names."""


def spelt(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)


def nearest(word: str, known: Iterable[str]) -> str:
    """Advice for a word that may be mistyped. Empty if nothing is like it."""
    from difflib import get_close_matches

    known = list(known)
    found = [name for name in known if name.endswith(f".{word}")] or get_close_matches(
        word, known, 1, 0.8
    )
    return f"Did you mean `{found[0]}`?" if found else ""
