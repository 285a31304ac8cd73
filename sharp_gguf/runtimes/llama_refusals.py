"""What `llama-server` turns away or leaves out, before or beside the template."""

from collections.abc import Iterator, Mapping
from typing import Any

from sharp_gguf.jinja.chats import Chat, Message, is_text_part
from sharp_gguf.runtimes import llama_schemas
from sharp_gguf.runtimes.llama_requests import LlamaTrait, function_of, without_dropped_text
from sharp_gguf.runtimes.openai_requests import SEND_JSON_ARGUMENTS, Request, UndecodableArguments
from sharp_gguf.runtimes.request_faults import FaultKind, RequestFault
from sharp_gguf.runtimes.runtime import Traits

_RESPONSE_FORMATS = (None, "text", "json_object", "json_schema")


def refusal(chat: Chat) -> str | None:
    """Say why the server refuses a conversation as malformed, or return None if it does not."""
    return next((f"llama-server refuses {what}" for what in _malformed_in(chat)), None)


def two_replies(chat: Chat) -> RequestFault | None:
    """Return the fault of a request whose last two messages are both the assistant's."""
    if [message["role"] for message in chat.messages[-2:]] != ["assistant", "assistant"]:
        return None
    cause = "llama-server refuses a request that ends in two assistant messages"
    advice = "Start the server with --no-prefill-assistant, and it accepts the request."
    return RequestFault(cause, "server", advice)


def is_unanswerable(chat: Chat) -> bool:
    """Tell whether the last message is an empty reply, which it continues without a header."""
    if not chat.messages or chat.messages[-1].get("role") != "assistant":
        return False
    reply = chat.messages[-1]
    return not any(reply.get(key) for key in ("content", "reasoning_content", "tool_calls"))


def request_faults(request: Request, traits: Traits) -> Iterator[RequestFault]:
    """Yield all that the server refuses or drops in a body, for a template with these traits."""
    yield from request.conversion_faults
    if request.undecodable and LlamaTrait.NO_OBJECT_ARGUMENTS not in traits:
        yield _arguments_fault(request.undecodable[0])
    for what in _bad_fields(request.body):
        advice = "Correct that field, or leave it out."
        yield RequestFault(f"llama-server refuses {what}", "client", advice)
    for what in _unfit_schemas(request, traits):
        advice = "Correct that in the schema, or take it out."
        yield RequestFault(f"llama-server refuses a schema: {what}", "client", advice)
    if is_unanswerable(request.chat):
        cause = (
            "the last message is an empty assistant message, "
            "so llama-server does not start the model's reply"
        )
        advice = "Have the client leave it out, or start the server with --no-prefill-assistant."
        yield RequestFault(cause, "client", advice, refuses=False)
    if without_dropped_text(request.chat, traits) is not request.chat:
        cause = (
            "llama-server drops the text that comes with a tool call, so the model never sees it"
        )
        advice = "Have the client send that text as a separate assistant message."
        yield RequestFault(cause, "server", advice, refuses=False)
    if request.body.get("documents"):
        cause = "llama-server drops top-level `documents`"
        yield RequestFault(cause, "server", "Put their text in a message.", refuses=False)


def _arguments_fault(arguments: UndecodableArguments) -> RequestFault:
    """Describe the server's error at arguments that it cannot decode for the template."""
    cause = f"llama-server answers HTTP 500 to the tool call in message {arguments.message_number}"
    if arguments.text.strip():
        cause += ", whose arguments are not JSON"
        kind = FaultKind.BROKEN_ARGUMENTS
    else:
        cause += ", whose arguments are empty"
        kind = FaultKind.EMPTY_ARGUMENTS
    return RequestFault(cause, "client", SEND_JSON_ARGUMENTS, kind=kind)


def _malformed_in(chat: Chat) -> Iterator[str]:
    """Name each thing in the messages and the tools that the server cannot read."""
    for message in chat.messages:
        yield from _malformed_in_message(message)
    for tool in chat.tools or ():
        function = function_of(tool)
        if "name" not in function:
            yield "a tool that is not of type `function`, with a `name`"
        yield from _non_strings(function, "name", "description")


def _malformed_in_message(message: Message) -> Iterator[str]:
    """Name each thing in one message that the server cannot read."""
    content = message.get("content")
    is_a_call = message["role"] == "assistant" and "tool_calls" in message
    if "content" not in message and not is_a_call:
        yield "a message without `content`"
    if not isinstance(content, str | list | None):
        yield "content that is neither a string nor a list"
    yield from _non_strings(message, "reasoning_content", "name", "tool_call_id")
    if isinstance(content, list):
        for part in content:
            if not is_text_part(part):
                part_type = part.get("type") if isinstance(part, dict) else type(part).__name__
                yield f"a part of type `{part_type}`"
    for call in message.get("tool_calls") or ():
        if not {"name", "arguments"} <= function_of(call).keys():
            yield "a call that is not of type `function`, with a `name` and `arguments`"
        yield from _non_strings(call, "id")


def _non_strings(fields: Message, *keys: str) -> Iterator[str]:
    """Name each of `keys` that is among the fields with a value other than a string."""
    for key in keys:
        if not isinstance(fields.get(key, ""), str):
            yield f"a value of `{key}` that is not a string"


def _bad_fields(body: Mapping[str, Any]) -> Iterator[str]:
    """Name each top-level field of a body whose value the server refuses."""
    tool_choice = body.get("tool_choice")
    if isinstance(tool_choice, str) and tool_choice not in ("auto", "none", "required"):
        yield "a `tool_choice` other than auto, none and required"
    if body.get("grammar") and body.get("tools") and tool_choice != "none":
        yield "a `grammar` beside tools"
    response_format = body.get("response_format")
    if isinstance(response_format, dict) and response_format.get("type") not in _RESPONSE_FORMATS:
        yield "a `response_format` other than text, json_object and json_schema"
    kwargs = body.get("chat_template_kwargs") or {}
    if isinstance(kwargs.get("enable_thinking"), str):
        yield "`enable_thinking` as a string"


def _unfit_schemas(request: Request, traits: Traits) -> Iterator[str]:
    """Describe each schema from which the server must make a grammar, and cannot.

    A schema for the response takes the place of the tools' schemas.
    """
    match request.body.get("response_format"):
        case {"json_schema": {"schema": schema}} | {"schema": schema}:
            for fault in llama_schemas.faults_in(schema, is_newer=LlamaTrait.NEWER_BUILD in traits):
                yield f"the `response_format` has {fault.what}"
            return
    has_calls = LlamaTrait.CALLS_IN_JSON in traits or LlamaTrait.CALLS_IN_TAGS in traits
    if has_calls and request.body.get("tool_choice") != "none":
        for tool in request.chat.tools or ():
            yield from _unfit_parameters(function_of(tool), traits)


def _unfit_parameters(function: Message, traits: Traits) -> Iterator[str]:
    """Describe each fault in a tool's parameters that the server meets with this template."""
    schema = function.get("parameters") or {}
    for fault in llama_schemas.faults_in(schema, is_newer=LlamaTrait.NEWER_BUILD in traits):
        can_be_skipped = fault.needs_a_grammar and LlamaTrait.CALLS_IN_TAGS in traits
        if can_be_skipped and _is_free_text(schema, fault.path):
            continue
        holder = f"the tool `{function.get('name')}`"
        if fault.path:
            holder = f"the parameter `{'.'.join(fault.path)}` of {holder}"
        yield f"{holder} has {fault.what}"


def _is_free_text(schema: Any, path: tuple[str, ...]) -> bool:
    """Tell whether a grammar for calls in tags leaves out the schema at `path`.

    It leaves out the schema of the parameters as a group, and that of each one that is a string.
    """
    if not path:
        return True
    parameter = (schema.get("properties") or {}).get(path[0])
    if not isinstance(parameter, dict):
        return False
    if "type" not in parameter:
        return "pattern" in parameter
    return "string" in llama_schemas.as_list(parameter["type"])
