"""Other spellings of a template's source, for engines that reject Jinja2's own."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple


class _Token(NamedTuple):
    kind: str
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


_Edit = tuple[int, int, str]


def without_generation_tags(text: str) -> str:
    """Each tag becomes an empty comment, which treats the white space around it the same way."""

    def edits(tokens: list[_Token]) -> Iterator[_Edit]:
        for first, name, last in zip(tokens, tokens[1:], tokens[2:], strict=False):
            is_alone = (first.kind, last.kind) == ("block_begin", "block_end")
            if is_alone and name.text in ("generation", "endgeneration"):
                left, right = (
                    ("-" if "-" in edge.text else "") + ("+" if "+" in edge.text else "")
                    for edge in (first, last)
                )
                yield first.start, last.end, f"{{#{left} {right}#}}"

    return _edited(text, edits(_tokens(text)))


def for_llama_cpp(text: str, index: str = "[{}]", unset: str = "sharp_unset") -> str:
    """The same template to Jinja2, without two things at which llama.cpp raises.

    `list.0` is spelt as `index` says. An argument that a call of a macro leaves out is
    given as `unset`, which is undefined.
    """
    if not re.search(r"[\w\])]\.\d|\bmacro\b", text):
        return text
    tokens = _tokens(text)
    dotted = (
        (dot.start, number.end, index.format(number.text))
        for dot, number in pairwise(tokens)
        if (dot.kind, dot.text, number.kind) == ("operator", ".", "integer")
    )
    return _edited(text, [*dotted, *_left_out(tokens, unset)])


def _left_out(tokens: list[_Token], unset: str) -> Iterator[_Edit]:
    opened = [at for at in range(2, len(tokens)) if tokens[at][:2] == ("operator", "(")]
    needed = {
        tokens[at - 1].text: [
            argument[0].text for argument in _arguments(tokens, at) if len(argument) == 1
        ]
        for at in opened
        if tokens[at - 2].text == "macro"
    }
    for at in opened:
        if tokens[at - 2].text in ("macro", ".", "|") or tokens[at - 1].text not in needed:
            continue
        given = _arguments(tokens, at)
        by_name = {item[0].text for item in given if item[1:] and item[1].text == "="}
        rest = needed[tokens[at - 1].text][len(given) - len(by_name) :]
        added = [f"{name}={unset}" for name in rest if name not in by_name]
        if added and not any(item[0].text in ("*", "**") for item in given):
            end = given[-1][-1].end if given else tokens[at].end
            yield end, end, (", " if given else "") + ", ".join(added)


def _arguments(tokens: list[_Token], opening: int) -> list[list[_Token]]:
    found: list[list[_Token]] = [[]]
    depth = 0
    for at in range(opening + 1, len(tokens)):
        sign = tokens[at].text if tokens[at].kind == "operator" else ""
        depth += (sign in ("(", "[", "{")) - (sign in (")", "]", "}"))
        if depth < 0:
            break
        if sign == "," and not depth:
            found.append([])
        else:
            found[-1].append(tokens[at])
    return [finding for finding in found if finding]


def _edited(text: str, edits: Iterable[_Edit]) -> str:
    pieces, position = [], 0
    for start, end, new in sorted(edits):
        pieces += [text[position:start], new]
        position = end
    return "".join(pieces) + text[position:]


def _tokens(text: str) -> list[_Token]:
    """Empty if it cannot be read: whoever runs it reports that, with the line."""
    from jinja2 import Environment, TemplateSyntaxError

    source = text.replace("\r", " ")  # the lexer would rewrite these
    found, offset = [], 0
    try:
        for _, kind, spelt in Environment().lex(source):
            if token := spelt.strip():  # it gives no offsets, and leaves out only spaces
                found.append(_Token(kind, token, source.index(token, offset)))
                offset = found[-1].end
    except TemplateSyntaxError:
        return []
    return found
