"""One Jinja2 environment that renders as transformers does, or as llama.cpp's engine would.

It runs in the child. What llama.cpp does was learnt by asking build 9222, and a test asks again.
"""

import json
import operator
import re
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import wraps
from types import BuiltinMethodType
from typing import Any, NoReturn, cast

from jinja2 import TemplateError, Undefined, nodes, pass_context
from jinja2.ext import Extension, loopcontrols
from jinja2.filters import do_dictsort
from jinja2.parser import Parser
from jinja2.runtime import Context, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from sharp_gguf.jinja.analysis import constructs_at
from sharp_gguf.jinja.constructs import RAISING_IN_LLAMA_CPP
from sharp_gguf.jinja.portable import for_llama_cpp

_DICT_ATTRIBUTES = frozenset(dir(dict))
_NONE = type(None)
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "in": lambda item, holder: item in holder,
    "notin": lambda item, holder: item not in holder,
    **{"lt": operator.lt, "lteq": operator.le, "gt": operator.gt, "gteq": operator.ge},
}
_NOT_FOR: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(["items", "dictsort"], (str, list)),
    **dict.fromkeys(["list", "join", "selectattr", "rejectattr", "map", "first"], (str, dict)),
    **dict.fromkeys(["last", "reverse", "sort"], (str, dict)),
    **dict.fromkeys(["safe", "replace", "indent"], (list,)),
    "int": (_NONE,),
}
"""By filter: the kinds of value for which llama.cpp does not have it."""
_MISTRALS_CHECK = re.compile(r"\{%- if (\(message\['content'\] is none or .*?== 0\)) %\}")


def for_both_engines(text: str) -> str:
    """With a call wherever only the source's spelling tells what llama.cpp would do."""
    if "[TOOL_CALLS]" in text:  # it switches off Mistral's check for an empty turn
        text = _MISTRALS_CHECK.sub(r"{%- if sharp_armed() and \1 %}", text)
    return for_llama_cpp(text, "[sharp_dotted({})]", "sharp_left_out()")


class _Generation(Extension):
    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(self.call_method("_body"), [], [], body, lineno=line)

    def _body(self, caller: Macro) -> str:
        return str(caller())


class _Hooks(NodeTransformer):
    """Where the engines differ and Jinja2 has no hook, a filter is put in."""

    def visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> Any:
        rejected = [
            construct for construct in constructs_at(node) if construct in RAISING_IN_LLAMA_CPP
        ]
        new = super().visit(node, *args, **kwargs)
        is_hooked = rejected and isinstance(new, nodes.Expr)
        return _hook("rejected", new, nodes.Const(rejected[0])) if is_hooked else new

    def visit_CallBlock(self, node: nodes.CallBlock) -> nodes.Node:
        call = node.call
        self.generic_visit(node)
        node.call = call  # without a hook around it, which would keep `caller` from it
        return node

    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        node.iter = _hook("loop", cast(nodes.Expr, node.iter))
        return node

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        self.generic_visit(node)
        node.nodes = [_hook("concat", operand) for operand in node.nodes]
        return node

    def visit_Compare(self, node: nodes.Compare) -> nodes.Node:
        self.generic_visit(node)
        first, *others = node.ops
        if others or first.op not in _COMPARISONS:
            return node
        return _hook("compare", node.expr, nodes.Const(first.op), first.expr)


def _hook(name: str, value: nodes.Expr, *others: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(value, f"hook.{name}", list(others), [], None, None, lineno=value.lineno)


def _refuse(message: object) -> NoReturn:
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


def _is_nothing(value: object) -> bool:
    return value is None or isinstance(value, Undefined)


class Engines(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"+"})

    def __init__(self) -> None:
        super().__init__(
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[_Generation, loopcontrols],
            optimized=False,
            finalize=self._printed,
        )
        self.now, self.as_llama_cpp = datetime.now(), False
        self.watched: set[tuple[int, object]] | None = None
        """While it is a set, it gets the identity of each mapping that is read, and the key."""
        self.met: set[str] = set()
        """What a rendering has done that some engine rejects, and no source shows."""
        self.globals.update(raise_exception=_refuse, strftime_now=lambda f: self.now.strftime(f))
        self.globals.update(
            sharp_armed=lambda: not self.as_llama_cpp,
            sharp_dotted=lambda index: self._only_in_jinja2(index, "takes no index after a dot"),
            sharp_left_out=lambda: self._only_in_jinja2(
                self.undefined(), "wants every argument of a macro"
            ),
        )
        self.filters |= {
            "tojson": _tojson,
            "string": self._as_string,
            "hook.rejected": self._rejected,
            "hook.loop": self._looped,
            "hook.concat": lambda value: "" if self.as_llama_cpp and value is None else value,
            "hook.compare": self._compared,
        }
        self._ways = {
            False: (self.filters, self.tests),
            True: (_llama_filters(self.filters), _llama_tests(self.tests)),
        }

    def behave(self, as_llama_cpp: bool) -> None:
        self.as_llama_cpp = as_llama_cpp
        self.filters, self.tests = self._ways[as_llama_cpp]

    def hooked(self, tree: nodes.Template) -> nodes.Template:
        """The tree itself is changed."""
        _Hooks().visit(tree)
        tree.set_environment(self)
        return tree

    def getattr(self, obj: Any, attribute: str) -> Any:
        if type(obj) is dict and attribute not in _DICT_ATTRIBUTES:
            return self.getitem(obj, attribute)
        if type(obj) is Namespace and attribute[0] != "_":  # as the sandbox would, but quicker
            try:
                return getattr(obj, attribute)
            except AttributeError:
                return self.undefined(None, obj, attribute)
        if self.as_llama_cpp and isinstance(obj, Undefined):
            return obj
        if self.as_llama_cpp and isinstance(obj, BuiltinMethodType):
            _refuse(f"llama.cpp finds no `{attribute}` on the method `{obj.__name__}`")
        return super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        if type(obj) is dict and type(argument) is str:
            if self.watched is not None:
                self.watched.add((id(obj), argument))
            if argument in obj:
                return obj[argument]
            if argument not in _DICT_ATTRIBUTES:
                return self.undefined(None, obj, argument)
        elif self.as_llama_cpp:
            if isinstance(obj, Undefined):
                return obj
            if isinstance(argument, list | dict) or (obj is None and isinstance(argument, int)):
                _refuse(f"llama.cpp takes no {_kind(argument)} as a key of {_kind(obj)}")
        return super().getitem(obj, argument)

    def call(self, context: Context, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        if type(callee) is Macro:
            kwargs.pop("_loop_vars", None)
            kwargs.pop("_block_vars", None)
            if "caller" in kwargs:
                self._only_in_jinja2(None, "rejects tag call")
            return callee(*args, **kwargs)
        if self.as_llama_cpp and isinstance(callee, Undefined) and callee._undefined_name:
            return callee  # a method of an undefined value gives nothing there
        holder = getattr(callee, "__self__", None)
        if type(holder) is dict and callee.__name__ == "items" and "items" in holder:
            self.met.add("`.items()` on a mapping with the key `items`")
        return super().call(context, callee, *args, **kwargs)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if self.as_llama_cpp and isinstance(left, str) != isinstance(right, str):
            return "".join("" if _is_nothing(side) else str(side) for side in (left, right))
        return left + right

    def _only_in_jinja2(self, value: Any, objection: str) -> Any:
        return _refuse(f"llama.cpp {objection}") if self.as_llama_cpp else value

    @pass_context  # so that Jinja2 does not work it out as it compiles
    def _rejected(self, _: Context, value: Any, construct: str) -> Any:
        if construct.startswith("method") and isinstance(value, Undefined):
            return value
        return self._only_in_jinja2(value, f"rejects {construct}")

    def _as_string(self, value: Any) -> str:
        if isinstance(value, dict):
            self.met.add("`| string` on a mapping")
        return str(value)

    def _printed(self, value: Any) -> Any:
        if not self.as_llama_cpp or type(value) is str:
            return value
        if isinstance(value, list):
            return "".join(str(self._printed(item)) for item in value)
        return "" if value is None or isinstance(value, dict) else value

    def _looped(self, value: Any) -> Any:
        if self.as_llama_cpp and isinstance(value, str):
            _refuse("llama.cpp does not loop over a string")
        return value

    def _compared(self, left: Any, name: str, right: Any) -> bool:
        if self.as_llama_cpp and not (name.endswith("in") and isinstance(right, Undefined)):
            both_lists = isinstance(left, list) and isinstance(right, list | tuple)
            orders_text = isinstance(left, str) and not name.endswith("in")
            if _is_nothing(left) or _is_nothing(right) or both_lists or orders_text:
                _refuse(f"llama.cpp does not compare {_kind(left)} with {_kind(right)}")
        return _COMPARISONS[name](left, right)


def _kind(value: object) -> str:
    return "undefined" if isinstance(value, Undefined) else type(value).__name__


def _llama_filters(usual: dict[str, Any]) -> dict[str, Any]:
    def dictsort(value: Any, case_sensitive: bool = True, *args: Any, **kwargs: Any) -> Any:
        return do_dictsort(value, True, *args, **kwargs)

    usual = usual | {"dictsort": dictsort}

    def guarded(name: str) -> Callable[..., Any]:
        real, place = usual[name], int(hasattr(usual[name], "jinja_pass_arg"))

        @wraps(real)
        def run(*args: Any, **kwargs: Any) -> Any:
            if isinstance(value := args[place], _NOT_FOR[name]):
                _refuse(f"llama.cpp has no filter `{name}` for a {_kind(value)}")
            if name == "map" and args[place + 1 :]:
                _refuse("llama.cpp maps only by an attribute")
            if name == "join" and isinstance(value, Iterable):
                args = (*args[:place], value := list(value), *args[place + 1 :])
                if any(
                    type(item) not in (int, float) and not isinstance(item, str) for item in value
                ):
                    _refuse("llama.cpp joins only strings and numbers")
            return [] if name == "items" and value is None else real(*args, **kwargs)

        return run

    def length(value: Any) -> int:
        return len(value.encode(errors="replace") if isinstance(value, str) else value)

    def default(value: Any, other: Any = "", boolean: bool = False) -> Any:
        return other if _is_nothing(value) or (boolean and not value) else value

    return (
        usual | {name: guarded(name) for name in _NOT_FOR} | {"length": length, "default": default}
    )


def _llama_tests(usual: dict[str, Any]) -> dict[str, Any]:
    return usual | {
        "iterable": lambda value: not isinstance(value, dict) and usual["iterable"](value),
        "sequence": lambda value: not isinstance(value, dict) and usual["sequence"](value),
        "number": lambda value: not isinstance(value, bool) and usual["number"](value),
    }
