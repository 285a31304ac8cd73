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
    bos, prompt = trial.template.supplied["bos_token"], trial.prompt(ASKED)
    # A BOS token that also opens every turn, as `<|im_start|>` can, is not printed as a BOS.
    prints_bos = bos and prompt.startswith(bos) and bos not in prompt.partition(QUESTION)[2]
    return bool(prints_bos) and trial.template.vocabulary.adds_bos is None


def _judge(trial: Trial) -> Iterator[Fault]:
    vocabulary = trial.template.vocabulary
    if vocabulary.stops is None:
        raise DoesNotApply("there is no vocabulary")
    if lacks_add_bos(trial):
        bos, prompt = trial.template.supplied["bos_token"], trial.prompt(ASKED)
        problem = f"the template prints {bos}, and `add_bos_token` is missing"
        yield Fault(
            "BOS", trial.fit(ASKED), "`add_bos_token`, true or false", prompt, PromptFault(problem)
        )
    if not survives(trial, HISTORY):
        return
    closing = "".join(closings(trial))
    by_name = [token for token in stops_by_name(vocabulary.tokens) if token in closing]
    for file, stops in (vocabulary.stops_in or {"": vocabulary.stops}).items():
        if by_name and not any(stop in closing for stop in stops):
            token = min(by_name, key=closing.index)
            problem = f"the turn ends in {token}, which no stop id names" + (
                f" in {file}" if file else ""
            )
            expected, prompt = f"a stop id naming {token}", trial.prompt(HISTORY)
            is_endless = bool(vocabulary.stops) and not any(
                stop in closing for stop in vocabulary.stops
            )
            name = f"stop {file}".strip()
            yield Fault(
                name,
                trial.fit(HISTORY),
                expected,
                prompt,
                PromptFault(problem),
                breaks_chat=is_endless,
                stands_alone=True,
            )


RULE = Rule(
    id="tokenizer",
    title="starts and stops rightly in other hosts",
    symptom="outside llama.cpp, the model starts or stops at the wrong token",
    severity="warning",
    fails_if="the turn ends in a token that llama.cpp knows by name but no stop id names. A "
    "folder's files are judged one by one. It also fails if the template prints BOS and "
    "`add_bos_token` is missing, so that each host guesses whether to add another.",
    advice="Correct the tokenizer's settings: `eos_token_id` and `add_bos_token`. The "
    "template is not at fault.",
    judge=_judge,
    spoils="nothing",
    is_met_by=lambda runtime: runtime.stops_by_name is None,
)
