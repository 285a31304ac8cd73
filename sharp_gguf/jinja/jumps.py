"""Respelling `continue` and `break` for llama.cpp, which drops what the `if` around one printed.

The jump is noted in a variable, the rest of the `if` is skipped, and the jump comes after it:

    before: {% if a %}x{% continue %}y{% endif %}
    after:  {% set sharp_jump = '' %}
            {% if a %}x{% set sharp_jump = 'continue' %}{% if not sharp_jump %}y{% endif %}
            {% endif %}
            {% if sharp_jump == 'continue' %}{% continue %}{% endif %}

All new text goes inside a tag that is there already, and so has the form `... %}{% ...`. That way
each line keeps its number, and the tag's own `-` signs strip the same white space as before.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, takewhile

from sharp_gguf.jinja.tokens import Replacement, Token

JUMP = "sharp_jump"
"""The variable that holds the name of the jump that is yet to be made."""

_NEXT_TAG = " %}{% "
_SKIP_THE_REST = f"{_NEXT_TAG}if not {JUMP}"


@dataclass
class _Block:
    """An `if` or a `for` whose end has not been reached."""

    tag: Token
    jumps: set[str] = field(default_factory=set)
    """The kinds of jump that leave it."""
    open_skips: int = 0
    """How many `if not sharp_jump` of ours must be closed where its present branch ends."""
    has_printed: bool = False
    loses_text: bool = False
    """Whether it has printed anything before one of its jumps."""
    replacements: list[Replacement] = field(default_factory=list)
    """The changes to it and to the `if`s inside it. They are made only if it loses text."""


def delayed_jumps(tokens: Sequence[Token]) -> Iterator[Replacement]:
    """Yield the replacements that move each jump that would lose text behind its outermost `if`."""
    blocks: list[_Block] = []
    for before, token in pairwise(tokens):
        if token.kind in ("data", "variable_begin"):
            for block in blocks:
                block.has_printed = True
        if before.kind != "block_begin":
            continue
        if token.text in ("if", "for"):
            blocks.append(_Block(token))
            continue
        # These are the `if`s that a jump would leave, from the innermost to the outermost.
        open_ifs = list(takewhile(lambda block: block.tag.text == "if", reversed(blocks)))
        if open_ifs:
            yield from _at_tag(token, open_ifs)
        if token.text in ("endif", "endfor") and blocks:
            blocks.pop()


def _at_tag(tag: Token, open_ifs: Sequence[_Block]) -> Iterator[Replacement]:
    """Note what a tag inside an `if` needs. The replacements come when the outermost one ends."""
    innermost, outermost = open_ifs[0], open_ifs[-1]
    if tag.text in ("continue", "break"):
        noting = f"set {JUMP} = '{tag.text}'{_SKIP_THE_REST}"
        outermost.replacements.append(Replacement(tag.start, tag.end, noting))
        outermost.loses_text |= outermost.has_printed
        innermost.open_skips += 1
        for block in open_ifs:
            block.jumps.add(tag.text)
    elif tag.text in ("elif", "else", "endif"):
        closing = f"endif{_NEXT_TAG}" * innermost.open_skips
        outermost.replacements.append(Replacement(tag.start, tag.start, closing))
        innermost.open_skips = 0

    if tag.text not in ("endif", "endfor") or not innermost.jumps:
        return
    if innermost is not outermost:  # the rest of the `if` around it must be skipped too
        outermost.replacements.append(Replacement(tag.end, tag.end, _SKIP_THE_REST))
        open_ifs[1].open_skips += 1
    elif outermost.loses_text:
        yield from _jumping_afterwards(outermost, tag)


def _jumping_afterwards(block: _Block, end_tag: Token) -> Iterator[Replacement]:
    """Clear the variable before an outermost `if`, and make the noted jump after it."""
    yield Replacement(block.tag.start, block.tag.start, f"set {JUMP} = ''{_NEXT_TAG}")
    yield from block.replacements
    for jump in sorted(block.jumps):
        tags = ["", f"if {JUMP} == '{jump}'", jump, "endif"]
        yield Replacement(end_tag.end, end_tag.end, _NEXT_TAG.join(tags))
