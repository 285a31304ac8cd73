"""This module chooses a template's mends: the least that make its probes pass and do no harm."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from sharp_gguf.checks import rules
from sharp_gguf.checks.conversations import WELL_FORMED
from sharp_gguf.checks.empty_turns import with_precautions
from sharp_gguf.checks.findings import PromptFault
from sharp_gguf.checks.harm import DELICATE, Harm, loses_text
from sharp_gguf.checks.rule import DoesNotApply, Probe, Rule
from sharp_gguf.checks.template import ChatTemplate, Trial
from sharp_gguf.checks.wholeness import survives
from sharp_gguf.overlay.mends import FLATTEN, WRAP, Mend
from sharp_gguf.overlay.passes import names_tools
from sharp_gguf.runtimes.runtime import Runtime

Chosen = Mapping[Mend, str]
"""This maps each mend to the id of the rule for which it was chosen."""


class ChosenMends(NamedTuple):
    """These mends serve one engine, since an overlay cannot tell its runtimes apart."""

    mends: Mapping[Mend, str] = {}
    left: Mapping[str, str] = {}
    """These rules fail with the mends too, each for the reason that is given."""


class _Case(NamedTuple):
    """A case is one probe in one runtime, which can be tried with any mends."""

    bare: ChatTemplate
    runtime: Runtime
    rule: str
    probe: Probe
    needed: frozenset[Mend] = frozenset()
    """Nothing renders without these mends. With them, the template still counts as bare."""
    may_change: bool = False
    """A mend may change its prompt even if that was right."""

    def under(self, mends: Collection[Mend]) -> Trial:
        """Return the template in this case's runtime, with these mends."""
        return self.bare.trial(self.runtime, mends)

    def prompt(self, mends: Collection[Mend]) -> str | None:
        """Return the probe's prompt with these mends, or None if the template raises an error."""
        return self.probe.outcome(self.under(mends)).text

    def fault(self, mends: Collection[Mend]) -> PromptFault | None:
        """Return what is wrong with the probe's prompt with these mends, if anything is."""
        return self.probe.prompt_fault(self.under(mends))

    def alternatives(self) -> list[set[Mend]]:
        """Return the ways to try. None adds the word `tools`, which promises support for them."""
        ways = [{way} if isinstance(way, Mend) else set(way) for way in self.probe.mends]
        if self.bare.requirements and self.bare.requirements.parts_only:
            ways += [way | {WRAP} for way in ways if FLATTEN.name in {mend.name for mend in way}]
        ways = [with_precautions(self.bare, way) for way in ways]
        has_tools = "tools" in self.bare.program.text
        return [way for way in ways if has_tools or not any(map(names_tools, way))]

    def harm(self, mends: Collection[Mend]) -> Harm | None:
        """Return how these mends make the prompt worse than the bare one, if they do."""
        before = self.prompt(self.needed)
        after = self.prompt(mends)
        if before is None or before == after:
            return None
        if self._was_right():
            return Harm.CHANGES
        if after is None:
            return Harm.RAISES
        if loses_text(self.probe.chat, before, after):
            return Harm.LOSES
        without_fillers = [mend for mend in mends if not mend.makes_empty_turns]
        return None if self.prompt(without_fillers) == after else Harm.EMPTY_TURN

    def cost(self, chosen: Collection[Mend], way: Collection[Mend]) -> Harm | None:
        """Return what speaks against adding `way` to the chosen mends, for this probe."""
        fillers = {mend for mend in way if mend.makes_empty_turns}
        if fillers and self.prompt({*chosen, *way} - fillers) is not None:
            return Harm.EMPTY_TURN
        return self.harm({*chosen, *way})

    def _was_right(self) -> bool:
        """Tell whether the bare prompt had no fault, so that any change to it is a harm."""
        if self.may_change or self.fault(self.needed):
            return False
        return survives(self.under(self.needed), self.probe.chat)


@dataclass
class _MendLimits:
    """This holds what the search has learnt from the harm that its earlier choices did."""

    banned: set[Mend] = field(default_factory=set)
    restraints: dict[Mend, str] = field(default_factory=dict)
    """Each of these mends holds another back where it would do harm. The value is a rule."""
    reasons: dict[Mend, tuple[Harm, Probe]] = field(default_factory=dict)
    """For each ban and restraint, this is the harm that it prevents, with the harmed probe."""

    def learn_from(self, case: _Case, harm: Harm, chosen: dict[Mend, str]) -> None:
        """Restrain the mend that harms a case, or else ban it. `chosen` changes to match."""
        culprit = _culprit(case, chosen)
        restraint = None
        if harm in (Harm.LOSES, Harm.RAISES):
            restraint = _restraint_for(case, culprit, chosen)
        reason = (harm, case.probe)
        if restraint:
            self.restraints[restraint] = chosen[restraint] = chosen[culprit]
            self.reasons[restraint] = reason
        else:
            self.banned.add(culprit)
            self.restraints.pop(culprit, None)
            self.reasons[culprit] = reason
            del chosen[culprit]

    def reason_against(self, way: Collection[Mend]) -> tuple[Harm, Probe] | None:
        """Return why a way is not open, or is open only in part."""
        suspects = [*way, *(restraint for mend in way for restraint in mend.restraints)]
        return next((self.reasons[mend] for mend in suspects if mend in self.reasons), None)


def choose(
    bare: ChatTemplate, runtimes: Sequence[Runtime], ignored: Collection[str]
) -> ChosenMends:
    """Choose one set of mends for `runtimes`, which share an engine."""
    runtimes = sorted(runtimes, key=lambda runtime: not runtime.is_stand_in)
    runtimes = [runtime for runtime in runtimes if bare.trial(runtime).requirements]
    # No other rule can judge before the simplest request renders.
    needed = _until_passing(_cases(bare, runtimes, rules.RULES[:1], {}), {}, ())
    mending = [rule for rule in rules.RULES if rule not in rules.TOKEN_RULES]
    probes = _cases(bare, runtimes, mending, needed)
    cases = probes + _watched_cases(bare, runtimes, needed)
    cases.sort(key=lambda case: runtimes.index(case.runtime))
    _render(cases, needed)
    failing = [case for case in probes if case.rule not in ignored and case.fault(needed)]
    at_risk = [case for case in cases if case.prompt(needed) is not None]
    limits = _MendLimits()
    while True:
        chosen = _until_passing(failing, needed | limits.restraints, limits.banned)
        _render(cases, chosen)
        harmed = [case for case in at_risk if case.harm(chosen)]
        if not harmed:
            return ChosenMends(chosen, _reasons_left(failing, chosen, limits))
        for case in harmed:
            harm = case.harm(chosen)  # the lesson from an earlier case may have ended it
            if harm:
                limits.learn_from(case, harm, chosen)


def _cases(
    bare: ChatTemplate, runtimes: Sequence[Runtime], among: Sequence[Rule], needed: Chosen
) -> list[_Case]:
    """Return a case for each probe of the rules `among`, in each runtime where they apply."""
    found = []
    for runtime in runtimes:
        for rule in among:
            with suppress(DoesNotApply):
                items = rule.items(bare.trial(runtime, needed))
                probes = (item for item in items if isinstance(item, Probe))
                found += [
                    _Case(bare, runtime, rule.id, probe, frozenset(needed)) for probe in probes
                ]
    return found


def _watched_cases(bare: ChatTemplate, runtimes: Sequence[Runtime], needed: Chosen) -> list[_Case]:
    """Return the cases that no rule asks for, and that only watch for harm."""
    found = []
    for runtime in runtimes:
        for name, chat in WELL_FORMED.items():
            if runtime.reaches_the_template(chat):
                found.append(_Case(bare, runtime, "", Probe(name, chat), frozenset(needed)))
        for name, chat in DELICATE.items():
            probe = Probe(name, chat)
            found.append(_Case(bare, runtime, "", probe, frozenset(needed), may_change=True))
    return found


def _render(cases: Sequence[_Case], mends: Collection[Mend]) -> None:
    """Render the cases all together, which is quicker than one by one."""
    for _, group in groupby(cases, lambda case: case.runtime):
        of_a_runtime = list(group)
        chats = (chat for case in of_a_runtime for chat in (case.probe.chat, *case.probe.rests_on))
        of_a_runtime[0].under(mends).render_ahead(chats)


def _until_passing(
    cases: Sequence[_Case], start: Chosen, banned: Collection[Mend]
) -> dict[Mend, str]:
    """Add mends until no more help. That takes rounds, since one mend may need another first."""
    chosen = dict(start)
    uncured = [case for case in cases if case.probe.mends]
    while True:
        more, uncured = _one_round(uncured, chosen, banned)
        if len(more) == len(chosen):
            return more
        chosen = more


def _one_round(
    cases: Sequence[_Case], start: Chosen, banned: Collection[Mend]
) -> tuple[dict[Mend, str], list[_Case]]:
    """Try to cure each case once. Return all the mends so far, and the cases that still fail."""
    chosen = dict(start)
    uncured = []
    for _, group in groupby(cases, lambda case: (case.runtime, case.rule)):
        of_a_rule = list(group)
        _render(of_a_rule, chosen)
        rendered = frozenset(chosen)  # a probe that passes with these is not tried again
        for case in of_a_rule:
            if _passes(case, rendered) or _passes(case, chosen):
                continue
            cure = _cure(case, chosen, banned)
            if cure:
                chosen |= dict.fromkeys(sorted(cure, key=str, reverse=True), case.rule)
            else:
                uncured.append(case)
    return chosen, uncured


def _passes(case: _Case, mends: Collection[Mend]) -> bool:
    return case.probe.counts(case.under(mends)) and not case.fault(mends)


def _cure(case: _Case, chosen: Chosen, banned: Collection[Mend]) -> set[Mend]:
    """Return the further mends of the first way that cures a case at no cost, if one does."""
    if not case.probe.counts(case.under(chosen)):
        return set()
    for way in case.alternatives():
        further = way - chosen.keys()
        is_open = further and way.isdisjoint(banned)
        if is_open and not case.fault({*chosen, *way}) and not case.cost(chosen, way):
            return further
    return set()


def _culprit(harmed: _Case, chosen: Chosen) -> Mend:
    """Return the last mend without which no harm is done, or else the first to do some."""
    order = [mend for mend in chosen if mend not in harmed.needed]
    for mend in reversed(order):
        if not harmed.harm(chosen.keys() - {mend}):
            return mend
    return next(
        mend for count, mend in enumerate(order, 1) if harmed.harm([*harmed.needed, *order[:count]])
    )


def _restraint_for(harmed: _Case, culprit: Mend, chosen: Chosen) -> Mend | None:
    """Return a further mend that holds the culprit back from harming a case, if there is one."""
    for restraint in culprit.restraints:
        if restraint not in chosen and not harmed.harm({*chosen, restraint}):
            return restraint
    return None


def _reasons_left(failing: Sequence[_Case], chosen: Chosen, limits: _MendLimits) -> dict[str, str]:
    """Return, by its id, why each rule still fails with the chosen mends."""
    left: dict[str, str] = {}
    for case in failing:
        if case.rule not in left and case.probe.fault(case.under(chosen)):
            left[case.rule] = _why_left(case, chosen, limits)
    return left


def _why_left(case: _Case, chosen: Chosen, limits: _MendLimits) -> str:
    """Say in a sentence why no mend was chosen for a case."""
    name = f'the test request "{case.probe.name}"'
    for way in case.alternatives():
        reason = limits.reason_against(way)
        if reason:
            harm_done, harmed = reason
            victim = "it" if harmed.name == case.probe.name else f'"{harmed.name}"'
            return f"the mend for {name} would {harm_done.value} {victim}"
        if case.fault({*chosen, *way}):
            continue
        harm = case.cost(chosen, way)
        if harm:
            return f"the mend for {name} would {harm.value} it"
    return f"no mend makes this template render {name} correctly"
