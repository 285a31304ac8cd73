"""`bos`: the prompt starts once."""

import re
from collections.abc import Iterator

from sharp_gguf.checks.findings import PromptFault
from sharp_gguf.checks.marks import ASKED, INSTRUCTED
from sharp_gguf.checks.rule import DoesNotApply, Fault, Rule
from sharp_gguf.checks.template import Trial


def _judge(trial: Trial) -> Iterator[Fault]:
    bos = trial.template.supplied["bos_token"]
    twice = re.compile(rf"\s*{re.escape(bos)}\s*{re.escape(bos)}")
    for chat in (ASKED, INSTRUCTED):
        if bos and twice.match(trial.prompt(chat)):
            yield Fault(
                probe="the start of the prompt",
                chat=trial.fit(chat),
                expected=f"one {bos}",
                actual=trial.prompt(chat),
                problem=PromptFault(f"the prompt starts with {bos} twice"),
            )
            return
    if not trial.template.vocabulary.variables.get("bos_token"):
        raise DoesNotApply("no BOS token is known")


RULE = Rule(
    id="bos",
    title="starts with one BOS token at most",
    symptom="every prompt starts with two BOS tokens, or lacks the one that it needs",
    severity="error",
    fails_if="the prompt itself starts with two BOS tokens.",
    advice="Make the template print the BOS token only once, at the very start.",
    judge=_judge,
    spoils="chat",
)
