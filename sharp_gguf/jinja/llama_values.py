"""Where llama.cpp's filters, tests, methods and operators are not Jinja2's. It runs in the child.

All of it was learnt by asking the real engine, and a test asks again.
"""

import json
import operator
import re
from collections.abc import Callable, Iterable
from functools import partial, wraps
from types import GeneratorType
from typing import Any, NoReturn

from jinja2 import TemplateError, Undefined
from jinja2.filters import do_dictsort

from sharp_gguf.jinja.constructs import LLAMA_ENGINE, Engine


class _Pair(tuple[Any, ...]):
    """One of those that `dictsort` gives. They have fewer filters than a list."""


_NONE = type(None)
_NO_STRING = (int, float, _NONE, list, dict)
_NOT_FOR: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(["items", "dictsort"], (str, list)),
    **dict.fromkeys(["list", "join", "selectattr", "rejectattr", "map"], (str, dict)),
    **dict.fromkeys(["first", "last"], (str, dict, _Pair)),
    **dict.fromkeys(["reverse", "sort", "select", "reject"], (str, dict)),
    **dict.fromkeys(["int", "float"], (_NONE, list, dict)),
    **{"safe": (list, dict), "indent": (list,), "replace": _NO_STRING},
    **{"abs": (bool,), "default": (dict,), "trim": ()},
}
"""By filter: the kinds of value for which it does not have that."""
_ON_NOTHING = {
    "items": (),
    **dict.fromkeys(("strip", "title", "upper", "lower", "capitalize", "replace"), ""),
}
"""The only methods of an undefined value, with their results."""
_CASES = ("upper", "lower", "capitalize")
COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "in": lambda item, holder: item in holder,
    "notin": lambda item, holder: item not in holder,
    **{"eq": operator.eq, "ne": operator.ne},
    **{"lt": operator.lt, "lteq": operator.le, "gt": operator.gt, "gteq": operator.ge},
}


def refuse(message: object) -> NoReturn:
    raise TemplateError(str(message))


def is_nothing(value: object) -> bool:
    return value is None or isinstance(value, Undefined)


def kind_of(value: object) -> str:
    return "undefined" if isinstance(value, Undefined) else type(value).__name__


def filters(usual: dict[str, Any], tests: dict[str, Any]) -> dict[str, Any]:
    def dictsort(value: Any, case_sensitive: bool = True, *args: Any, **kwargs: Any) -> Any:
        return list(map(_Pair, do_dictsort(value, True, *args, **kwargs)))

    def default(value: Any, other: Any = "", boolean: bool = False) -> Any:
        return other if is_nothing(value) or (boolean and not value) else value

    def tojson(value: Any, *args: Any, **kwargs: Any) -> Any:
        return as_jinja2_has_it(_rounded(value), *args, **kwargs)

    def length(value: Any) -> int:
        return len(value.encode(errors="replace") if isinstance(value, str) else value)

    def guarded(name: str) -> Callable[..., Any]:
        real, place = own[name], int(hasattr(own[name], "jinja_pass_arg"))

        @wraps(real)
        def run(*args: Any, **kwargs: Any) -> Any:
            value, given = args[place], args[place + 1 :]
            if isinstance(value, _NOT_FOR[name]):
                refuse(f"llama.cpp has no filter `{name}` for a {kind_of(value)}")
            if name in ("items", "map") and is_nothing(value):
                return []
            if (
                name.endswith(("join", "attr", "sort"))
                and isinstance(value, Iterable)
                and not isinstance(value, dict)
            ):
                args = (*args[:place], value := list(value), *given)
            if objection := _objection(name, value, given, kwargs, tests):
                refuse(f"llama.cpp {objection}")
            return real(*args, **kwargs)

        return run

    as_jinja2_has_it = usual["tojson"]
    own: dict[str, Any] = usual | {"dictsort": dictsort, "default": default, "tojson": tojson}
    own |= {name: partial(_cased, name) for name in _CASES}
    return own | {name: guarded(name) for name in _NOT_FOR} | {"length": length, "count": length}


def _cased(name: str, value: Any) -> str:
    """It works on bytes, so only ASCII letters change."""
    return bytes.decode(getattr(str(value).encode(errors="replace"), name)())


def sliced(holder: Any, key: slice) -> Any:
    if isinstance(holder, str):
        return holder.encode(errors="replace")[key].decode(errors="replace")
    return holder[key]


def _objection(
    name: str, value: Any, given: tuple[Any, ...], named: dict[str, Any], tests: dict[str, Any]
) -> str | None:
    items = value if isinstance(value, list) else []
    by_attribute = name in ("selectattr", "rejectattr") or "attribute" in named
    if name == "map" and given:
        return "maps only by an attribute"
    if name == "trim" and given and not isinstance(value, str | Undefined):
        return "trims given characters only off a string"
    if name in ("select", "reject") and len(given) < 2 and not is_nothing(value):
        return f"takes no `{name}` without a value to compare with"
    if by_attribute and name != "map" and not all(isinstance(item, dict) for item in items):
        return "finds attributes only in mappings"
    if name.endswith("attr") and len(given) > 1 and not is_nothing(value):
        test = str(given[len(given) - 2])  # of two arguments, it takes the first for the test
        return None if test in tests and test.isidentifier() else f"has no test named `{test}`"
    if name == "join" and not by_attribute and not all(map(_is_joinable, items)):
        return "joins only strings and numbers"
    return None


def _is_joinable(item: object) -> bool:
    return type(item) in (int, float) or isinstance(item, str)


def _rounded(value: Any) -> Any:
    """It spells a number in JSON with six digits, and `1.0` as `1`."""
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [None if is_nothing(item) else _rounded(item) for item in value]
    return json.loads(f"{value:g}") if isinstance(value, float) and abs(value) < 1e300 else value


def tests(usual: dict[str, Any]) -> dict[str, Any]:
    def only_for(name: str, kind: type) -> Callable[..., Any]:
        def run(value: Any, *args: Any) -> Any:
            if not isinstance(value, kind) or isinstance(value, bool):
                refuse(f"llama.cpp has no test `{name}` for a {kind_of(value)}")
            return value == "" or usual[name](value, *args)

        return run

    def lenient(name: str) -> Callable[[Any, Any], bool]:
        """Values of two kinds are neither less, greater nor unequal, but a string is less."""

        def run(left: Any, right: Any) -> bool:
            if is_nothing(left) or is_nothing(right):
                return False
            kinds = {float if type(side) is int else type(side) for side in (left, right)}
            if len(kinds) > 1 and isinstance(left, str):
                return name in ("lt", "lessthan", "ne")
            return len(kinds) == 1 and bool(usual[name](left, right))

        return run

    own = {name: only_for(name, int) for name in ("odd", "even", "divisibleby")}
    own |= {name: only_for(name, str) for name in ("lower", "upper", "test")}
    own |= {name: lenient(name) for name in ("lt", "gt", "ge", "ne", "lessthan", "greaterthan")}
    for name in ("eq", "equalto"):
        own[name] = lambda left, right: not is_nothing(left) and left == right
    own["number"] = lambda value: not isinstance(value, bool) and usual["number"](value)
    own["callable"] = lambda value: not isinstance(value, Undefined) and callable(value)
    return usual | own


def method(holder: Any, name: str) -> Callable[..., Any] | None:
    """Those that Jinja2's sandbox forbids, or that work otherwise."""
    if isinstance(holder, list) and name in ("append", "pop"):
        return getattr(holder, name)  # type: ignore[no-any-return]
    if isinstance(holder, str) and name == "split":
        return lambda sign=" ", most=-1: holder.split(sign, most)
    if isinstance(holder, str) and name in _CASES:
        return partial(_cased, name, holder)
    if isinstance(holder, str) and name == "title":
        return lambda: re.sub(r"\S+", lambda word: word[0].capitalize(), holder)
    return None


def missing_method(callee: Undefined) -> Any:
    holder, name = callee._undefined_obj, str(callee._undefined_name)
    if name in _ON_NOTHING and (isinstance(holder, Undefined) or (holder, name) == (None, "items")):
        return _ON_NOTHING[name]
    return refuse(f"llama.cpp finds nothing to call by the name `{name}`")


def calculated(sign: str, left: Any, right: Any, usual: Callable[[Any, Any], Any]) -> Any:
    if sign in "+~" and (isinstance(left, str) or isinstance(right, str)):
        return "".join("" if is_nothing(side) else str(side) for side in (left, right))
    has_a_bool = isinstance(left, bool) or isinstance(right, bool)
    repeats_a_list = sign == "*" and (isinstance(left, list) or isinstance(right, list))
    if sign == "~" or has_a_bool or repeats_a_list or (sign == "%" and isinstance(left, str)):
        refuse(f"llama.cpp has no `{sign}` for a {kind_of(left)} and a {kind_of(right)}")
    return usual(left, right)


def compared(left: Any, name: str, right: Any, engine: Engine) -> bool:
    if name in ("eq", "ne"):  # the order of two mappings' keys counts
        sides = (
            list(side.items()) if type(left) is type(right) is dict else side
            for side in (left, right)
        )
        return COMPARISONS[name](*sides)
    searches = name.endswith("in")
    is_taken = isinstance(right, Undefined) or (
        engine != LLAMA_ENGINE and left is None and isinstance(right, list | dict)
    )
    if not (searches and is_taken):
        both_lists = isinstance(left, list) and isinstance(right, list | tuple)
        is_unordered = isinstance(left, str | bool) and not searches
        if is_nothing(left) or is_nothing(right) or both_lists or is_unordered:
            refuse(f"llama.cpp does not compare {kind_of(left)} with {kind_of(right)}")
    return COMPARISONS[name](left, right)


def require_index(holder: Any, key: Any) -> None:
    is_a_scalar = holder is None or isinstance(holder, int | float)
    is_bad = isinstance(key, list | dict) or (is_a_scalar and isinstance(key, int))
    if is_bad or (key is None and not isinstance(holder, dict)):
        refuse(f"llama.cpp takes no {kind_of(key)} as a key of {kind_of(holder)}")


def as_bound(names: tuple[str, ...], count: int, named: dict[str, Any]) -> dict[str, Any]:
    """A macro's named arguments. As many parameters as were given in all get no default, and the
    later ones get theirs even if they were named."""
    given = names[count : count + len(named)]
    return {name: named.get(name, Undefined(name=name)) for name in given}


def printed(value: Any) -> Any:
    if isinstance(value, list | tuple | GeneratorType):
        return "".join(str(printed(item)) for item in value)
    return "" if value is None or isinstance(value, dict) else value
