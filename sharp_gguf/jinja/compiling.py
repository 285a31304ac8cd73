"""Compiling a template once, so that it can run as in Jinja2 or as in llama.cpp's engine.

Wherever the two differ, the compiled code calls a hook in `environment.py`, which acts for the
engine that is set at that moment. This runs in the child process.
"""

import re
from io import StringIO
from typing import Any, NamedTuple, cast

from jinja2 import Environment, Template, meta, nodes
from jinja2.compiler import CodeGenerator, Frame
from jinja2.visitor import NodeTransformer

from sharp_gguf.jinja.construct_search import constructs_at
from sharp_gguf.jinja.constructs import JINJA2, REJECTED_BY, Construct, packed
from sharp_gguf.jinja.environment import SwitchableEnvironment
from sharp_gguf.jinja.portable import with_hooks
from sharp_gguf.jinja.source_facts import survey

_MISTRALS_CHECK = re.compile(r"\{%- if (\(message\['content'\] is none or .*?== 0\)) %\}")


class Compiled(NamedTuple):
    """A template that is ready to run, and the facts about its source, as JSON."""

    template: Template
    facts: dict[str, Any]


def compile_template(environment: SwitchableEnvironment, text: str) -> Compiled:
    """Compile a template with its hooks. Jinja2's errors are raised if it is not valid."""
    environment.switch_to(JINJA2)
    tree = environment.parse(_with_hooks_in_source(text))
    facts = survey(environment, text, tree)
    _HookInserter().visit(tree)
    tree.set_environment(environment)

    generator = _Generator(environment)
    generator.optimizer = None  # it would fold constants, on which the two engines differ
    generator.visit(tree)
    code = compile(cast(StringIO, generator.stream).getvalue(), "<template>", "exec")
    facts["reads"] = sorted(generator.undeclared_identifiers - environment.globals.keys())
    return Compiled(Template.from_code(environment, code, environment.make_globals(None)), facts)


def _with_hooks_in_source(text: str) -> str:
    """Call a hook wherever only the spelling, and not the tree, tells what llama.cpp would do."""
    if "[TOOL_CALLS]" in text:  # llama.cpp switches off Mistral's check for an empty turn
        text = _MISTRALS_CHECK.sub(r"{%- if sharp_in_jinja2() and \1 %}", text)
    return with_hooks(text, "[sharp_dotted({}, {})]", "sharp_left_out()")


class _HookInserter(NodeTransformer):
    """Puts a filter into the tree wherever the engines differ and Jinja2 offers no hook."""

    def visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> Any:
        rejected = [construct for construct in constructs_at(node) if construct in REJECTED_BY]
        new_node = super().visit(node, *args, **kwargs)
        if rejected and _is_a_value(new_node):
            for construct in rejected:
                new_node = _marked_as_rejected(new_node, construct)
        return new_node

    def visit_CallBlock(self, node: nodes.CallBlock) -> nodes.Node:
        call = node.call
        self.generic_visit(node)
        node.call = call  # without a hook around it, which would keep `caller` from it
        return node

    def visit_AssignBlock(self, node: nodes.AssignBlock) -> nodes.Node:
        self.generic_visit(node)
        if node.filter:
            (construct,) = constructs_at(node)
            node.filter = _marked_as_rejected(node.filter, construct)
        return node

    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        node.iter = _hook("loop", cast(nodes.Expr, node.iter))
        return node

    def visit_Getitem(self, node: nodes.Getitem) -> nodes.Node:
        self.generic_visit(node)
        if not isinstance(node.arg, nodes.Slice):
            return node
        bounds = node.arg.start, node.arg.stop, node.arg.step
        return _hook("slice", node.node, *(bound or nodes.Const(None) for bound in bounds))

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        self.generic_visit(node)
        return _hook("concat", *node.nodes)

    def visit_Compare(self, node: nodes.Compare) -> nodes.Node:
        self.generic_visit(node)
        if len(node.ops) > 1:  # llama.cpp rejects a chain altogether
            return node
        left, operator, right = node.expr, node.ops[0].op, node.ops[0].expr
        has_a_constant = isinstance(left, nodes.Const) or isinstance(right, nodes.Const)
        if operator in ("eq", "ne") and has_a_constant:  # the engines agree on these
            return node
        return _hook("compare", left, nodes.Const(operator), right)


def _is_a_value(node: nodes.Node) -> bool:
    """Tell whether a filter can go around a node. It cannot around the target `(a,)` of a `set`."""
    if isinstance(node, nodes.Tuple):
        return node.ctx == "load"
    return isinstance(node, nodes.Expr)


def _marked_as_rejected(value: nodes.Expr, construct: Construct) -> nodes.Filter:
    """Wrap an expression, so that a rendering that reaches it notes the construct."""
    return _hook("rejected", value, nodes.Const(packed(construct)))


def _hook(name: str, value: nodes.Expr, *arguments: nodes.Expr) -> nodes.Filter:
    """Build the node for `value | hook.NAME(arguments)`."""
    return nodes.Filter(value, f"hook.{name}", list(arguments), [], None, None, lineno=value.lineno)


class _HeldBack(NamedTuple):
    """The output of an `if`, which waits in a buffer until it is known whether a jump drops it."""

    outer_frame: Frame
    buffer_name: str


class _Generator(meta.TrackingCodeGenerator):
    """Writes a template's Python code, and notes the variables that it takes from its caller."""

    write = CodeGenerator.write  # the base class only takes notes, and writes nothing

    def __init__(self, environment: Environment) -> None:
        super().__init__(environment)
        self._first_round_flags: list[str] = []
        """For each open loop, the name of a variable that is true in its first round."""
        self._held_back: _HeldBack | None = None

    def writeline(self, x: str, node: nodes.Node | None = None, extra: int = 0) -> None:
        """Write a line, but let llama.cpp assign to any mapping, and not only to a namespace."""
        if x.startswith("if not isinstance("):
            x = x.replace(", Namespace)", ", environment.assignable)")
        super().writeline(x, node, extra)

    def visit_For(self, node: nodes.For, frame: Frame) -> None:
        flag = self.temporary_identifier()
        self._first_round_flags.append(flag)
        self.writeline(f"{flag} = True")
        held_back_outside = self._held_back
        self._held_back = None
        super().visit_For(node, frame)
        self._held_back = held_back_outside
        self._first_round_flags.pop()

    def enter_frame(self, frame: Frame) -> None:
        """Reset a loop's variables in every round, but only in the first for llama.cpp."""
        if not frame.loop_frame:
            super().enter_frame(frame)
            return
        flag = self._first_round_flags[-1]
        self.writeline(f"if {flag} or not environment.as_llama_cpp:")
        self.indent()
        self.writeline(f"{flag} = False")
        super().enter_frame(frame)
        self.outdent()

    def visit_If(self, node: nodes.If, frame: Frame) -> None:
        """Buffer the output of an `if` that a jump may leave, since llama.cpp then drops it."""
        is_outermost_in_a_loop = self._first_round_flags and not self._held_back
        if not (is_outermost_in_a_loop and any(node.find_all((nodes.Continue, nodes.Break)))):
            super().visit_If(node, frame)
            return
        buffered_frame = frame.copy()
        self.buffer(buffered_frame)
        self._held_back = _HeldBack(frame, str(buffered_frame.buffer))
        super().visit_If(node, buffered_frame)
        self._held_back = None
        self.simple_write(f"concat({buffered_frame.buffer})", frame)

    def visit_Continue(self, node: nodes.Continue | nodes.Break, frame: Frame) -> None:
        """Print what was held back before the jump, as Jinja2 would have and llama.cpp does not."""
        if self._held_back:
            output = f"'' if environment.as_llama_cpp else concat({self._held_back.buffer_name})"
            self.simple_write(output, self._held_back.outer_frame)
        self.writeline(type(node).__name__.lower(), node)

    visit_Break = visit_Continue
