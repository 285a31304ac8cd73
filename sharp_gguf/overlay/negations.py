"""Spelling `not` so that every engine reads it alike.

Up to version 0.5.10, `@huggingface/jinja` takes `not []` and `not {}` for false. Its `or` knows
that they are empty, so `not (x or false)` means the same everywhere.
"""

import re
from collections.abc import Sequence

_TOKEN = re.compile(r"""(?s)\{#.*?#\}|"(?:[^"\\]|\\.)*+"|-?%\}|-\}\}|[=!]=|\w+|\s+|.""")
_ENDS_AN_OPERAND = {"and", "or", "if", "else", ",", ":", "%}", "-%}", "-}}"}
_GIVES_A_BOOLEAN = {"is", "in", "==", "!=", "<", ">"}
_OPENING = set("([{")
_CLOSING = set(")]}")


def with_safe_negations(source: str) -> str:
    """Return one of our Jinja sources with `not (x or false)` wherever it has `not x`."""
    tokens: list[str] = _TOKEN.findall(source)
    # The words are the tokens other than white space. `positions` leads from each to its token.
    positions = [position for position, token in enumerate(tokens) if not token.isspace()]
    words = [tokens[position] for position in positions]
    for index, word in enumerate(words):
        if word != "not" or words[index - 1] == "is" or words[index + 1] == "in":
            continue
        first = index + 1
        last = _end_of_operand(words, first)
        if last is not None:
            tokens[positions[first]] = "(" + tokens[positions[first]]
            tokens[positions[last]] += " or false)"
    return "".join(tokens)


def _end_of_operand(words: Sequence[str], first: int) -> int | None:
    """Return the index of an operand's last word, or None if it can only be true or false."""
    depth = 0
    for index in range(first, len(words)):
        word = words[index]
        if depth == 0 and word in _GIVES_A_BOOLEAN:
            return None
        if depth == 0 and (word in _ENDS_AN_OPERAND or word in _CLOSING):
            return index - 1
        if word in _OPENING:
            depth += 1
        elif word in _CLOSING:
            depth -= 1
    raise ValueError("a `not` has no end")
