"""What Jinja2 can tell of a template's source without rendering it. It runs in the child."""

import re
from collections.abc import Iterator
from io import StringIO
from itertools import pairwise
from typing import Any, cast

from jinja2 import Environment, Template, meta, nodes
from jinja2.compiler import CodeGenerator


class _Generator(meta.TrackingCodeGenerator):
    """It notes the variables as `jinja2.meta` does, but writes the code too, in the same pass."""

    write = CodeGenerator.write


def compiled(environment: Environment, tree: nodes.Template) -> tuple[Template, set[str]]:
    """The template, and the variables that it takes from its caller."""
    generator = _Generator(environment)
    generator.optimizer = None  # it would fold constants, on which the two engines differ
    generator.visit(tree)
    code = compile(cast(StringIO, generator.stream).getvalue(), "<template>", "exec")
    reads = generator.undeclared_identifiers - environment.globals.keys()
    return Template.from_code(environment, code, environment.make_globals(None)), reads


def survey(environment: Environment, text: str, tree: nodes.Template) -> dict[str, Any]:
    found = [
        (construct, node.lineno)
        for node in tree.find_all(nodes.Node)
        for construct in constructs_at(node)
    ]
    found += _in_tokens(list(environment.lex(text)))
    first_lines = dict(sorted(found, reverse=True))
    # A variable that some branch sets before any reads it is the template's own.
    first_use = dict(reversed(list(_uses(tree))))
    kwargs = sorted(name for name, use in first_use.items() if use == "load")
    return {"kwargs": kwargs, "constructs": first_lines}


def _uses(node: nodes.Node) -> Iterator[tuple[str, str]]:
    """Each variable's name, with `load` or `store`, in the order in which they happen."""
    if isinstance(node, nodes.Name):
        yield node.name, node.ctx
    children = list(node.iter_child_nodes())
    for child in reversed(children) if isinstance(node, nodes.Assign) else children:
        yield from _uses(child)


def constructs_at(node: nodes.Node) -> Iterator[str]:
    """Not those of its children."""
    if isinstance(node, nodes.Call | nodes.Filter):
        yield from _in_arguments(node)
    match node:
        case nodes.Dict(items=pairs) if any(_is_no_string(pair.key) for pair in pairs):
            yield "a key that is no string"
        case nodes.Filter(name=name):
            yield f"filter {name}"
        case nodes.Test(name=name, args=args):
            yield f"test {name}"
            if args:
                yield "a test with an argument"
        case nodes.Call(node=nodes.Getattr(attr=name)):
            yield f"method {name}"
        case nodes.Call(node=nodes.Name(name=name)):
            yield f"function {name}"
        case nodes.Mod(left=nodes.Const(value=str())):
            yield "formatting with %"
        case nodes.Compare(ops=[_, _, *_]):
            yield "a chain of comparisons"
        case nodes.For(recursive=True):
            yield "a recursive loop"
        case nodes.Pow(operator=name) | nodes.FloorDiv(operator=name):
            yield f"operator {name}"
        case nodes.Neg(node=value) | nodes.Pos(node=value) if not isinstance(value, nodes.Const):
            yield "a sign before a variable"
        case nodes.Tuple(items=[] | [_]):
            yield "a tuple of one or none"


def _in_arguments(node: nodes.Call | nodes.Filter) -> Iterator[str]:
    if node.dyn_args:
        yield "* in a call"
    if node.dyn_kwargs:
        yield "** in a call"
    if nodes.Keyword("sort_keys", nodes.Const(True)) in node.kwargs:
        yield "sorted keys in JSON"
    name = node.name if isinstance(node, nodes.Filter) else getattr(node.node, "attr", None)
    match name, node.args:
        case "replace", [_, _, _]:
            yield "`replace` with a count"
        case "startswith" | "endswith", [nodes.Tuple()]:
            yield "several prefixes or suffixes at once"


def _is_no_string(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Const) and not isinstance(node.value, str)


def _in_tokens(tokens: list[tuple[int, str, str]]) -> Iterator[tuple[str, int]]:
    visible = [token for token in tokens if token[1] != "whitespace"]
    for (_, before, spelt), (line, kind, token) in pairwise([(0, "", ""), *visible]):
        if before == "block_begin":
            yield f"tag {token}", line
        elif before == "operator" and spelt == "." and kind in ("integer", "float"):
            yield "an index after a dot", line
        if kind == "raw_begin":
            yield "tag raw", line
        elif kind in ("block_begin", "block_end") and "+" in token:
            yield "a + on a tag", line
        elif kind == "string":
            for escaped in set(re.findall(r"(?s)\\(.)", token)) - set("nrtbfv\\'\""):
                yield "a numeric escape" if escaped in "ux" else "an unusual escape", line
        elif kind in ("integer", "float") and not token.replace(".", "").isdecimal():
            yield "a number in another notation", line
    yield from _bare_arguments(visible)


def _bare_arguments(tokens: list[tuple[int, str, str]]) -> Iterator[tuple[str, int]]:
    """As in `is divisibleby 2`, which the tree does not tell from `is divisibleby(2)`."""
    tokens = [token for token in tokens if token[1:] != ("name", "not")]
    for first, (line, kind, token) in zip(tokens, tokens[2:], strict=False):
        is_a_value = kind in ("name", "string", "integer", "float") or token in "[{"
        if first[1:] == ("name", "is") and is_a_value and token not in ("and", "or", "else"):
            yield "a test's argument without brackets", line
