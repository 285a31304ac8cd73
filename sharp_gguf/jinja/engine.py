"""Jinja2 set up as transformers sets it up. `sandbox` runs this file as a child process.

It imports nothing of ours. It prints its process id on a line. Then it reads one JSON order a
line from standard input, and prints one JSON answer a line.
"""

import faulthandler
import json
import os
import re
import sys
from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache
from itertools import pairwise
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, TemplateSyntaxError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment

_LOOKED_UP = re.compile(r"(?m)^ +\w+ = resolve\('(\w+)'\)$")


class _Generation(Extension):
    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(self.call_method("_body"), [], [], body, lineno=line)

    def _body(self, caller: Macro) -> str:
        return str(caller())


def _raise_exception(message: object) -> NoReturn:
    raise TemplateError(str(message))


def _tojson(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


class _Engine:
    def __init__(self) -> None:
        self._now = datetime.now()
        self._environment = environment = ImmutableSandboxedEnvironment(
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[_Generation, loopcontrols],
            optimized=False,
        )
        environment.filters["tojson"] = _tojson
        environment.globals.update(raise_exception=_raise_exception, strftime_now=self._strftime)
        self._compiled = lru_cache(maxsize=8)(self._compile)

    def answer(self, order: dict[str, Any]) -> dict[str, Any]:
        try:
            template, tree, reads = self._compiled(order["text"])
            if "context" not in order:
                return self._survey(order["text"], tree, reads) if order["survey"] else {}
        except TemplateSyntaxError as error:
            return {"syntax": [error.lineno, error.message]}
        except (RecursionError, SyntaxError):
            return {"syntax": [1, "it is nested too deeply to compile"]}
        self._now = datetime.fromisoformat(order["now"])
        try:
            return {"text": template.render(order["context"])}
        except MemoryError:
            raise
        except Exception as error:  # a template can cause any of Python's errors
            return {"error": str(error)[:500] or type(error).__name__}

    def _strftime(self, pattern: str) -> str:
        return self._now.strftime(pattern)

    def _compile(self, text: str) -> tuple[Template, nodes.Template, set[str]]:
        """Also the variables that it takes from its caller, without compiling twice."""
        environment = self._environment
        tree = environment.parse(text)
        source = environment.compile(tree, raw=True)
        code = compile(source, "<template>", "exec")
        template = Template.from_code(environment, code, environment.make_globals(None))
        return template, tree, set(_LOOKED_UP.findall(source)) - environment.globals.keys()

    def _survey(self, text: str, tree: nodes.Template, reads: set[str]) -> dict[str, Any]:
        found = [*_in_tree(tree), *_in_tokens(list(self._environment.lex(text)))]
        first_lines = dict(sorted(found, reverse=True))
        # A variable that some branch sets before any reads it is the template's own.
        first_use = dict(reversed(list(_uses(tree))))
        kwargs = [name for name in reads if first_use.get(name) == "load"]
        return {"reads": sorted(reads), "kwargs": sorted(kwargs), "constructs": first_lines}


def _uses(node: nodes.Node) -> Iterator[tuple[str, str]]:
    """Each variable's name, with `load` or `store`, in the order in which they happen."""
    if isinstance(node, nodes.Name):
        yield node.name, node.ctx
    children = list(node.iter_child_nodes())
    for child in reversed(children) if isinstance(node, nodes.Assign) else children:
        yield from _uses(child)


def _in_tree(tree: nodes.Template) -> Iterator[tuple[str, int]]:
    for node in tree.find_all(nodes.Node):
        match node:
            case nodes.Filter(name=name, kwargs=kwargs):
                yield f"filter {name}", node.lineno
                if any(one.key == "sort_keys" and one.value == nodes.Const(True) for one in kwargs):
                    yield "sorted keys in JSON", node.lineno
            case nodes.Test(name=name, args=args):
                yield f"test {name}", node.lineno
                if args:
                    yield "a test with an argument", node.lineno
            case nodes.Call(node=nodes.Getattr(attr=name)):
                yield f"method {name}", node.lineno
            case nodes.Call(node=nodes.Name(name=name)):
                yield f"function {name}", node.lineno
            case nodes.Mod(left=nodes.Const(value=str())):
                yield "formatting with %", node.lineno
            case nodes.Compare(ops=[_, _, *_]):
                yield "a chain of comparisons", node.lineno
            case nodes.For(recursive=True):
                yield "a recursive loop", node.lineno
            case nodes.Pow(operator=name) | nodes.FloorDiv(operator=name):
                yield f"operator {name}", node.lineno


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
        elif kind == "string" and re.search(r"\\[ux]", token.replace("\\\\", "")):
            yield "a numeric escape", line


def _main() -> None:
    memory_bytes, answer_bytes = map(int, sys.argv[1:])
    if sys.platform == "linux":
        import resource

        if not 0 <= resource.getrlimit(resource.RLIMIT_AS)[0] <= memory_bytes:
            resource.setrlimit(resource.RLIMIT_AS, (memory_bytes, memory_bytes))
    engine = _Engine()
    print(os.getpid(), flush=True)
    for line in sys.stdin.buffer:
        try:
            order = json.loads(line)
            # The parent keeps the time. This holds even if the parent is killed.
            faulthandler.dump_traceback_later(order["seconds"], exit=True)
            answer = json.dumps(engine.answer(order))
        except MemoryError:
            answer = "null"
        faulthandler.cancel_dump_traceback_later()
        print(answer if len(answer) <= answer_bytes else "null", flush=True)


if __name__ == "__main__":
    _main()
