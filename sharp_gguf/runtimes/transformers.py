"""transformers' `apply_chat_template`."""

from dataclasses import replace

from sharp_gguf.jinja.chats import Chat, Message
from sharp_gguf.jinja.parts import REASONING_FIELDS
from sharp_gguf.runtimes.runtime import Runtime


def with_aliases(chat: Chat, traits: frozenset[str] = frozenset()) -> Chat:
    """A template gets the reasoning under two names, whichever it came under."""

    def aliased(message: Message) -> Message:
        for name in REASONING_FIELDS:
            if (thought := message.get(name)) is not None:
                return {"thinking": thought, **message, "reasoning_content": thought}
        return message

    return replace(chat, messages=list(map(aliased, chat.messages)))


RUNTIMES = [Runtime("transformers", formats=("folder",), hand_over=with_aliases)]
