"""What Jinja2 can tell of a template's source without rendering it. It runs in the child."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from jinja2 import Environment, nodes

from sharp_gguf.jinja.constructs import KEYWORDS, Construct, Named, Syntax, packed


def survey(environment: Environment, text: str, tree: nodes.Template) -> dict[str, Any]:
    """Return, as JSON, the facts that `sandbox.Program` gives of a template."""
    found = [
        (construct, node.lineno)
        for node in tree.find_all(nodes.Node)
        for construct in constructs_at(node)
    ]
    found += _in_tokens(list(environment.lex(text)))
    first_lines: dict[Construct, int] = {}
    for construct, line in sorted(found, key=lambda use: use[1]):
        first_lines.setdefault(construct, line)
    # A variable that some branch sets before any reads it is the template's own.
    first_use = dict(reversed(list(_uses(tree))))
    kwargs = sorted(name for name, use in first_use.items() if use == "load")
    return {
        "kwargs": kwargs,
        "constructs": [(packed(construct), line) for construct, line in first_lines.items()],
        "loops_over_parts": _loops_over_parts(tree),
        "fields": sorted(set(_fields_read(tree))),
    }


def _uses(node: nodes.Node) -> Iterator[tuple[str, str]]:
    """Each variable's name, with `load` or `store`, in the order in which they happen."""
    if isinstance(node, nodes.Name):
        yield node.name, node.ctx
    children = list(node.iter_child_nodes())
    for child in reversed(children) if isinstance(node, nodes.Assign) else children:
        yield from _uses(child)


def constructs_at(node: nodes.Node) -> Iterator[Construct]:
    """Yield the constructs that a node uses itself, without those of its children."""
    if isinstance(node, nodes.Call | nodes.Filter):
        yield from _in_arguments(node)
    match node:
        case nodes.Dict(items=pairs) if any(_is_no_string(pair.key) for pair in pairs):
            yield Syntax.ODD_KEY
        case nodes.FilterBlock(filter=nodes.Filter(node=nodes.Filter())):
            yield Syntax.CHAINED_BLOCK_FILTERS
        case nodes.AssignBlock(filter=nodes.Filter()):
            yield Syntax.FILTERED_SET_BLOCK
        case nodes.Filter(name=name):
            yield Named("filter", name)
        case nodes.Test(name=name, args=args):
            yield Named("test", name)
            if args:
                yield Syntax.TEST_WITH_ARGUMENT
        case nodes.Call(node=nodes.Getattr(attr=name)):
            yield Named("method", name)
        case nodes.Call(node=nodes.Name(name=name)):
            yield Named("function", name)
        case nodes.Mod(left=nodes.Const(value=str())):
            yield Syntax.PERCENT_FORMAT
        case nodes.Compare(ops=[_, _, *_]):
            yield Syntax.CHAINED_COMPARISON
        case nodes.For(recursive=True):
            yield Syntax.RECURSIVE_LOOP
        case nodes.Pow(operator=name) | nodes.FloorDiv(operator=name):
            yield Named("operator", name)
        case nodes.Neg(node=value) | nodes.Pos(node=value) if not isinstance(value, nodes.Const):
            yield Syntax.SIGNED_VARIABLE
        case nodes.Tuple(items=[] | [_]):
            yield Syntax.SHORT_TUPLE


def _in_arguments(node: nodes.Call | nodes.Filter) -> Iterator[Construct]:
    if node.dyn_args:
        yield Syntax.STAR_IN_CALL
    if node.dyn_kwargs:
        yield Syntax.TWO_STARS_IN_CALL
    if nodes.Keyword("sort_keys", nodes.Const(True)) in node.kwargs:
        yield Syntax.SORTED_JSON
    name = node.name if isinstance(node, nodes.Filter) else getattr(node.node, "attr", None)
    match name, node.args:
        case "replace", [_, _, _]:
            yield Syntax.COUNTED_REPLACE
        case "startswith" | "endswith", [nodes.Tuple()]:
            yield Syntax.SEVERAL_AFFIXES


def _is_no_string(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Const) and not isinstance(node.value, str)


def _in_tokens(tokens: list[tuple[int, str, str]]) -> Iterator[tuple[Construct, int]]:
    visible = [token for token in tokens if token[1] != "whitespace"]
    for (_, before, spelt), (line, kind, token) in pairwise([(0, "", ""), *visible]):
        if before == "block_begin":
            yield Named("tag", token), line
        elif before == "operator" and spelt == "." and kind in ("integer", "float"):
            yield Syntax.DOTTED_INDEX, line
        elif (kind, token) == ("operator", "-") and before == "name" and spelt in KEYWORDS:
            yield Syntax.SIGN_AFTER_KEYWORD, line
        if kind == "raw_begin":
            yield Named("tag", "raw"), line
        elif kind in ("block_begin", "block_end") and "+" in token:
            yield Syntax.PLUS_ON_TAG, line
        elif kind == "string":
            for escaped in set(re.findall(r"(?s)\\(.)", token)) - set("nrtbfv\\'\""):
                yield Syntax.NUMERIC_ESCAPE if escaped in "ux" else Syntax.UNUSUAL_ESCAPE, line
        elif kind in ("integer", "float") and not token.replace(".", "").isdecimal():
            yield Syntax.ODD_NUMBER, line
        elif kind == "name" and not token.isascii():
            yield Syntax.NON_ASCII_NAME, line
    yield from _bare_tuples(visible)
    yield from _bare_arguments(visible)


def _bare_tuples(tokens: list[tuple[int, str, str]]) -> Iterator[tuple[Construct, int]]:
    """Only `set`, and the names after `for`, may have a comma outside brackets."""
    depth, may, is_a_loop = 0, False, False
    for (_, before, _), (line, kind, token) in pairwise(tokens):
        if before in ("block_begin", "variable_begin"):
            depth, may = 0, before == "block_begin" and token in ("set", "for", "with", "print")
            is_a_loop = token == "for"
        if kind == "operator":
            depth += (token in "([{") - (token in ")]}")
            if token == "," and not (depth or may):
                yield Syntax.BARE_TUPLE, line
        elif may and is_a_loop and (kind, token) == ("name", "in"):
            may = False


def _bare_arguments(tokens: list[tuple[int, str, str]]) -> Iterator[tuple[Construct, int]]:
    """As in `is divisibleby 2`, which the tree does not tell from `is divisibleby(2)`."""
    tokens = [token for token in tokens if token[1:] != ("name", "not")]
    for first, (line, kind, token) in zip(tokens, tokens[2:], strict=False):
        is_a_value = kind in ("name", "string", "integer", "float") or token in "[{"
        if first[1:] == ("name", "is") and is_a_value and token not in ("and", "or", "else"):
            yield Syntax.BARE_TEST_ARGUMENT, line


def _fields_read(tree: nodes.Template) -> Iterator[str]:
    """A message is whatever has its `role` read."""
    read: list[tuple[nodes.Node, object]] = []
    for node in tree.find_all((nodes.Getattr, nodes.Getitem, nodes.Call)):
        match node:
            case (
                nodes.Call(
                    node=nodes.Getattr(node=holder, attr="get"), args=[nodes.Const(value=key), *_]
                )
                | nodes.Getattr(node=holder, attr=key)
                | nodes.Getitem(node=holder, arg=nodes.Const(value=key))
            ):
                read.append((holder, key))
    names = [(holder.name, key) for holder, key in read if isinstance(holder, nodes.Name)]
    stored = {node.name for node in tree.find_all(nodes.NSRef)}
    messages = {name for name, key in names if key == "role"} - stored
    return (key for name, key in names if name in messages and isinstance(key, str))


def _loops_over_parts(tree: nodes.Template) -> bool:
    """Whether the source shows a loop over a message's content. vLLM asks that, by these signs."""
    lists, count = {"messages"}, 0
    while count < len(lists):
        count = len(lists)
        lists |= {name for name, value in _assignments(tree) if _path_of(value) in lists}
    loops = list(tree.find_all(nodes.For))
    turns = [loop.target for loop in loops if _path_of(loop.iter) in lists]
    contents = {f"{turn.name}.content" for turn in turns if isinstance(turn, nodes.Name)}
    names_in = {id(loop): {"content"} for loop in loops}
    for macro in tree.find_all(nodes.Macro):
        given = set()
        for call in tree.find_all(nodes.Call):
            if _path_of(call.node) == macro.name:
                bound = [*zip((name.name for name in macro.args), call.args, strict=False)]
                bound += [(keyword.key, keyword.value) for keyword in call.kwargs]
                given |= {name for name, value in bound if _path_of(value, True) in contents}
        names_in |= {id(loop): given for loop in macro.find_all(nodes.For)}
    return any(
        _path_of(loop.iter, True) in contents
        or (isinstance(loop.iter, nodes.Name) and loop.iter.name in names_in[id(loop)])
        for loop in loops
    )


def _assignments(tree: nodes.Template) -> Iterator[tuple[str, nodes.Node]]:
    for assignment in tree.find_all(nodes.Assign):
        match assignment.target, assignment.node:
            case nodes.Name(name=name), nodes.Call(
                node=nodes.Name(name="namespace"), kwargs=fields
            ):
                yield from ((f"{name}.{field.key}", field.value) for field in fields)
            case nodes.Name(name=name), value:
                yield name, value
            case nodes.NSRef(name=name, attr=field), value:
                yield f"{name}.{field}", value


def _path_of(node: nodes.Node | None, by_key: bool = False) -> str | None:
    """The dotted name of what an expression filters or slices."""
    match node:
        case (
            nodes.Filter(node=inner)
            | nodes.Test(node=inner)
            | nodes.Getitem(node=inner, arg=nodes.Slice())
        ):
            return _path_of(inner, by_key)
        case nodes.Name(name=name):
            return name
        case nodes.Getattr(node=nodes.Name() | nodes.Getattr() as inner, attr=field):
            return f"{_path_of(inner)}.{field}"
        case nodes.Getitem(node=nodes.Name(name=name), arg=nodes.Const(value=field)) if by_key:
            return f"{name}.{field}"
    return None
