"""The project's own Jinja sources: reading them, setting their switches, and compacting them."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path

_SWITCH = re.compile(r"(?s)(\{%-? ?set (\w+) ?= ?).*?((?: -)?%\})")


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


def with_switches(text: str, expressions: Mapping[str, str]) -> str:
    """`text`, readable or compact, with the first `set` of each name given a new expression."""
    left = dict(expressions)
    return _SWITCH.sub(
        lambda tag: tag[1] + left.pop(tag[2]) + tag[3] if tag[2] in left else tag[0], text
    )


def compact(text: str) -> str:
    """`text` without comments and layout.

    Our sources print through expressions alone, so all that lies between their tags is layout.
    """
    from jinja2 import Environment

    kept: list[str] = []
    for _, kind, token in Environment().lex(text):
        if kind.endswith(("_begin", "_end")) and not kind.startswith("comment"):
            kept.append(token.strip().replace("-", ""))
        elif token in ("generation", "endgeneration"):
            kept.append(f" {token} ")  # tools search for these tags in their usual spelling
        elif kind == "string" and kept[-1] == "+" and kept[-2][-1] == token[0] == '"':
            kept[-2:] = [kept[-2][:-1] + token[1:]]  # a string that was written over several lines
        elif kind in ("name", "integer", "string", "operator"):
            # Two words need a space, and so do two braces: some engines would see a tag there.
            apart = re.match(r"\w\w|[{}]{2}", kept[-1][-1:] + token)
            kept.append(" " + token if apart else token)
    return "".join(kept)
