"""One analysis of a template: `check` shows it, and `fix` writes it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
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
from sharp_gguf.lazy import lazy
from sharp_gguf.models.base import Target
from sharp_gguf.overlay.mends import Mend
from sharp_gguf.planning.result import Example
from sharp_gguf.runtimes.known import for_form
from sharp_gguf.runtimes.runtime import Runtime


class Scope(NamedTuple):
    """What a template is judged and mended for."""

    runtimes: tuple[Runtime, ...]
    ignored: frozenset[str] = frozenset()
    """The rules with these ids get no mend."""
    family: Family | None = None

    @classmethod
    def of(
        cls, target: Target | None, ignored: frozenset[str], also: Sequence[str] = ()
    ) -> "Scope":
        """Make the scope for the runtimes that load a target, and for those that `also` names."""
        every_runtime = for_form("file")
        if target is None:
            return cls(tuple(every_runtime), ignored)
        loaders = for_form(target.form)
        runtimes = [
            runtime for runtime in every_runtime if runtime in loaders or runtime.name in also
        ]
        return cls(tuple(runtimes), ignored, match_family(target).family)

    @property
    def names(self) -> tuple[str, ...]:
        """The runtimes' names. Two builds of a runtime share one."""
        return tuple(dict.fromkeys(runtime.name for runtime in self.runtimes))

    def runtimes_with(self, engine: Engine) -> list[Runtime]:
        """Return the runtimes that render with any build of this engine."""
        return [runtime for runtime in self.runtimes if runtime.engine.name == engine.name]


@dataclass(frozen=True, kw_only=True)
class Analysis:
    """What the rules say of a template before and after `fix`, and the mends that lie between."""

    before: Judgement
    after: Judgement
    trials: tuple[Trial, ...]
    """This is the template that `fix` writes, in each runtime."""
    mends_by_engine: Mapping[str, ChosenMends] = field(default_factory=dict)
    """These are the overlay's mends, by the engine's name. Without an overlay there are none."""
    beneath: ChatTemplate | None = None
    """This is the vendor's template as it goes under the overlay, respelt if need be."""
    parser_texts: tuple[str, ...] = ()
    """The overlay holds these texts so that a runtime picks the right parser."""

    def mends(self, engine: Engine) -> list[Mend]:
        """Return the mends that the overlay runs in this engine."""
        return list(self.mends_by_engine.get(engine.name, ChosenMends()).mends)

    @lazy
    def can_keep_cache(self) -> bool:
        """Tell, by a quick search, whether `--keep-cache` would make its prompts only grow."""
        if self.beneath is None:
            return False
        runtime = self.trials[0].runtime
        switch = find_switch(self.beneath, runtime, self.mends(runtime.engine), thorough=False)
        return switch is not None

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
        failed_before = (finding.id for finding in _template_faults(self.before))
        return tuple(rule for rule in failed_before if self.cures(rule))

    @property
    def left(self) -> dict[str, str]:
        """The rules that still fail, each with the reason."""
        reasons: dict[str, str] = {}
        for chosen in self.mends_by_engine.values():
            reasons.update(chosen.left)
        return {
            finding.id: reasons.get(finding.id, finding.summary)
            for finding in _template_faults(self.after)
        }

    def examples(self) -> Iterator[Example]:
        """Yield a request for each mended rule that has one, with its prompt before and after."""
        for rule in self.mended:
            finding = self.before.failed[rule]
            mismatch = finding.mismatches[0]
            if mismatch.request:
                after = self._trial_to_show(finding).render(Chat.of(mismatch.request))
                yield Example(rule, mismatch.request, mismatch.actual, str(after))

    def _trial_to_show(self, finding: Finding) -> Trial:
        """Pick a runtime that had the fault, and the reference runtime if that is one of them."""
        affected = [trial for trial in self.trials if trial.runtime.name in finding.runtimes]
        references = [trial for trial in affected if trial.runtime.is_reference]
        return (references or affected or self.trials)[0]


def _template_faults(judgement: Judgement) -> list[Finding]:
    """Return the failed findings that are about the template. Token settings are mended apart."""
    token_rules = {rule.id for rule in rules.TOKEN_RULES}
    return [
        finding
        for finding in judgement.failed.values()
        if not finding.is_addition and finding.id not in token_rules
    ]


_ANALYSES = PerTemplate[Scope, Analysis]()
_JUDGEMENTS = PerTemplate[tuple[Family | None, tuple[Trial, ...]], Judgement]()


def analyse(bare: ChatTemplate, scope: Scope) -> Analysis:
    """Choose and judge the mends of an overlay on `bare`, a template that has none yet.

    The result is kept, so that a model's quants share it.
    """
    with bare.analysis_lock:
        return _ANALYSES.get(bare, scope, lambda: _analyse_anew(bare, scope))


def _analyse_anew(bare: ChatTemplate, scope: Scope) -> Analysis:
    """Choose the mends for each engine, and judge the template before and after them."""
    beneath = _respelt(bare, scope)
    parser_texts = _parser_texts(bare, scope)
    with_parser_texts = beneath
    if parser_texts:
        with_parser_texts = bare.with_texts(
            f"{{# {' '.join(parser_texts)} #}}\n{beneath.program.text}"
        )

    bare_trials = [bare.trial(runtime) for runtime in scope.runtimes]
    if scope.runtimes_with(LLAMA_ENGINE):
        # The second thread has a child process of its own, so each engine gets a core.
        with ThreadPoolExecutor(1) as pool:
            second_thread = pool.submit(_choose_and_render, with_parser_texts, scope, JINJA2)
            before = judged(bare_trials, scope.family)
            for_llama_cpp = _choose(with_parser_texts, scope, LLAMA_ENGINE)
            for_jinja2 = second_thread.result()
    else:
        before = judged(bare_trials, scope.family)
        for_llama_cpp = ChosenMends()
        for_jinja2 = _choose(with_parser_texts, scope, JINJA2)

    by_engine = {LLAMA_ENGINE.name: for_llama_cpp, JINJA2.name: for_jinja2}
    mended_trials = tuple(
        with_parser_texts.trial(runtime, by_engine[runtime.engine.name].mends)
        for runtime in scope.runtimes
    )
    as_sent = with_parser_texts.trial(mends=for_jinja2.mends)
    return Analysis(
        before=before,
        after=judged(mended_trials, scope.family, as_sent),
        trials=mended_trials,
        mends_by_engine=by_engine,
        beneath=beneath,
        parser_texts=parser_texts,
    )


def _respelt(bare: ChatTemplate, scope: Scope) -> ChatTemplate:
    """Return the template in a spelling that the engine of each runtime takes."""
    text = bare.program.text
    for respell in dict.fromkeys(runtime.respell for runtime in scope.runtimes):
        text = respell(text)
    return bare.with_texts(text)


def _parser_texts(bare: ChatTemplate, scope: Scope) -> tuple[str, ...]:
    """Return the texts that the template lacks, and by which a runtime would pick its parser."""
    if scope.family and any(runtime.parser_for for runtime in scope.runtimes):
        return scope.family.missing_parser_texts(bare.program.text)
    return ()


def _choose(template: ChatTemplate, scope: Scope, engine: Engine) -> ChosenMends:
    """Choose the mends for all the runtimes that share an engine."""
    runtimes = scope.runtimes_with(engine)
    if not runtimes:
        return ChosenMends()
    return choose(template, runtimes, scope.ignored)


def _choose_and_render(template: ChatTemplate, scope: Scope, engine: Engine) -> ChosenMends:
    """Choose the mends, and leave in the cache all the prompts that judging them will ask for.

    This thread's child has the passes compiled already, and would otherwise be idle.
    """
    chosen = _choose(template, scope, engine)
    judge([template.trial(runtime, chosen.mends) for runtime in scope.runtimes_with(engine)])
    return chosen


def compare(held: Sequence[Trial], written: Sequence[Trial], family: Family | None) -> Analysis:
    """Judge a template and the one that replaces it, where no mends are to be chosen."""
    before, after = judged(held, family), judged(written, family)
    return Analysis(before=before, after=after, trials=tuple(written))


def judged(
    trials: Sequence[Trial], family: Family | None, as_sent: Trial | None = None
) -> Judgement:
    """Run the general rules and the family's on these trials, unless that has been done.

    The family's rules use `as_sent`, in which no runtime rewrites a request. By default it has
    no mends.
    """
    template = trials[0].template

    def judge_anew() -> Judgement:
        return judge(trials, family=family_rules(family, as_sent or template.trial()))

    return _JUDGEMENTS.get(template, (family, tuple(trials)), judge_anew)
