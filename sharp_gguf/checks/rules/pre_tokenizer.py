"""`pre-tokenizer`: llama.cpp cuts a text into words as the model's own tokenizer does."""

from collections.abc import Iterator

from sharp_gguf.checks.findings import PromptFault
from sharp_gguf.checks.rule import DoesNotApply, Fault, Rule
from sharp_gguf.checks.template import Trial


def _judge(trial: Trial) -> Iterator[Fault]:
    name = trial.template.vocabulary.pre_tokenizer
    if name is None:
        raise DoesNotApply("there is no BPE vocabulary of a GGUF")
    if name in (trial.runtime.pre_tokenizers or ()):
        return
    if name:
        problem = f"`tokenizer.ggml.pre` is `{name}`, a name that llama.cpp may refuse to load"
    else:
        problem = "`tokenizer.ggml.pre` is missing, so llama.cpp guesses how to cut text into words"
    yield Fault(
        probe="tokenizer.ggml.pre",
        chat=None,
        expected="a name that llama.cpp knows",
        actual=problem,
        problem=PromptFault(problem),
        breaks_chat=bool(name),
        stands_alone=True,
    )


RULE = Rule(
    id="pre-tokenizer",
    title="names a pre-tokenizer that llama.cpp knows",
    symptom="llama.cpp does not load the model, or splits its text wrongly",
    severity="warning",
    fails_if="a BPE vocabulary has no `tokenizer.ggml.pre`, or one that is not in our list of "
    "llama.cpp's. A build that is newer than the list may know more.",
    advice="Only a working GGUF of the same model knows the right name. Give one to --base.",
    judge=_judge,
    spoils="nothing",
    is_met_by=lambda runtime: runtime.pre_tokenizers is not None,
)
