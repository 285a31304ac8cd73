"""Where llama.cpp's filters and tests differ from Jinja2's. This runs in the child process.

All of it was learnt by asking the real engine, and a test asks again.
"""

import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial, wraps
from typing import Any

from jinja2 import Undefined
from jinja2.filters import do_dictsort

from sharp_gguf.jinja.llama_values import CASE_CHANGES, is_nothing, refuse, type_in_words, with_case

_Function = Callable[..., Any]


class _SortedPair(tuple[Any, ...]):
    """A key and its value, as `dictsort` gives them. It has fewer filters than a list has."""


_NULL = type(None)
_MISSING_FOR: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(["items", "dictsort"], (str, list)),
    **dict.fromkeys(["list", "join", "selectattr", "rejectattr", "map"], (str, dict)),
    **dict.fromkeys(["first", "last"], (str, dict, _SortedPair)),
    **dict.fromkeys(["reverse", "sort", "select", "reject"], (str, dict)),
    **dict.fromkeys(["int", "float"], (_NULL, list, dict)),
    "safe": (list, dict),
    "indent": (list,),
    "replace": (int, float, _NULL, list, dict),
    "abs": (bool,),
    "default": (dict,),
    "trim": (),
}
"""The filters that have limits in llama.cpp, each with the types that do not have it at all."""
_BY_ATTRIBUTE = ("selectattr", "rejectattr")
_LOOKING_AT_ITEMS = ("join", "sort", *_BY_ATTRIBUTE)


def filters(usual: Mapping[str, Any], test_names: Collection[str]) -> dict[str, Any]:
    """Return llama.cpp's filters, given the ones that a template has in Jinja2."""

    def tojson(value: Any, *args: Any, **kwargs: Any) -> Any:
        return usual["tojson"](_rounded(value), *args, **kwargs)

    by_name = {
        **usual,
        "dictsort": _dictsort,
        "default": _default,
        "tojson": tojson,
        "length": _length,
        "count": _length,
    }
    for change in CASE_CHANGES:
        by_name[change] = partial(with_case, change)
    for name in _MISSING_FOR:
        by_name[name] = _with_limits(name, by_name[name], test_names)
    return by_name


def _dictsort(value: Any, case_sensitive: bool = True, *args: Any, **kwargs: Any) -> Any:
    """Sort a mapping's items. Case always counts, whatever the template asks for."""
    case_sensitive = True
    return [_SortedPair(pair) for pair in do_dictsort(value, case_sensitive, *args, **kwargs)]


def _default(value: Any, other: Any = "", boolean: bool = False) -> Any:
    """Replace null too, and not only an undefined value."""
    if is_nothing(value) or (boolean and not value):
        return other
    return value


def _length(value: Any) -> int:
    """Count a string's bytes, and not its characters."""
    if isinstance(value, str):
        return len(value.encode(errors="replace"))
    return len(value)


def _rounded(value: Any) -> Any:
    """Round a value's numbers as llama.cpp's JSON does: to six digits, and `1.0` to `1`."""
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [None if is_nothing(item) else _rounded(item) for item in value]
    if isinstance(value, float) and abs(value) < 1e300:
        return json.loads(f"{value:g}")
    return value


def _with_limits(name: str, usual: _Function, test_names: Collection[str]) -> _Function:
    """Wrap a filter, so that it raises for the values and arguments at which llama.cpp does."""
    # Some filters are passed Jinja2's context before their value.
    value_index = int(hasattr(usual, "jinja_pass_arg"))

    @wraps(usual)
    def limited(*args: Any, **kwargs: Any) -> Any:
        value, arguments = args[value_index], args[value_index + 1 :]
        if isinstance(value, _MISSING_FOR[name]):
            refuse(f"llama.cpp has no filter `{name}` for {type_in_words(value)}")
        if name in ("items", "map") and is_nothing(value):
            return []
        if name in _LOOKING_AT_ITEMS and isinstance(value, Iterable):
            value = list(value)  # a generator could not be gone through again
        _require_items(name, value, by_attribute=name in _BY_ATTRIBUTE or "attribute" in kwargs)
        _require_arguments(name, value, arguments, test_names)
        return usual(*args[:value_index], value, *arguments, **kwargs)

    return limited


def _require_items(name: str, value: Any, *, by_attribute: bool) -> None:
    """Raise if a list holds items that llama.cpp's filter cannot work on."""
    if name == "map" or not isinstance(value, list):
        return
    if by_attribute:
        if not all(isinstance(item, dict) for item in value):
            refuse(f"llama.cpp's `{name}` can look up an attribute only in a mapping")
    elif name == "join" and not all(map(_is_joinable, value)):
        refuse("llama.cpp can join only strings and numbers")


def _is_joinable(item: object) -> bool:
    return type(item) in (int, float) or isinstance(item, str)


def _require_arguments(
    name: str, value: Any, arguments: Sequence[Any], test_names: Collection[str]
) -> None:
    """Raise if llama.cpp's filter does not take these positional arguments."""
    if name == "map" and arguments:
        refuse("llama.cpp's `map` takes only `attribute=`, and no filter")
    if name == "trim" and arguments and not isinstance(value, str | Undefined):
        refuse("llama.cpp can trim given characters only off a string")
    if is_nothing(value):
        return
    if name in ("select", "reject") and len(arguments) < 2:
        refuse(f"llama.cpp's `{name}` needs a value to compare with")
    if name in _BY_ATTRIBUTE and len(arguments) > 1:
        test = str(arguments[-2])  # so of two arguments, it takes the attribute for the test
        if not (test in test_names and test.isidentifier()):
            refuse(f"llama.cpp has no test named `{test}`")


def tests(usual: Mapping[str, Any]) -> dict[str, Any]:
    """Return llama.cpp's tests, given the ones that a template has in Jinja2."""
    by_name = dict(usual)
    for name in ("odd", "even", "divisibleby"):
        by_name[name] = _only_for(int, name, usual)
    for name in ("lower", "upper", "test"):
        by_name[name] = _only_for(str, name, usual)
    for name in ("lt", "gt", "ge", "ne", "lessthan", "greaterthan"):
        by_name[name] = _lenient(name, usual[name])
    for name in ("eq", "equalto"):
        by_name[name] = lambda left, right: not is_nothing(left) and left == right
    by_name["number"] = lambda value: not isinstance(value, bool) and usual["number"](value)
    by_name["callable"] = lambda value: not isinstance(value, Undefined) and callable(value)
    return by_name


def _only_for(kind: type, name: str, usual: Mapping[str, Any]) -> _Function:
    """Wrap a test, so that it raises for a value of any other type."""

    def limited(value: Any, *args: Any) -> Any:
        if not isinstance(value, kind) or isinstance(value, bool):
            refuse(f"llama.cpp has no test `{name}` for {type_in_words(value)}")
        return value == "" or usual[name](value, *args)

    return limited


def _lenient(name: str, usual: _Function) -> _Function:
    """Wrap a test that compares. Values of two types fail it, except that a string is less."""

    def compare(left: Any, right: Any) -> bool:
        if is_nothing(left) or is_nothing(right):
            return False
        types = {type(left), type(right)}
        if len(types) == 1 or types == {int, float}:
            return bool(usual(left, right))
        return isinstance(left, str) and name in ("lt", "lessthan", "ne")

    return compare
