"""Finding the simple conditions in a template's source, so that one at a time can be forced."""

from collections.abc import Sequence
from typing import NamedTuple

from sharp_gguf.jinja.tokens import CLOSING_BRACKETS, OPENING_BRACKETS, Token, tokens_of

_BEFORE_A_CONDITION = ("if", "elif", "and", "or", "not")
_SEPARATORS = ("if", "elif", "and", "or", "else", "=", ",", ":")
_COMPARISONS = ("<", ">", "<=", ">=", "==", "!=")


class Span(NamedTuple):
    """The characters of a template from `start` up to `end`."""

    start: int
    end: int


class _Expression(NamedTuple):
    """An expression whose end has not been reached."""

    first_index: int
    preceded_by: str = ""


def conditions(text: str) -> list[Span]:
    """Return where each condition or comparison lies that holds no string and no other one."""
    tokens = tokens_of(text)
    spans: list[Span] = []
    unfinished: list[_Expression] = []  # one for each tag and bracket that is open
    for index, token in enumerate(tokens):
        if token.kind in ("block_begin", "variable_begin") or token.is_operator(*OPENING_BRACKETS):
            unfinished.append(_Expression(index + 1))
        closes = token.kind in ("block_end", "variable_end") or token.is_operator(*CLOSING_BRACKETS)
        if not unfinished or not (closes or _separates(tokens, index)):
            continue
        expression = unfinished.pop()
        parts = tokens[expression.first_index : index]
        if _is_a_simple_condition(parts, expression.preceded_by):
            holds_another = spans and spans[-1].start >= parts[0].start
            if not holds_another:
                spans.append(Span(parts[0].start, parts[-1].end))
        if not closes:
            unfinished.append(_Expression(index + 1, token.text))
    return spans


def _separates(tokens: Sequence[Token], index: int) -> bool:
    """Tell whether the token at `index` ends one expression and starts another."""
    token = tokens[index]
    if token.kind not in ("operator", "name"):
        return False
    if token.text == "not":  # in `is not` and `not in`, it is a part of the comparison
        return tokens[index - 1].text != "is" and tokens[index + 1].text != "in"
    return token.text in _SEPARATORS


def _is_a_simple_condition(parts: Sequence[Token], preceded_by: str) -> bool:
    """Tell whether an expression is tested or compares something, and holds no string."""
    if not parts or any(part.kind == "string" for part in parts):
        return False
    return preceded_by in _BEFORE_A_CONDITION or any(part.text in _COMPARISONS for part in parts)
