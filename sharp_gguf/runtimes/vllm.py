"""vLLM's chat server, which renders through transformers."""

from dataclasses import replace
from enum import Enum, auto
from typing import Any

from sharp_gguf.jinja.chats import Chat, Message, say, text_part
from sharp_gguf.jinja.parts import SYSTEM_ROLES
from sharp_gguf.runtimes import transformers
from sharp_gguf.runtimes.openai_requests import Request
from sharp_gguf.runtimes.runtime import LoadedTemplate, Runtime, ServingSetup, StartUp, Traits

_DEVELOPER_IN_QUOTES = ('"developer"', "'developer'")
"""Without one of these in the source, vLLM takes the template not to know that role."""
_TEXT_KEY_BY_TYPE = {
    "text": "text",
    "input_text": "text",
    "output_text": "text",
    "thinking": "thinking",
    "refusal": "refusal",
    "tool_reference": "name",
}
"""vLLM takes parts of these types as text, and finds that text under these keys."""


class VllmTrait(Enum):
    """The facts that vLLM reads from a template's source."""

    TAKES_PARTS = auto()
    KNOWS_DEVELOPER = auto()


def _receive(request: Request) -> Chat:
    """Let a top-level effort overrule one among the kwargs, and switch thinking unless they do."""
    effort = request.body.get("reasoning_effort")
    if not effort:
        return request.chat
    kwargs = {
        "enable_thinking": effort != "none",
        **request.chat.kwargs,
        "reasoning_effort": effort,
    }
    return replace(request.chat, kwargs=kwargs)


def _parts_of(message: Message) -> list[Any]:
    """Return a message's content as a list, in which a string is one part."""
    content = message.get("content")
    if content is None:
        return []
    return content if isinstance(content, list) else [content]


def _text_of(part: Any) -> str | None:
    """Return the text of a part, or None if vLLM finds none in it."""
    text = part
    if isinstance(part, dict):
        key = _TEXT_KEY_BY_TYPE.get(str(part.get("type")))
        text = part.get(key)
    return text if isinstance(text, str) else None


def _texts_of(message: Message) -> list[str]:
    return [_text_of(part) or "" for part in _parts_of(message)]


def _refusal(chat: Chat) -> str | None:
    """Say so if a message holds anything but text."""
    for message in chat.messages:
        if any(_text_of(part) is None for part in _parts_of(message)):
            return "vLLM takes only text, unless the model is multimodal"
    return None


def _silent_loss(chat: Chat) -> str | None:
    """Say so if a call would lose its arguments."""
    for message in chat.messages:
        for call in message.get("tool_calls") or ():
            arguments = call.get("function", call).get("arguments")
            if arguments and not isinstance(arguments, dict):
                return "vLLM drops a call's arguments unless they are a JSON object"
    return None


def _start_up(template: LoadedTemplate) -> StartUp:
    """Read a template's traits from its source. vLLM renders nothing when it starts."""
    traits = set()
    if template.program.loops_over_parts:
        traits.add(VllmTrait.TAKES_PARTS)
    if any(quoted in template.program.text for quoted in _DEVELOPER_IN_QUOTES):
        traits.add(VllmTrait.KNOWS_DEVELOPER)
    return StartUp(frozenset(traits))


def _hand_over(chat: Chat, traits: Traits) -> Chat:
    """Return a conversation as vLLM hands it to a template with these traits."""
    messages = [_rebuilt_message(message, traits) for message in chat.messages]
    has_developer = any(message["role"] == "developer" for message in messages)
    if has_developer and VllmTrait.KNOWS_DEVELOPER not in traits:
        messages = _with_one_system_message(messages)
    tools = [_rebuilt_tool(tool) for tool in chat.tools or ()]
    return transformers.hand_over(Chat(messages, tools or None, chat.kwargs), traits)


def _rebuilt_message(message: Message, traits: Traits) -> Message:
    """Rebuild a message from the fields that vLLM keeps for its role."""
    role = message["role"]
    rebuilt = say(role, _rebuilt_content(message, traits))
    if role == "assistant":
        calls = [_rebuilt_call(call) for call in message.get("tool_calls") or ()]
        reasoning = message.get("reasoning", message.get("reasoning_content"))
        rebuilt["tool_calls"] = calls or None
        rebuilt["reasoning"] = reasoning
        rebuilt["reasoning_content"] = reasoning
    if role == "tool":
        rebuilt["tool_call_id"] = message.get("tool_call_id")
    rebuilt["name"] = message.get("name")
    return rebuilt


def _rebuilt_content(message: Message, traits: Traits) -> str | list[Message]:
    """Return a message's content as parts if the template takes those, and else as a string."""
    texts = _texts_of(message)
    if VllmTrait.TAKES_PARTS not in traits:
        return "\n".join(text for text in texts if text)
    parts = _parts_of(message)
    if message["role"] == "tool" and not any(map(_is_tool_reference, parts)):
        return "\n".join(texts)  # a plain result stays a string for every template
    return [
        {"type": "tool_reference", "name": text} if _is_tool_reference(part) else text_part(text)
        for part, text in zip(parts, texts, strict=True)
    ]


def _is_tool_reference(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "tool_reference"


def _rebuilt_call(call: Message) -> Message:
    """Rebuild a call with its keys in vLLM's order, which shows if a template prints it as JSON."""
    function = call.get("function", call)
    arguments = function.get("arguments")
    if not isinstance(arguments, dict):
        arguments = {}
    rebuilt = {"arguments": arguments, "name": function.get("name")}
    return {"id": call.get("id"), "function": rebuilt, "type": "function"}


def _rebuilt_tool(tool: Any) -> Any:
    """Rebuild a tool from the fields that vLLM keeps. The first three are null if missing."""
    if not (isinstance(tool, dict) and isinstance(tool.get("function"), dict)):
        return tool
    function = tool["function"]
    rebuilt = {key: function.get(key) for key in ("name", "description", "parameters")}
    for key in ("strict", "defer_loading"):
        if function.get(key) is not None:
            rebuilt[key] = function[key]
    return {"type": "function", "function": rebuilt}


def _with_one_system_message(messages: list[Message]) -> list[Message]:
    """Turn `developer` into `system`, and move all system text to the top."""
    instructions = [message for message in messages if message["role"] in SYSTEM_ROLES]
    others = [message for message in messages if message["role"] not in SYSTEM_ROLES]
    if others == messages[1:]:  # the only one is at the top already, and keeps its form
        return [messages[0] | {"role": "system"}, *others]
    texts = ["\n".join(_texts_of(message)) for message in instructions]
    system = "\n\n".join(text for text in texts if text)
    return [say("system", system), *others]


def _command(setup: ServingSetup) -> list[str]:
    """Return the command line that serves a folder with a template from a file."""
    model = setup.repository or setup.path
    return ["vllm", "serve", model, "--chat-template", str(setup.template.path)]


RUNTIMES = [
    Runtime(
        "vllm",
        program="vllm",
        formats=("folder",),
        command=_command,
        receive=_receive,
        refusal=_refusal,
        silent_loss=_silent_loss,
        hand_over=_hand_over,
        reasoning_fields=("reasoning_content", "reasoning"),
        decodes_arguments=True,
        start_up=_start_up,
        searched=_DEVELOPER_IN_QUOTES,
    )
]
