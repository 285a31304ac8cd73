"""Choosing an overlay's mends by `check`'s rules, and keeping only those that prove themselves."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from sharp_gguf.checks import rules
from sharp_gguf.checks.findings import Finding
from sharp_gguf.checks.judging import judge
from sharp_gguf.checks.marks import ASKED, HISTORY, INSTRUCTED
from sharp_gguf.checks.subject import Subject
from sharp_gguf.errors import RefusedError, TemplateError, UnsupportedError
from sharp_gguf.jinja import mends as kinds
from sharp_gguf.jinja import overlay
from sharp_gguf.jinja.chats import WEATHER_TOOL
from sharp_gguf.jinja.prelude import Prelude, Terseness
from sharp_gguf.jinja.sandbox import Shelf
from sharp_gguf.planning import terse_place
from sharp_gguf.runtimes.llama_parsers import SEARCHED

Findings = Mapping[str, Finding]
Mends = Mapping[str, frozenset[str]]
"""The switches that are on, by the rule that asked for them."""
_TERSE_MARK = "Terse-prompt"
_CANNOT = "the template cannot take an overlay"


class Overlaid(NamedTuple):
    text: str
    mended: tuple[str, ...] = ()
    unmended: Mapping[str, str] = {}
    """The rules that still fail, each with the reason."""
    warnings: tuple[str, ...] = ()
    reads_terse: bool = False
    """Whether the template beneath has a terseness prompt of its own."""


def overlaid(
    base: str,
    kwargs: Mapping[str, Any],
    terseness: Terseness | None,
    system: str | None,
    *,
    needed: bool,
) -> Overlaid:
    """`base` under an overlay, for requests with `kwargs`.

    Unless the overlay is `needed` for its terseness or its system text, a template that has no
    use for a mend comes back as it is.
    """
    try:
        trial = _Trial(base, kwargs, terseness, system)
        return trial.best(needed)._replace(reads_terse=trial.reads_terse)
    except TemplateError as error:
        advice = "Embed a working template with --template."
        raise RefusedError(f"{_CANNOT}: {error.cause}", advice=advice) from None


class _Trial:
    def __init__(
        self, base: str, kwargs: Mapping[str, Any], terseness: Terseness | None, system: str | None
    ) -> None:
        self._shelf, self._base, self._kwargs = Shelf(), base, kwargs
        self._bare = Subject(self._shelf, base, kwargs=kwargs)
        self._before = _findings(self._bare)
        if self._bare.dialect is None:
            problem = self._before["renders"].mismatches[0].problem
            raise UnsupportedError(f"{_CANNOT}: {problem}", advice="`check` shows the request.")
        self._terseness, self._system = terseness, system
        self.reads_terse = "terse" in self._bare.program.reads
        if self.reads_terse:
            self._terseness = None
        elif terseness and "system" not in self._wanted(self._before):
            self._terseness = terse_place.place(self._bare, terseness)

    def best(self, needed: bool) -> Overlaid:
        mends, reasons = self._proven()
        if not (mends or self._system or (needed and self._terseness)):
            return Overlaid(self._base, (), self._unmended(self._before, mends, reasons))
        warnings = tuple(self._settle_terseness(mends))
        after = _findings(self._subject(mends, terse=False))
        if broken := self._broken(after):
            raise RefusedError(f"{_CANNOT}: with one, it fails the rule `{broken[0]}`")
        mended = tuple(
            rule
            for rule, one in self._before.items()
            if not one.passed and rule in after and after[rule].passed
        )
        unmended = self._unmended(after, mends, reasons)
        return Overlaid(self._text(mends, mended), mended, unmended, warnings)

    def _proven(self) -> tuple[Mends, dict[str, str]]:
        """The mends that help and do no harm, and why each other one was left out."""
        mends, reasons = self._wanted(self._before), dict[str, str]()
        while mends:
            after = _findings(self._subject(mends, terse=False))
            if broken := self._broken(after):
                culprit = next(
                    (rule for rule in mends if not self._harms(_without(mends, rule))), [*mends][-1]
                )
                useless = {culprit: f"its mend would make `{broken[0]}` fail"}
            else:
                useless = {
                    rule: "its mend does not help this template"
                    for rule in mends
                    if rule not in after or _probes(self._before[rule]) <= _probes(after[rule])
                }
            if not useless:
                break
            reasons |= useless
            mends = _without(mends, *useless)
        return mends, reasons

    def _settle_terseness(self, mends: Mends) -> Iterator[str]:
        """Try it in its place, then before the user's text, else go without. Yields warnings."""
        if (first := self._terseness) is None:
            return
        for self._terseness in (first, first._replace(leads=[None] * 3)):
            if self._only_adds(mends):
                if first.on and None in self._terseness.leads[:2] and self._system is None:
                    yield (
                        "a system message would cost this template its default one, so if a "
                        "request has none, the terseness prompt goes before the user's text"
                    )
                return
        self._terseness = None
        yield "this template has no place for the terseness prompt, so it was left out"

    def _only_adds(self, mends: Mends) -> bool:
        assert self._terseness is not None
        on, off = (self._subject(mends, terse=terse) for terse in (True, False))
        chats = (ASKED, HISTORY, INSTRUCTED, replace(ASKED, tools=[WEATHER_TOOL]))
        pairs = [(on.prompt(one), off.prompt(one)) for one in chats if off.prompt(one)]
        adds = all(_TERSE_MARK in new and terse_place.holds_all_of(new, old) for new, old in pairs)
        return adds and not self._broken(_findings(on))

    def _harms(self, mends: Mends) -> bool:
        return bool(self._broken(_findings(self._subject(mends, terse=False))))

    def _broken(self, after: Findings) -> list[str]:
        return [
            rule
            for rule, one in after.items()
            if not one.passed and rule in self._before and self._before[rule].passed
        ]

    def _subject(self, mends: Mends, *, terse: bool) -> Subject:
        """With texts that stand in for the user's, which could be anything."""
        terseness = self._terseness and self._terseness._replace(prompt=_TERSE_MARK)
        prelude = self._prelude(mends)._replace(
            terseness=terseness, system=self._system and "System-text"
        )
        text = overlay.put_on(overlay.Label((), None), prelude.statements(()), self._base)
        return Subject(self._shelf, text, kwargs={**self._kwargs, "terse": terse})

    def _text(self, mends: Mends, mended: tuple[str, ...]) -> str:
        label = overlay.Label(
            mended, self._terseness.on if self._terseness else None, self._system is not None
        )
        return overlay.put_on(
            label,
            self._prelude(mends).statements([one for one in SEARCHED if one not in self._base]),
            self._base,
        )

    def _prelude(self, mends: Mends) -> Prelude:
        switches = set[str]().union(*mends.values())
        if "developer first" in switches:  # a template that does not know the role there never does
            switches |= {"developer second", "developer late"}
        chosen = [mend for switch in switches for mend in _typed(*switch.split())]
        if {"system", "flatten user"} <= switches:
            chosen.append(kinds.FLATTEN("system"))
        if any(mend.name == kinds.FLATTEN.name for mend in chosen):
            chosen += [kinds.FLATTEN("keep", one) for one in rules.attachments.handled(self._bare)]
        return Prelude(set(chosen), set(chosen), self._terseness, self._system)

    @staticmethod
    def _wanted(findings: Findings) -> Mends:
        return {rule: one.mends for rule, one in findings.items() if one.mends}

    def _unmended(
        self, after: Findings, mends: Mends, reasons: Mapping[str, str]
    ) -> dict[str, str]:
        has_mend = {rule.id for rule in rules.RULES if rule.mend}

        def reason(one: Finding) -> str:
            if one.id in mends:
                return f"mended in part, but not for {one.mismatches[0].probe}"
            if one.id in has_mend:
                return reasons.get(one.id, "no rewrite of the messages gets past this template")
            return "it needs a change to the template itself"

        return {rule: reason(one) for rule, one in after.items() if not one.passed}


def _findings(subject: Subject) -> Findings:
    return {one.id: one for one in judge(subject).findings}


def _probes(finding: Finding) -> set[str]:
    return {mismatch.probe for mismatch in finding.mismatches}


def _without(mends: Mends, *left_out: str) -> Mends:
    return {rule: switches for rule, switches in mends.items() if rule not in left_out}


def _typed(name: str, *words: str) -> list[kinds.Mend]:
    if name == "late":
        places = [(a, b) for a in ("user", "assistant", "tool") for b in ("user", "end", "other")]
        return [kinds.LATE(*words, *place) for place in places]
    if name == "omit":
        return [kinds.OMIT("any", *words)]
    if name in ("developer", "second", "flatten"):
        return [next(one for one in kinds.ORDER if one.name == name)(*words)]
    others = {
        "null": [kinds.NULL("alone", "empty"), kinds.NULL("calling", "empty")],
        "repeated": [kinds.JOIN("user", "user")],
        "bridge": [kinds.FILL("tool", "user")],
        "no": [kinds.NO_CALLS],
    }
    return others.get(name) or [one for one in kinds.ORDER if one.name == name]
