"""One Jinja2 environment that renders as transformers does, or as llama.cpp's engine would.

This runs in the child process. `compiling.py` puts the calls of its hooks into a template.
"""

import inspect
import json
import operator
import traceback
from collections.abc import Callable, Iterable
from datetime import datetime
from enum import Enum, auto
from functools import partial
from types import BuiltinMethodType, FrameType
from typing import Any, NamedTuple

from jinja2 import Undefined, nodes, pass_context
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

from sharp_gguf.jinja import llama_filters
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

DICT_ATTRIBUTES = frozenset(dir(dict))


class ValueUse(Enum):
    """What a template does with a value, other than reading one of its fields."""

    AS_A_LIST = auto()
    AS_A_STRING = auto()


class _Builtins(NamedTuple):
    """All that a template can use by name in one engine."""

    filters: dict[str, Any]
    tests: dict[str, Any]
    globals: dict[str, Any]


class _GenerationTag(Extension):
    """The `generation` tag, by which transformers marks an answer. It only prints its body."""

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
    """Write JSON as transformers' filter does. Jinja2's own sorts the keys and escapes HTML."""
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


class SwitchableEnvironment(ImmutableSandboxedEnvironment):
    """A sandbox that acts as the engine it is switched to, and notes what a rendering does."""

    intercepted_binops = frozenset("+-*/%")

    def __init__(self) -> None:
        super().__init__(
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[_GenerationTag, loopcontrols],
            optimized=False,
            finalize=self._printed,
        )
        self._in_jinja2 = self._jinja2_builtins()
        self._in_llama_cpp = self._llama_builtins(self._in_jinja2)
        self.switch_to(JINJA2)
        self.start_rendering(datetime.now(), watch=False)

    def _jinja2_builtins(self) -> _Builtins:
        """Return Jinja2's own, with transformers' additions and our hooks."""
        filters = {
            "tojson": tojson,
            "string": self._as_string,
            "hook.rejected": self._rejected,
            "hook.loop": self._looped_over,
            "hook.concat": self._joined,
            "hook.slice": self._sliced,
            "hook.compare": self._compared,
        }
        functions = {
            "raise_exception": refuse,
            "strftime_now": lambda form: self._now.strftime(form),
            "sharp_in_jinja2": lambda: not self.as_llama_cpp,
            "sharp_dotted": self._dotted_index,
            "sharp_left_out": self._omitted_argument,
        }
        return _Builtins(
            filters=self.filters | filters,
            tests=self.tests | {"string": self._is_string},
            globals=self.globals | functions,
        )

    def _llama_builtins(self, usual: _Builtins) -> _Builtins:
        """Return llama.cpp's, which are mostly Jinja2's with further limits."""
        filters = llama_filters.filters(usual.filters, usual.tests)
        filters["selectattr"] = self._counted_as_a_loop(filters["selectattr"])
        tests = llama_filters.tests(usual.tests)
        for name in ("iterable", "sequence"):
            tests[name] = partial(self._is_a_series, usual.tests[name])
        # An overlay tells the engines apart by these two names.
        functions = usual.globals | {"tojson": tojson}
        del functions["lipsum"]
        return _Builtins(filters, tests, functions)

    def switch_to(self, engine: Engine) -> None:
        """Act as this engine from now on, also for templates that are compiled already."""
        self.engine = engine
        self.as_llama_cpp = engine != JINJA2
        self.assignable: tuple[type, ...]
        """The types whose attributes a template may set. The compiled code reads this."""
        if self.as_llama_cpp:
            self.assignable = (Namespace, dict)
            self.filters, self.tests, self.globals = self._in_llama_cpp
        else:
            self.assignable = (Namespace,)
            self.filters, self.tests, self.globals = self._in_jinja2

    def start_rendering(self, now: datetime, *, watch: bool) -> None:
        """Set the template's clock, and clear the notes on the last rendering."""
        self._now = now
        self.watched: set[tuple[int, object]] | None = set() if watch else None
        """The `id` of each value that has been read, with the key that was read or its use."""
        self.met: dict[Construct, int | None] = {}
        """The constructs that have been reached and that some engine rejects, with their lines."""
        self.builds_differ = False
        """Whether anything has been done on which llama.cpp's builds disagree."""

    def getattr(self, obj: Any, attribute: str) -> Any:
        """Work out `obj.attribute`. The first two cases only spare the sandbox's slow checks."""
        if type(obj) is dict and attribute not in DICT_ATTRIBUTES:
            return self.getitem(obj, attribute)
        if type(obj) is Namespace and attribute[0] != "_":
            try:
                return getattr(obj, attribute)
            except AttributeError:
                return self.undefined(None, obj, attribute)
        if self.as_llama_cpp:
            if isinstance(obj, Undefined) or (type(obj) is LoopContext and "depth" in attribute):
                return self.undefined(None, obj, attribute)
            if isinstance(obj, BuiltinMethodType):
                refuse(f"llama.cpp finds no `{attribute}` on the method `{obj.__name__}`")
            method = llama.method(obj, attribute)
            if method:
                return method
        return super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        """Work out `obj[argument]`, and note it if the rendering is watched."""
        if self.watched is not None:
            if isinstance(argument, str):
                self.watched.add((id(obj), argument))
            elif isinstance(argument, int):
                self.watched.add((id(obj), ValueUse.AS_A_LIST))
        if type(obj) is dict and type(argument) is str:
            if argument in obj:
                return obj[argument]
            if argument not in DICT_ATTRIBUTES:
                return self.undefined(None, obj, argument)
        elif self.as_llama_cpp:
            if isinstance(obj, Undefined) or (isinstance(obj, str) and argument == -1):
                return self.undefined(None, obj, argument)
            llama.require_index(obj, argument)
        return super().getitem(obj, argument)

    def call(self, context: Context, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call a macro, a method or a function on a template's behalf."""
        kwargs.pop("_loop_vars", None)
        kwargs.pop("_block_vars", None)
        if type(callee) is Macro:
            if "caller" in kwargs:
                self._note_or_refuse(CALL_TAG)
            elif kwargs and self.as_llama_cpp:
                kwargs = llama.bound_by_name(callee.arguments, len(args), kwargs)
            return callee(*args, **kwargs)
        if callee is Namespace:
            self.builds_differ |= bool(args)
            if args and self.engine == LLAMA_ENGINE:
                refuse("llama.cpp cannot make a namespace from a mapping")
            return Namespace(*args, **kwargs)
        if self.as_llama_cpp and isinstance(callee, Undefined):
            return llama.call_missing_method(callee)
        owner = getattr(callee, "__self__", None)
        if type(owner) is dict and callee.__name__ == "items" and "items" in owner:
            self._note(Syntax.HIDDEN_ITEMS)
        return super().call(context, callee, *args, **kwargs)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        """Work out arithmetic. Both engines add two strings alike, which is the usual case."""
        if self.as_llama_cpp and not (type(left) is type(right) is str and operator == "+"):
            return llama.calculated(operator, left, right, self.binop_table[operator])
        return self.binop_table[operator](left, right)

    def _note(self, construct: Construct) -> None:
        """Note the line on which the rendering first reaches a construct."""
        if construct not in self.met:
            self.met[construct] = line_in_template(traceback.walk_stack(inspect.currentframe()))

    def _note_or_refuse(self, construct: Construct) -> None:
        """Note that the rendering has reached a construct, and raise if this engine would."""
        self._note(construct)
        if construct in RAISING_IN_LLAMA_CPP:
            self.builds_differ = True
            if self.as_llama_cpp and construct not in self.engine.takes:
                refuse(f"llama.cpp rejects {construct}")

    # The hooks follow. `pass_context` keeps Jinja2 from working one out while it compiles.

    def _omitted_argument(self) -> Undefined:
        """Stand for an argument that a macro's call leaves out, at which llama.cpp raises."""
        if self.as_llama_cpp:
            refuse("llama.cpp needs a value for every argument of a macro")
        return self.undefined()

    @pass_context
    def _dotted_index(self, _: Context, index: int, follows_an_index: bool) -> int:
        """Pass on the `0` of `list.0`, and raise in a build that rejects that spelling."""
        if follows_an_index and self.as_llama_cpp:  # in `list.0.1`, every build reads a fraction
            refuse("llama.cpp cannot read two indexes after dots, as in `list.0.1`")
        self._note_or_refuse(Syntax.DOTTED_INDEX)
        return index

    @pass_context
    def _rejected(self, _: Context, value: Any, construct: tuple[str, ...]) -> Any:
        """Pass on a value whose expression uses a construct that some engine rejects."""
        self._note_or_refuse(unpacked(construct))
        return value

    @pass_context
    def _printed(self, _: Context, value: Any) -> Any:
        """Return what `{{ value }}` prints in this engine."""
        if self.as_llama_cpp and type(value) is not str:
            return llama.printed(value)
        return value

    def _as_string(self, value: Any) -> str:
        """Act as the `string` filter, and note the values for which some engine lacks it."""
        if value is None:
            self._note(Syntax.STRING_OF_NULL)
        elif isinstance(value, dict):
            self._note(Syntax.STRING_OF_MAPPING)
        return str(value)

    def _is_a_series(self, usual_test: Callable[[Any], bool], value: Any) -> bool:
        """Test for `iterable` or `sequence`. To llama.cpp's older build, a mapping is neither."""
        if isinstance(value, dict):
            self.builds_differ = True
            if self.engine == LLAMA_ENGINE:
                return False
        return usual_test(value)

    def _is_string(self, value: Any) -> bool:
        """Act as the `string` test, and note the question if the rendering is watched."""
        if self.watched is not None:
            self.watched.add((id(value), ValueUse.AS_A_STRING))
        return isinstance(value, str)

    def _looped_over(self, value: Any) -> Any:
        """Pass on the value of a `for`, and note the loop if the rendering is watched."""
        if self.watched is not None:
            self.watched.add((id(value), ValueUse.AS_A_LIST))
        if self.as_llama_cpp and isinstance(value, str):
            refuse("llama.cpp cannot loop over a string")
        return value

    def _counted_as_a_loop(self, select: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap a filter, so that its value is treated as that of a `for` is."""

        @pass_context
        def looping(context: Context, value: Any, *args: Any) -> Any:
            return select(context, self._looped_over(value), *args)

        return looping

    def _sliced(self, value: Any, *bounds: Any) -> Any:
        if self.as_llama_cpp:
            return llama.sliced(value, slice(*bounds))
        return value[slice(*bounds)]

    def _joined(self, *values: Any) -> Any:
        """Work out `a ~ b ~ c` in this engine."""
        if not self.as_llama_cpp:
            return "".join(map(str, values))
        joined, *others = values
        for value in others:
            joined = llama.calculated("~", joined, value, operator.add)
        return joined

    def _compared(self, left: Any, comparison: str, right: Any) -> bool:
        """Work out one comparison, such as `a in b`, in this engine."""
        if not self.as_llama_cpp:
            return llama.COMPARISONS[comparison](left, right)
        if left is None and comparison in llama.SEARCHES:
            self.builds_differ = True
        return llama.compared(left, comparison, right, self.engine)
