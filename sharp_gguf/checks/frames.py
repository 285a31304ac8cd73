"""The text that a template puts around its turns, found between the marks."""

from dataclasses import replace
from typing import NamedTuple

from sharp_gguf.checks.marks import ANSWER, ASKED, FOLLOW_UP, HISTORY, LOOP, MARKER, QUESTION, after
from sharp_gguf.checks.rule import DoesNotApply, need_history, reads_tools
from sharp_gguf.checks.template import Trial
from sharp_gguf.checks.wholeness import survives
from sharp_gguf.jinja.chats import assistant, chat, user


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


def frames_of(trial: Trial) -> Frames:
    need_history(trial)
    off = {"add_generation_prompt": False}
    history = trial.prompt(HISTORY)
    if not 0 <= history.rfind(QUESTION) < history.rfind(ANSWER) < history.rfind(FOLLOW_UP):
        raise DoesNotApply("`history` fails")
    return Frames(
        after(history, QUESTION).partition(ANSWER)[0],
        after(history, ANSWER).partition(FOLLOW_UP)[0],
        after(trial.prompt(ASKED), QUESTION),
        after(trial.prompt(chat(user(QUESTION), tools=None, **off)), QUESTION),
        after(trial.prompt(chat(user(QUESTION), assistant(ANSWER), tools=None, **off)), ANSWER),
    )


def closings(trial: Trial) -> tuple[str, str]:
    """What closes an assistant's turn: before another turn, and at the end."""
    frames, eos = frames_of(trial), trial.template.supplied["eos_token"]
    last = frames.after_last_answer
    # Some templates end every finished conversation with EOS, whoever spoke last. If the turn
    # has a closing marker of its own, the model writes that one and then goes on.
    if eos and frames.not_opening.rstrip().endswith(eos) and eos not in frames.opening:
        own = last.rstrip().removesuffix(eos)
        last = own if MARKER.search(own) else last
    return frames.after_answer, last


def after_a_call(trial: Trial) -> tuple[str, str] | None:
    """What closes a turn of calls: before their result, and at the end. None if it prints none."""
    last = replace(LOOP, messages=LOOP.messages[:2], kwargs={"add_generation_prompt": False})
    if not (reads_tools(trial) and survives(trial, LOOP)):
        return None
    between = after(trial.prompt(LOOP).partition("Result-one")[0], "Argument-one")
    return between, after(trial.prompt(last), "Argument-one")


def closer_of_a_call(trial: Trial) -> str | None:
    """The call's own last marker, or else the one that opens the result, as for an answer."""
    between, last = after_a_call(trial) or ("", "")
    closes_turns = MARKER.search(closings(trial)[1])
    markers = (
        MARKER.findall(last)[::-1] if closes_turns else MARKER.findall(between.removeprefix(last))
    )
    return next(iter(markers), None)
