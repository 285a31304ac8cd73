"""mlx-lm's `mlx_lm.server`, which renders through transformers."""

from collections.abc import Iterator, Mapping, Set
from typing import Any

from sharp_gguf.jinja.chats import Chat, Message, is_text_part
from sharp_gguf.runtimes import transformers
from sharp_gguf.runtimes.openai_requests import PASSED_ON, SEND_JSON_ARGUMENTS, Request
from sharp_gguf.runtimes.request_faults import FaultKind, RequestFault
from sharp_gguf.runtimes.runtime import Runtime, ServingSetup, Traits

_THINKING_TOKENS = (
    {"<think>", "</think>"},
    {"<longcat_think>", "</longcat_think>"},
    {"<|think:start|>", "<|think:end|>"},
    {"<|channel>", "<channel|>"},
)
"""The server takes a model to think if its vocabulary holds one of these pairs."""
_PARSER_MARKERS = (
    "<minimax:tool_call>",
    "<|tool_call>",
    "<tool_call|>",
    "<start_function_call>",
    "<arg_key>",
    "<longcat_tool_call>",
    "<|tool_list_start|>",
    "<|tool_call_start|>",
    "<tool_call>",
    "<|tool_calls_section_begin|>",
    '<function name="',
    "[TOOL_CALLS]",
    "<atem:function_calls>",
    "tool_call.name",
)
"""The server searches a template for these, to pick its parser for tool calls."""


def _receive(request: Request) -> Chat:
    """Make a conversation of a request. No top-level field reaches the template."""
    return request.without(*PASSED_ON, "continue_final_message")


def _request_faults(request: Request, traits: Traits) -> Iterator[RequestFault]:
    """Yield a fault for the first arguments that it refuses, or else for the first empty ones."""
    if not request.undecodable:
        return
    broken = [arguments for arguments in request.undecodable if arguments.text]
    first = (broken or request.undecodable)[0]
    what = f"the arguments in message {first.message_number}, which are not JSON"
    if first.text:
        cause = f"mlx_lm.server refuses {what}"
        kind = FaultKind.BROKEN_ARGUMENTS
    else:
        cause = f"mlx_lm.server does not decode {what}"
        kind = FaultKind.EMPTY_ARGUMENTS
    yield RequestFault(cause, "client", SEND_JSON_ARGUMENTS, refuses=bool(first.text), kind=kind)


def _refusal(chat: Chat) -> str | None:
    """Say so if a message holds anything but text."""
    for message in chat.messages:
        content = message.get("content")
        if isinstance(content, list) and not all(map(is_text_part, content)):
            return "mlx_lm.server takes only `text` parts"
    return None


def _hand_over(chat: Chat, traits: Traits) -> Chat:
    """Return a conversation as the template gets it, in which all content is a string."""
    messages = [_with_string_content(message) for message in chat.messages]
    return transformers.hand_over(Chat(messages, chat.tools or None, chat.kwargs), traits)


def _with_string_content(message: Message) -> Message:
    """Join a message's parts with nothing between them, and make null content empty."""
    content = message.get("content")
    if content is None:
        content = ""
    elif isinstance(content, list):
        content = "".join(part["text"] for part in content)
    return message | {"content": content}


def _defaults(tokens: Set[str], traits: Traits) -> Mapping[str, Any]:
    """Switch thinking on for a model whose vocabulary has tokens for it, and off for any other."""
    return {"enable_thinking": any(tokens >= pair for pair in _THINKING_TOKENS)}


def _command(setup: ServingSetup) -> list[str] | None:
    """Return the command line that serves a folder with a template, if the model is for MLX."""
    if not setup.is_for_mlx:
        return None
    model = setup.repository or setup.path
    return ["mlx_lm.server", "--model", model, "--chat-template", setup.template]


RUNTIMES = [
    Runtime(
        "mlx-lm",
        program="mlx_lm.server",
        formats=("folder",),
        command=_command,
        request_faults=_request_faults,
        receive=_receive,
        refusal=_refusal,
        hand_over=_hand_over,
        defaults=_defaults,
        decodes_arguments=True,
        searched=_PARSER_MARKERS,
    )
]
