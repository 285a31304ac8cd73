"""`tokenizer`: hosts other than llama.cpp start and stop the model rightly."""

from collections.abc import Iterator

from sharp_gguf.checks.findings import PromptFault
from sharp_gguf.checks.frames import closings
from sharp_gguf.checks.marks import ASKED, HISTORY, QUESTION
from sharp_gguf.checks.rule import DoesNotApply, Fault, Rule
from sharp_gguf.checks.template import Trial
from sharp_gguf.checks.wholeness import survives
from sharp_gguf.runtimes.known import stops_by_name


def lacks_add_bos(trial: Trial) -> bool:
    """Tell whether the template prints BOS while the model does not say whether hosts add one."""
    bos = trial.template.supplied["bos_token"]
    prompt = trial.prompt(ASKED)
    # A BOS token that also opens every turn, as `<|im_start|>` can, is not printed as a BOS.
    prints_bos = bos and prompt.startswith(bos) and bos not in prompt.partition(QUESTION)[2]
    return bool(prints_bos) and trial.template.vocabulary.adds_bos is None


def _judge(trial: Trial) -> Iterator[Fault]:
    stops = trial.template.vocabulary.stops
    if stops is None:
        raise DoesNotApply("there is no vocabulary")
    if lacks_add_bos(trial):
        bos = trial.template.supplied["bos_token"]
        yield Fault(
            probe="BOS",
            chat=trial.fit(ASKED),
            expected="`add_bos_token`, true or false",
            actual=trial.prompt(ASKED),
            problem=PromptFault(f"the template prints {bos}, and `add_bos_token` is missing"),
        )
    if survives(trial, HISTORY):
        yield from _missing_stops(trial, stops)


def _missing_stops(trial: Trial, all_stops: frozenset[str]) -> Iterator[Fault]:
    """Yield a fault for each file whose stop ids miss an end of turn that llama.cpp knows."""
    vocabulary = trial.template.vocabulary
    closing = "".join(closings(trial))
    known_by_name = [token for token in stops_by_name(vocabulary.tokens) if token in closing]
    if not known_by_name:
        return
    token = min(known_by_name, key=closing.index)
    never_stops = bool(all_stops) and not any(stop in closing for stop in all_stops)
    stops_by_file = vocabulary.stops_in or {"": all_stops}
    for file, stops in stops_by_file.items():
        if any(stop in closing for stop in stops):
            continue
        problem = f"the turn ends in {token}, which no stop id names"
        if file:
            problem += f" in {file}"
        yield Fault(
            probe=f"stop {file}".strip(),
            chat=trial.fit(HISTORY),
            expected=f"a stop id naming {token}",
            actual=trial.prompt(HISTORY),
            problem=PromptFault(problem),
            breaks_chat=never_stops,
            stands_alone=True,
        )


RULE = Rule(
    id="tokenizer",
    title="starts and stops at the right tokens outside llama.cpp",
    symptom="outside llama.cpp, the model starts or stops at the wrong token",
    severity="warning",
    fails_if="a turn ends in a token that llama.cpp knows by its name, but that is none of the "
    "model's stop ids. A folder's files are judged one by one. It also fails if the "
    "template prints the BOS token and `add_bos_token` is missing, so that each program "
    "guesses whether to add another.",
    advice="Correct the tokenizer's settings: `eos_token_id` and `add_bos_token`. The "
    "template is not at fault.",
    judge=_judge,
    spoils="nothing",
    is_met_by=lambda runtime: runtime.stops_by_name is None,
)
