"""Whether a prompt's calls, results and end lie where the template's plain chats have them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from sharp_gguf.checks.findings import Effect, Problem
from sharp_gguf.checks.marks import (
    ANSWER,
    ASKED,
    FOLLOW_UP,
    HISTORY,
    INSTRUCTING,
    LOOP,
    MARKER,
    QUESTION,
    TWO_ROUNDS,
    after,
    calls_of,
    marks_in,
    units,
)
from sharp_gguf.checks.template import Trial
from sharp_gguf.jinja.chats import Chat

_ROLE = re.compile(r"(?i)assistant|model|bot(?![a-z])")


class Layout(NamedTuple):
    """What has been learnt of a template. Nothing is asked of a prompt that its plain ones lack."""

    closer: str = ""
    header: re.Pattern[str] | None = None
    calls_after: frozenset[bool] = frozenset()
    ends_after: frozenset[bool] = frozenset()
    """Whether the assistant's turn is open for these after a result (True), and after others."""
    after_a_name: str | None = None
    """What stands between a result and the name that is printed before it."""

    def is_open(self, prompt: str, at: int) -> bool:
        """Whether `at` lies in a turn of the assistant's."""
        start = max(prompt.rfind(self.closer, 0, at), 0)
        return bool(self.header and self.header.search(prompt, start, at))


def role_header(before_answer: str, after_answer: str) -> tuple[str, str] | None:
    """The role's name that opens a past answer, and the marker that it must follow, if any."""
    past, for_user = units(before_answer), set(units(after_answer))
    for index, unit in enumerate(past):
        if (role := _ROLE.search(unit)) and unit not in for_user:
            marked = index and not MARKER.match(unit) and past[index - 1] in for_user
            return past[index - 1] if marked and MARKER.match(past[index - 1]) else "", role[0]
    return None


def layout_of(bare: Trial) -> Layout:
    bare.expect([ASKED, HISTORY, LOOP, TWO_ROUNDS])
    history, loop, rounds = map(bare.prompt, (HISTORY, LOOP, TWO_ROUNDS))
    before_answer = after(history, QUESTION).partition(ANSWER)[0]
    after_answer = after(history, ANSWER).partition(FOLLOW_UP)[0]
    gap, has_result, _ = after(loop, "Argument-one").partition("Result-one")
    layout = Layout(after_a_name=after(gap, "weather") if has_result and "weather" in gap else None)
    markers = sorted(MARKER.findall(after_answer), key=lambda marker: marker not in before_answer)
    if not (markers and (header := role_header(before_answer, after_answer))):
        return layout
    pattern = re.compile(r"\s*".join(map(re.escape, header)), re.IGNORECASE)
    layout = layout._replace(closer=markers[0], header=pattern)
    calls = {False: (loop, loop.find("Argument-one")), True: (rounds, rounds.find("Argument-two"))}
    ends = {False: bare.prompt(ASKED), True: loop if has_result else ""}
    return layout._replace(
        calls_after=frozenset(
            key for key, (text, at) in calls.items() if at > 0 and layout.is_open(text, at)
        ),
        ends_after=frozenset(key for key, text in ends.items() if layout.is_open(text, len(text))),
    )


def misplaced(layout: Layout, plain: Chat, prompt: str) -> Iterator[Problem]:
    """`prompt` holds every mark of `plain`."""
    names: dict[object, str] = {}
    asked_at: dict[object, int] = {}
    follows_a_result = False
    for message in plain.messages:
        for made in calls_of(message):
            names[made["id"]] = str(made["function"].get("name"))
            for mark in marks_in(made["function"].get("arguments"))[:1]:
                at = asked_at[made["id"]] = prompt.index(mark)
                if follows_a_result in layout.calls_after and not layout.is_open(prompt, at):
                    yield Problem("a call lies in no turn of the assistant's", Effect.OUT_OF_TURN)
        id_ = message.get("tool_call_id") if message["role"] == "tool" else None
        for mark in marks_in(message.get("content"))[:1] if id_ and id_ in names else ():
            if (at := prompt.index(mark)) < asked_at.get(id_, 0):
                yield Problem(f"{mark} comes before its call", Effect.MOVES)
            ending = layout.after_a_name
            named = {
                name for name in {*names.values()} if prompt.endswith(f"{name}{ending}", 0, at)
            }
            if ending is not None and named and names[id_] not in named:
                yield Problem("a result bears the name of another call", Effect.MISPAIRS)
        if message["role"] not in INSTRUCTING and not message.get("tool_calls"):
            follows_a_result = message["role"] == "tool"
    asks = plain.kwargs.get("add_generation_prompt", True)
    asks = asks and not plain.kwargs.get("continue_final_message")
    is_due = asks and [message["role"] for message in plain.messages[-1:]] != ["assistant"]
    if is_due and follows_a_result in layout.ends_after and not layout.is_open(prompt, len(prompt)):
        yield Problem("the prompt ends in no turn of the assistant's", Effect.OUT_OF_TURN)
