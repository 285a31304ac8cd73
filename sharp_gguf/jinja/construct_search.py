"""Finding the constructs that a template uses, in its syntax tree and in its tokens.

This runs in the child process. `constructs.py` says which engines reject which of them.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from jinja2 import Environment, nodes

from sharp_gguf.jinja.constructs import KEYWORDS, Construct, NamedConstruct, Syntax

_COMMON_ESCAPES = frozenset("nrtbfv\\'\"")
_PLAIN_NODES = frozenset({nodes.Name, nodes.Const, nodes.Getattr, nodes.Getitem, nodes.Add})
"""Most nodes are of these types, which every engine takes, so they are passed over at once."""


class _Token(NamedTuple):
    """A token as Jinja2's lexer gives it."""

    line: int
    kind: str
    text: str

    def is_word(self, *words: str) -> bool:
        return self.kind == "name" and self.text in words


def first_lines(
    environment: Environment, text: str, all_nodes: Iterable[nodes.Node]
) -> dict[Construct, int]:
    """Return each construct of a template with the line of its first use, from the top down."""
    uses = [(construct, node.lineno) for node in all_nodes for construct in constructs_at(node)]
    tokens = [
        _Token(line, kind, token_text)
        for line, kind, token_text in environment.lex(text)
        if kind != "whitespace"
    ]
    for before, token in pairwise([_Token(0, "", ""), *tokens]):
        for construct in (*_in_pair(before, token), *_in_token(token)):
            uses.append((construct, token.line))
    uses += [(Syntax.BARE_TUPLE, token.line) for token in _bare_commas(tokens)]
    uses += [(Syntax.BARE_TEST_ARGUMENT, token.line) for token in _bare_test_arguments(tokens)]

    lines: dict[Construct, int] = {}
    for construct, line in sorted(uses, key=lambda use: use[1]):
        lines.setdefault(construct, line)
    return lines


def constructs_at(node: nodes.Node) -> Iterable[Construct]:
    """Return the constructs that a node uses itself, without those of its children."""
    if type(node) in _PLAIN_NODES:
        return ()
    if isinstance(node, nodes.Call | nodes.Filter):
        return [*_in_arguments(node), *_called(node)]
    if isinstance(node, nodes.Expr):
        return _in_expression(node)
    return _in_statement(node)


def _called(node: nodes.Call | nodes.Filter) -> Iterator[Construct]:
    """Yield the filter, method or function that is called, if it has a name."""
    match node:
        case nodes.Filter(name=name):
            yield NamedConstruct("filter", name)
        case nodes.Call(node=nodes.Getattr(attr=name)):
            yield NamedConstruct("method", name)
        case nodes.Call(node=nodes.Name(name=name)):
            yield NamedConstruct("function", name)


def _in_arguments(node: nodes.Call | nodes.Filter) -> Iterator[Construct]:
    """Yield the constructs that lie in how a call or a filter gets its arguments."""
    if node.dyn_args:
        yield Syntax.STAR_IN_CALL
    if node.dyn_kwargs:
        yield Syntax.TWO_STARS_IN_CALL
    for keyword in node.kwargs:
        match keyword:
            case nodes.Keyword(key="sort_keys", value=nodes.Const(value=True | 1)):
                yield Syntax.SORTED_JSON
    name = node.name if isinstance(node, nodes.Filter) else getattr(node.node, "attr", None)
    match name, node.args:
        case "replace", [_, _, _]:
            yield Syntax.COUNTED_REPLACE
        case "startswith" | "endswith", [nodes.Tuple()]:
            yield Syntax.SEVERAL_AFFIXES


def _in_expression(node: nodes.Expr) -> Iterator[Construct]:
    match node:
        case nodes.Test(name=name, args=args):
            yield NamedConstruct("test", name)
            if args:
                yield Syntax.TEST_WITH_ARGUMENT
        case nodes.Compare(ops=[_, _, *_]):
            yield Syntax.CHAINED_COMPARISON
        case nodes.Dict(items=pairs) if any(_is_no_string(pair.key) for pair in pairs):
            yield Syntax.ODD_KEY
        case nodes.Mod(left=nodes.Const(value=str())):
            yield Syntax.PERCENT_FORMAT
        case nodes.Pow(operator=name) | nodes.FloorDiv(operator=name):
            yield NamedConstruct("operator", name)
        case nodes.Neg(node=value) | nodes.Pos(node=value) if not isinstance(value, nodes.Const):
            yield Syntax.SIGNED_VARIABLE
        case nodes.Tuple(items=[] | [_]):
            yield Syntax.SHORT_TUPLE


def _is_no_string(node: nodes.Node) -> bool:
    """Tell whether a node is a constant of another type. A variable may well hold a string."""
    return isinstance(node, nodes.Const) and not isinstance(node.value, str)


def _in_statement(node: nodes.Node) -> Iterator[Construct]:
    match node:
        case nodes.FilterBlock(filter=nodes.Filter(node=nodes.Filter())):
            yield Syntax.CHAINED_BLOCK_FILTERS
        case nodes.AssignBlock(filter=nodes.Filter()):
            yield Syntax.FILTERED_SET_BLOCK
        case nodes.For(recursive=True):
            yield Syntax.RECURSIVE_LOOP


def _in_pair(before: _Token, token: _Token) -> Iterator[Construct]:
    """Yield the construct that a token makes only together with the one before it."""
    if before.kind == "block_begin":
        yield NamedConstruct("tag", token.text)
    elif token.kind in ("integer", "float") and before.kind == "operator" and before.text == ".":
        yield Syntax.DOTTED_INDEX
    elif token.kind == "operator" and token.text == "-" and before.is_word(*KEYWORDS):
        yield Syntax.SIGN_AFTER_KEYWORD


def _in_token(token: _Token) -> Iterator[Construct]:
    """Yield the constructs that lie in a token's spelling, which the syntax tree does not keep."""
    _, kind, text = token
    if kind == "raw_begin":
        yield NamedConstruct("tag", "raw")
    elif kind in ("block_begin", "block_end") and "+" in text:
        yield Syntax.PLUS_ON_TAG
    elif kind == "string":
        for escaped in sorted(set(re.findall(r"(?s)\\(.)", text)) - _COMMON_ESCAPES):
            yield Syntax.NUMERIC_ESCAPE if escaped in "ux" else Syntax.UNUSUAL_ESCAPE
    elif kind in ("integer", "float") and not text.replace(".", "").isdecimal():
        yield Syntax.ODD_NUMBER
    elif kind == "name" and not text.isascii():
        yield Syntax.NON_ASCII_NAME


def _bare_commas(tokens: Sequence[_Token]) -> Iterator[_Token]:
    """Yield each comma outside brackets, except where every engine takes one, as after `for`."""
    depth = 0
    takes_commas = False
    is_a_loop = False
    for before, token in pairwise(tokens):
        if before.kind in ("block_begin", "variable_begin"):
            depth = 0
            takes_commas = before.kind == "block_begin" and token.is_word(
                "set", "for", "with", "print"
            )
            is_a_loop = token.text == "for"
        if token.kind != "operator":
            if is_a_loop and token.is_word("in"):
                takes_commas = False
        elif token.text in "([{":
            depth += 1
        elif token.text in ")]}":
            depth -= 1
        elif token.text == "," and depth == 0 and not takes_commas:
            yield token


def _bare_test_arguments(tokens: Sequence[_Token]) -> Iterator[_Token]:
    """Yield the `2` of each `is divisibleby 2`, which the tree does not tell from `(2)`."""
    tokens = [token for token in tokens if not token.is_word("not")]
    for first, third in zip(tokens, tokens[2:], strict=False):
        if not first.is_word("is") or third.text in ("and", "or", "else"):
            continue
        if third.kind in ("name", "string", "integer", "float") or third.text in "[{":
            yield third
