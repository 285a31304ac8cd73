"""This module finds the text that a template puts around its turns, between the marks."""

from dataclasses import replace
from typing import NamedTuple

from sharp_gguf.checks.marks import ANSWER, ASKED, FOLLOW_UP, HISTORY, LOOP, MARKER, QUESTION, after
from sharp_gguf.checks.rule import DoesNotApply, need_history, reads_tools
from sharp_gguf.checks.template import Trial
from sharp_gguf.checks.wholeness import survives
from sharp_gguf.jinja.chats import Chat, assistant, user


class Frames(NamedTuple):
    """A template prints these texts between the messages of a plain chat."""

    before_answer: str
    """This runs from the end of a question to its past answer."""
    after_answer: str
    """This runs from the end of that answer to the next question."""
    opening: str
    """This follows a last question when a reply is asked for."""
    not_opening: str
    """This follows a last question when no reply is asked for."""
    after_last_answer: str
    """This follows an answer that ends the chat."""


class Closings(NamedTuple):
    """A template closes a turn of the assistant's with one of these texts."""

    in_mid_chat: str
    at_the_end: str


_WITHOUT_A_REPLY = {"add_generation_prompt": False}


def frames_of(trial: Trial) -> Frames:
    """Return the texts around a plain chat's turns, or raise `DoesNotApply` if that chat fails."""
    need_history(trial)
    history = trial.prompt(HISTORY)
    if not 0 <= history.rfind(QUESTION) < history.rfind(ANSWER) < history.rfind(FOLLOW_UP):
        raise DoesNotApply("`history` fails")
    unanswered = Chat([user(QUESTION)], kwargs=_WITHOUT_A_REPLY)
    answered = Chat([user(QUESTION), assistant(ANSWER)], kwargs=_WITHOUT_A_REPLY)
    return Frames(
        before_answer=after(history, QUESTION).partition(ANSWER)[0],
        after_answer=after(history, ANSWER).partition(FOLLOW_UP)[0],
        opening=after(trial.prompt(ASKED), QUESTION),
        not_opening=after(trial.prompt(unanswered), QUESTION),
        after_last_answer=after(trial.prompt(answered), ANSWER),
    )


def closings(trial: Trial) -> Closings:
    """Return what the template prints after an answer's text."""
    frames = frames_of(trial)
    eos = trial.template.supplied["eos_token"]
    at_the_end = frames.after_last_answer
    # Some templates end every finished conversation with EOS, whoever spoke last. If the turn
    # has a closing marker of its own, the model writes that one and then goes on.
    if eos and frames.not_opening.rstrip().endswith(eos) and eos not in frames.opening:
        without_eos = at_the_end.rstrip().removesuffix(eos)
        if MARKER.search(without_eos):
            at_the_end = without_eos
    return Closings(in_mid_chat=frames.after_answer, at_the_end=at_the_end)


def after_a_call(trial: Trial) -> Closings | None:
    """Return what the template prints after a call's arguments, or None if it prints no calls."""
    if not (reads_tools(trial) and survives(trial, LOOP)):
        return None
    up_to_the_result = trial.prompt(LOOP).partition("Result-one")[0]
    ending_in_a_call = replace(LOOP, messages=LOOP.messages[:2], kwargs=_WITHOUT_A_REPLY)
    return Closings(
        in_mid_chat=after(up_to_the_result, "Argument-one"),
        at_the_end=after(trial.prompt(ending_in_a_call), "Argument-one"),
    )


def closer_of_a_call(trial: Trial) -> str | None:
    """Return the marker at which a model should stop after a call, if there is one.

    If the template closes answers with a marker, that is the call's last marker. If it only opens
    turns, that is the first marker of the result's turn.
    """
    in_mid_chat, at_the_end = after_a_call(trial) or Closings("", "")
    if MARKER.search(closings(trial).at_the_end):
        markers = MARKER.findall(at_the_end)[::-1]
    else:
        markers = MARKER.findall(in_mid_chat.removeprefix(at_the_end))
    return next(iter(markers), None)
