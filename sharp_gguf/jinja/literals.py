"""JSON values as Jinja expressions that every engine reads alike."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

# The only escapes that all engines know. Every other character is written as itself.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"})
_UNESCAPED = {"n": "\n", "r": "\r"}
_FIRST_SEPARATOR = 0xA6
STRING_LITERAL = r'"(?:[^"\\]|\\.)*+"'
"""This pattern matches a string in double quotes, as `literal` writes it."""


def literal(value: Any, hidden: Sequence[str] = ()) -> str:
    """Write `value` as a one-line expression, in which no text of `hidden` can be found.

    A runtime changes its behaviour if it finds certain words in a template, so those are hidden.
    """
    match value:
        case None | bool():
            return str(value).lower()
        case int():
            return str(value)
        case float():  # llama.cpp reads no exponents
            from decimal import Decimal

            digits = format(Decimal(repr(value)), "f")
            if "." not in digits:
                digits += ".0"
            return digits
        case str():
            return _string(value, hidden)
        case dict():
            pairs = (
                f"{literal(key, hidden)}: {literal(item, hidden)}" for key, item in value.items()
            )
            return "{ " + ", ".join(pairs) + " }"
        case _:
            return "[" + ", ".join(literal(item, hidden) for item in value) + "]"


def _string(text: str, hidden: Sequence[str]) -> str:
    """Write a string, with a separator in each hidden word that the expression takes out again."""
    # @huggingface/jinja rewrites what looks like a tag even inside a string, so cut those apart.
    cuts = [r"(?<=\{)(?=[%#-])"]
    for word in hidden:
        if word in text:
            cuts.append(f"(?<={re.escape(word[0])})(?={re.escape(word[1:])})")
    pieces = re.split("|".join(cuts), text)
    if len(pieces) == 1:
        return f'"{text.translate(_ESCAPES)}"'
    # Joining the pieces with `+` would be too deep for the engines' parsers, in a long text.
    separator = _character_not_in(text + "".join(hidden))
    escaped = separator.join(pieces).translate(_ESCAPES)
    return f'("{escaped}"|replace("{separator}",""))'


def _character_not_in(text: str) -> str:
    used = set(text)
    candidates = map(chr, itertools.count(_FIRST_SEPARATOR))
    return next(char for char in candidates if char not in used and char.isprintable())


def text_after(opening: str, source: str) -> str | None:
    """Read back the string that `literal` wrote after the first match of the pattern `opening`."""
    # Stored overlays may also hold it as several strings that are joined with `+`.
    strings = rf"(?P<strings>{STRING_LITERAL}(?:\s*\+\s*{STRING_LITERAL})*)"
    removal = r'(?:\|replace\("(?P<separator>.)")?'
    found = re.search(rf"(?s){opening}\(?{strings}{removal}", source)
    if not found:
        return None
    escaped = "".join(string[1:-1] for string in re.findall(STRING_LITERAL, found["strings"]))
    text = re.sub(r"\\(.)", lambda escape: _UNESCAPED.get(escape[1], escape[1]), escaped)
    return text.replace(found["separator"] or "", "")
