"""`control-tokens`: the markers around a turn are tokens of their own."""

import re
from collections.abc import Iterator

from sharp_gguf.checks.findings import PromptFault, TokenCause
from sharp_gguf.checks.frames import closings, frames_of
from sharp_gguf.checks.marks import ASKED, HISTORY, INSTRUCTED, INSTRUCTION, MARKER, QUESTION
from sharp_gguf.checks.rule import DoesNotApply, Fault, Rule
from sharp_gguf.checks.template import Trial
from sharp_gguf.runtimes.known import unsplit_by_name

_SURELY_A_TOKEN = re.compile(r"[|\uff5c]|^</?s>$")
"""A marker with a bar in it is always meant as a token, and so are `<s>` and `</s>`."""
_ROLE_NAME = re.compile(r"(?i)<\|?(system|user|assistant|human|bot|prompter)\|?>|\[/?INST\]")
_MARKERS_IN_A_ROW = rf"(?:\s*+(?:{MARKER.pattern})\s*+\w{{0,12}}+)+"
"""Each marker in such a row may be followed by one word, such as a role's name."""
_IN_A_SENTENCE = re.compile(rf"(?<=[^\W\d] )(?:{MARKER.pattern})(?=[,.]? \w)")


def _judge(trial: Trial) -> Iterator[Fault]:
    """Yield a fault for each marker around a turn that the tokenizer would split."""
    vocabulary = trial.template.vocabulary
    if not vocabulary.tokens:
        raise DoesNotApply("there is no vocabulary")
    texts = _framing(trial)
    markers = dict.fromkeys(marker for text in texts for marker in MARKER.findall(text))
    # If the tokens have no types, each of them is taken to stay whole.
    never_split = vocabulary.never_split
    unsplit_by_type = vocabulary.tokens if never_split is None else never_split
    unsplit = unsplit_by_name(vocabulary.tokens)
    unsplit |= {marker for marker in markers if marker in unsplit_by_type}
    # A token may be longer than its marker, as `<|user|>\n` is in some vocabularies.
    printed = [token for token in never_split or () if any(token in text for text in texts)]
    for marker in markers:
        if marker in unsplit or any(marker in token for token in printed):
            continue
        if marker in vocabulary.tokens:
            problem = f"{marker} is typed as a normal token, so it is split like ordinary text"
        elif _must_be_a_token(marker, trial, unsplit):
            problem = f"{marker} is not in the vocabulary"
        else:
            continue
        yield Fault(
            probe=marker,
            chat=trial.fit(HISTORY),
            expected=f"{marker} as one token",
            actual=trial.prompt(HISTORY),
            problem=PromptFault(problem, token_cause=TokenCause(split_token=marker)),
            stands_alone=True,
        )


def _framing(trial: Trial) -> list[str]:
    """Return the texts between the turns, and the edges of a preamble without its prose."""
    frames = frames_of(trial)
    texts = [frames.before_answer, frames.after_answer, frames.opening, frames.after_last_answer]
    preambles = [trial.prompt(ASKED).partition(QUESTION)[0]]
    before_system, system_text, after_system = trial.prompt(INSTRUCTED).partition(INSTRUCTION)
    if system_text:
        preambles += [before_system, after_system.partition(QUESTION)[0]]
    for preamble in preambles:
        texts += re.findall(rf"\A{_MARKERS_IN_A_ROW}", preamble)
        # A search for what ends a text is slow, so it gets only the last stretch.
        texts += re.findall(rf"{_MARKERS_IN_A_ROW}[\s:]*\Z", preamble[-200:])
    return [_IN_A_SENTENCE.sub("", text) for text in texts]


def _must_be_a_token(marker: str, trial: Trial, unsplit: frozenset[str]) -> bool:
    """Tell whether a marker that the vocabulary lacks was meant as a token, and not as text."""
    if _ROLE_NAME.match(marker):
        # Some models were trained with every role spelt out, and only the turn's end as a token.
        closes_with_a_token = any(token in text for token in unsplit for text in closings(trial))
        has_role_tokens = any(_ROLE_NAME.match(token) for token in unsplit)
        return has_role_tokens or (not closes_with_a_token and "|" in marker)
    if _SURELY_A_TOKEN.search(marker):
        return True
    # Words in angle brackets may be XML, which has an opening and a closing form.
    name = marker.strip("</>")
    is_xml = all(tag in trial.template.program.text for tag in (f"<{name}>", f"</{name}>"))
    return marker.startswith("<") and "_" in name and not is_xml


RULE = Rule(
    id="control-tokens",
    title="marks its turns with tokens that the model has",
    symptom="the model reads the markers between turns as ordinary text",
    severity="error",
    fails_if="a marker around a turn, such as `<|im_start|>`, is not in the vocabulary, or has a "
    "type with which it is split like ordinary text. A tag that the template only "
    "mentions in a sentence does not count.",
    advice="The template and the vocabulary do not belong together. Make the template use the "
    "markers that the model was trained with, or convert the model again.",
    judge=_judge,
    spoils="chat",
)
