"""JSON values as Jinja expressions that every engine reads alike."""

import re
from typing import Any

# The only escapes that all engines know. Every other character is written as itself.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"})


def literal(value: Any) -> str:
    """A one-line expression for `value`."""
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
            return _string(value)
        case dict():
            pairs = (f"{literal(key)}: {literal(item)}" for key, item in value.items())
            return "{ " + ", ".join(pairs) + " }"
        case _:
            return "[" + ", ".join(map(literal, value)) + "]"


def _string(text: str) -> str:
    # @huggingface/jinja rewrites what looks like a tag even inside a string, so cut those apart.
    pieces = re.split(r"(?<=\{)(?=[%#-])", text)
    quoted = [f'"{piece.translate(_ESCAPES)}"' for piece in pieces]
    # A list, since a long chain of `+` is too deep for the engines' parsers.
    return quoted[0] if len(quoted) == 1 else f"([{', '.join(quoted)}] | join)"
