"""The text that a template puts around its turns, found between the marks."""

import re
from typing import NamedTuple

from sharp_gguf.checks.marks import ANSWER, ASKED, FOLLOW_UP, HISTORY, QUESTION
from sharp_gguf.checks.rule import DoesNotApply, need_history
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


def units(text: str) -> list[str]:
    """Markers, words and signs."""
    return _UNIT.findall(text)


def _after(prompt: str, mark: str) -> str:
    return prompt.rpartition(mark)[2] if mark in prompt else ""
