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


@cache
def source(name: str) -> str:
    """The wheel holds `templates/` inside the package, and a checkout beside it."""
    package = Path(__file__).parents[1]
    packaged = package / "templates" / name
    return (packaged if packaged.exists() else package.parent / "templates" / name).read_text(
        "utf-8"
    )


def compact(text: str, hidden: Sequence[str] = (), renamed: Mapping[str, str] = {}) -> str:
    """`text` without comments and layout, with other names, and each text in `hidden` cut apart.

    Our sources print through expressions alone, so all that lies between their tags is layout.
    """
    from jinja2 import Environment

    kept: list[str] = []
    for _, kind, token in Environment().lex(text):
        if kind.endswith(("_begin", "_end")) and not kind.startswith("comment"):
            kept.append(token.strip().replace("-", ""))
        elif token in ("generation", "endgeneration"):
            kept.append(f" {token} ")  # tools search for these tags in their usual spelling
        elif kind not in ("name", "integer", "float", "string", "operator"):
            continue
        elif kind == "string" and any(word in token for word in hidden):
            kept.append(_cut_apart(token, hidden))
        elif kept[-1] == "." and any(word in token for word in hidden):
            kept[-1] = f"""[{_cut_apart(f'"{token}"', hidden)}]"""
        elif kind == "string" and kept[-1] == "+" and kept[-2][-1] == token[0] == '"':
            kept[-2:] = [kept[-2][:-1] + token[1:]]  # a string that was written over several lines
        else:
            token = renamed.get(token, token)
            # Two words need a space, and so do two braces: some engines would see a tag there.
            apart = re.match(r"\w\w|[{}]{2}", kept[-1][-1:] + token)
            kept.append(" " + token if apart else token)
    return "".join(kept)


def laid_out(text: str, hidden: Sequence[str]) -> str:
    """`text` with its comments and layout, and each text in `hidden` cut apart."""

    def shown(piece: re.Match[str]) -> str:
        token = piece[0]
        if not any(word in token for word in hidden):
            return token
        if token.startswith("{#"):
            for word in hidden:
                token = token.replace(word, f"{word[:2]}\N{SOFT HYPHEN}{word[2:]}")
            return token
        is_an_attribute = token.startswith(".")
        string = _cut_apart(f'"{token[1:]}"' if is_an_attribute else token, hidden)
        return f"[{string}]" if is_an_attribute else string

    text = re.sub(r'(?s)\{#.*?#\}|"(?:[^"\\]|\\.)*+"|\.\w+', shown, text)
    return re.sub(r"\n\s*\n", "\n", text).rstrip() + "\n"


def _cut_apart(string: str, hidden: Sequence[str]) -> str:
    for word in hidden:
        string = string.replace(word, f'{word[:2]}"~"{word[2:]}')
    return f"({string})"
