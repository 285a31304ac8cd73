"""`stop-ids`: a stop id names a token that is meant for stopping."""

from collections.abc import Iterator

from sharp_gguf.checks.findings import PromptFault, TokenCause
from sharp_gguf.checks.marks import MARKER
from sharp_gguf.checks.rule import DoesNotApply, Fault, Rule
from sharp_gguf.checks.template import Trial
from sharp_gguf.runtimes.known import unsplit_by_name


def _judge(trial: Trial) -> Iterator[Fault]:
    vocabulary = trial.template.vocabulary
    if vocabulary.stops is None:
        raise DoesNotApply("there is no vocabulary")
    special_by_name = unsplit_by_name(vocabulary.tokens)

    def is_meant_for_stopping(token: str) -> bool:
        if token in special_by_name or token in (vocabulary.never_split or ()):
            return True
        # A few models end a turn with blank lines. BPE spells a line break as U+010A.
        is_blank_lines = len(token) > 1 and not token.strip("\n\u010a")
        return is_blank_lines or bool(MARKER.fullmatch(token))

    for key, tokens in vocabulary.stop_keys.items():
        for token_id, token in tokens.items():
            if token is not None and is_meant_for_stopping(token):
                continue
            problem = f"`{key}` names the ordinary token {token_id}"
            if token is not None:
                problem += f" {token!r}"
            yield Fault(
                probe=key,
                chat=None,
                expected="a control token",
                actual=problem,
                problem=PromptFault(problem, token_cause=TokenCause(stop_key=key)),
                stands_alone=True,
            )


RULE = Rule(
    id="stop-ids",
    title="stops only at control tokens",
    symptom="the model stops in the middle of its answers",
    severity="error",
    fails_if="one of the model's stop ids names an ordinary token, as an id from another model "
    "does.",
    advice="Give that key the right token with `sharp-gguf set`, or remove it.",
    judge=_judge,
    spoils="chat",
)
