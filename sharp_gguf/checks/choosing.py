"""Choosing a template's mends: the least that cure its probes, and change no other prompt."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from sharp_gguf.checks import rules
from sharp_gguf.checks.marks import survives
from sharp_gguf.checks.rule import DoesNotApply, Probe, Rule
from sharp_gguf.checks.subject import Subject
from sharp_gguf.jinja import mends as kinds
from sharp_gguf.jinja.mends import Mend
from sharp_gguf.runtimes.renderers import LLAMA_CPP, TRANSFORMERS, Runtime

Mends = frozenset[Mend]
Probes = list[tuple[str, Probe]]
"""Each with its rule's id."""
_FOR_PARTS = (kinds.FLATTEN.name, kinds.WRAP.name)


class Choice(NamedTuple):
    """For one runtime."""

    mends: Mends
    left: Mapping[str, str]
    """The rules that fail with them too, each with the reason."""
    cures: Mapping[Mend, tuple[str, Probe]]
    """The rule and the probe for which each mend was chosen."""


@lru_cache(maxsize=8)
def choose(bare: Subject, runtime: Runtime) -> Choice:
    subject = bare.in_runtime(runtime)
    # No other rule can judge before the simplest request renders.
    first = _cured(subject, _probes(subject, rules.RULES[:1]), {}, frozenset())
    if runtime == LLAMA_CPP:  # newer builds pass lists of parts on
        usual = choose(bare, TRANSFORMERS).cures
        given = {mend: why for mend, why in usual.items() if mend.name in _FOR_PARTS}
    else:
        given = {}
    base = subject.mended(first)
    probes = _probes(base, rules.RULES)
    base.expect(one.chat for _, one in probes)
    failing = [one for one in probes if one[1].problem(base)]
    sound = [one for one in probes if _is_whole(one[1], base)]
    banned: dict[Mend, str] = {}
    while True:
        start = {mend: why for mend, why in (first | given).items() if mend not in banned}
        cures = _cured(subject, failing, start, banned.keys())
        mended = subject.mended(cures)
        mended.expect(one.chat for _, one in (*sound, *failing))
        harmed = next((one for _, one in sound if _differs(one, base, mended)), None)
        if harmed is None:
            return Choice(frozenset(cures), _left(mended, failing, banned), cures)
        # The last one without which the prompt is as it was. Failing that, the first to change it.
        order = [one for one in cures if one not in first]
        alone = (
            one
            for one in reversed(order)
            if not _differs(harmed, base, subject.mended(cures.keys() - {one}))
        )
        growing = (
            one
            for at, one in enumerate(order, 1)
            if _differs(harmed, base, subject.mended([*first, *order[:at]]))
        )
        banned[next(alone, None) or next(growing)] = harmed.name


def _probes(subject: Subject, among: Iterable[Rule]) -> Probes:
    found: Probes = []
    for rule in among:
        with suppress(DoesNotApply):
            found += [(rule.id, one) for one in rule.items(subject) if isinstance(one, Probe)]
    return found


def _cured(
    subject: Subject,
    probes: Probes,
    start: Mapping[Mend, tuple[str, Probe]],
    banned: Iterable[Mend],
) -> dict[Mend, tuple[str, Probe]]:
    """One probe's cure may need another's first, so it goes round until nothing more helps."""
    chosen, barred = dict(start), set(banned)
    mended, count = subject.mended(chosen), -1
    while count < len(chosen):
        count, waiting = len(chosen), []
        for rule, probe in probes:
            if not probe.cures or ((counts := probe.counts(mended)) and not probe.problem(mended)):
                continue
            for cure in _alternatives(probe) if counts else ():
                if cure & barred or cure <= chosen.keys():
                    continue
                if not probe.problem(tried := subject.mended({*chosen, *cure})):
                    chosen = dict.fromkeys(sorted(cure, key=str), (rule, probe)) | chosen
                    mended = tried
                    break
            else:
                waiting.append((rule, probe))
        probes = waiting
    return dict(reversed(chosen.items()))


def _alternatives(probe: Probe) -> list[set[Mend]]:
    return [{one} if isinstance(one, Mend) else set(one) for one in probe.cures]


def _is_whole(probe: Probe, subject: Subject) -> bool:
    return not probe.problem(subject) and survives(subject, probe.chat)


def _differs(probe: Probe, base: Subject, mended: Subject) -> bool:
    return base.prompt(probe.chat) != mended.prompt(probe.chat)


def _left(mended: Subject, failing: Probes, banned: Mapping[Mend, str]) -> dict[str, str]:
    left: dict[str, str] = {}
    for rule, probe in failing:
        if rule not in left and probe.fault(mended):
            harms = [banned[one] for cure in _alternatives(probe) for one in cure if one in banned]
            if harms:
                left[rule] = f"the mend for {probe.name} would change the prompt for {harms[0]}"
            else:
                left[rule] = f"no rewrite of the request gets {probe.name} past this template"
    return left
