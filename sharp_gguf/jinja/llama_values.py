"""Where llama.cpp's operators and methods differ from Jinja2's. This runs in the child process.

All of it was learnt by asking the real engine, and a test asks again.
"""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import GeneratorType
from typing import Any, NoReturn

from jinja2 import TemplateError, Undefined

from sharp_gguf.jinja.constructs import LLAMA_ENGINE, Engine

CASE_CHANGES = ("upper", "lower", "capitalize")
SEARCHES = ("in", "notin")
COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "in": lambda item, container: item in container,
    "notin": lambda item, container: item not in container,
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "lteq": operator.le,
    "gt": operator.gt,
    "gteq": operator.ge,
}
"""Python's own comparisons, by the names that they have in Jinja2's syntax tree."""

_METHODS_OF_UNDEFINED = {
    "items": (),
    **dict.fromkeys(("strip", "title", "upper", "lower", "capitalize", "replace"), ""),
}
"""The only methods that an undefined value has, each with its result."""

_KINDS: dict[type, str] = {
    Undefined: "an undefined value",
    type(None): "null",
    bool: "a boolean",
    int: "an integer",
    float: "a decimal number",
    str: "a string",
    list: "a list",
    tuple: "a tuple",
    dict: "a mapping",
}


def refuse(message: object) -> NoReturn:
    """End the rendering with this error, as a template's `raise_exception` does."""
    raise TemplateError(str(message))


def is_nothing(value: object) -> bool:
    """Tell whether a value is null or undefined, which llama.cpp mostly treats alike."""
    return value is None or isinstance(value, Undefined)


def type_in_words(value: object) -> str:
    """Name a value's type for an error message, as in "a list"."""
    for kind, words in _KINDS.items():
        if isinstance(value, kind):
            return words
    return "such a value"


def with_case(change: str, value: Any) -> str:
    """Apply one of `CASE_CHANGES`. llama.cpp works on bytes, so only ASCII letters change."""
    data = str(value).encode(errors="replace")
    changed: bytes = getattr(data, change)()
    return changed.decode()


def sliced(value: Any, bounds: slice) -> Any:
    """Slice a value. In a string, llama.cpp counts bytes and not characters."""
    if isinstance(value, str):
        return value.encode(errors="replace")[bounds].decode(errors="replace")
    return value[bounds]


def method(owner: Any, name: str) -> Callable[..., Any] | None:
    """Return a method that Jinja2's sandbox forbids or that works otherwise, or else None."""
    if isinstance(owner, list) and name == "append":
        return owner.append
    if isinstance(owner, list) and name == "pop":
        return owner.pop
    if not isinstance(owner, str):
        return None
    if name == "split":
        return lambda separator=" ", most=-1: owner.split(separator, most)
    if name in CASE_CHANGES:
        return partial(with_case, name, owner)
    if name == "title":
        return lambda: re.sub(r"\S+", lambda word: word[0].capitalize(), owner)
    return None


def call_missing_method(callee: Undefined) -> Any:
    """Return the result of calling what was not found, in the few cases that are no error."""
    owner, name = callee._undefined_obj, str(callee._undefined_name)
    if isinstance(owner, Undefined) and name in _METHODS_OF_UNDEFINED:
        return _METHODS_OF_UNDEFINED[name]
    if owner is None and name == "items":
        return ()
    return refuse(f"llama.cpp has no function or method `{name}`")


def calculated(sign: str, left: Any, right: Any, usual: Callable[[Any, Any], Any]) -> Any:
    """Work out `left sign right`. `usual` does it in Python, for the cases in which both agree."""
    if sign in "+~" and (isinstance(left, str) or isinstance(right, str)):
        return "".join(str(side) for side in (left, right) if not is_nothing(side))
    has_a_boolean = isinstance(left, bool) or isinstance(right, bool)
    repeats_a_list = sign == "*" and (isinstance(left, list) or isinstance(right, list))
    formats_a_string = sign == "%" and isinstance(left, str)
    if sign == "~" or has_a_boolean or repeats_a_list or formats_a_string:
        refuse(f"llama.cpp cannot use `{sign}` on {type_in_words(left)} and {type_in_words(right)}")
    if sign == "%" and isinstance(left, int | float) and isinstance(right, int | float):
        return _remainder(left, right)
    return usual(left, right)


def _remainder(left: float, right: float) -> float:
    """Work out `%` as C does, where the result has the sign of the left side."""
    remainder = abs(left) % abs(right)
    return -remainder if left < 0 else remainder


def compared(left: Any, comparison: str, right: Any, engine: Engine) -> bool:
    """Work out one of `COMPARISONS`, or raise if this build of llama.cpp would."""
    if comparison in ("eq", "ne"):
        if type(left) is type(right) is dict:  # the order of their keys counts
            left, right = list(left.items()), list(right.items())
    elif not _can_compare(left, comparison, right, engine):
        refuse(f"llama.cpp cannot compare {type_in_words(left)} with {type_in_words(right)}")
    return COMPARISONS[comparison](left, right)


def _can_compare(left: Any, comparison: str, right: Any, engine: Engine) -> bool:
    """Tell whether llama.cpp can order these two values, or search for one in the other."""
    if comparison in SEARCHES:
        if isinstance(right, Undefined):
            return True
        if left is None and isinstance(right, list | dict):
            return engine != LLAMA_ENGINE
    elif isinstance(left, str | bool):
        return False
    are_both_lists = isinstance(left, list) and isinstance(right, list | tuple)
    return not (is_nothing(left) or is_nothing(right) or are_both_lists)


def require_index(container: Any, key: Any) -> None:
    """Raise if llama.cpp would at `container[key]`, where Jinja2 gives an undefined value."""
    is_a_scalar = container is None or isinstance(container, int | float)
    indexes_a_scalar = is_a_scalar and isinstance(key, int)
    has_null_for_an_index = key is None and not isinstance(container, dict)
    if isinstance(key, list | dict) or indexes_a_scalar or has_null_for_an_index:
        refuse(
            f"llama.cpp cannot use {type_in_words(key)} as an index into {type_in_words(container)}"
        )


def bound_by_name(
    parameters: Sequence[str], positional_count: int, named: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the named arguments that a macro really gets.

    llama.cpp counts all the arguments of a call, and fills that many parameters from the left.
    Those get no default even if they were not named, and the later ones get theirs even if so.
    """
    filled = parameters[positional_count : positional_count + len(named)]
    return {name: named.get(name, Undefined(name=name)) for name in filled}


def printed(value: Any) -> Any:
    """Return what `{{ value }}` prints: a list's items in a row, and nothing for a mapping."""
    if isinstance(value, list | tuple | GeneratorType):
        return "".join(str(printed(item)) for item in value)
    if value is None or isinstance(value, dict):
        return ""
    return value
