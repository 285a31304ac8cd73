"""`effort`: clients ask for seven levels of reasoning, and a template has only some of them."""

import re
from collections.abc import Iterator
from dataclasses import replace

from sharp_gguf.checks.findings import Effect, PromptFault
from sharp_gguf.checks.marks import ASKED
from sharp_gguf.checks.rule import DoesNotApply, Probe, Rule
from sharp_gguf.checks.template import ChatTemplate, PerTemplate, Trial
from sharp_gguf.checks.wholeness import first_prompt_fault
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.jinja.parts import EFFORTS
from sharp_gguf.overlay import mends
from sharp_gguf.overlay.stored import vendors_text
from sharp_gguf.runtimes.rendering import prompt_for

_KWARG = "reasoning_effort"
_LEVELS = PerTemplate[None, list[str]]()


def _judge(trial: Trial) -> Iterator[Probe]:
    if _KWARG not in trial.template.program.reads:
        raise DoesNotApply("the template does not read `reasoning_effort`")
    for level in EFFORTS:
        others = [other for other in _nearest_first(trial.template, level) if other != level]
        ways = [mends.EFFORT(level, other) for other in others]
        yield Probe(f"the level `{level}`", _asking(ASKED, level), ways, fault_in=_lost_or_far)


def _lost_or_far(trial: Trial, chat: Chat, prompt: str) -> PromptFault | None:
    return first_prompt_fault(trial, chat, prompt) or far_level(trial, trial.fit(chat))


def far_level(trial: Trial, chat: Chat) -> PromptFault | None:
    """Find a level that the template lacks, and silently takes for another than the nearest."""
    level = chat.kwargs.get(_KWARG)
    if level not in EFFORTS or _KWARG not in trial.template.program.reads:
        return None
    levels = _nearest_first(trial.template, level)
    if not levels or levels[0] == level:
        return None

    def prompt_at(asked: str) -> str | None:
        return prompt_for(trial.renderer, _asking(chat, asked)).text

    prompt = prompt_at(level)
    taken_for = next((other for other in levels if prompt_at(other) == prompt), None)
    if taken_for in (None, levels[0]):
        return None
    text = f"the effort `{level}` is taken for `{taken_for}`, though `{levels[0]}` is nearer"
    return PromptFault(text, Effect.MISREAD)


def _nearest_first(template: ChatTemplate, level: str) -> list[str]:
    """Sort the template's levels by their distance from `level`. In a tie the higher is first."""
    rank = EFFORTS.index(level)

    def distance(other: str) -> tuple[int, int]:
        return abs(EFFORTS.index(other) - rank), -EFFORTS.index(other)

    return sorted(_LEVELS.get(template, None, lambda: _levels_of(template)), key=distance)


def _levels_of(template: ChatTemplate) -> list[str]:
    """Return the levels that a template tells from an unknown word, or names as its fallback.

    If it has a fallback and gives it no name, nothing says which levels are near that. Every level
    that renders then counts as its own.
    """
    trial = template.trial()
    trial.render_ahead(_asking(ASKED, level) for level in (*EFFORTS, "unheard-of"))
    fallback = trial.prompt(_asking(ASKED, "unheard-of"))
    prompts = {level: trial.prompt(_asking(ASKED, level)) for level in EFFORTS}
    taken = [level for level in EFFORTS if prompts[level]]
    named = _words_about_effort(template)
    if not any(prompts[level] == fallback and level in named for level in taken):
        return taken
    return [level for level in taken if prompts[level] != fallback or level in named]


def _words_about_effort(template: ChatTemplate) -> list[str]:
    """Return the quoted words in those of the template's statements that speak of an effort."""
    statements = re.findall(r"(?s)\{%.*?%\}|\{\{.*?\}\}", vendors_text(template.program.text))
    about_effort = " ".join(statement for statement in statements if "effort" in statement)
    return re.findall(r"""['"](\w+)['"]""", about_effort)


def _asking(chat: Chat, level: str) -> Chat:
    return replace(chat, kwargs={**chat.kwargs, _KWARG: level})


RULE = Rule(
    id="effort",
    title="takes every level of `reasoning_effort`",
    symptom="a request for {probe} of `reasoning_effort` {fails}",
    severity="warning",
    fails_if="one of `none`, `minimal`, `low`, `medium`, `high`, `xhigh` and `max` gets an "
    "error, or is silently taken for another level than the nearest that the template "
    "has.",
    advice="Make the template map each level that it lacks to its nearest one. Or have the "
    "client ask for a level that the template names.",
    judge=_judge,
    mends=[mends.EFFORT],
)
