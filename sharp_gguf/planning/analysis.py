"""One analysis of a template: `check` shows it, and `fix` writes it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from sharp_gguf.checks import rules
from sharp_gguf.checks.choosing import ChosenMends, choose
from sharp_gguf.checks.findings import Finding
from sharp_gguf.checks.judging import Judgement, judge
from sharp_gguf.checks.prompt_cache import find_switch
from sharp_gguf.checks.template import ChatTemplate, PerTemplate, Trial
from sharp_gguf.families.family import Family
from sharp_gguf.families.findings import family_rules
from sharp_gguf.families.known import match_family
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.jinja.constructs import JINJA2, LLAMA_ENGINE, Engine
from sharp_gguf.models.base import Target
from sharp_gguf.overlay.mends import Mend
from sharp_gguf.planning.result import Example
from sharp_gguf.runtimes.known import for_form
from sharp_gguf.runtimes.runtime import Runtime


class Scope(NamedTuple):
    """What a template is judged and mended for."""

    runtimes: tuple[Runtime, ...]
    ignored: frozenset[str] = frozenset()
    family: Family | None = None

    @classmethod
    def of(
        cls, target: Target | None, ignored: frozenset[str], also: Sequence[str] = ()
    ) -> "Scope":
        """The runtimes that load it, and those that `also` names."""
        loaders = for_form(target.form if target else "file")
        runtimes = (known for known in for_form("file") if known in loaders or known.name in also)
        return cls(tuple(runtimes), ignored, match_family(target).family if target else None)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(runtime.name for runtime in self.runtimes))


@dataclass(frozen=True, kw_only=True)
class Analysis:
    before: Judgement
    after: Judgement
    """Of what `fix` writes."""
    trials: tuple[Trial, ...]
    """What `fix` writes, in each runtime."""
    choices: Mapping[str, ChosenMends] = field(default_factory=dict)
    """For an overlay: its mends, by the name of the engine."""
    beneath: ChatTemplate | None = None
    """For an overlay: the template that goes beneath it, respelt if llama.cpp needs that."""
    marks: tuple[str, ...] = ()
    can_keep_cache: bool = False
    """Whether a quick search has found what makes its prompts only grow."""

    def mends(self, engine: Engine) -> list[Mend]:
        return list(self.choices.get(engine.name, ChosenMends()).mends)

    def cures(self, rule: str, runtimes: Collection[str] | None = None) -> bool:
        """Say whether a rule holds after the fix, in these runtimes or else in all.

        This is the one proof of a mend, behind both `check`'s "mendable" and `fix`'s "mended".
        """
        for finding in self.after.findings:
            if finding.id == rule:
                fails_elsewhere = runtimes is not None and {*finding.runtimes}.isdisjoint(runtimes)
                return finding.passed or fails_elsewhere
        return False

    @property
    def mended(self) -> tuple[str, ...]:
        """The rules that failed before, and now pass in every runtime."""
        return tuple(finding.id for finding in _faults(self.before) if self.cures(finding.id))

    @property
    def left(self) -> dict[str, str]:
        """The rules that still fail, each with the reason."""
        reasons = {rule: why for own in self.choices.values() for rule, why in own.left.items()}
        return {found.id: reasons.get(found.id, found.summary) for found in _faults(self.after)}

    def examples(self) -> Iterator[Example]:
        for finding in map(self.before.failed.__getitem__, self.mended):
            if (first := finding.mismatches[0]).request:
                met = [trial for trial in self.trials if trial.runtime.name in finding.runtimes]
                met.sort(key=lambda trial: not trial.runtime.is_reference)
                prompt = (met or self.trials)[0].render(Chat.of(first.request))
                yield Example(finding.id, first.request, first.actual, str(prompt))


def _faults(judgement: Judgement) -> list[Finding]:
    """Those that a template can have. Token settings are mended apart."""
    others = {rule.id for rule in rules.TOKEN_RULES}
    failed = judgement.failed.values()
    return [finding for finding in failed if not (finding.is_addition or finding.id in others)]


_ANALYSES = PerTemplate[Scope, Analysis]()
_JUDGEMENTS = PerTemplate[tuple[Family | None, tuple[Trial, ...]], Judgement]()


def analyse(bare: ChatTemplate, scope: Scope) -> Analysis:
    """For an overlay on one template. The quants of a model share the result."""
    with bare.analysis_lock:
        return _ANALYSES.get(bare, scope, lambda: _with_mends(bare, scope))


def _with_mends(bare: ChatTemplate, scope: Scope) -> Analysis:
    text = bare.program.text
    marks: tuple[str, ...] = ()
    if scope.family and any(runtime.parser_for for runtime in scope.runtimes):
        marks = scope.family.marks(text)
    for respell in dict.fromkeys(runtime.respell for runtime in scope.runtimes):
        text = respell(text)
    beneath = bare.with_texts(text)
    marked = bare.with_texts(f"{{# {' '.join(marks)} #}}\n{text}") if marks else beneath

    def chosen(engine: Engine) -> ChosenMends:
        sharing = [runtime for runtime in scope.runtimes if runtime.engine.name == engine.name]
        choice = choose(marked, sharing, scope.ignored) if sharing else ChosenMends()
        if engine is JINJA2 and is_beside:  # so that it renders them while it has the passes
            judge([marked.trial(runtime, choice.mends) for runtime in sharing])
        return choice

    with ThreadPoolExecutor(1) as pool:  # which has a child process of its own
        is_beside = any(runtime.engine != JINJA2 for runtime in scope.runtimes)
        usual = pool.submit(chosen, JINJA2).result if is_beside else partial(chosen, JINJA2)
        before = judged(list(map(bare.trial, scope.runtimes)), scope.family)
        choices = {LLAMA_ENGINE.name: chosen(LLAMA_ENGINE)}
        first = scope.runtimes[0]
        mends = list(
            (choices.get(first.engine.name) or choices.setdefault(JINJA2.name, usual())).mends
        )
        can_keep_cache = find_switch(beneath, first, mends, thorough=False) is not None
        choices[JINJA2.name] = choices.get(JINJA2.name) or usual()

    def mended(runtime: Runtime) -> Trial:
        return marked.trial(runtime, choices[runtime.engine.name].mends)

    trials = tuple(map(mended, scope.runtimes))
    return Analysis(
        before=before,
        after=judged(trials, scope.family, marked.trial(mends=choices[JINJA2.name].mends)),
        trials=trials,
        choices=choices,
        beneath=beneath,
        marks=marks,
        can_keep_cache=can_keep_cache,
    )


def compare(held: Sequence[Trial], written: Sequence[Trial], family: Family | None) -> Analysis:
    """For a template that takes the place of another as a whole."""
    before, after = judged(held, family), judged(written, family)
    return Analysis(before=before, after=after, trials=tuple(written))


def judged(
    trials: Sequence[Trial], family: Family | None, as_sent: Trial | None = None
) -> Judgement:
    """By the general rules, and by the family's, which take the place of those with their ids."""
    template = trials[0].template
    return _JUDGEMENTS.get(
        template,
        (family, tuple(trials)),
        lambda: judge(trials, family=family_rules(family, as_sent or template.trial())),
    )
