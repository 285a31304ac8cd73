"""`generation-prompt`: the prompt leaves the model at the start of its own turn."""

import re
from collections.abc import Iterator
from itertools import takewhile

from sharp_gguf.checks.findings import PromptFault
from sharp_gguf.checks.frames import Frames, frames_of
from sharp_gguf.checks.marks import ASKED, FOLLOW_UP, HISTORY, QUESTION, units
from sharp_gguf.checks.rule import DoesNotApply, Fault, Rule
from sharp_gguf.checks.structure import role_header
from sharp_gguf.checks.template import Trial

_REASONING = re.compile(r"(?i)think|thought|reason|analysis")
_PROSE_WORDS = 12
"""More words than this after the last question are an instruction, and no header."""


def _judge(trial: Trial) -> Iterator[Fault]:
    frames = frames_of(trial)
    if len(re.findall(r"\s\w+", frames.opening)) > _PROSE_WORDS:
        raise DoesNotApply("the template wraps the conversation in a task of its own")
    header = _header(frames)
    for name, chat, last_mark in (
        ("one question", ASKED, QUESTION),
        ("three turns", HISTORY, FOLLOW_UP),
    ):
        prompt = trial.prompt(chat)
        ending = prompt.rpartition(last_mark)[2]
        if not header.search("".join(units(ending))):
            yield Fault(
                probe=name,
                chat=trial.fit(chat),
                expected=f"a prompt that ends as a past turn begins: {frames.before_answer}",
                actual=prompt,
                problem=PromptFault("the prompt does not open the assistant's turn"),
            )


def _header(frames: Frames) -> re.Pattern[str]:
    """Return a pattern for what tells the start of a past answer from the start of a question."""
    header = role_header(frames.before_answer, frames.after_answer)
    if header:
        return re.compile(re.escape("".join(header)), re.IGNORECASE)
    before_answer = units(frames.before_answer)
    before_question = set(units(frames.after_answer))
    # What also follows a question that gets no reply only closes the user's turn.
    pairs = zip(before_answer, units(frames.not_opening), strict=False)
    closing = list(takewhile(lambda pair: pair[0] == pair[1], pairs))
    for unit in before_answer[len(closing) :]:
        if unit not in before_question and not _REASONING.search(unit):
            return re.compile(re.escape(unit))
    raise DoesNotApply("the template gives the assistant's turn no header of its own")


RULE = Rule(
    id="generation-prompt",
    title="opens the assistant's turn",
    symptom="the model is not told that it is its turn to answer",
    severity="error",
    fails_if="the prompt does not go on to open the assistant's turn, although the template "
    "opens a past one with a header.",
    advice="If `add_generation_prompt` is true, make the template end with the same text that "
    "opens an earlier answer.",
    judge=_judge,
    spoils="chat",
)
