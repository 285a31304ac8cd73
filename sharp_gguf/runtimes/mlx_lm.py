"""mlx-lm's `mlx_lm.server`, which renders through transformers."""

from collections.abc import Iterator, Mapping, Set
from typing import Any

from sharp_gguf.jinja.chats import Chat, Message, is_text_part
from sharp_gguf.runtimes import transformers
from sharp_gguf.runtimes.openai_requests import PASSED_ON, Request
from sharp_gguf.runtimes.request_faults import FaultKind, RequestFault
from sharp_gguf.runtimes.runtime import Runtime, ServingSetup, Traits

_THINKING = (
    *(("<think>", "</think>"), ("<longcat_think>", "</longcat_think>")),
    *(("<|think:start|>", "<|think:end|>"), ("<|channel>", "<channel|>")),
)
_PICK_A_PARSER = (
    *("<minimax:tool_call>", "<|tool_call>", "<tool_call|>", "<start_function_call>", "<arg_key>"),
    *("<longcat_tool_call>", "<|tool_list_start|>", "<|tool_call_start|>", "<tool_call>"),
    *("<|tool_calls_section_begin|>", '<function name="', "[TOOL_CALLS]", "<atem:function_calls>"),
    "tool_call.name",
)


def _objections(request: Request, traits: Traits) -> Iterator[RequestFault]:
    for number, text in request.undecodable[:1]:
        what = "refuses" if text else "hands the template as text"
        problem = f"mlx_lm.server {what} the arguments in message {number}, which are not JSON"
        advice = "Send a call's arguments as JSON text, and `{}` if it has none."
        kind = FaultKind.BROKEN_ARGUMENTS if text else FaultKind.EMPTY_ARGUMENTS
        yield RequestFault(problem, "client", advice, refuses=bool(text), kind=kind)


def _refusal(chat: Chat) -> str | None:
    contents = (message.get("content") for message in chat.messages)
    parts = (part for content in contents if isinstance(content, list) for part in content)
    return None if all(map(is_text_part, parts)) else "mlx_lm.server takes only `text` parts"


def _hand_over(chat: Chat, traits: Traits) -> Chat:
    def flat(message: Message) -> Message:
        content = message.get("content")
        if isinstance(content, list):
            content = "".join(part["text"] for part in content)
        return message | {"content": "" if content is None else content}

    flattened = Chat(list(map(flat, chat.messages)), chat.tools or None, chat.kwargs)
    return transformers.hand_over(flattened, traits)


def _defaults(tokens: Set[str]) -> Mapping[str, Any]:
    return {"enable_thinking": any(tokens >= {*pair} for pair in _THINKING)}


def _command(served: ServingSetup) -> list[str] | None:
    model = served.repository or served.path
    words = ["mlx_lm.server", "--model", model, "--chat-template", served.template]
    return words if served.is_for_mlx else None


RUNTIMES = [
    Runtime(
        "mlx-lm",
        program="mlx_lm.server",
        formats=("folder",),
        command=_command,
        request_faults=_objections,
        receive=lambda request: request.without(*PASSED_ON, "continue_final_message"),
        refusal=_refusal,
        hand_over=_hand_over,
        defaults=_defaults,
        decodes_arguments=True,
        searched=_PICK_A_PARSER,
    )
]
