"""Running the overlay's passes one at a time, so that other mends need nothing compiled again.

This runs in the child process.
"""

from collections.abc import Sequence
from types import BuiltinMethodType
from typing import Any

from jinja2 import Environment, Template
from jinja2.runtime import Context, Macro
from jinja2.utils import Namespace

from sharp_gguf.jinja.environment import DICT_ATTRIBUTES, tojson

Variables = dict[str, Any]

_SET_BY_PASSES = ("tools", "reasoning_effort")
"""What a pass can change besides the messages. It sets them on the namespace `sharp`."""


# A search for mends runs thousands of passes. The next three classes behave as Jinja2's own do,
# but take a short way for what the passes do most.


class _QuickNamespace(Namespace):
    """A namespace whose fields are ordinary attributes."""

    __getattribute__ = object.__getattribute__
    __setitem__ = object.__setattr__
    __repr__ = object.__repr__

    def __init__(self, /, *args: Any, **fields: Any) -> None:
        vars(self).update(*args, **fields)


class _QuickContext(Context):
    """A context that calls macros and methods without asking whether they want it passed."""

    def call(self, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        if type(callee) not in (Macro, BuiltinMethodType, type):
            return super().call(callee, *args, **kwargs)
        kwargs.pop("_loop_vars", None)
        kwargs.pop("_block_vars", None)
        return callee(*args, **kwargs)


class _QuickEnvironment(Environment):
    """An environment that reads a mapping's field without first failing to find an attribute."""

    context_class = _QuickContext

    def getattr(self, obj: Any, attribute: str) -> Any:
        if type(obj) is not dict or attribute in DICT_ATTRIBUTES:
            return super().getattr(obj, attribute)
        if attribute in obj:
            return obj[attribute]
        return self.undefined(None, obj, attribute)


class PassRunner:
    """Compiles and runs passes. They are ours and alike in every engine, so it has no sandbox."""

    def __init__(self) -> None:
        self._environment = _QuickEnvironment(optimized=False)
        self._environment.filters["tojson"] = tojson
        self._environment.globals["namespace"] = _QuickNamespace
        del self._environment.globals["lipsum"]  # or the passes would not know llama.cpp's trial
        self._compiled: dict[str, Template] = {}

    def compile(self, source: str) -> Template:
        """Compile a pass, or the set-up before one, unless that has been done."""
        if source not in self._compiled:
            self._compiled[source] = self._environment.from_string(source)
        return self._compiled[source]

    def set_up(self, source: str, request: Variables) -> Variables:
        """Return what a pass sees: the request's variables, and all that `source` defines."""
        variables = self._environment.globals | request
        return variables | self._run(source, variables).get_exported()

    def changes(self, source: str, arguments: Sequence[str], variables: Variables) -> Variables:
        """Run a pass on what `set_up` gave, and return the request's variables that it has set.

        If there are none, `variables` can serve another pass.
        """
        state = variables["sharp"]
        turns_before = state.turns
        variables["given"] = arguments
        self._run(source, variables)
        changed = {}
        if state.turns is not turns_before:
            changed["messages"] = state.turns
        for name in _SET_BY_PASSES:
            if hasattr(state, name):
                changed[name] = getattr(state, name)
        return changed

    def _run(self, source: str, variables: Variables) -> Context:
        """Run Jinja for what it sets. It prints nothing that matters."""
        template = self.compile(source)
        context = template.new_context(variables, shared=True)
        "".join(template.root_render_func(context))
        return context
