"""This module finds where a user's successive requests miss the prompt cache, and why."""

import json
import re
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum
from itertools import takewhile
from typing import NamedTuple

from sharp_gguf.checks.findings import Reread
from sharp_gguf.checks.marks import calls_of
from sharp_gguf.checks.requests import UserRequest
from sharp_gguf.checks.template import Trial
from sharp_gguf.jinja.chats import Chat, Message
from sharp_gguf.jinja.parts import REASONING_FIELDS, SYSTEM_ROLES
from sharp_gguf.jinja.text import common_length
from sharp_gguf.runtimes.conversions import BILLING_HEADER
from sharp_gguf.runtimes.runtime import Runtime

_OPEN_CONVERSATIONS = 32
_HEADER_FIELDS = re.compile(r"\A(?: *\w+=[^;\s]*;)*")
_KINDS = {"user": "a question", "assistant": "an answer", "tool": "a tool's result"}


class ClientChange(Enum):
    """What a client does to the start of a conversation."""

    TOOLS = "changed the tools"
    SYSTEM = "changed the system text"
    TRIMMED = "trimmed the chat"
    REWRITTEN = "changed an earlier message"
    REASONING = "dropped reasoning that it had sent"
    KWARGS = "changed the template's kwargs"


class RequestPair(NamedTuple):
    """Two requests of one conversation, one right after the other."""

    earlier: UserRequest
    later: UserRequest
    change: ClientChange | None
    new_messages: int
    has_new_question: bool
    """Whether a user's message is among the new ones."""


class RequestsToCheck(NamedTuple):
    """What `--request` gives: each request alone, and the pairs that continue a conversation."""

    requests: list[UserRequest]
    successions: list[RequestPair]


class _Outline(NamedTuple):
    """A request with a hash for each of its parts, so that its texts need not be kept."""

    request: UserRequest
    turns: list[int]
    thoughts: list[int]
    system: int
    tools: int
    kwargs: int


def _digest(*values: object) -> int:
    """Hash JSON values, whatever the order of their keys."""
    return hash(json.dumps(values, sort_keys=True))


def _outline_of(request: UserRequest, chat: Chat) -> _Outline:
    """Reduce a request to hashes of its system text, turns, reasoning, tools and kwargs."""
    leading = list(takewhile(lambda message: message["role"] in SYSTEM_ROLES, chat.messages))
    turns = chat.messages[len(leading) :]
    return _Outline(
        request=request,
        turns=[_digest(turn["role"], _texts(turn), turn.get("tool_calls")) for turn in turns],
        thoughts=[_digest(*filter(None, map(turn.get, REASONING_FIELDS))) for turn in turns],
        system=_digest(leading),
        tools=hash(json.dumps(chat.tools)),  # the order of their keys shows in a prompt
        kwargs=_digest(chat.kwargs),
    )


class ConversationTracker:
    """A tracker finds, in a stream of requests, the earlier one that each request continues."""

    def __init__(self) -> None:
        self._latest: deque[_Outline] = deque(maxlen=_OPEN_CONVERSATIONS)

    def add(self, request: UserRequest, chat: Chat) -> RequestPair | None:
        """Take the next request, and pair it with the one that it continues, if there is one."""
        new = _outline_of(request, chat)
        old = self._take_predecessor(new)
        self._latest.append(new)
        if old is None:
            return None
        old_turns = _count_old_turns(old, new)
        new_messages = len(new.turns) - old_turns
        return RequestPair(
            earlier=old.request,
            later=request,
            change=_change_between(old, new, old_turns),
            new_messages=new_messages,
            has_new_question=any(
                message["role"] == "user" for message in chat.messages[-new_messages:]
            ),
        )

    def _take_predecessor(self, new: _Outline) -> _Outline | None:
        """Remove and return the request that `new` continues. The most alike and latest wins."""

        def likeness(index: int) -> tuple[int, bool, int]:
            old = self._latest[index]
            return len(set(old.turns) & set(new.turns)), old.system == new.system, index

        continued = [index for index, old in enumerate(self._latest) if _count_old_turns(old, new)]
        if not continued:
            return None
        index = max(continued, key=likeness)
        predecessor = self._latest[index]
        del self._latest[index]
        return predecessor


def _count_old_turns(old: _Outline, new: _Outline) -> int:
    """Count the turns of `new` that are not new. It is 0 if `new` does not continue `old`."""
    old_count = len(old.turns)
    has_grown = old_count < len(new.turns)
    if old.turns == new.turns[:old_count]:
        return old_count if has_grown else 0
    if old_count <= 1:
        return 0
    # In a chat that was trimmed, the last two turns of the old request are somewhere else.
    for end in range(len(new.turns) - 1, 0, -1):
        last_turns = new.turns[max(end - 2, 0) : end]
        if last_turns == old.turns[-len(last_turns) :]:
            return end
    # In one that was rewritten, its first and its last turn are where they were.
    if has_grown and new.turns[0] == old.turns[0] and new.turns[old_count - 1] == old.turns[-1]:
        return old_count
    return 0


def _change_between(old: _Outline, new: _Outline, old_turns: int) -> ClientChange | None:
    """Return the first thing that the client has changed, other than adding turns."""
    has_happened = {
        ClientChange.TOOLS: old.tools != new.tools,
        ClientChange.SYSTEM: old.system != new.system,
        ClientChange.TRIMMED: old_turns < len(old.turns),
        ClientChange.REWRITTEN: old.turns != new.turns[:old_turns],
        ClientChange.REASONING: old.thoughts != new.thoughts[:old_turns],
        ClientChange.KWARGS: old.kwargs != new.kwargs,
    }
    return next((change for change, happened in has_happened.items() if happened), None)


def _texts(message: Message) -> list[str]:
    """Return a message's texts that are not empty, whether its content is a string or parts."""
    content = message.get("content")
    parts = content if isinstance(content, list) else [content]
    texts = (part.get("text", part) if isinstance(part, dict) else part for part in parts)
    return [str(text) for text in texts if text]


def reread_in(
    pair: RequestPair, trial: Trial, cure: Callable[[Runtime], tuple[Trial, str] | None]
) -> Reread | None:
    """Return what a server must read again for the later request, or None if its cache serves.

    `cure` gives the template as it would be with the cache kept, and the command for that.
    """
    earlier, later = (
        trial.renderer.receive(request.read())
        for request in (pair.earlier, pair.later)
        if request.read
    )
    offset = _first_difference(trial, earlier, later)
    if offset is None:
        return None
    prompt = str(trial.render(earlier))
    reread = Reread(
        blame="template",
        cause="the template prints an earlier turn differently once another follows",
        request=pair.later.name,
        place=_message_at(earlier.messages, prompt, offset),
        characters=len(prompt) - offset,
    )
    # This is what a client would have sent that only adds messages.
    only_grown = replace(
        earlier, messages=[*earlier.messages, *later.messages[-pair.new_messages :]]
    )
    offset_anyway = _first_difference(trial, earlier, only_grown)
    if pair.change and (offset_anyway is None or offset < offset_anyway):
        return replace(
            reread,
            blame="client",
            cause=f"the client {pair.change.value}",
            place="the tools" if pair.change is ClientChange.TOOLS else reread.place,
            advice=_about_the_header(earlier, later),
        )
    cured = cure(trial.runtime)
    if cured is None:
        return reread
    cured_trial, command = cured
    if _first_difference(cured_trial, earlier, only_grown) is None:
        return replace(reread, command=command)
    return reread


def _about_the_header(earlier: Chat, later: Chat) -> str | None:
    """Advise on Claude Code's billing header, if that is what differs between two requests."""
    headers = set()
    for chat in (earlier, later):
        text = "".join(_texts(chat.messages[0]))
        if not text.startswith(BILLING_HEADER):
            return None
        headers.add(_HEADER_FIELDS.findall(text.removeprefix(BILLING_HEADER))[0])
    if len(headers) == 1:
        return None
    return (
        "Claude Code's billing header differs. Starting it with CLAUDE_CODE_ATTRIBUTION_HEADER=0 "
        "is reported to cure that."
    )


def _first_difference(trial: Trial, earlier: Chat, later: Chat) -> int | None:
    """Return the offset at which two prompts part, or None if the later starts with the earlier.

    The few characters that open the reply do not count.
    """
    unopened = replace(earlier, kwargs={**earlier.kwargs, "add_generation_prompt": False})
    outcomes = trial.renderer.render_all([earlier, later, unopened])
    old, new, without_opening = (outcome.text for outcome in outcomes)
    if old is None or new is None:
        return None
    history = old[: common_length(old, without_opening or old)].rstrip()
    offset = common_length(old, new)
    return offset if offset < len(history) else None


def _message_at(messages: Sequence[Message], prompt: str, offset: int) -> str:
    """Name the first message whose texts do not all lie before this offset of its prompt."""
    end, has_seen_a_call = 0, False
    for number, message in enumerate(messages, 1):
        names = [str(call["function"].get("name")) for call in calls_of(message)]
        for text in (*_texts(message), *names):
            ending = text.strip()[-200:]
            start = prompt.find(ending, end)
            if start >= 0:
                end = start + len(ending)
        kind = _KINDS.get(message["role"], "the system text")
        if names:
            kind = "a call" if has_seen_a_call else "the first call"
            has_seen_a_call = True
        if end > offset:
            return f"{kind} (message {number})"
    return "its end"
