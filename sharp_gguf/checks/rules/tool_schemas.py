"""`tool-schemas`: clients describe their tools with all of JSON Schema."""

import json
from dataclasses import replace

from sharp_gguf.checks.findings import Effect, PromptFault
from sharp_gguf.checks.marks import ASKED, numeral, tool
from sharp_gguf.checks.rule import Alternatives, Probe, Rule, need_tools
from sharp_gguf.checks.template import Trial
from sharp_gguf.checks.wholeness import first_prompt_fault
from sharp_gguf.jinja.chats import Chat, Message
from sharp_gguf.overlay import mends

_NULL = {"type": "null"}
_NUMBER = {"type": "integer"}
_CHOICE = {"type": "string", "enum": ["Choice-one", "Choice-two"]}
_REFERENCE = {"$ref": "#/$defs/Place"}


def _record(*names: str) -> Message:
    """Return the schema of an object with fields of these names."""
    return {
        "type": "object",
        "properties": {name: {"type": "number", "description": ""} for name in names},
        "required": [],
    }


def _offering(offered_tool: Message) -> Chat:
    return replace(ASKED, tools=[offered_tool])


def _without(*path: str) -> Message:
    """Return the usual tool without the key that `path` leads to inside its `function`."""
    *parents, left_out = path
    incomplete = tool()
    holder = incomplete["function"]
    for key in parents:
        holder = holder[key]
    del holder[left_out]
    return incomplete


def _with(schema: Message, name: str = "Field-one") -> Message:
    """Return the usual tool with one more parameter, and with any definition that it refers to."""
    extended = tool(**{name: {**schema, "description": "Detail-two"}})
    if "$ref" in str(schema):
        extended["function"]["parameters"]["$defs"] = {"Place": _record("Field-two")}
    return extended


def _with_array_of(*names: str) -> Message:
    """Return the usual tool with an array of objects, which have fields of these names."""
    return _with({"type": "array", "items": _record(*names)})


def _lost_or_untyped(trial: Trial, chat: Chat, prompt: str) -> PromptFault | None:
    """Find a parameter's lost type, or else a lost text.

    A type is lost if another would give the same prompt, in a template that prints types.
    """
    has_a_plain_integer = "integer" in str(chat.tools) and "enum" not in str(chat.tools)
    if has_a_plain_integer and trial.prompt(_retyped(chat)) == prompt:
        simplest = _offering(_with(_NUMBER))
        if trial.prompt(_retyped(simplest)) != trial.prompt(simplest):
            return PromptFault("the type of a parameter never reaches the model", Effect.LOSES)
    return first_prompt_fault(trial, chat, prompt)


def _retyped(chat: Chat) -> Chat:
    """Return the conversation with a boolean wherever its tools have an integer."""
    return replace(chat, tools=json.loads(json.dumps(chat.tools).replace("integer", "boolean")))


_SHAPES: list[tuple[str, str, Message]] = [
    ("no `description`", "bare-function", _without("description")),
    ("no parameters", "no-parameters", _without("parameters")),
    ("no `required`", "no-required", _without("parameters", "required")),
    (
        "no description of a parameter",
        "no-description",
        _without("parameters", "properties", "city", "description"),
    ),
    (
        "no `properties`",
        "no-properties",
        {"type": "function", "function": tool()["function"] | {"parameters": {"type": "object"}}},
    ),
    ("an object without `properties`", "no-properties", _with({"type": "object"})),
    ("no `type`", "no-type", _with({})),
    ("an array without `items`", "no-items", _with({"type": "array"})),
    ("an array", "array", _with({"type": "array", "items": {"type": "string"}})),
    ("a list of types", "type-list", _with({"type": ["integer", "null"]})),
    ("an enum of numbers", "odd-enum", _with(_NUMBER | {"enum": [numeral(1), numeral(2)]})),
    ("an enum with null", "null-enum", _with({"type": "string", "enum": ["Choice-one", None]})),
    (
        "an enum with a list of types",
        "listed-enum",
        _with({"type": ["string", "null"], "enum": ["Choice-one", None]}),
    ),
    ("an enum with a null default", "odd-default", _with(_CHOICE | {"default": None})),
    ("a nested object", "nested-object", _with(_record("Field-two"))),
    ("an array of objects", "listed-object", _with_array_of("Field-two")),
    (
        "nested arrays",
        "nested-array",
        _with({"type": "array", "items": {"type": "array", "items": _NUMBER}}),
    ),
    ("`$ref`", "ref", _with(_REFERENCE)),
    ("`anyOf` with null", "anyOf", _with({"anyOf": [_NUMBER, _NULL], "default": None})),
    ("`anyOf` with an enum", "anyOf", _with({"anyOf": [_CHOICE, _NULL], "default": None})),
    ("`anyOf` with `$ref`", "union-ref", _with({"anyOf": [_REFERENCE, _NULL]})),
    ("`oneOf`", "oneOf", _with({"oneOf": [_record("Field-two"), _record("Field-three")]})),
    *(
        (f"a parameter named `{name}`", f"named-{name}", _with({"type": "string"}, name))
        for name in ("description", "items", "type", "properties", "required")
    ),
]
"""Each tool comes with its probe's name, and with the trait by which the mend knows its shape."""


def _ways_for(trait: str) -> Alternatives:
    """Return the mends to try for a shape: to rewrite the schema, or to tell it in words."""
    rewrite = mends.SCHEMAS(trait)
    tell = mends.SCHEMAS(trait, "told")
    ways: Alternatives = [rewrite]
    if trait in ("bare-function", "no-parameters"):  # vLLM gives a null for what a tool lacks
        ways.append((rewrite, mends.SCHEMAS("nulls")))
    return [*ways, tell, (rewrite, tell), (rewrite, mends.SCHEMAS("nested-object", "told"))]


PROBES = [
    Probe(
        name,
        _offering(offered_tool),
        mends=_ways_for(trait),
        rests_on=[_offering(tool())],
        fault_in=_lost_or_untyped,
    )
    for name, trait, offered_tool in _SHAPES
]
PROBES.append(
    # GPT-OSS prints `any[]` in place of an item's type that is longer than 50 characters.
    Probe(
        "an array of objects with several fields",
        _offering(_with_array_of("Field-two", "Field-three", "Field-four", "Field-five")),
        mends=_ways_for("listed-object"),
        rests_on=[_offering(_with_array_of("Field-two"))],
    )
)


def _judge(trial: Trial) -> list[Probe]:
    need_tools(trial)
    return PROBES


RULE = Rule(
    id="tool-schemas",
    title="takes the schemas that clients give their tools",
    symptom="a tool whose definition has {probe} {fails}",
    severity="warning",
    fails_if="a tool gets an error, or loses a name, a description or a type. It is tried with "
    "schemas that lack a description, `properties` or `type`; that have a list of "
    "types, `anyOf`, `oneOf`, `$ref`, an unusual enum or nesting; and that have a "
    "parameter named after a keyword, such as `items`.",
    advice="Make the template test for each key of a schema before it reads it, and print what "
    "it does not know with `tojson`. Or have the client give every parameter one plain "
    "type and a description.",
    judge=_judge,
    mends=[mends.SCHEMAS],
)
