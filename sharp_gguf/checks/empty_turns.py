"""This module finds the habits of a template under which a mend would make up an empty turn.

The mend's pass is told of such a habit by a further argument, and then does without that turn.
"""

from sharp_gguf.checks.marks import (
    ANSWER,
    FOLLOW_UP,
    HISTORY,
    QUESTION,
    after,
    changed,
    marked_chat,
)
from sharp_gguf.checks.template import ChatTemplate, PerTemplate, Trial
from sharp_gguf.overlay.mends import ALTERNATE, LATE, NO_CALLS, RESULTS, Mend

_PRECAUTIONS = PerTemplate[None, list[Mend]]()


def with_precautions(bare: ChatTemplate, way: set[Mend]) -> set[Mend]:
    """Return the mends of one way to cure a probe, with the arguments that this template needs."""
    precautions = _PRECAUTIONS.get(bare, None, lambda: _precautions_for(bare.trial()))
    names = {mend.name for mend in way}
    return way | {precaution for precaution in precautions if precaution.name in names}


def _precautions_for(bare: Trial) -> list[Mend]:
    precautions = []
    if _opens_an_answer_after_every_question(bare):
        precautions += [LATE("joining"), RESULTS("joining")]
    if _leaves_empty_lists_uncounted(bare):
        precautions += [NO_CALLS("uncounted"), ALTERNATE("uncounted")]
    return precautions


def _opens_an_answer_after_every_question(bare: Trial) -> bool:
    """Tell whether the template prints an empty answer between two user messages in a row."""

    def between_questions(prompt: str) -> str:
        return "".join(after(prompt, QUESTION).partition(FOLLOW_UP)[0].split())

    opening, _, closing = between_questions(bare.prompt(HISTORY)).partition(ANSWER)
    unanswered = between_questions(bare.prompt(marked_chat("user, user")))
    return bool(opening) and unanswered == opening + closing


def _leaves_empty_lists_uncounted(bare: Trial) -> bool:
    """Tell whether an answer may come out of turn only if it has an empty list of calls."""
    opening = marked_chat("answer, user")
    with_a_list = changed(opening, 0, tool_calls=[])
    return bare.outcome(opening).text is None and bare.outcome(with_a_list).text is not None
