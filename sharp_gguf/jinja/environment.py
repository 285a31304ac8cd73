"""One Jinja2 environment that renders as transformers does, or as llama.cpp's engine would.

It runs in the child.
"""

import inspect
import json
import operator
import traceback
from collections.abc import Callable, Iterable
from datetime import datetime
from enum import Enum, auto
from functools import partial, reduce
from types import BuiltinMethodType, FrameType
from typing import Any

from jinja2 import Undefined, nodes, pass_context
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

from sharp_gguf.jinja import llama_values as llama
from sharp_gguf.jinja.constructs import (
    CALL_TAG,
    JINJA2,
    LLAMA_ENGINE,
    RAISING_IN_LLAMA_CPP,
    Construct,
    Engine,
    Syntax,
    unpacked,
)
from sharp_gguf.jinja.llama_values import refuse

_DICT_ATTRIBUTES = frozenset(dir(dict))


class Use(Enum):
    """What a template does with a value, other than reading one of its fields."""

    AS_A_LIST = auto()
    AS_A_STRING = auto()


class _Generation(Extension):
    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(self.call_method("_body"), [], [], body, lineno=line)

    def _body(self, caller: Macro) -> str:
        return str(caller())


def tojson(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def line_in_template(frames: Iterable[tuple[FrameType, int]]) -> int | None:
    """Return the template's line for the first of these frames that runs a template's code."""
    for frame, line_in_code in frames:
        template = frame.f_globals.get("__jinja_template__")
        if template is not None:
            return int(template.get_corresponding_lineno(line_in_code))
    return None


class Engines(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset("+-*/%")

    def __init__(self) -> None:
        super().__init__(
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[_Generation, loopcontrols],
            optimized=False,
            finalize=self._printed,
        )
        self.now = datetime.now()
        self.watched: set[tuple[int, object]] | None = None
        """While it is a set, it gets each read value's identity, and the key or use."""
        self.met: dict[Construct, int | None] = {}
        """The constructs that a rendering has reached if some engine rejects them, by line."""
        self.builds_differ = False
        """Whether a rendering has done anything on which llama.cpp's builds disagree."""
        self.globals.update(
            raise_exception=refuse,
            strftime_now=lambda form: self.now.strftime(form),
            sharp_armed=lambda: not self.as_llama_cpp,
            sharp_dotted=self._dotted,
            sharp_left_out=lambda: self._only_in_jinja2(
                self.undefined(), "wants every argument of a macro"
            ),
        )
        self.filters |= {
            "tojson": tojson,
            "string": self._as_string,
            "hook.rejected": self._rejected,
            "hook.loop": self._looped,
            "hook.concat": self._joined,
            "hook.slice": self._sliced,
            "hook.compare": self._compared,
        }
        self.tests["string"] = self._is_string
        by_build = {
            name: partial(self._is_a_series, self.tests[name]) for name in ("iterable", "sequence")
        }
        llama_filters = llama.filters(self.filters, self.tests)
        llama_filters["selectattr"] = self._watching(llama_filters["selectattr"])
        self._ways: dict[bool, tuple[dict[str, Any], dict[str, Any]]] = {
            False: (self.filters, self.tests),
            True: (llama_filters, llama.tests(self.tests) | by_build),
        }
        # An overlay tells the engines apart by these two names.
        in_llama_cpp = {name: value for name, value in self.globals.items() if name != "lipsum"}
        self._globals = {False: self.globals, True: in_llama_cpp | {"tojson": tojson}}
        self.behave(JINJA2)

    def behave(self, engine: Engine) -> None:
        self.engine, self.as_llama_cpp = engine, engine != JINJA2
        self.assignable = (Namespace, dict) if self.as_llama_cpp else Namespace
        self.filters, self.tests = self._ways[self.as_llama_cpp]
        self.globals = self._globals[self.as_llama_cpp]

    def getattr(self, obj: Any, attribute: str) -> Any:
        if type(obj) is dict and attribute not in _DICT_ATTRIBUTES:
            return self.getitem(obj, attribute)
        if type(obj) is Namespace and attribute[0] != "_":  # as the sandbox would, but quicker
            try:
                return getattr(obj, attribute)
            except AttributeError:
                return self.undefined(None, obj, attribute)
        if self.as_llama_cpp:
            if isinstance(obj, Undefined) or (type(obj) is LoopContext and "depth" in attribute):
                return self.undefined(None, obj, attribute)
            if isinstance(obj, BuiltinMethodType):
                refuse(f"llama.cpp finds no `{attribute}` on the method `{obj.__name__}`")
            if method := llama.method(obj, attribute):
                return method
        return super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        if self.watched is not None and isinstance(argument, str | int):
            self.watched.add((id(obj), argument if isinstance(argument, str) else Use.AS_A_LIST))
        if type(obj) is dict and type(argument) is str:
            if argument in obj:
                return obj[argument]
            if argument not in _DICT_ATTRIBUTES:
                return self.undefined(None, obj, argument)
        elif self.as_llama_cpp:
            if isinstance(obj, Undefined) or (isinstance(obj, str) and argument == -1):
                return self.undefined(None, obj, argument)
            llama.require_index(obj, argument)
        return super().getitem(obj, argument)

    def call(self, context: Context, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        kwargs.pop("_loop_vars", None)
        kwargs.pop("_block_vars", None)
        if type(callee) is Macro:
            if "caller" in kwargs:
                self._meet(CALL_TAG)
            elif kwargs and self.as_llama_cpp:
                kwargs = llama.as_bound(tuple(callee.arguments), len(args), kwargs)
            return callee(*args, **kwargs)
        if callee is Namespace:
            self.builds_differ |= bool(args)
            if args and self.engine == LLAMA_ENGINE:
                refuse("llama.cpp takes no mapping for a namespace")
            return Namespace(*args, **kwargs)
        if self.as_llama_cpp and isinstance(callee, Undefined):
            return llama.missing_method(callee)
        holder = getattr(callee, "__self__", None)
        if type(holder) is dict and callee.__name__ == "items" and "items" in holder:
            self._note(Syntax.HIDDEN_ITEMS)
        return super().call(context, callee, *args, **kwargs)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if self.as_llama_cpp and not (type(left) is type(right) is str and operator == "+"):
            return llama.calculated(operator, left, right, self.binop_table[operator])
        return self.binop_table[operator](left, right)

    def _only_in_jinja2(self, value: Any, objection: str) -> Any:
        return refuse(f"llama.cpp {objection}") if self.as_llama_cpp else value

    @pass_context
    def _dotted(self, _: Context, index: int, is_second: bool) -> Any:
        if is_second:  # in `list.0.1`, every build reads a fraction
            self._only_in_jinja2(index, "takes no second index after a dot")
        self._meet(Syntax.DOTTED_INDEX)
        return index

    @pass_context  # so that Jinja2 does not work it out as it compiles
    def _rejected(self, _: Context, value: Any, construct: tuple[str, ...]) -> Any:
        self._meet(unpacked(construct))
        return value

    def _note(self, construct: Construct) -> None:
        if construct not in self.met:
            self.met[construct] = line_in_template(traceback.walk_stack(inspect.currentframe()))

    def _meet(self, construct: Construct) -> None:
        """Note that a rendering has reached a construct, and raise if this engine would."""
        self._note(construct)
        if construct in RAISING_IN_LLAMA_CPP:
            self.builds_differ = True
            if self.as_llama_cpp and construct not in self.engine.takes:
                refuse(f"llama.cpp rejects {construct}")

    def _as_string(self, value: Any) -> str:
        if value is None:
            self._note(Syntax.STRING_OF_NULL)
        elif isinstance(value, dict):
            self._note(Syntax.STRING_OF_MAPPING)
        return str(value)

    def _is_a_series(self, usual: Any, value: Any) -> bool:
        self.builds_differ |= isinstance(value, dict)
        return usual(value) and not (isinstance(value, dict) and self.engine == LLAMA_ENGINE)

    def _is_string(self, value: Any) -> bool:
        if self.watched is not None:
            self.watched.add((id(value), Use.AS_A_STRING))
        return isinstance(value, str)

    @pass_context  # so that Jinja2 does not print a constant as it compiles
    def _printed(self, _: Context, value: Any) -> Any:
        return llama.printed(value) if self.as_llama_cpp and type(value) is not str else value

    def _looped(self, value: Any) -> Any:
        if self.watched is not None:
            self.watched.add((id(value), Use.AS_A_LIST))
        if self.as_llama_cpp and isinstance(value, str):
            refuse("llama.cpp does not loop over a string")
        return value

    def _watching(self, select: Callable[..., Any]) -> Callable[..., Any]:
        return pass_context(
            lambda context, value, *given: select(context, self._looped(value), *given)
        )

    def _sliced(self, value: Any, *bounds: Any) -> Any:
        return llama.sliced(value, slice(*bounds)) if self.as_llama_cpp else value[slice(*bounds)]

    def _joined(self, *values: Any) -> Any:
        if not self.as_llama_cpp:
            return "".join(map(str, values))
        return reduce(lambda left, right: llama.calculated("~", left, right, operator.add), values)

    def _compared(self, left: Any, name: str, right: Any) -> bool:
        if self.as_llama_cpp:
            self.builds_differ |= left is None and name.endswith("in")
            return llama.compared(left, name, right, self.engine)
        return llama.COMPARISONS[name](left, right)
