"""A template's source as tokens that know their offsets, so that small parts can be replaced."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

OPENING_BRACKETS = ("(", "[", "{")
CLOSING_BRACKETS = (")", "]", "}")


class Token(NamedTuple):
    """A piece of the source, without the white space around it. `kind` is Jinja2's name for it."""

    kind: str
    text: str
    start: int

    @property
    def end(self) -> int:
        """The offset of the first character after the token."""
        return self.start + len(self.text)

    def is_operator(self, *signs: str) -> bool:
        """Tell whether it is one of these signs, in code and not in a template's plain text."""
        return self.kind == "operator" and self.text in signs


class Replacement(NamedTuple):
    """New text for the characters from `start` up to `end`. If those are equal, it is inserted."""

    start: int
    end: int
    text: str


@lru_cache(maxsize=4)
def tokens_of(text: str) -> Sequence[Token]:
    """Split a template into tokens. A broken one has none: whoever compiles it reports why."""
    from jinja2 import Environment, TemplateSyntaxError

    source = text.replace("\r", " ")  # the lexer would rewrite these, and so move the offsets
    tokens = []
    offset = 0
    try:
        for _, kind, with_spaces in Environment().lex(source):
            token_text = with_spaces.strip()
            if token_text:
                # The lexer gives no offsets, but it leaves out nothing except white space.
                start = source.index(token_text, offset)
                tokens.append(Token(kind, token_text, start))
                offset = start + len(token_text)
    except TemplateSyntaxError:
        return []
    return tokens


def triples(tokens: Sequence[Token]) -> Iterator[tuple[Token, Token, Token]]:
    """Return each run of three neighbouring tokens."""
    return zip(tokens, tokens[1:], tokens[2:], strict=False)


def arguments_after(tokens: Sequence[Token], bracket_index: int) -> list[list[Token]]:
    """Return the tokens of each argument in the list that opens at `bracket_index`."""
    arguments: list[list[Token]] = [[]]
    depth = 0
    for token in tokens[bracket_index + 1 :]:
        if token.is_operator(*OPENING_BRACKETS):
            depth += 1
        elif token.is_operator(*CLOSING_BRACKETS):
            depth -= 1
        if depth < 0:
            break
        if depth == 0 and token.is_operator(","):
            arguments.append([])
        else:
            arguments[-1].append(token)
    return [argument for argument in arguments if argument]


def replaced(text: str, replacements: Iterable[Replacement]) -> str:
    """Apply replacements, which may come in any order but must not overlap."""
    pieces = []
    position = 0
    for replacement in sorted(replacements):
        pieces += [text[position : replacement.start], replacement.text]
        position = replacement.end
    return "".join(pieces) + text[position:]
