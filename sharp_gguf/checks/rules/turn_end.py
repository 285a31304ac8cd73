"""`turn-end`: the model can stop."""

from collections.abc import Iterator

from sharp_gguf.checks.findings import PromptFault, TokenCause
from sharp_gguf.checks.frames import after_a_call, closings
from sharp_gguf.checks.marks import HISTORY, LOOP
from sharp_gguf.checks.rule import DoesNotApply, Fault, Rule
from sharp_gguf.checks.template import Trial
from sharp_gguf.runtimes.known import stops_by_name


def _judge(trial: Trial) -> Iterator[Fault]:
    vocabulary = trial.template.vocabulary
    if vocabulary.stops is None:
        raise DoesNotApply("there is no vocabulary")
    # llama.cpp also stops at some tokens for their spelling alone.
    stops = vocabulary.stops | stops_by_name(vocabulary.tokens)
    for probe, turn, chat, closing in (
        ("three turns", "an answer", HISTORY, closings(trial)),
        ("a tool loop", "a call", LOOP, after_a_call(trial)),
    ):
        if closing is None:
            continue
        if any(stop in closing.in_mid_chat or stop in closing.at_the_end for stop in stops):
            continue
        stop_names = " ".join(sorted(stops)) or "(none is named)"
        ending = closing.in_mid_chat.strip()
        problem = f"{turn} is followed by {ending!r}, which holds no stop token"
        is_after_a_call = chat is LOOP
        yield Fault(
            probe=probe,
            chat=trial.fit(chat),
            expected=f"a turn that ends in one of: {stop_names}",
            actual=trial.prompt(chat),
            problem=PromptFault(problem, token_cause=TokenCause(is_after_a_call=is_after_a_call)),
            severity="warning" if is_after_a_call else None,
        )


RULE = Rule(
    id="turn-end",
    title="ends a turn in a token that llama.cpp stops at",
    symptom="the model writes on past the end of its turn",
    severity="error",
    fails_if="the text that closes an assistant's turn holds no token at which llama.cpp stops, "
    "so that the model writes on. If that is so only after a tool call, it is a "
    "warning.",
    advice="If the template closes the turn with the right token, make that a stop token with "
    "`sharp-gguf set`. If it does not, make it close the turn with the model's "
    "end-of-turn token.",
    judge=_judge,
    spoils="chat",
)
