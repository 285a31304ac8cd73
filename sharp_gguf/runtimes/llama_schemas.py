"""The JSON schemas from which llama.cpp cannot make a grammar, as trials in both builds show."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

_TYPES = ("string", "integer", "number", "boolean", "null", "array", "object")
_MOST_REPEATS = 2000
_PLAIN = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]", re.DOTALL)
"""In a pattern: an escape, or a class of characters."""


class SchemaFault(NamedTuple):
    place: tuple[str, ...]
    """The names of the parameters that lead to it."""
    what: str
    is_in_the_grammar: bool = True
    """If not, it is found even where the server makes no grammar for that parameter."""


def flaws(root: Any, is_newer: bool) -> Iterator[SchemaFault]:
    for place, schema in _within(root, ()):
        if not isinstance(schema, dict):
            if is_newer or schema is not None:
                yield SchemaFault(place, "a schema that is no object", not is_newer)
            continue
        if "$ref" in schema and not _resolves(schema["$ref"], root):
            yield SchemaFault(place, "a `$ref` that leads nowhere", False)
        given = schema.get("type", "string")
        kinds = given if isinstance(given, list) else [given]
        if not schema.keys() & {"$ref", "anyOf", "oneOf", "enum", "const"}:
            if any(kind not in _TYPES for kind in kinds):
                yield SchemaFault(place, "a `type` that JSON does not have", not is_newer)
            yield from (
                SchemaFault(place, what)
                for what in _as_a_string(schema, is_newer)
                if "string" in kinds
            )
        for key in ("type", "enum", "anyOf", "oneOf") if is_newer else ():
            if schema.get(key) == []:
                yield SchemaFault(place, f"an empty `{key}`", False)


def _as_a_string(schema: dict[str, Any], is_newer: bool) -> Iterator[str]:
    if isinstance(pattern := schema.get("pattern"), str):
        signs = _PLAIN.sub("", pattern)
        is_anchored = pattern.startswith("^") and pattern.endswith("$")
        if not (is_anchored or is_newer):
            yield "a `pattern` that does not start with ^ and end with $"
        if is_newer:
            is_malformed = signs.count("(") != signs.count(")")
        else:
            is_malformed = "{" in re.sub(r"\{\d*,?\d*\}", "", signs)
        if is_anchored and (is_malformed or "[" in signs):
            yield "a `pattern` whose brackets it cannot read"
    elif is_newer and isinstance(least := schema.get("minLength"), int) and least > _MOST_REPEATS:
        yield f"a `minLength` above {_MOST_REPEATS}"


def _within(schema: Any, place: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    yield place, schema
    for key, held in schema.items() if isinstance(schema, dict) else ():
        if key in ("properties", "$defs", "definitions") and isinstance(held, dict):
            for name, inner in held.items():
                yield from _within(inner, (*place, name))
        elif key in ("anyOf", "oneOf", "allOf", "prefixItems", "items"):
            for inner in held if isinstance(held, list) else [held]:
                yield from _within(inner, place)
        elif key == "additionalProperties" and isinstance(held, dict):
            yield from _within(held, place)


def _resolves(reference: Any, root: Any) -> bool:
    start, *steps = str(reference).split("/")
    for step in steps:
        held = {str(at): item for at, item in enumerate(root)} if isinstance(root, list) else root
        root = held.get(step) if isinstance(held, dict) else None
    return start == "#" and root is not None
