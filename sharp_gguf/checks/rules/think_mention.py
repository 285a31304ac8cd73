"""`think-mention`: an answer may speak of the tag that closes reasoning."""

from collections.abc import Iterator

from sharp_gguf.checks.marks import FIRST_PART, HISTORY, SECOND_PART, changed
from sharp_gguf.checks.rule import Probe, Rule, need_history
from sharp_gguf.checks.template import Trial
from sharp_gguf.overlay import mends


def _judge(trial: Trial) -> Iterator[Probe]:
    answered = changed(HISTORY, 1, reasoning_content="Hm.")
    if "thinking" in trial.runtime.reasoning_fields:
        answered = changed(answered, 1, thinking="Hm.")
    need_history(trial)
    mention = changed(answered, 1, content=f"{FIRST_PART} </think> {SECOND_PART}")
    yield Probe(
        "an earlier answer that mentions </think>", mention, [mends.SHIELD], rests_on=[answered]
    )


RULE = Rule(
    id="think-mention",
    title="keeps an answer that mentions </think>",
    symptom="an earlier answer that mentions </think> {fails}",
    symptoms_of_loss={"Part": "an earlier answer is cut short if it mentions </think>"},
    severity="warning",
    fails_if="an earlier answer that mentions `</think>` is cut short, although its reasoning "
    "came in a field of its own.",
    advice="Make the template split an answer at `</think>` only if the message has no field "
    "of reasoning.",
    judge=_judge,
    mends=[mends.SHIELD],
)
