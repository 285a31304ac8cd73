"""`tokenizer`: hosts other than llama.cpp start and stop the model rightly."""

from collections.abc import Iterator

from sharp_gguf.checks.frames import closings
from sharp_gguf.checks.marks import ASKED, HISTORY, QUESTION, survives
from sharp_gguf.checks.rule import DoesNotApply, Fault, Rule
from sharp_gguf.checks.template import TemplateUnderTest
from sharp_gguf.runtimes.known import stops_by_name


def lacks_add_bos(template: TemplateUnderTest) -> bool:
    bos, prompt = template.supplied["bos_token"], template.prompt(ASKED)
    # A BOS token that also opens every turn, as `<|im_start|>` can, is not printed as a BOS.
    prints_bos = bos and prompt.startswith(bos) and bos not in prompt.partition(QUESTION)[2]
    return bool(prints_bos) and template.vocabulary.adds_bos is None


def _judge(template: TemplateUnderTest) -> Iterator[Fault]:
    vocabulary = template.vocabulary
    if vocabulary.stops is None:
        raise DoesNotApply("there is no vocabulary")
    if lacks_add_bos(template):
        bos, prompt = template.supplied["bos_token"], template.prompt(ASKED)
        problem = f"the template prints {bos}, and `add_bos_token` is missing"
        yield Fault("BOS", template.fit(ASKED), "`add_bos_token`, true or false", prompt, problem)
    if not survives(template, HISTORY):
        return
    closing = "".join(closings(template))
    by_name = [token for token in stops_by_name(vocabulary.tokens) if token in closing]
    for file, stops in (vocabulary.stops_in or {"": vocabulary.stops}).items():
        if by_name and not any(stop in closing for stop in stops):
            token = min(by_name, key=closing.index)
            problem = f"the turn ends in {token}, which no stop id names" + (
                f" in {file}" if file else ""
            )
            expected, prompt = f"a stop id naming {token}", template.prompt(HISTORY)
            is_endless = bool(vocabulary.stops) and not any(
                stop in closing for stop in vocabulary.stops
            )
            name = f"stop {file}".strip()
            yield Fault(name, template.fit(HISTORY), expected, prompt, problem, None, is_endless)


RULE = Rule(
    id="tokenizer",
    title="starts and stops rightly in other hosts",
    symptom="outside llama.cpp, the model starts or stops at the wrong token",
    severity="warning",
    fails_when="The turn ends in a token that llama.cpp knows by name but no stop id names, so"
    " other hosts do not stop. A folder's tokenizer_config.json and generation_config.json are "
    "judged one by one. Or the template prints BOS and `add_bos_token` is "
    "missing, so each host guesses whether to add another.",
    advice="Correct the tokenizer's settings: `eos_token_id` and `add_bos_token`. The "
    "template is not at fault.",
    judge=_judge,
    spoils="nothing",
    is_met_by=lambda runtime: runtime.stops_by_name is None,
)
