"""Choosing a template's mends: the least that make its probes pass, and change no other prompt."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

from sharp_gguf.checks import rules
from sharp_gguf.checks.conversations import WELL_FORMED
from sharp_gguf.checks.findings import Problem
from sharp_gguf.checks.rule import DoesNotApply, Probe, Rule
from sharp_gguf.checks.template import ChatTemplate, Trial
from sharp_gguf.checks.wholeness import survives
from sharp_gguf.overlay.mends import FLATTEN, WRAP, Mend
from sharp_gguf.overlay.passes import names_tools
from sharp_gguf.runtimes.runtime import Runtime

Chosen = Mapping[Mend, str]
"""Each mend, with the id of the rule for which it was chosen."""


class Choice(NamedTuple):
    """For one engine. An overlay cannot tell apart the runtimes that share one."""

    mends: Mapping[Mend, str] = {}
    left: Mapping[str, str] = {}
    """The rules that fail with them too, each with the reason."""


class _Case(NamedTuple):
    """One probe in one runtime."""

    bare: ChatTemplate
    runtime: Runtime
    rule: str
    probe: Probe

    def under(self, mends: Collection[Mend]) -> Trial:
        return self.bare.trial(self.runtime, mends)

    def prompt(self, mends: Collection[Mend]) -> str:
        return self.under(mends).prompt(self.probe.chat)

    def problem(self, mends: Collection[Mend]) -> Problem | None:
        return self.probe.problem(self.under(mends))

    def alternatives(self) -> list[set[Mend]]:
        """None adds the word `tools`, by which a runtime takes a template to support them."""
        ways = [{way} if isinstance(way, Mend) else set(way) for way in self.probe.mends]
        if self.bare.requirements and self.bare.requirements.parts_only:
            ways += [way | {WRAP} for way in ways if FLATTEN.name in {mend.name for mend in way}]
        has_tools = "tools" in self.bare.program.text
        return [way for way in ways if has_tools or not any(map(names_tools, way))]


def choose(bare: ChatTemplate, runtimes: Sequence[Runtime], ignored: Collection[str]) -> Choice:
    """`runtimes` share an engine."""
    runtimes = sorted(runtimes, key=lambda runtime: not runtime.is_stand_in)
    runtimes = [runtime for runtime in runtimes if bare.trial(runtime).requirements]
    # No other rule can judge before the simplest request renders.
    first = _until_passing(_cases(bare, runtimes, rules.RULES[:1], {}), {}, ())
    mending = [rule for rule in rules.RULES if rule not in rules.TOKEN_RULES]
    cases = _cases(bare, runtimes, mending, first)
    guards = [
        _Case(bare, runtime, "", Probe(name, chat))
        for runtime in runtimes
        for name, chat in WELL_FORMED.items()
        if runtime.reaches_the_template(chat)
    ]
    _render(every := sorted(cases + guards, key=lambda case: runtimes.index(case.runtime)), first)
    failing = [case for case in cases if case.rule not in ignored and case.problem(first)]
    whole = [
        case
        for case in every
        if not case.problem(first) and survives(case.under(first), case.probe.chat)
    ]
    banned: dict[Mend, str] = {}
    while True:
        chosen = _until_passing(failing, first, banned)
        _render(every, chosen)
        if not (harmed := [case for case in whole if case.prompt(first) != case.prompt(chosen)]):
            return Choice(chosen, _left(failing, chosen, banned))
        for case in harmed:
            if case.prompt(first) != case.prompt(chosen):
                banned[culprit := _culprit(case, first, chosen)] = case.probe.name
                del chosen[culprit]


def _cases(
    bare: ChatTemplate, runtimes: Sequence[Runtime], among: Sequence[Rule], mends: Chosen
) -> list[_Case]:
    found = []
    for runtime in runtimes:
        for rule in among:
            with suppress(DoesNotApply):
                items = rule.items(bare.trial(runtime, mends))
                probes = (item for item in items if isinstance(item, Probe))
                found += [_Case(bare, runtime, rule.id, probe) for probe in probes]
    return found


def _render(cases: Sequence[_Case], mends: Collection[Mend]) -> None:
    """All together, which is quicker."""
    for _, run in groupby(cases, lambda case: case.runtime):
        own = list(run)
        chats = (chat for case in own for chat in (case.probe.chat, *case.probe.given))
        own[0].under(mends).expect(chats)


def _until_passing(
    cases: Sequence[_Case], start: Chosen, banned: Collection[Mend]
) -> dict[Mend, str]:
    """One probe's mend may need another's first, so it goes round until nothing more helps."""
    chosen, count = dict(start), -1
    cases = [case for case in cases if case.probe.mends]
    while count < len(chosen):
        count, waiting = len(chosen), []
        for _, run in groupby(cases, lambda case: (case.runtime, case.rule)):
            _render(own := list(run), chosen)
            before = frozenset(chosen)  # a probe that passes with these is not tried again
            for case in own:
                if not case.problem(before) and case.probe.counts(case.under(before)):
                    continue
                counts = case.probe.counts(case.under(chosen))
                if counts and not case.problem(chosen):
                    continue
                for way in case.alternatives() if counts else ():
                    is_new = way.isdisjoint(banned) and not way <= chosen.keys()
                    if is_new and not case.problem({*chosen, *way}):
                        new = sorted(way - chosen.keys(), key=str, reverse=True)
                        chosen |= dict.fromkeys(new, case.rule)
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
