"""transformers' `apply_chat_template`, for which vendors write their templates."""

from collections.abc import Iterator
from dataclasses import replace

from sharp_gguf.jinja.chats import Chat, Message
from sharp_gguf.jinja.parts import REASONING_FIELDS
from sharp_gguf.runtimes.openai_requests import Request
from sharp_gguf.runtimes.request_faults import ROUTES, RequestFault
from sharp_gguf.runtimes.runtime import Runtime, Traits


def hand_over(chat: Chat, traits: Traits) -> Chat:
    """Return a conversation as a template gets it from transformers, or from a server on it."""
    return replace(chat, messages=[_tidied(message) for message in chat.messages])


def _tidied(message: Message) -> Message:
    """Drop a message's null fields, and give its reasoning two names, whichever it came under."""
    fields = {key: value for key, value in message.items() if value is not None}
    for name in REASONING_FIELDS:
        if name in fields:
            return {"thinking": fields[name], **fields, "reasoning_content": fields[name]}
    return fields


def _request_faults(request: Request, traits: Traits) -> Iterator[RequestFault]:
    """Yield a fault if the request holds something that cannot be passed as a message."""
    if request.unknown:
        cause = f"the request has {request.unknown}, which cannot be turned into a chat message"
        yield RequestFault(cause, "client", "Have the client send it as a message.")


RUNTIMES = [
    Runtime(
        "transformers",
        formats=("folder",),
        is_reference=True,
        routes=ROUTES,
        request_faults=_request_faults,
        hand_over=hand_over,
    )
]
