"""`control-tokens`: the markers around a turn are tokens of their own."""

import re
from collections.abc import Iterator

from sharp_gguf.checks.findings import PromptFault
from sharp_gguf.checks.frames import closings, frames_of
from sharp_gguf.checks.marks import ASKED, HISTORY, INSTRUCTED, INSTRUCTION, MARKER, QUESTION
from sharp_gguf.checks.rule import DoesNotApply, Fault, Rule
from sharp_gguf.checks.template import Trial
from sharp_gguf.runtimes.known import unsplit_by_name

_BARS = re.compile(r"[|\uff5c]|^</?s>$")
_ROLE_NAME = re.compile(r"(?i)<\|?(system|user|assistant|human|bot|prompter)\|?>|\[/?INST\]")
_IN_A_SENTENCE = re.compile(rf"(?<=[^\W\d] )(?:{MARKER.pattern})(?=[,.]? \w)")


def _judge(trial: Trial) -> Iterator[Fault]:
    vocabulary = trial.template.vocabulary
    if not vocabulary.tokens:
        raise DoesNotApply("there is no vocabulary")
    texts = _framing(trial)
    markers = dict.fromkeys(marker for text in texts for marker in MARKER.findall(text))
    by_type = vocabulary.tokens if vocabulary.whole is None else vocabulary.whole
    whole = unsplit_by_name(vocabulary.tokens) | {marker for marker in markers if marker in by_type}
    # A token may be longer than its marker, as `<|user|>\\n` is in some vocabularies.
    longer = [token for token in vocabulary.whole or () if any(token in text for text in texts)]
    split = [
        marker for marker in markers if marker not in whole and not any(marker in t for t in longer)
    ]
    for marker in split:
        if marker in vocabulary.tokens:
            problem = f"{marker} is typed as a normal token, so it is split like ordinary text"
        elif _must_be_a_token(marker, trial, whole):
            problem = f"{marker} is not in the vocabulary"
        else:
            continue
        yield Fault(
            marker,
            trial.fit(HISTORY),
            f"{marker} as one token",
            trial.prompt(HISTORY),
            PromptFault(problem),
            stands_alone=True,
        )


def _framing(trial: Trial) -> list[str]:
    """The text between the turns, and the edges of what precedes them, but not its prose."""
    frames = frames_of(trial)
    texts = [frames.before_answer, frames.after_answer, frames.opening, frames.after_last_answer]
    start, found, rest = trial.prompt(INSTRUCTED).partition(INSTRUCTION)
    preambles = [trial.prompt(ASKED).partition(QUESTION)[0]]
    preambles += [start, rest.partition(QUESTION)[0]] if found else []
    edge = rf"(?:\s*+(?:{MARKER.pattern})\s*+\w{{0,12}}+)+"
    for text in preambles:
        texts += re.findall(rf"\A{edge}", text) + re.findall(rf"{edge}[\s:]*\Z", text[-200:])
    return [_IN_A_SENTENCE.sub("", text) for text in texts]


def _must_be_a_token(marker: str, trial: Trial, whole: frozenset[str]) -> bool:
    if _ROLE_NAME.match(marker):
        # Some models were trained with every role spelt out, and only the turn's end as a token.
        closed = any(token in text for token in whole for text in closings(trial))
        return any(map(_ROLE_NAME.match, whole)) or (not closed and "|" in marker)
    if _BARS.search(marker):
        return True
    # Words in angle brackets may be XML, which has an opening and a closing form.
    name = marker.strip("</>")
    paired = all(tag in trial.template.program.text for tag in (f"<{name}>", f"</{name}>"))
    return marker.startswith("<") and "_" in name and not paired


RULE = Rule(
    id="control-tokens",
    title="frames its turns with the model's own tokens",
    symptom="the model reads the markers between turns as ordinary text",
    severity="error",
    fails_if="a marker that frames a turn is not in the vocabulary, or is typed so that it "
    "would be split like ordinary text. A tag in the template's prose is no marker.",
    advice="The template and the vocabulary do not belong together. Embed the model's own "
    "template with `patch --template`, or convert the model again.",
    judge=_judge,
    spoils="chat",
)
