"""What `llama-server` turns away or leaves out, before or beside the template."""

from collections.abc import Iterator, Mapping
from typing import Any

from sharp_gguf.jinja.chats import Chat, Message, is_text_part
from sharp_gguf.runtimes import llama_schemas
from sharp_gguf.runtimes.llama_requests import LlamaTrait, function_of, without_dropped_text
from sharp_gguf.runtimes.openai_requests import Request
from sharp_gguf.runtimes.request_faults import FaultKind, RequestFault
from sharp_gguf.runtimes.runtime import Traits


def refusal(chat: Chat) -> str | None:
    return next((f"llama-server refuses {what}" for what in _malformed(chat)), None)


def two_replies(chat: Chat) -> RequestFault | None:
    """Object to a request whose last two messages are both the assistant's."""
    if [message["role"] for message in chat.messages[-2:]] != ["assistant", "assistant"]:
        return None
    problem = "llama-server refuses a request that ends in two messages of the assistant's"
    advice = "Start the server with --no-prefill-assistant, with which it renders."
    return RequestFault(problem, "server", advice)


def is_unanswerable(chat: Chat) -> bool:
    """Tell whether the last message is an empty reply, which it continues without a header."""
    last = chat.messages[-1] if chat.messages else {}
    said = (last.get(key) for key in ("content", "reasoning_content", "tool_calls"))
    return last.get("role") == "assistant" and not any(said)


def request_faults(request: Request, traits: Traits) -> Iterator[RequestFault]:
    body = request.body
    yield from request.conversion_faults
    if LlamaTrait.NO_OBJECT_ARGUMENTS not in traits:
        for number, text in request.undecodable[:1]:
            what = "are not JSON" if text.strip() else "are empty"
            problem = f"llama-server answers 500 to the call in message {number}, "
            problem += f"whose arguments {what}"
            advice = "Send a call's arguments as JSON text, and `{}` if it has none."
            kind = FaultKind.BROKEN_ARGUMENTS if text.strip() else FaultKind.EMPTY_ARGUMENTS
            yield RequestFault(problem, "client", advice, kind=kind)
    for what in _bad_fields(body):
        yield RequestFault(
            f"llama-server refuses {what}", "client", "Correct that field, or leave it out."
        )
    for holder, what in _unfit_schemas(request, traits):
        problem = f"llama-server cannot build its grammar: {holder} has {what}"
        yield RequestFault(problem, "client", "Correct that in the schema, or take it out.")
    if is_unanswerable(request.chat):
        problem = "the last message is an empty one of the assistant's, so llama-server ends the "
        advice = "Have the client leave it out, or start the server with --no-prefill-assistant."
        yield RequestFault(f"{problem}prompt in no turn", "client", advice, refuses=False)
    if without_dropped_text(request.chat, traits) is not request.chat:
        problem = "llama-server drops the text beside a call before this template sees it"
        advice = "Have the client send that text as an assistant's turn of its own."
        yield RequestFault(problem, "server", advice, refuses=False)
    if body.get("documents"):
        advice = "Put their text in a message."
        yield RequestFault(
            "llama-server drops top-level `documents`", "server", advice, refuses=False
        )


def _malformed(chat: Chat) -> Iterator[str]:
    for message in chat.messages:
        content = message.get("content")
        if "content" not in message and (
            message["role"] != "assistant" or "tool_calls" not in message
        ):
            yield "a message without `content`"
        if not isinstance(content, str | list | None):
            yield "content that is neither a string nor a list"
        yield from _no_strings(message, "reasoning_content", "name", "tool_call_id")
        for part in content if isinstance(content, list) else ():
            if not is_text_part(part):
                kind = part.get("type") if isinstance(part, dict) else type(part).__name__
                yield f"a part of type `{kind}`"
        for made in message.get("tool_calls") or ():
            if not {"name", "arguments"} <= function_of(made).keys():
                yield "a call that is not of type `function`, with a `name` and `arguments`"
            yield from _no_strings(made, "id")
    for tool in chat.tools or ():
        if "name" not in function_of(tool):
            yield "a tool that is not of type `function`, with a `name`"
        yield from _no_strings(function_of(tool), "name", "description")


def _no_strings(holder: Message, *keys: str) -> Iterator[str]:
    return (
        f"`{key}` that is no string" for key in keys if not isinstance(holder.get(key, ""), str)
    )


def _bad_fields(body: Mapping[str, Any]) -> Iterator[str]:
    choice, wanted = body.get("tool_choice"), body.get("response_format")
    if isinstance(choice, str) and choice not in ("auto", "none", "required"):
        yield "a `tool_choice` other than auto, none and required"
    if body.get("grammar") and body.get("tools") and choice != "none":
        yield "a `grammar` beside tools"
    if isinstance(wanted, dict) and wanted.get("type") not in (
        None,
        "text",
        "json_object",
        "json_schema",
    ):
        yield "a `response_format` other than text, json_object and json_schema"
    if isinstance((body.get("chat_template_kwargs") or {}).get("enable_thinking"), str):
        yield "`enable_thinking` as a string"


def _unfit_schemas(request: Request, traits: Traits) -> Iterator[tuple[str, str]]:
    """What holds each flaw, and the flaw."""
    match request.body.get("response_format"):
        case {"json_schema": {"schema": schema}} | {"schema": schema}:
            flaws = llama_schemas.flaws(schema, LlamaTrait.NEWER_BUILD in traits)
            yield from (("the `response_format`", flaw.what) for flaw in flaws)
            return
    if (
        traits.isdisjoint([LlamaTrait.CALLS_IN_JSON, LlamaTrait.CALLS_IN_TAGS])
        or request.body.get("tool_choice") == "none"
    ):
        return
    for function in map(function_of, request.chat.tools or ()):
        schema = function.get("parameters") or {}
        for place, what, is_in_the_grammar in llama_schemas.flaws(
            schema, LlamaTrait.NEWER_BUILD in traits
        ):
            if not (
                is_in_the_grammar and LlamaTrait.CALLS_IN_TAGS in traits and _is_free(schema, place)
            ):
                named = f"the parameter `{'.'.join(place)}` of " if place else ""
                yield f"{named}the tool `{function.get('name')}`", what


def _is_free(schema: Any, place: tuple[str, ...]) -> bool:
    own = (schema.get("properties") or {}).get(place[0]) if place else {"type": "string"}
    kind = (
        own.get("type", "string" if "pattern" in own else None) if isinstance(own, dict) else None
    )
    return "string" in (kind if isinstance(kind, list) else [kind])
