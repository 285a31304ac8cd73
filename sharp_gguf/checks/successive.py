"""Where the prompt for a request leaves that for the one before it, and whose doing that is."""

import json
import re
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum
from itertools import takewhile
from os.path import commonprefix
from typing import NamedTuple

from sharp_gguf.checks.findings import Reread
from sharp_gguf.checks.marks import INSTRUCTING, calls_of
from sharp_gguf.checks.requests import UserRequest
from sharp_gguf.checks.template import Trial
from sharp_gguf.jinja.chats import Chat, Message
from sharp_gguf.jinja.parts import REASONING_FIELDS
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


class Succession(NamedTuple):
    """Two requests of one conversation."""

    earlier: UserRequest
    later: UserRequest
    change: ClientChange | None
    new_messages: int
    asks: bool
    """Whether a user's message is among the new ones."""


class _Outline(NamedTuple):
    """A request without its texts."""

    sent: UserRequest
    turns: list[int]
    thoughts: list[int]
    system: int
    tools: int
    kwargs: int


def _digest(*values: object) -> int:
    return hash(json.dumps(values, sort_keys=True))


class Conversations:
    """It is told requests in order, and keeps the latest of the last few conversations."""

    def __init__(self) -> None:
        self._open: deque[_Outline] = deque(maxlen=_OPEN_CONVERSATIONS)

    def add(self, sent: UserRequest, chat: Chat) -> Succession | None:
        leading = list(takewhile(lambda said: said["role"] in INSTRUCTING, chat.messages))
        turns = chat.messages[len(leading) :]
        new = _Outline(
            sent,
            [_digest(turn["role"], _texts(turn), turn.get("tool_calls")) for turn in turns],
            [_digest(*filter(None, map(turn.get, REASONING_FIELDS))) for turn in turns],
            *(_digest(leading), hash(json.dumps(chat.tools)), _digest(chat.kwargs)),
        )
        ends = {index: _end_of(old, new) for index, old in enumerate(self._open)}
        best = max(
            filter(ends.get, ends),
            key=lambda at: (
                len({*self._open[at].turns} & {*new.turns}),
                self._open[at].system == new.system,
                at,
            ),
            default=None,
        )
        if best is None:
            self._open.append(new)
            return None
        old, end = self._open[best], ends[best]
        del self._open[best]
        self._open.append(new)
        changes = {
            ClientChange.TOOLS: old.tools != new.tools,
            ClientChange.SYSTEM: old.system != new.system,
            ClientChange.TRIMMED: end < len(old.turns),
            ClientChange.REWRITTEN: old.turns != new.turns[:end],
            ClientChange.REASONING: old.thoughts != new.thoughts[:end],
            ClientChange.KWARGS: old.kwargs != new.kwargs,
        }
        asks = any(turn["role"] == "user" for turn in turns[end:])
        return Succession(
            old.sent, sent, next(filter(changes.get, changes), None), len(turns) - end, asks
        )


def _end_of(old: _Outline, new: _Outline) -> int:
    """How many of the new turns the old request had too. 0 if it is of another conversation."""
    count = len(old.turns)
    if old.turns == new.turns[:count]:
        return count if count < len(new.turns) else 0
    last_two = (
        end
        for end in range(len(new.turns) - 1, 0, -1)
        if new.turns[max(end - 2, 0) : end] == old.turns[-min(end, 2) :]
    )
    has_same_start = (
        old.turns[:1] == new.turns[:1] and new.turns[count - 1 : count] == old.turns[-1:]
    )
    return (
        next(last_two, count if has_same_start and count < len(new.turns) else 0)
        if count > 1
        else 0
    )


def _texts(message: Message) -> list[str]:
    parts = content if isinstance(content := message.get("content"), list) else [content]
    texts = (part.get("text", part) if isinstance(part, dict) else part for part in parts)
    return [str(text) for text in texts if text]


def reread_in(
    pair: Succession, trial: Trial, cure: Callable[[Runtime], tuple[Trial, str] | None]
) -> Reread | None:
    """`cure` gives the template as it would be with the cache kept, and the command for that."""
    earlier, later = (
        trial.renderer.receive(sent.read()) for sent in (pair.earlier, pair.later) if sent.read
    )
    faithful = replace(earlier, messages=[*earlier.messages, *later.messages[-pair.new_messages :]])
    if (at := _departure(trial, earlier, later)) is None:
        return None
    prompt, anyway = str(trial.render(earlier)), _departure(trial, earlier, faithful)
    cause = "the template prints an earlier turn otherwise once another follows"
    found = Reread(
        blame="template",
        cause=cause,
        request=pair.later.name,
        place=_place(earlier.messages, prompt, at),
        characters=len(prompt) - at,
    )
    if pair.change and (anyway is None or at < anyway):
        place = "the tools" if pair.change is ClientChange.TOOLS else found.place
        cause = f"the client {pair.change.value}"
        advice = _about_the_header(earlier, later)
        return replace(found, blame="client", cause=cause, place=place, advice=advice)
    kept = cure(trial.runtime)
    return (
        replace(found, command=kept[1])
        if kept and _departure(kept[0], earlier, faithful) is None
        else found
    )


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


def _departure(trial: Trial, earlier: Chat, later: Chat) -> int | None:
    """The few characters that open the reply do not count."""
    unopened = replace(earlier, kwargs={**earlier.kwargs, "add_generation_prompt": False})
    old, new, plain = (
        outcome.text for outcome in trial.renderer.render_all([earlier, later, unopened])
    )
    if old is None or new is None:
        return None
    same, settled = (len(commonprefix([old, other])) for other in (new, plain or old))  # noqa: RUF071
    return same if same < len(old[:settled].rstrip()) else None


def _place(messages: Sequence[Message], prompt: str, offset: int) -> str:
    """The first message that does not lie wholly before `offset`."""
    end, first_call = 0, next((said for said in messages if said.get("tool_calls")), None)
    for number, message in enumerate(messages, 1):
        names = [str(made.get("function", made).get("name")) for made in calls_of(message)]
        for text in (*_texts(message), *names):
            if (found := prompt.find(text := text.strip()[-200:], end)) >= 0:
                end = found + len(text)
        if end > offset:
            kind = "the first call" if message is first_call else "a call" if names else None
            return f"{kind or _KINDS.get(message['role'], 'the system text')} (message {number})"
    return "its end"
