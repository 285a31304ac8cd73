"""Other spellings of a template's source, for engines that reject Jinja2's own."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise, takewhile
from typing import NamedTuple

from sharp_gguf.jinja.constructs import KEYWORDS


class _Token(NamedTuple):
    kind: str
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


_UNSET, _JUMP = "sharp_unset", "sharp_jump"
"""The first is never defined."""
_GUARD = f"%}}{{% if not {_JUMP}"
_COMPARED_WITH = {"defined": _UNSET, "undefined": _UNSET, "none": "none"}
_JOINTS, _COMPARING = ("if", "elif", "and", "or"), ("<", ">", "<=", ">=", "==", "!=")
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


@lru_cache(maxsize=16)
def for_llama_cpp(text: str) -> str:
    """Respell what llama.cpp rejects or misreads. Jinja2 renders the same, from the same lines."""
    if not re.search(
        r"[\w\])]\.\d|[a-z] +-\d|\b(macro|continue|break|selectattr|rejectattr|min|max)\b", text
    ):
        return text
    tokens = _tokens(text)
    edits = [*_dotted(tokens, "[{}]"), *_left_out(tokens, _UNSET, with_defaults=True)]
    edits += [*_attribute_tests(tokens), *_jumps(tokens), *_signs(tokens), *_extremes(tokens)]
    return _edited(text, edits)


def with_hooks(text: str, index: str, unset: str) -> str:
    """`list.0` is spelt as `index` says, and a macro's missing argument is given as `unset`."""
    tokens = _tokens(text) if re.search(r"[\w\])]\.\d|\bmacro\b", text) else []
    return _edited(text, [*_dotted(tokens, index), *_left_out(tokens, unset, with_defaults=False)])


def _dotted(tokens: list[_Token], index: str) -> Iterator[_Edit]:
    """`index` is filled in with the number, and with whether it follows another."""
    for before, dot, number in zip(tokens, tokens[1:], tokens[2:], strict=False):
        if (dot.kind, dot.text, number.kind) == ("operator", ".", "integer"):
            yield dot.start, number.end, index.format(number.text, before.kind == "integer")


def _signs(tokens: list[_Token]) -> Iterator[_Edit]:
    """In `else -1`, llama.cpp takes the sign for a subtraction."""
    for word, sign, number in zip(tokens, tokens[1:], tokens[2:], strict=False):
        if (word.kind, sign.text, number.kind) == (
            "name",
            "-",
            "integer",
        ) and word.text in KEYWORDS:
            yield sign.start, number.end, f"(-{number.text})"


def _extremes(tokens: list[_Token]) -> Iterator[_Edit]:
    """Spell `| min` and `| max` with `sort`, which is stable: the first of equals still wins."""
    spellings = {"min": "sort | first", "max": "sort(reverse=true) | first"}
    for at, (bar, name) in enumerate(pairwise(tokens[:-1]), 1):
        if (bar.kind, bar.text) != ("operator", "|") or name.text not in spellings:
            continue
        if tokens[at + 1].text != "(":
            yield name.start, name.end, spellings[name.text]
        elif [token.text for token in tokens[at + 2 : at + 3]] == [")"]:
            yield name.start, tokens[at + 2].end, spellings[name.text]


def _left_out(tokens: list[_Token], unset: str, with_defaults: bool) -> Iterator[_Edit]:
    """A call must give each parameter that has no default, and each before one that it names."""
    opened = [at for at in range(2, len(tokens)) if tokens[at][:2] == ("operator", "(")]
    macros = {
        tokens[at - 1].text: {name.text: rest[1:] for name, *rest in _arguments(tokens, at)}
        for at in opened
        if tokens[at - 2].text == "macro"
    }
    for at in opened:
        if tokens[at - 2].text in ("macro", ".", "|") or tokens[at - 1].text not in macros:
            continue
        given, defaults = _arguments(tokens, at), macros[tokens[at - 1].text]
        by_name = {first.text for first, *rest in given if rest and rest[0].text == "="}
        rest = list(defaults)[len(given) - len(by_name) :]
        skipped = rest[: max((rest.index(name) for name in by_name & {*rest}), default=0)]
        added = [
            f"{name}={' '.join(token.text for token in defaults[name]) or unset}"
            for name in rest
            if name not in by_name
            and (not defaults[name] or (with_defaults and name in skipped))
            and not any(token.text in defaults for token in defaults[name])
        ]
        if added and not any(argument[0].text in ("*", "**") for argument in given):
            end = given[-1][-1].end if given else tokens[at].end
            yield end, end, (", " if given else "") + ", ".join(added)


def _attribute_tests(tokens: list[_Token]) -> Iterator[_Edit]:
    """`selectattr` with a test that takes no value becomes a comparison."""
    for at, name in enumerate(tokens[:-1]):
        if name.kind == "name" and name.text in ("selectattr", "rejectattr"):
            match _arguments(tokens, at + 1):
                case [_, [test]] if test.kind == "string" and test.text[1:-1] in _COMPARED_WITH:
                    if test.text[1:-1] == "defined":
                        other = "rejectattr" if name.text == "selectattr" else "selectattr"
                        yield name.start, name.end, other
                    yield test.start, test.end, f"'in', [{_COMPARED_WITH[test.text[1:-1]]}]"


@dataclass
class _Block:
    """An `if` or a `for` that is open."""

    tag: _Token
    edits: list[_Edit] = field(default_factory=list)
    jumps: set[str] = field(default_factory=set)
    guards: int = 0
    has_printed: bool = False
    loses_text: bool = False


def _jumps(tokens: list[_Token]) -> Iterator[_Edit]:
    """llama.cpp drops what an `if` has printed when a `continue` or a `break` leaves it.

    So the jump is noted in a variable, the rest of the `if` is skipped, and the jump follows it.
    """
    blocks: list[_Block] = []
    for before, tag in pairwise(tokens):
        open_ifs = list(takewhile(lambda block: block.tag.text == "if", reversed(blocks)))
        if tag.kind in ("data", "variable_begin"):
            for block in blocks:
                block.has_printed = True
        if before.kind != "block_begin":
            continue
        if tag.text in ("if", "for"):
            blocks.append(_Block(tag))
        elif tag.text in ("continue", "break") and open_ifs:
            open_ifs[-1].loses_text |= open_ifs[-1].has_printed
            open_ifs[-1].edits.append((tag.start, tag.end, f"set {_JUMP} = '{tag.text}' {_GUARD}"))
            open_ifs[0].guards += 1
            for block in open_ifs:
                block.jumps.add(tag.text)
        elif tag.text in ("elif", "else", "endif") and open_ifs:
            open_ifs[-1].edits.append((tag.start, tag.start, "endif %}{% " * open_ifs[0].guards))
            open_ifs[0].guards = 0
        if tag.text in ("endif", "endfor") and blocks and (closed := blocks.pop()).jumps:
            if open_ifs[1:]:
                open_ifs[-1].edits.append((tag.end, tag.end, f" {_GUARD}"))
                open_ifs[1].guards += 1
            elif closed.loses_text:
                yield closed.tag.start, closed.tag.start, f"set {_JUMP} = '' %}}{{% "
                yield from closed.edits
                for jump in sorted(closed.jumps):
                    yield (
                        tag.end,
                        tag.end,
                        f" %}}{{% if {_JUMP} == '{jump}' %}}{{% {jump} %}}{{% endif",
                    )


def conditions(text: str) -> list[tuple[int, int]]:
    """Where each comparison and each plain condition lies that holds no string and no other."""
    tokens, found = _tokens(text), list[tuple[int, int]]()
    starts: list[tuple[int, str]] = []  # for each open bracket: its latest boundary
    for at, token in enumerate(tokens):
        sign = token.text if token.kind in ("operator", "name") else ""
        if token.kind in ("block_begin", "variable_begin") or sign in ("(", "[", "{"):
            starts.append((at + 1, ""))
        closes = token.kind in ("block_end", "variable_end") or sign in (")", "]", "}")
        negates = sign == "not" and tokens[at - 1].text != "is" and tokens[at + 1].text != "in"
        if starts and (closes or negates or sign in (*_JOINTS, "else", "=", ",", ":")):
            start, before = starts.pop()
            own = tokens[start:at]
            is_a_test = before in (*_JOINTS, "not") or any(part.text in _COMPARING for part in own)
            is_plain = own and not any(part.kind == "string" for part in own)
            if is_a_test and is_plain and not (found and found[-1][0] >= own[0].start):
                found.append((own[0].start, own[-1].end))
            starts += [] if closes else [(at + 1, sign)]
    return found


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
    return [argument for argument in found if argument]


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
