"""JSON values as Jinja expressions that every engine reads alike."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

# The only escapes that all engines know. Every other character is written as itself.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"})
_STRING = r'"(?:[^"\\]|\\.)*+"'


def literal(value: Any, hidden: Sequence[str] = ()) -> str:
    """A one-line expression for `value`. None of the texts in `hidden` appears in it whole."""
    match value:
        case None | bool():
            return str(value).lower()
        case int():
            return str(value)
        case float():  # llama.cpp reads no exponents
            from decimal import Decimal

            digits = format(Decimal(repr(value)), "f")
            return digits if "." in digits else digits + ".0"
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
    # @huggingface/jinja rewrites what looks like a tag even inside a string, so cut those apart.
    cuts = [r"(?<=\{)(?=[%#-])"]
    cuts += [
        f"(?<={re.escape(word[0])})(?={re.escape(word[1:])})" for word in hidden if word in text
    ]
    pieces = re.split("|".join(cuts), text)
    if len(pieces) == 1:
        return f'"{text.translate(_ESCAPES)}"'
    # Joining the pieces with `+` would be too deep for the engines' parsers, in a long text.
    used = {*text, *"".join(hidden)}
    wedge = next(
        char for char in map(chr, itertools.count(0xA6)) if char not in used and char.isprintable()
    )
    return f'("{wedge.join(pieces).translate(_ESCAPES)}"|replace("{wedge}",""))'


def text_after(opening: str, source: str) -> str | None:
    """The text that `literal` wrote behind the first match of the pattern `opening`."""
    found = re.search(
        rf'(?s){opening}\(?({_STRING}(?:\s*\+\s*{_STRING})*)(?:\|replace\("(.)")?', source
    )
    if not found:
        return None
    spelt = "".join(piece[1:-1] for piece in re.findall(_STRING, found[1]))
    text = re.sub(r"\\(.)", lambda escape: {"n": "\n", "r": "\r"}.get(escape[1], escape[1]), spelt)
    return text.replace(found[2] or "", "")
