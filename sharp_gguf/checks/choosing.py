"""Choosing a template's mends: the least that make its probes pass, and change no other prompt."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from sharp_gguf.checks import rules
from sharp_gguf.checks.marks import survives
from sharp_gguf.checks.rule import DoesNotApply, Probe, Rule
from sharp_gguf.checks.template import TemplateUnderTest
from sharp_gguf.jinja.constructs import JINJA2, LLAMA_ENGINE
from sharp_gguf.jinja.mends import FLATTEN, WRAP, Mend
from sharp_gguf.jinja.passes import names_tools
from sharp_gguf.runtimes.known import RUNTIMES
from sharp_gguf.runtimes.runtime import AS_SENT, Runtime

ENGINES = (JINJA2.name, LLAMA_ENGINE.name)
Chosen = Mapping[Mend, str]
"""Each mend, with the id of the rule for which it was chosen."""


class Choice(NamedTuple):
    """For one engine. An overlay cannot tell apart the runtimes that share one."""

    mends: Chosen
    left: Mapping[str, str]
    """The rules that fail with them too, each with the reason."""


class _Case(NamedTuple):
    """One probe in one runtime."""

    bare: TemplateUnderTest
    runtime: Runtime
    rule: str
    probe: Probe

    def under(self, mends: Collection[Mend]) -> TemplateUnderTest:
        return self.bare.in_runtime(self.runtime, mends)

    def prompt(self, mends: Collection[Mend]) -> str:
        return self.under(mends).prompt(self.probe.chat)

    def problem(self, mends: Collection[Mend]) -> str | None:
        return self.probe.problem(self.under(mends))

    def alternatives(self) -> list[set[Mend]]:
        """None adds the word `tools`, by which a runtime takes a template to support them."""
        ways = [{way} if isinstance(way, Mend) else set(way) for way in self.probe.mends]
        if self.bare.requirements and self.bare.requirements.parts_only:
            ways += [way | {WRAP} for way in ways if FLATTEN.name in {mend.name for mend in way}]
        has_tools = "tools" in self.bare.program.text
        return [way for way in ways if has_tools or not any(map(names_tools, way))]


@lru_cache(maxsize=8)
def as_written(bare: TemplateUnderTest, engine: str, ignored: frozenset[str]) -> Choice:
    """With those of the other engine's mends that change no prompt in this one.

    So a pass depends on the request's shape alone wherever it can.
    """
    own, other = (choose(bare, name, ignored) for name in sorted(ENGINES, key=engine.__ne__))
    cases, chosen = (
        _cases(bare, engine, rules.RULES, own.mends),
        {**own.mends, **other.mends} | {**own.mends},
    )
    while True:
        _render(cases, chosen)
        changed = (case for case in cases if case.prompt(own.mends) != case.prompt(chosen))
        if (harmed := next(changed, None)) is None:
            return own._replace(mends=chosen)
        del chosen[_culprit(harmed, own.mends, chosen)]


@lru_cache(maxsize=8)
def choose(bare: TemplateUnderTest, engine: str, ignored: frozenset[str]) -> Choice:
    # No other rule can judge before the simplest request renders.
    first = _until_passing(_cases(bare, engine, rules.RULES[:1], {}), {}, ())
    cases = _cases(bare, engine, rules.RULES, first)
    _render(cases, first)
    failing = [case for case in cases if case.rule not in ignored and case.problem(first)]
    whole = [
        case
        for case in cases
        if not case.problem(first) and survives(case.under(first), case.probe.chat)
    ]
    banned: dict[Mend, str] = {}
    while True:
        chosen = _until_passing(failing, first, banned)
        _render(cases, chosen)
        if not (harmed := [case for case in whole if case.prompt(first) != case.prompt(chosen)]):
            return Choice(chosen, _left(failing, chosen, banned))
        for case in harmed:
            if case.prompt(first) != case.prompt(chosen):
                banned[culprit := _culprit(case, first, chosen)] = case.probe.name
                del chosen[culprit]


def _cases(
    bare: TemplateUnderTest, engine: str, among: Sequence[Rule], mends: Chosen
) -> list[_Case]:
    found = []
    for runtime in (AS_SENT, *RUNTIMES):
        is_met = runtime.engine.name == engine and bare.in_runtime(runtime).requirements
        for rule in among if is_met else ():
            with suppress(DoesNotApply):
                items = rule.items(bare.in_runtime(runtime, mends))
                probes = (item for item in items if isinstance(item, Probe))
                found += [_Case(bare, runtime, rule.id, probe) for probe in probes]
    return found


def _render(cases: Sequence[_Case], mends: Chosen) -> None:
    """All together, which is quicker."""
    for _, run in groupby(cases, lambda case: case.runtime):
        first, *others = run
        first.under(mends).expect(case.probe.chat for case in (first, *others))


def _rendered_ahead(cases: Sequence[_Case], mends: Chosen) -> Iterator[_Case]:
    """The first runtime's cases choose most mends. Each later one's are rendered together."""
    for number, (_, run) in enumerate(groupby(cases, lambda case: case.runtime)):
        own = list(run)
        _render(own if number else (), mends)
        yield from own


def _until_passing(
    cases: Sequence[_Case], start: Chosen, banned: Collection[Mend]
) -> dict[Mend, str]:
    """One probe's mend may need another's first, so it goes round until nothing more helps."""
    chosen, count = dict(start), -1
    while count < len(chosen):
        count, waiting = len(chosen), []
        for case in _rendered_ahead(cases, chosen):
            counts = case.probe.mends and case.probe.counts(case.under(chosen))
            if not case.probe.mends or (counts and not case.problem(chosen)):
                continue
            for way in case.alternatives() if counts else ():
                is_new = way.isdisjoint(banned) and not way <= chosen.keys()
                if is_new and not case.problem({*chosen, *way}):
                    chosen |= {
                        mend: case.rule for mend in sorted(way, key=str)[::-1] if mend not in chosen
                    }
                    break
            else:
                waiting.append(case)
        cases = waiting
    return chosen


def _culprit(harmed: _Case, first: Chosen, chosen: Chosen) -> Mend:
    """The last mend without which the prompt is as it was. Failing that, the first to change it."""
    prompt, order = harmed.prompt(first), [mend for mend in chosen if mend not in first]
    alone = (mend for mend in reversed(order) if harmed.prompt(chosen.keys() - {mend}) == prompt)
    growing = (
        mend for at, mend in enumerate(order, 1) if harmed.prompt([*first, *order[:at]]) != prompt
    )
    return next(alone, None) or next(growing)


def _left(failing: Sequence[_Case], chosen: Chosen, banned: Mapping[Mend, str]) -> dict[str, str]:
    left: dict[str, str] = {}
    for case in failing:
        if case.rule not in left and case.probe.fault(case.under(chosen)):
            name = case.probe.name
            harms = [banned[mend] for way in case.alternatives() for mend in way if mend in banned]
            if harms:
                left[case.rule] = f"the mend for {name} would change the prompt for {harms[0]}"
            else:
                left[case.rule] = f"no rewrite of the request gets {name} past this template"
    return left
