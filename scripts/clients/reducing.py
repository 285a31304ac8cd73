"""From a captured session to the few small requests that the package keeps.

A client's prompts are its makers' work, so every text is replaced by a numbered mark. What stays is
the shape: the roles, the order, the kinds of part, the ids, and the forms of the tools' schemas.
"""

import itertools
import json
from collections.abc import Hashable, Iterator
from typing import Any

from scripts.clients.stand_in import Json

TOOL_LOOP = "tool loop"
_KEPT_FIELDS = (
    *("model", "max_tokens", "system", "instructions", "messages", "input"),
    *("tools", "tool_choice", "parallel_tool_calls", "response_format", "chat_template_kwargs"),
    *("reasoning", "reasoning_effort", "thinking", "output_config"),
)
"""The top-level fields that may bear on the prompt."""
_KEYWORDS = (
    *("type", "role", "name", "status", "model", "tool_choice", "effort", "summary", "display"),
    *("reasoning_effort", "call_id", "tool_call_id", "tool_use_id", "id"),
    *("required", "format", "pattern", "$ref", "$schema"),
)
"""The keys whose values are names and switches, and not texts."""


def stages(session: list[Json]) -> dict[str, Json]:
    """Return the requests of a session that are worth judging, each under the name of its stage."""
    with_tools = [request for request in session if request["body"].get("tools")]
    chosen = {TOOL_LOOP: with_tools[2], "follow-up question": with_tools[3]}
    for request in session:  # A summary may be asked for with the calls, but without the tools.
        if request not in with_tools and _called_names(request["body"]):
            chosen["request for a summary"] = request
    return chosen | {"shortened chat": with_tools[-1]}


def reduced(body: Json, session: list[Json], *, shows_tools: bool) -> Json:
    """Return the body with marks for its texts, and with only the tools that the model calls.

    With `shows_tools`, one tool of each other form stays too.
    """
    kept = {key: value for key, value in body.items() if key in _KEPT_FIELDS}
    if kept.get("tools"):
        called = set().union(*(_called_names(request["body"]) for request in session))
        tools = _fewest_tools(kept["tools"], called)
        kept["tools"] = [tool for tool in tools if shows_tools or _name(tool) in called]
    if "input" in kept:  # The ids of these items are random, and reach no template.
        kept["input"] = [_without(item, "id") for item in kept["input"]]
    marked: Json = _marked(kept, "", itertools.count(1))
    return marked


def _without(holder: Json, gone: str) -> Json:
    return {key: value for key, value in holder.items() if key != gone}


def _called_names(value: Any) -> set[str]:
    """Return the names of the tools that are called anywhere in a body, in any format."""
    if isinstance(value, list):
        return set().union(*map(_called_names, value))
    if not isinstance(value, dict):
        return set()
    if "name" in value and value.keys() & {"arguments", "input"}:
        return {value["name"]}
    return _called_names(list(_without(value, "tools").values()))


def _marked(value: Any, key: str, numbers: Iterator[int]) -> Any:
    """Return `value`, which stands under `key`, with a mark in the place of each text."""
    if isinstance(value, dict):
        return {name: _marked(held, name, numbers) for name, held in value.items()}
    if isinstance(value, list):
        return [_marked(item, key, numbers) for item in value]
    if not isinstance(value, str) or not value.strip() or key in _KEYWORDS:
        return value
    if key == "arguments":
        return json.dumps(_marked(json.loads(value), "", numbers))
    return f"mark{next(numbers):03}"


def _fewest_tools(tools: list[Json], called: set[str]) -> list[Json]:
    """Return the tools that are called, and those with a form that no tool before them has."""
    seen: set[Hashable] = set()
    kept = []
    for tool in sorted(json.loads(json.dumps(tools)), key=lambda tool: _name(tool) not in called):
        count_before = len(seen)
        function = tool.get("function", tool)
        seen.add((tool.get("type"), frozenset(function)))
        if "tools" in tool:  # A namespace holds tools of its own.
            tool["tools"] = [_without(tool["tools"][0], "parameters")]
        _keep_new_parameters(function.get("parameters") or function.get("input_schema") or {}, seen)
        if len(seen) > count_before or _name(tool) in called:
            kept.append(tool)
    return kept


def _name(tool: Json) -> str | None:
    name: str | None = tool.get("function", tool).get("name")
    return name


def _keep_new_parameters(schema: Json, seen: set[Hashable], depth: int = 0) -> None:
    """Take out of `schema` each parameter whose form is in `seen`, and add the forms that stay."""
    parameters = schema.get("properties", {})
    seen.update((depth, keyword) for keyword in schema)
    seen.add((depth, str(schema.get("type")), bool(parameters), "description" in schema))
    seen.add(schema.get("pattern"))
    for inner in (schema.get("items"), *schema.get("anyOf", ()), *schema.get("oneOf", ())):
        if isinstance(inner, dict):
            _keep_new_parameters(inner, seen, depth + 1)
    known = []
    for name, parameter in parameters.items():
        count_before = len(seen)
        _keep_new_parameters(parameter, seen, depth + 1)
        # A template may take a parameter of such a name for the schema's own keyword.
        seen.add(name if name in ("description", "type", "items", "properties") else None)
        if len(seen) == count_before:
            known.append(name)
    if len(known) == len(parameters):
        known = known[1:]  # An object without parameters would be another form.
    for name in known:
        del parameters[name]
    if "required" in schema:
        schema["required"] = [name for name in schema["required"] if name in parameters]
