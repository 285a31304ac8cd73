"""Seeded bodies with one oddity each, in the three formats. Nothing here comes from the product."""

import copy
import random

PICTURE = "data:image/png;base64,iVBORw0KGgo="
PATTERNS = [
    *("[a-z]+", "^[a-z]+", "[a-z]+$", "^[a-z]+$", "^(a|b)*$", "^\\d{3}-\\w+$", "^(?:a|b)$", ""),
    *("^(?!x).*$", "^(?=a)a$", "^[a-z$", "^(a$", "^a)$", "^a{2$", "^a{1,2,3}$", "^a{x}$", "^\\S+$"),
    *("^[\\w.-]+$", "^\\.a\\/b$", "^[^\\s]+$", "^a|b$", "^$", "^.{1,40}$", "^a+?$", '^"a"$'),
]
SCHEMAS = [
    *({"type": "string", "pattern": pattern} for pattern in PATTERNS),
    *({"pattern": "a+"}, {"type": "integer", "pattern": "a+"}, {}, True, False, None, "string"),
    *({"type": "str"}, {"type": "any"}, {"type": "null"}, {"type": ["string", "null"]}),
    *({"type": ["string", "int"]}, {"type": []}, {"description": "Any"}, {"not": {"const": 1}}),
    *({"$ref": "#/$defs/Missing"}, {"$ref": "#/$defs/Bin"}, {"$ref": "Bin"}, {"enum": []}),
    *({"type": "array"}, {"type": "array", "items": True}, {"type": "array", "items": {}}),
    *({"type": "string", "format": "uri"}, {"type": "string", "format": "uuid"}, {"const": None}),
    *({"type": "string", "maxLength": count} for count in (40, 1500, 2500, 100_000)),
    *({"type": "string", "minLength": count} for count in (1, 2500)),
    {"type": "array", "items": {"type": "string"}, "maxItems": 5000},
    *({"type": "integer", "minimum": 1, "maximum": 2**53}, {"type": "number", "minimum": 0.5}),
    *({"anyOf": []}, {"allOf": [{"type": "string"}]}, {"type": "object", "required": ["a"]}),
    *({"type": "object", "additionalProperties": {"type": "text"}}, {"enum": ["a", 1, None]}),
]
ARGUMENTS = ["", " ", "{", "{'bin': 1}", "north", '"north"', "[1]", "null", "3", "{}{}", {}, None]
ITEMS = [
    {"type": "custom_tool_call", "call_id": "c", "name": "edit", "input": "Odd-text"},
    {"type": "local_shell_call", "call_id": "c", "action": {"command": ["Odd-text"]}},
    {"type": "web_search_call", "id": "w", "status": "completed"},
    {"type": "item_reference", "id": "m"},
    {"type": "reasoning", "summary": []},
    {"type": "reasoning", "summary": [], "content": []},
    {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm"}]},
    {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "Hm"}]},
    {"role": "assistant", "content": "Odd-text"},
    {"role": "assistant", "content": [{"type": "output_text", "text": "Odd-text"}]},
    {"type": "message", "role": "assistant", "content": "Odd-text"},
    *(
        {"type": "message", "role": role, "content": [part]}
        for role in ("user", "assistant", "developer")
        for part in (
            *({"type": kind, "text": "Odd-text"} for kind in ("text", "input_text", "output_text")),
            {"type": "refusal", "refusal": "Odd-text"},
            {"type": "input_file", "file_data": "Odd-text"},
        )
    ),
    {"type": "message", "role": "tool", "content": "Odd-text"},
    {"type": "function_call", "name": "stock", "arguments": "{}"},
    {"type": "function_call", "call_id": "c", "name": "stock", "arguments": {}},
    {"type": "function_call_output", "output": "Odd-text"},
    {"type": "function_call_output", "call_id": "c", "output": {"a": "Odd-text"}},
    *(
        {
            "type": "function_call_output",
            "call_id": "c",
            "output": [{"type": kind, "text": "Odd-text"}],
        }
        for kind in ("input_text", "output_text", "text")
    ),
]
_DOCUMENT = {"type": "document", "source": {"type": "text", "data": "Odd-text"}}
BLOCKS = [
    *(_DOCUMENT, {"type": "text", "text": "Odd-text"}, {"type": "redacted_thinking", "data": "x"}),
    {"type": "search_result", "content": [{"type": "text", "text": "Odd-text"}]},
    {"type": "tool_result", "tool_use_id": "c", "content": [_DOCUMENT]},
    {"type": "tool_result", "tool_use_id": "c", "content": [{"type": "text", "text": "Odd-text"}]},
    {"type": "tool_result", "content": "Odd-text"},
    {"type": "server_tool_use", "id": "s", "name": "search", "input": {"query": "Odd-text"}},
]
MESSAGES = [
    *({"role": "user"}, {"role": "user", "content": None}, {"role": "user", "content": 3}),
    *({"role": "assistant"}, {"role": "assistant", "tool_calls": []}),
    *({"role": "assistant", "content": "a", "tool_calls": None}, {"role": "user", "content": []}),
    {"role": "assistant", "content": "a", "reasoning_content": None},
    {"role": "user", "content": "a", "name": None},
    {"role": "tool", "content": {"a": "Odd-text"}, "tool_call_id": "c"},
    *({"role": "user", "content": [part]} for part in ("a", {"text": "a"}, {"type": "text"})),
    *(
        {"role": "user", "content": [{"type": kind, "text": "a"}]}
        for kind in ("input_text", "file")
    ),
    *(
        {"role": "assistant", "content": "", "tool_calls": [made]}
        for made in (
            {"function": {"name": "stock", "arguments": "{}"}},
            {"type": "custom", "custom": {"name": "stock", "input": "a"}},
            {"type": "function", "function": {"name": "stock"}},
            {"type": "function", "function": {"arguments": "{}"}},
            {"id": None, "type": "function", "function": {"name": "stock", "arguments": "{}"}},
        )
    ),
]
FIELDS = [
    *(
        {"tool_choice": choice}
        for choice in ("auto", "none", "required", "any", {"type": "function"})
    ),
    *({"grammar": 'root ::= "a"'}, {"response_format": {"type": "yaml"}}, {"tools": None}),
    *({"documents": [{"title": "a", "text": "Odd-text"}]}, {"tools": [{"type": "web_search"}]}),
    {"chat_template_kwargs": {"enable_thinking": "false"}},
    *(
        {"response_format": {"type": "json_schema", "json_schema": {"schema": {"type": kind}}}}
        for kind in ("object", "thing")
    ),
]
ASKED, REPLY = {"role": "user", "content": "Count it."}, {"role": "assistant", "content": "Well."}


def _function(schema=None, nested=0):
    for _ in range(nested):
        schema = {"type": "object", "properties": {"inner": schema}}
    whole = {"type": "object", "properties": {"bin": schema}, "$defs": {"Bin": {"type": "string"}}}
    return {"name": "stock", "description": "Looks up stock", "parameters": whole}


def every_body():
    """Each with its route. `Odd-text` in a body is something that the model ought to see."""
    usual = {"type": "function", "function": _function({"type": "string"})}
    chats = [
        {
            "messages": [ASKED],
            "tools": [{"type": "function", "function": _function(schema, nested)}],
        }
        for schema in SCHEMAS
        for nested in (0, 1)
    ]
    for arguments in ARGUMENTS:
        made = {
            "id": "c",
            "type": "function",
            "function": {"name": "stock", "arguments": arguments},
        }
        result = {"role": "tool", "tool_call_id": "c", "content": "90"}
        chats += [{"messages": [ASKED, REPLY | {"tool_calls": [made]}, result], "tools": [usual]}]
    chats += [{"messages": [ASKED, message, ASKED]} for message in MESSAGES]
    chats += [{"messages": [ASKED, *[REPLY] * count]} for count in (1, 2)]
    chats += [{"messages": [ASKED], "tools": [usual], **fields} for fields in FIELDS]
    responses = [{"input": [ASKED, item, ASKED]} for item in ITEMS]
    responses += [
        {"input": [ASKED], "tools": [{"type": kind, "name": "Odd-text", "tools": []}]}
        for kind in ("function", "custom", "namespace")
    ]
    responses += [{"input": [ASKED], "previous_response_id": "r"}]
    anthropic = [
        {"system": "Be kind.", "messages": [{"role": "user", "content": [block]}, ASKED]}
        for block in BLOCKS
    ]
    routes = {"/v1/chat/completions": chats, "/v1/responses": responses, "/v1/messages": anthropic}
    return [(route, copy.deepcopy(body)) for route, bodies in routes.items() for body in bodies]


def odd_bodies(seed, count):
    return random.Random(seed).sample(every_body(), count)
