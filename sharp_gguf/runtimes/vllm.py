"""vLLM's chat server, which renders through transformers."""

from dataclasses import replace
from enum import Enum, auto
from typing import Any

from sharp_gguf.jinja.chats import Chat, Message, say, text_part
from sharp_gguf.runtimes import transformers
from sharp_gguf.runtimes.openai_requests import Request
from sharp_gguf.runtimes.runtime import LoadedTemplate, Runtime, ServingSetup, StartUp, Traits

_THE_ROLE = ('"developer"', "'developer'")
"""Without one of these in the source, it takes the template not to know that role."""
_TEXT_IN = dict.fromkeys(["text", "input_text", "output_text"], "text")
_TEXT_IN |= {"thinking": "thinking", "refusal": "refusal"}
_TEXT_IN |= {"tool_reference": "name"}


class VllmTrait(Enum):
    TAKES_PARTS = auto()
    KNOWS_DEVELOPER = auto()


def _receive(request: Request) -> Chat:
    """A top-level effort overrules one among the kwargs, and switches thinking unless they do."""
    chat, effort = request.chat, request.body.get("reasoning_effort")
    if not effort:
        return chat
    kwargs = {"enable_thinking": effort != "none", **chat.kwargs, "reasoning_effort": effort}
    return replace(chat, kwargs=kwargs)


def _parts(message: Message) -> list[Any]:
    content = message.get("content")
    return [] if content is None else content if isinstance(content, list) else [content]


def _text_of(part: Any) -> str | None:
    text = part.get(_TEXT_IN.get(str(part.get("type")))) if isinstance(part, dict) else part
    return text if isinstance(text, str) else None


def _refusal(chat: Chat) -> str | None:
    parts = (part for message in chat.messages for part in _parts(message))
    is_text = all(_text_of(part) is not None for part in parts)
    return None if is_text else "vLLM takes only text, unless the model is made for more"


def _cut(chat: Chat) -> str | None:
    calls = (made for message in chat.messages for made in message.get("tool_calls") or ())
    arguments = (made.get("function", made).get("arguments") for made in calls)
    is_whole = all(not given or isinstance(given, dict) for given in arguments)
    return None if is_whole else "vLLM drops a call's arguments unless they are a JSON object"


def _study(source: LoadedTemplate) -> StartUp:
    found = {
        VllmTrait.TAKES_PARTS: source.program.loops_over_parts,
        VllmTrait.KNOWS_DEVELOPER: any(word in source.program.text for word in _THE_ROLE),
    }
    return StartUp(frozenset(trait for trait, is_found in found.items() if is_found))


def _hand_over(chat: Chat, traits: Traits) -> Chat:
    messages = [_known(message, VllmTrait.TAKES_PARTS in traits) for message in chat.messages]
    if VllmTrait.KNOWS_DEVELOPER not in traits and any(
        turn["role"] == "developer" for turn in messages
    ):
        messages = _with_one_system(messages)
    tools = list(map(_known_tool, chat.tools or ())) or None
    return transformers.hand_over(Chat(messages, tools, chat.kwargs), traits)


def _known(message: Message, takes_parts: bool) -> Message:
    role, texts = message["role"], [_text_of(part) or "" for part in _parts(message)]
    known = say(role, "\n".join(texts if takes_parts else filter(None, texts)))
    kinds = [part.get("type") if isinstance(part, dict) else None for part in _parts(message)]
    if takes_parts and (role != "tool" or "tool_reference" in kinds):
        known["content"] = [
            {"type": kind, "name": text} if kind == "tool_reference" else text_part(text)
            for kind, text in zip(kinds, texts, strict=True)
        ]
    if role == "assistant":
        thought = message.get("reasoning", message.get("reasoning_content"))
        known["tool_calls"] = list(map(_known_call, message.get("tool_calls") or ())) or None
        known |= {"reasoning": thought, "reasoning_content": thought}
    known["tool_call_id"] = message.get("tool_call_id") if role == "tool" else None
    return known | {"name": message.get("name")}


def _known_call(made: Message) -> Message:
    function = made.get("function", made)
    arguments = given if isinstance(given := function.get("arguments"), dict) else {}
    known = {"arguments": arguments, "name": function.get("name")}
    return {"id": made.get("id"), "function": known, "type": "function"}


def _known_tool(tool: Any) -> Any:
    if not isinstance(tool, dict) or not isinstance(given := tool.get("function"), dict):
        return tool
    known = {key: given.get(key) for key in ("name", "description", "parameters")}
    known |= {key: given[key] for key in ("strict", "defer_loading") if given.get(key) is not None}
    return {"type": "function", "function": known}


def _with_one_system(messages: list[Message]) -> list[Message]:
    """`developer` becomes `system`, and all system text moves to the top."""
    others = [turn for turn in messages if turn["role"] not in ("system", "developer")]
    if others == messages[1:]:
        return [messages[0] | {"role": "system"}, *others]
    instructing = (turn for turn in messages if turn["role"] in ("system", "developer"))
    texts = ("\n".join(_text_of(part) or "" for part in _parts(turn)) for turn in instructing)
    return [say("system", "\n\n".join(filter(None, texts))), *others]


def _command(served: ServingSetup) -> list[str]:
    model = served.repository or served.path
    return ["vllm", "serve", model, "--chat-template", str(served.template.path)]


RUNTIMES = [
    Runtime(
        "vllm",
        program="vllm",
        formats=("folder",),
        command=_command,
        receive=_receive,
        refusal=_refusal,
        cut=_cut,
        hand_over=_hand_over,
        reasoning_fields=("reasoning_content", "reasoning"),
        decodes_arguments=True,
        study=_study,
        searched=_THE_ROLE,
    )
]
