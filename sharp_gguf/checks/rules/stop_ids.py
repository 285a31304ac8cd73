"""`stop-ids`: a stop id names a token that is meant for stopping."""

from collections.abc import Iterator

from sharp_gguf.checks.findings import PromptFault
from sharp_gguf.checks.marks import MARKER
from sharp_gguf.checks.rule import DoesNotApply, Fault, Rule
from sharp_gguf.checks.template import Trial
from sharp_gguf.runtimes.known import unsplit_by_name


def _judge(trial: Trial) -> Iterator[Fault]:
    vocabulary = trial.template.vocabulary
    if vocabulary.stops is None:
        raise DoesNotApply("there is no vocabulary")
    special = unsplit_by_name(vocabulary.tokens)
    for key, tokens in vocabulary.stop_keys.items():
        for id_, token in tokens.items():
            # A few models end a turn with blank lines.
            is_meant = token is not None and (
                token in special or token in (vocabulary.whole or ()) or MARKER.fullmatch(token)
            )
            if not (is_meant or (token and token.strip("\n\u010a") == "" and len(token) > 1)):
                shown = "" if token is None else f" {token!r}"
                text = f"`{key}` names the ordinary token {id_}{shown}"
                yield Fault(
                    key, None, "a control token", text, PromptFault(text), stands_alone=True
                )


RULE = Rule(
    id="stop-ids",
    title="stops only at control tokens",
    symptom="the model stops in the middle of its answers",
    severity="error",
    fails_if="a stop id names an ordinary token, as one from another model does.",
    advice="Give that key the right token with `sharp-gguf set`, or remove it.",
    judge=_judge,
    spoils="chat",
)
