"""The JSON schemas from which llama.cpp cannot make a grammar, as trials in both builds show."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

_TYPES = ("string", "integer", "number", "boolean", "null", "array", "object")
_INSTEAD_OF_A_TYPE = {"$ref", "anyOf", "oneOf", "enum", "const"}
"""The server does not look at the `type` of a schema that has one of these keys."""
_MAX_MIN_LENGTH = 2000
_ESCAPE_OR_CLASS = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]", re.DOTALL)
_REPEAT_COUNT = re.compile(r"\{\d*,?\d*\}")

SchemaPath = tuple[str, ...]
"""The names of the parameters that lead to a schema inside another."""


class SchemaFault(NamedTuple):
    """One thing in a schema at which llama-server gives up."""

    path: SchemaPath
    what: str
    needs_a_grammar: bool = True
    """Whether the server meets it only if it makes a grammar for that parameter."""


def faults_in(root: Any, *, is_newer: bool) -> Iterator[SchemaFault]:
    """Yield each fault that the older or the newer build finds in a schema, at any depth."""
    for path, schema in _walk(root, ()):
        if not isinstance(schema, dict):
            if is_newer or schema is not None:
                yield SchemaFault(
                    path, "a schema that is not an object", needs_a_grammar=not is_newer
                )
            continue
        if "$ref" in schema and not _resolves(schema["$ref"], root):
            yield SchemaFault(path, "a `$ref` that leads nowhere", needs_a_grammar=False)
        if _INSTEAD_OF_A_TYPE.isdisjoint(schema):
            yield from _type_faults(path, schema, is_newer=is_newer)
        for key in ("type", "enum", "anyOf", "oneOf"):
            if is_newer and schema.get(key) == []:
                yield SchemaFault(path, f"an empty `{key}`", needs_a_grammar=False)


def as_list(value: Any) -> list[Any]:
    """Return the values of a key that may hold either one value or a list of them."""
    return value if isinstance(value, list) else [value]


def _type_faults(
    path: SchemaPath, schema: dict[str, Any], *, is_newer: bool
) -> Iterator[SchemaFault]:
    """Yield the faults in a schema's `type`, and in the limits that it puts on a string."""
    types = as_list(schema.get("type", "string"))
    if any(name not in _TYPES for name in types):
        yield SchemaFault(path, "a `type` that JSON does not have", needs_a_grammar=not is_newer)
    if "string" not in types:
        return
    min_length = schema.get("minLength")
    if isinstance(schema.get("pattern"), str):
        what = _pattern_fault(schema["pattern"], is_newer=is_newer)
        if what:
            yield SchemaFault(path, what)
    elif is_newer and isinstance(min_length, int) and min_length > _MAX_MIN_LENGTH:
        yield SchemaFault(path, f"a `minLength` above {_MAX_MIN_LENGTH}")


def _pattern_fault(pattern: str, *, is_newer: bool) -> str | None:
    """Describe what keeps a build from reading a regular expression, if anything does."""
    if not (pattern.startswith("^") and pattern.endswith("$")):
        return None if is_newer else "a `pattern` that does not start with ^ and end with $"
    syntax = _ESCAPE_OR_CLASS.sub("", pattern)
    if is_newer:
        is_malformed = syntax.count("(") != syntax.count(")")
    else:
        is_malformed = "{" in _REPEAT_COUNT.sub("", syntax)
    if is_malformed or "[" in syntax:
        return "a `pattern` whose brackets it cannot read"
    return None


def _walk(schema: Any, path: SchemaPath) -> Iterator[tuple[SchemaPath, Any]]:
    """Yield a schema and every schema inside it, each with its path."""
    yield path, schema
    if not isinstance(schema, dict):
        return
    for key, value in schema.items():
        if key in ("properties", "$defs", "definitions") and isinstance(value, dict):
            for name, inner in value.items():
                yield from _walk(inner, (*path, name))
        elif key in ("anyOf", "oneOf", "allOf", "prefixItems", "items"):
            for inner in as_list(value):
                yield from _walk(inner, path)
        elif key == "additionalProperties" and isinstance(value, dict):
            yield from _walk(value, path)


def _resolves(reference: Any, root: Any) -> bool:
    """Tell whether a `$ref` such as "#/$defs/Place" leads to something inside `root`."""
    start, *steps = str(reference).split("/")
    reached = root
    for step in steps:
        if isinstance(reached, list):
            reached = {str(index): item for index, item in enumerate(reached)}
        if not isinstance(reached, dict):
            return False
        reached = reached.get(step)
    return start == "#" and reached is not None
