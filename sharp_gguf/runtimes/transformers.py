"""transformers' `apply_chat_template`."""

from collections.abc import Iterator
from dataclasses import replace

from sharp_gguf.jinja.chats import Chat, Message
from sharp_gguf.jinja.parts import REASONING_FIELDS
from sharp_gguf.runtimes.openai_requests import Request
from sharp_gguf.runtimes.request_faults import ROUTES, RequestFault
from sharp_gguf.runtimes.runtime import Runtime, Traits


def hand_over(chat: Chat, traits: Traits) -> Chat:
    """A field that is null is dropped. Reasoning gets two names, whichever it came under."""

    def tidied(given: Message) -> Message:
        message = {key: value for key, value in given.items() if value is not None}
        for name in filter(message.__contains__, REASONING_FIELDS):
            return {"thinking": message[name], **message, "reasoning_content": message[name]}
        return message

    return replace(chat, messages=list(map(tidied, chat.messages)))


def _objections(request: Request, traits: Traits) -> Iterator[RequestFault]:
    if request.unknown:
        problem = f"the request has {request.unknown}, which has no form as a chat message"
        yield RequestFault(problem, "client", "Have the client send it as a message.")


RUNTIMES = [
    Runtime(
        "transformers",
        formats=("folder",),
        is_reference=True,
        routes=ROUTES,
        request_faults=_objections,
        hand_over=hand_over,
    )
]
