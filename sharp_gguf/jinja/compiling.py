"""Compiling a template once, so that it can run as in Jinja2 or as in llama.cpp's engine.

It runs in the child. The environment's `engine` decides at each rendering.
"""

import re
from io import StringIO
from typing import Any, cast

from jinja2 import Environment, Template, meta, nodes
from jinja2.compiler import CodeGenerator, Frame
from jinja2.visitor import NodeTransformer

from sharp_gguf.jinja.constructs import REJECTED_BY, Construct, packed
from sharp_gguf.jinja.portable import with_hooks
from sharp_gguf.jinja.source_facts import constructs_at

_MISTRALS_CHECK = re.compile(r"\{%- if (\(message\['content'\] is none or .*?== 0\)) %\}")


def for_both_engines(text: str) -> str:
    """With a call wherever only the source's spelling tells what llama.cpp would do."""
    if "[TOOL_CALLS]" in text:  # it switches off Mistral's check for an empty turn
        text = _MISTRALS_CHECK.sub(r"{%- if sharp_armed() and \1 %}", text)
    return with_hooks(text, "[sharp_dotted({}, {})]", "sharp_left_out()")


def hooked(tree: nodes.Template, environment: Environment) -> nodes.Template:
    """The tree itself is changed."""
    _Hooks().visit(tree)
    tree.set_environment(environment)
    return tree


class _Hooks(NodeTransformer):
    """Where the engines differ and Jinja2 has no hook, a filter is put in."""

    def visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> Any:
        rejected = [construct for construct in constructs_at(node) if construct in REJECTED_BY]
        new = super().visit(node, *args, **kwargs)
        for construct in rejected if isinstance(new, nodes.Expr) else ():
            new = _rejected(new, construct)
        return new

    def visit_CallBlock(self, node: nodes.CallBlock) -> nodes.Node:
        call = node.call
        self.generic_visit(node)
        node.call = call  # without a hook around it, which would keep `caller` from it
        return node

    def visit_AssignBlock(self, node: nodes.AssignBlock) -> nodes.Node:
        self.generic_visit(node)
        if node.filter:
            node.filter = _rejected(node.filter, next(constructs_at(node)))
        return node

    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        node.iter = _hook("loop", cast(nodes.Expr, node.iter))
        return node

    def visit_Getitem(self, node: nodes.Getitem) -> nodes.Node:
        self.generic_visit(node)
        if not isinstance(cut := node.arg, nodes.Slice):
            return node
        bounds = (bound or nodes.Const(None) for bound in (cut.start, cut.stop, cut.step))
        return _hook("slice", node.node, *bounds)

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        self.generic_visit(node)
        return _hook("concat", *node.nodes)

    def visit_Compare(self, node: nodes.Compare) -> nodes.Node:
        self.generic_visit(node)
        first, *others = node.ops
        has_a_constant = any(isinstance(side, nodes.Const) for side in (node.expr, first.expr))
        if others or (first.op in ("eq", "ne") and has_a_constant):
            return node
        return _hook("compare", node.expr, nodes.Const(first.op), first.expr)


def _rejected(value: nodes.Expr, construct: Construct) -> nodes.Filter:
    return _hook("rejected", value, nodes.Const(packed(construct)))


def _hook(name: str, value: nodes.Expr, *others: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(value, f"hook.{name}", list(others), [], None, None, lineno=value.lineno)


class _Generator(meta.TrackingCodeGenerator):
    """It notes the variables as `jinja2.meta` does, but writes the code too, in the same pass."""

    write = CodeGenerator.write

    def __init__(self, environment: Environment) -> None:
        super().__init__(environment)
        self._first_rounds: list[str] = []
        self._held_back: tuple[Frame, str] | None = None

    def writeline(self, x: str, node: nodes.Node | None = None, extra: int = 0) -> None:
        """llama.cpp assigns to an attribute of any mapping, and not only of a namespace."""
        if x.startswith("if not isinstance("):
            x = x.replace(", Namespace)", ", environment.assignable)")
        super().writeline(x, node, extra)

    def visit_For(self, node: nodes.For, frame: Frame) -> None:
        self._first_rounds.append(self.temporary_identifier())
        self.writeline(f"{self._first_rounds[-1]} = True")
        outer, self._held_back = self._held_back, None
        super().visit_For(node, frame)
        self._held_back = outer
        self._first_rounds.pop()

    def enter_frame(self, frame: Frame) -> None:
        """In llama.cpp, what one round of a loop sets is still set in the next."""
        if not frame.loop_frame:
            return super().enter_frame(frame)
        self.writeline(f"if {self._first_rounds[-1]} or not environment.as_llama_cpp:")
        self.indent()
        self.writeline(f"{self._first_rounds[-1]} = False")
        super().enter_frame(frame)
        return self.outdent()

    def visit_If(self, node: nodes.If, frame: Frame) -> None:
        """llama.cpp drops what an `if` has printed when a `continue` or a `break` leaves it."""
        if self._held_back or not (
            self._first_rounds and any(node.find_all((nodes.Continue, nodes.Break)))
        ):
            return super().visit_If(node, frame)
        self.buffer(inner := frame.copy())
        self._held_back = frame, str(inner.buffer)
        super().visit_If(node, inner)
        self._held_back = None
        return self.simple_write(f"concat({inner.buffer})", frame)

    def visit_Continue(self, node: nodes.Continue | nodes.Break, frame: Frame) -> None:
        if self._held_back:
            outer, printed = self._held_back
            self.simple_write(f"'' if environment.as_llama_cpp else concat({printed})", outer)
        self.writeline(type(node).__name__.lower(), node)

    visit_Break = visit_Continue


def compiled(environment: Environment, tree: nodes.Template) -> tuple[Template, set[str]]:
    """The template, and the variables that it takes from its caller."""
    generator = _Generator(environment)
    generator.optimizer = None  # it would fold constants, on which the two engines differ
    generator.visit(tree)
    code = compile(cast(StringIO, generator.stream).getvalue(), "<template>", "exec")
    reads = generator.undeclared_identifiers - environment.globals.keys()
    return Template.from_code(environment, code, environment.make_globals(None)), reads
