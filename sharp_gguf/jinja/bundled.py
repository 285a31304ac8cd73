"""The project's own Jinja sources: reading them, and compacting them."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

TERSE_PROMPT = (
    "Put the answer first and add only what makes it correct and usable.\n"
    "Leave out greetings, restatements of the question, filler, polite hedging and anything you "
    "have already said.\n"
    "Brevity never costs a needed step, warning, caveat or detail. When unsure, say so and why.\n"
    "Write plain prose unless a list or code is clearer.\n"
    "When a request can be read in several ways, ask one precise question instead of guessing."
)
"""The overlay's wording. `sharp.jinja` holds its own copy, so that it can be read alone."""


_CODE_TOKENS = ("name", "integer", "float", "string", "operator")
_COMMENT_STRING_OR_ATTRIBUTE = r'(?s)\{#.*?#\}|"(?:[^"\\]|\\.)*+"|\.\w+'


@cache
def source(name: str) -> str:
    """Read a file in `templates/`, which a wheel holds in the package and a checkout beside it."""
    package = Path(__file__).parents[1]
    path = package / "templates" / name
    if not path.exists():
        path = package.parent / "templates" / name
    return path.read_text("utf-8")


def compact(text: str, hidden: Sequence[str] = (), renamed: Mapping[str, str] = {}) -> str:
    """Strip a source of its comments and layout, and give its variables the names in `renamed`.

    Each text in `hidden` is cut apart, so that a runtime that searches the source misses it.
    Our sources print through expressions alone, so all that lies between their tags is layout.
    """
    from jinja2 import Environment

    pieces: list[str] = []
    for _, kind, token in Environment().lex(text):
        if kind.endswith(("_begin", "_end")) and not kind.startswith("comment"):
            pieces.append(token.strip().replace("-", ""))
        elif token in ("generation", "endgeneration"):
            pieces.append(f" {token} ")  # tools search for these tags in their usual spelling
        elif kind not in _CODE_TOKENS:
            continue
        elif kind == "string" and _holds_any(token, hidden):
            pieces.append(_cut_apart(token, hidden))
        elif pieces[-1] == "." and _holds_any(token, hidden):
            pieces[-1] = _attribute_as_a_key(token, hidden)
        elif kind == "string" and pieces[-1] == "+" and pieces[-2][-1] == token[0] == '"':
            # This is a string that was written over several lines.
            pieces[-2:] = [pieces[-2][:-1] + token[1:]]
        else:
            pieces.append(_spaced_from(pieces[-1], renamed.get(token, token)))
    return "".join(pieces)


def laid_out(text: str, hidden: Sequence[str]) -> str:
    """Return a source with its comments and layout, and with each text in `hidden` cut apart."""

    def hiding(found: re.Match[str]) -> str:
        piece = found[0]
        if not _holds_any(piece, hidden):
            return piece
        if piece.startswith("{#"):
            for word in hidden:
                piece = piece.replace(word, f"{word[:2]}\N{SOFT HYPHEN}{word[2:]}")
            return piece
        if piece.startswith("."):
            return _attribute_as_a_key(piece[1:], hidden)
        return _cut_apart(piece, hidden)

    text = re.sub(_COMMENT_STRING_OR_ATTRIBUTE, hiding, text)
    without_blank_lines = re.sub(r"\n\s*\n", "\n", text)
    return without_blank_lines.rstrip() + "\n"


def _holds_any(text: str, words: Sequence[str]) -> bool:
    return any(word in text for word in words)


def _spaced_from(before: str, token: str) -> str:
    """Put a space between two words, and between two braces, where some engines see a tag."""
    if re.match(r"\w\w|[{}]{2}", before[-1:] + token):
        return " " + token
    return token


def _attribute_as_a_key(name: str, hidden: Sequence[str]) -> str:
    """Spell `.name` as `["name"]`, since only a string can be cut apart."""
    return "[" + _cut_apart(f'"{name}"', hidden) + "]"


def _cut_apart(string: str, hidden: Sequence[str]) -> str:
    """Turn the literal `"tools"` into `("to"~"ols")`, for each hidden word in it."""
    for word in hidden:
        string = string.replace(word, f'{word[:2]}"~"{word[2:]}')
    return f"({string})"
