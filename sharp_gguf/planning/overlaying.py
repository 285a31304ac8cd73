"""Making a template's overlay, and proving it by `check`'s rules."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from sharp_gguf.checks.choosing import choose
from sharp_gguf.checks.findings import Finding
from sharp_gguf.checks.judging import judge, judge_both
from sharp_gguf.checks.marks import ASKED, HISTORY, INSTRUCTED
from sharp_gguf.checks.subject import Subject
from sharp_gguf.errors import RefusedError, TemplateError, UnsupportedError
from sharp_gguf.jinja import mends, overlay
from sharp_gguf.jinja.chats import WEATHER_TOOL
from sharp_gguf.jinja.prelude import Prelude, Terseness
from sharp_gguf.jinja.sandbox import Shelf
from sharp_gguf.planning import terse_place
from sharp_gguf.runtimes.llama_parsers import SEARCHED
from sharp_gguf.runtimes.renderers import LLAMA_CPP, TRANSFORMERS

Findings = Mapping[str, Finding]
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


def with_mends_alone(bare: Subject) -> list[str]:
    """Its two templates under an overlay that is not yet proven, for a real engine to try."""
    prelude = Prelude(choose(bare, TRANSFORMERS).mends, choose(bare, LLAMA_CPP).mends)
    texts = (bare.program.text, bare.tool_program.text)
    return [
        overlay.put_on(overlay.Label((), None), prelude.statements(_hidden_in(one)), one)
        for one in texts
    ]


def _hidden_in(base: str) -> list[str]:
    return [one for one in SEARCHED if one not in base]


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
        self._bare = self._bare.respelt()
        self._base, self._is_respelt = self._bare.program.text, self._bare.program.text != base
        self._hidden = _hidden_in(base)
        usual, llama = (choose(self._bare, one) for one in (TRANSFORMERS, LLAMA_CPP))
        self._reasons = {**llama.left, **usual.left}
        self.reads_terse = "terse" in self._bare.program.reads
        if self.reads_terse:
            terseness = None
        elif terseness and mends.SYSTEM not in usual.mends:
            terseness = terse_place.place(self._bare, terseness)
        self._prelude = Prelude(usual.mends, llama.mends, terseness, system)

    def best(self, needed: bool) -> Overlaid:
        prelude = self._prelude
        has_work = prelude.mends or prelude.llama_mends or prelude.system or self._is_respelt
        if not (has_work or (needed and prelude.terseness)):
            return Overlaid(self._base, (), self._unmended(self._before))
        warnings = list(self._settle_terseness())
        after = _findings(self._subject(terse=False))
        if broken := self._broken(after):
            raise RefusedError(f"{_CANNOT}: with one, it fails the rule `{broken[0]}`")
        mended = tuple(
            rule
            for rule, one in self._before.items()
            if not one.passed and rule in after and after[rule].passed
        )
        if self._is_respelt:
            warnings.append(
                "llama.cpp raises at how the template spells an index or calls a macro, so that "
                "is spelt otherwise beneath the overlay, with the same meaning"
            )
        if "tool-turns" in mended:
            warnings.append(
                "calls and results now reach the prompt, but the template has no place for a "
                "list of tools, so the model is not told of them"
            )
        return Overlaid(self._text(mended), mended, self._unmended(after), tuple(warnings))

    def _settle_terseness(self) -> Iterator[str]:
        """Try it in its place, then before the user's text, else go without. Yields warnings."""
        if (first := self._prelude.terseness) is None:
            return
        for terseness in (first, first._replace(leads=[None] * 3)):
            self._prelude = self._prelude._replace(terseness=terseness)
            if self._only_adds():
                if first.on and None in terseness.leads[:2] and self._prelude.system is None:
                    yield (
                        "a system message would cost this template its default one, so if a "
                        "request has none, the terseness prompt goes before the user's text"
                    )
                return
        self._prelude = self._prelude._replace(terseness=None)
        yield "this template has no place for the terseness prompt, so it was left out"

    def _only_adds(self) -> bool:
        on, off = (self._subject(terse=terse) for terse in (True, False))
        chats = (ASKED, HISTORY, INSTRUCTED, replace(ASKED, tools=[WEATHER_TOOL]))
        pairs = [(on.prompt(one), off.prompt(one)) for one in chats if off.prompt(one)]
        adds = all(_TERSE_MARK in new and terse_place.holds_all_of(new, old) for new, old in pairs)
        return adds and not self._broken({one.id: one for one in judge(on).findings})

    def _broken(self, after: Findings) -> list[str]:
        """A rule may newly fail in a request that a mended fault used to hide."""
        passed = {rule for rule, one in self._before.items() if one.passed} - self._reasons.keys()
        return [rule for rule, one in after.items() if not one.passed and rule in passed]

    def _subject(self, *, terse: bool) -> Subject:
        """With texts that stand in for the user's, which could be anything."""
        terseness, system = self._prelude.terseness, self._prelude.system
        prelude = self._prelude._replace(
            terseness=terseness and terseness._replace(prompt=_TERSE_MARK),
            system=system and "System-text",
        )
        text = overlay.put_on(overlay.Label((), None), prelude.statements(self._hidden), self._base)
        return Subject(self._shelf, text, kwargs={**self._kwargs, "terse": terse})

    def _text(self, mended: tuple[str, ...]) -> str:
        terseness, system = self._prelude.terseness, self._prelude.system
        label = overlay.Label(mended, terseness.on if terseness else None, system is not None)
        text = overlay.put_on(label, self._prelude.statements(self._hidden), self._base)
        if found := next((one for one in self._hidden if one in text), None):
            raise RefusedError(f"{_CANNOT}: it would hold `{found}`, which runtimes search for")
        return text

    def _unmended(self, after: Findings) -> dict[str, str]:
        failed = (rule for rule, one in after.items() if not one.passed)
        return {
            one: self._reasons.get(one, "it needs a change to the template itself")
            for one in failed
        }


def _findings(subject: Subject) -> Findings:
    return {one.id: one for one in judge_both(subject).findings}
