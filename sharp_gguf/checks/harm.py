"""This module states the law of mends, and lists conversations in which they may break it.

What the bare prompt holds, the mended prompt holds too. An empty turn is made up only where the
bare template raises an error.
"""

from dataclasses import replace
from enum import Enum

from sharp_gguf.checks.marks import (
    ANSWER,
    HISTORY,
    LOOP,
    MARK,
    TWO_CALLS,
    changed,
    marked_chat,
    thinking_in,
)
from sharp_gguf.checks.rules.attachments import part_of
from sharp_gguf.jinja.chats import Chat, Message, text_part
from sharp_gguf.jinja.parts import REASONING_FIELDS

_KEEPING_REASONING = {
    "preserve_thinking": True,
    "keep_past_thinking": True,
    "clear_thinking": False,
    "drop_thinking": False,
    "truncate_history_thinking": False,
}


class Harm(Enum):
    """A harm makes a request worse. Each value completes "the mend would ... that request"."""

    CHANGES = "change the prompt for"
    RAISES = "raise an error at"
    LOSES = "lose text or reasoning in"
    EMPTY_TURN = "make up an empty turn in"


def loses_text(chat: Chat, bare_prompt: str, mended_prompt: str) -> bool:
    """Tell whether the mended prompt lacks a mark of `chat` that the bare one holds."""
    marks = MARK.findall(chat.key)
    return any(mark in bare_prompt and mark not in mended_prompt for mark in marks)


def _in_fields(turns: str) -> Chat:
    """Return a conversation of marks, with its reasoning under every name."""
    chat = marked_chat(turns)
    messages = []
    for message in chat.messages:
        thought = message.get("reasoning_content")
        messages.append(message | dict.fromkeys(REASONING_FIELDS, thought) if thought else message)
    return replace(chat, messages=messages)


def _in_tags(turns: str) -> Chat:
    """Return a conversation of marks, with its reasoning at the start of each text."""
    chat = marked_chat(turns)
    return replace(chat, messages=[_with_tags(dict(message)) for message in chat.messages])


def _with_tags(message: Message) -> Message:
    thought = message.pop("reasoning_content", None)
    if thought:
        message["content"] = f"<think>{thought}</think>{message['content']}"
    return message


_PLAN = "user, call with reasoning, result"
_TALK = "user, call with text and reasoning, result"
_THOUGHT_PART = {"type": "thinking", "thinking": "Thought-one"}
_QUESTION_PART = {"type": "input_text", "text": "Question-two"}
DELICATE: dict[str, Chat] = {
    "a system message after reasoning": _in_fields("user, answer with reasoning, system"),
    "a system message after reasoning in tags": _in_tags("user, answer with reasoning, system"),
    "a developer message after reasoning": _in_fields("user, answer with reasoning, developer"),
    "reasoning under a developer message": _in_fields("developer, user, answer with reasoning"),
    "a loop with reasoning under a developer message": _in_fields(f"developer, {_PLAN}"),
    "a system message in a loop with reasoning": _in_fields(f"{_PLAN}, answer, system"),
    "a loop with reasoning and one result too many": _in_fields(f"{_PLAN}, stray, call, result"),
    "a loop with reasoning and a trimmed call": _in_fields(f"{_PLAN}, answer, stray"),
    "a loop with reasoning, a reminder and a trimmed call": _in_fields(f"{_PLAN}, system, stray"),
    "a loop with reasoning and then text": _in_fields(f"{_PLAN}, call with text, result"),
    "two calls with reasoning": changed(
        TWO_CALLS, 1, **dict.fromkeys(REASONING_FIELDS, "Thought-one")
    ),
    "text beside a call, with reasoning under one name": thinking_in(
        "reasoning_content", "user, call with text, result, answer, call with text, result"
    ),
    "a loop that the user interrupts": _in_fields(f"{_TALK}, user"),
    "a loop that goes on after an answer": _in_fields(f"{_TALK}, answer, call with text, result"),
    "a chat that keeps all its reasoning": replace(
        _in_fields(f"{_TALK}, answer with reasoning, user"), kwargs=_KEEPING_REASONING
    ),
    "an answer and a call that both have reasoning": _in_fields(
        "user, answer with reasoning, call with reasoning, result"
    ),
    "two answers with reasoning in tags": _in_tags("user, answer, answer with reasoning, user"),
    "a question in parts after reasoning": changed(
        _in_fields("user, answer with reasoning, user"), 2, content=[_QUESTION_PART]
    ),
    "an answer with reasoning as a part": changed(
        HISTORY, 1, content=[_THOUGHT_PART, text_part(ANSWER)]
    ),
    "a call with reasoning as a part": changed(LOOP, 1, content=[_THOUGHT_PART]),
    "two answers, the first with an empty list of calls": changed(
        marked_chat("user, answer, answer"), 1, tool_calls=[]
    ),
    "a chat that holds only an answer": marked_chat("answer"),
    "a chat that holds only a developer message": marked_chat("developer"),
    "a chat that holds only a system and a developer message": marked_chat("system, developer"),
    "a trimmed call whose result has a file": changed(
        marked_chat("user, stray"), 1, content=[text_part("Result-one"), part_of("file")]
    ),
}
"""Mends easily harm these, mostly by moving reasoning to where a template does not print it. They
need not render correctly, and a mend may change their prompts, but it may not make one worse."""
