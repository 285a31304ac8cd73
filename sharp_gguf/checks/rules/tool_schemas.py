"""`tool-schemas`: clients describe their tools with all of JSON Schema."""

import json
from dataclasses import replace

from sharp_gguf.checks.findings import Effect, PromptFault
from sharp_gguf.checks.marks import ASKED, numeral, tool
from sharp_gguf.checks.rule import Probe, Rule, need_tools
from sharp_gguf.checks.template import Trial
from sharp_gguf.checks.wholeness import lost_in
from sharp_gguf.jinja.chats import Chat, Message
from sharp_gguf.overlay import mends

_NULL, _NUMBER = {"type": "null"}, {"type": "integer"}
_CHOICE = {"type": "string", "enum": ["Choice-one", "Choice-two"]}
_REFERENCE = {"$ref": "#/$defs/Place"}


def _record(name: str) -> Message:
    return {
        "type": "object",
        "properties": {name: {"type": "number", "description": ""}},
        "required": [],
    }


def _offering(described: Message) -> Chat:
    return replace(ASKED, tools=[described])


def _without(*path: str) -> Message:
    holder = made = tool()
    for key in ("function", *path[:-1]):
        holder = holder[key]
    del holder[path[-1]]
    return made


def _with(schema: Message, name: str = "Field-one") -> Message:
    made = tool(**{name: {**schema, "description": "Detail-two"}})
    if "$ref" in str(schema):
        made["function"]["parameters"]["$defs"] = {"Place": _record("Field-two")}
    return made


def _lost_or_untyped(trial: Trial, plain: Chat, prompt: str) -> PromptFault | None:
    """A type is lost if another would give the same prompt, in a template that prints types."""

    def retyped(typed: Chat) -> str:
        return trial.prompt(
            replace(typed, tools=json.loads(json.dumps(typed.tools).replace("integer", "boolean")))
        )

    usual = _offering(_with(_NUMBER))
    is_typed = "integer" in str(plain.tools) and "enum" not in str(plain.tools)
    if is_typed and retyped(plain) == prompt and retyped(usual) != trial.prompt(usual):
        return PromptFault("the parameter's type is lost", Effect.LOSES)
    return lost_in(trial, plain, prompt)


_SHAPES: list[tuple[str, str, Message]] = [
    ("no description of the tool", "bare-function", _without("description")),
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
    (
        "an array of objects",
        "listed-object",
        _with({"type": "array", "items": _record("Field-two")}),
    ),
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
_OF_THE_TOOL = ("bare-function", "no-parameters")
PROBES = [
    Probe(
        name,
        _offering(described),
        [
            mends.SCHEMAS(trait),
            # vLLM gives a null for what a tool lacks.
            *([(mends.SCHEMAS(trait), mends.SCHEMAS("nulls"))] if trait in _OF_THE_TOOL else []),
            mends.SCHEMAS(trait, "told"),
            (mends.SCHEMAS(trait), mends.SCHEMAS(trait, "told")),
            (mends.SCHEMAS(trait), mends.SCHEMAS("nested-object", "told")),
        ],
        [_offering(tool())],
        _lost_or_untyped,
    )
    for name, trait, described in _SHAPES
]


def _judge(trial: Trial) -> list[Probe]:
    need_tools(trial)
    return PROBES


RULE = Rule(
    id="tool-schemas",
    title="takes the schemas that clients give their tools",
    symptom="a tool's schema with {probe} {fails}",
    severity="warning",
    fails_if="a tool raises, or loses a name, a text or a type. It is tried with schemas that "
    "lack a description, `properties` or `type`; that have a list of types, `anyOf`, `oneOf`, "
    "`$ref`, an odd enum or nesting; and that have a parameter named after a keyword, such as "
    "`items`.",
    advice="Give every parameter one plain type and a description.",
    judge=_judge,
    mends=[mends.SCHEMAS],
)
