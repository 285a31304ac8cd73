"""The text that a template puts around its turns, found between the marks."""

import re
from dataclasses import replace
from typing import NamedTuple

from sharp_gguf.checks.marks import ANSWER, ASKED, FOLLOW_UP, HISTORY, LOOP, QUESTION, survives
from sharp_gguf.checks.rule import DoesNotApply, need_history, reads_tools
from sharp_gguf.checks.template import TemplateUnderTest
from sharp_gguf.jinja.chats import assistant, chat, user

MARKER = re.compile(r"<[^<>\s]{1,60}>|\[/?[A-Za-z_]{2,30}\]")
"""Whatever has the shape of a control token."""
_UNIT = re.compile(rf"{MARKER.pattern}|[^\W_]+|\S")


class Frames(NamedTuple):
    before_answer: str
    """From the end of a question to its past answer."""
    after_answer: str
    """From the end of that answer to the next question."""
    opening: str
    """What follows a last question when a reply is asked for."""
    not_opening: str
    """What follows it when none is."""
    after_last_answer: str


def frames_of(template: TemplateUnderTest) -> Frames:
    need_history(template)
    off = {"add_generation_prompt": False}
    history = template.prompt(HISTORY)
    if not 0 <= history.rfind(QUESTION) < history.rfind(ANSWER) < history.rfind(FOLLOW_UP):
        raise DoesNotApply("`history` fails")
    return Frames(
        _after(history, QUESTION).partition(ANSWER)[0],
        _after(history, ANSWER).partition(FOLLOW_UP)[0],
        _after(template.prompt(ASKED), QUESTION),
        _after(template.prompt(chat(user(QUESTION), tools=None, **off)), QUESTION),
        _after(template.prompt(chat(user(QUESTION), assistant(ANSWER), tools=None, **off)), ANSWER),
    )


def closings(template: TemplateUnderTest) -> tuple[str, str]:
    """What closes an assistant's turn: before another turn, and at the end."""
    frames, eos = frames_of(template), template.supplied["eos_token"]
    last = frames.after_last_answer
    # Some templates end every finished conversation with EOS, whoever spoke last. If the turn
    # has a closing marker of its own, the model writes that one and then goes on.
    if eos and frames.not_opening.rstrip().endswith(eos) and eos not in frames.opening:
        own = last.rstrip().removesuffix(eos)
        last = own if MARKER.search(own) else last
    return frames.after_answer, last


def after_a_call(template: TemplateUnderTest) -> tuple[str, str] | None:
    """What closes a turn of calls: before their result, and at the end. None if it prints none."""
    last = replace(LOOP, messages=LOOP.messages[:2], kwargs={"add_generation_prompt": False})
    if not (reads_tools(template) and survives(template, LOOP)):
        return None
    between = _after(template.prompt(LOOP).partition("Result-one")[0], "Argument-one")
    return between, _after(template.prompt(last), "Argument-one")


def closer_of_a_call(template: TemplateUnderTest) -> str | None:
    """The call's own last marker, or else the one that opens the result, as for an answer."""
    between, last = after_a_call(template) or ("", "")
    closes_turns = MARKER.search(closings(template)[1])
    markers = (
        MARKER.findall(last)[::-1] if closes_turns else MARKER.findall(between.removeprefix(last))
    )
    return next(iter(markers), None)


def units(text: str) -> list[str]:
    """Markers, words and signs."""
    return _UNIT.findall(text)


def _after(prompt: str, mark: str) -> str:
    return prompt.rpartition(mark)[2] if mark in prompt else ""
