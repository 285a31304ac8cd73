"""Making a template's overlay, and proving it by `check`'s rules."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from sharp_gguf.checks.choosing import ENGINES, as_written
from sharp_gguf.checks.judging import Judgement, everywhere, judge, mended_rules
from sharp_gguf.checks.marks import ASKED, HISTORY, INSTRUCTED
from sharp_gguf.checks.template import TemplateUnderTest
from sharp_gguf.errors import RefusedError, TemplateError, UnsupportedError
from sharp_gguf.jinja import mends, overlay
from sharp_gguf.jinja.chats import WEATHER_TOOL
from sharp_gguf.jinja.passes import Overlay, Terseness
from sharp_gguf.jinja.sandbox import TemplateCache
from sharp_gguf.planning import terse_place
from sharp_gguf.runtimes.known import SEARCHED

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
    ignored: frozenset[str],
) -> Overlaid:
    """`base` under an overlay, for requests with `kwargs`.

    Unless the overlay is `needed` for its terseness or its system text, a template that has no
    use for a mend comes back as it is.
    """
    try:
        trial = _Trial(base, kwargs, terseness, system, ignored)
        return trial.best(needed)._replace(reads_terse=trial.reads_terse)
    except TemplateError as error:
        advice = "Embed a working template with --template."
        raise RefusedError(f"{_CANNOT}: {error.cause}", advice=advice) from None


def with_mends_alone(bare: TemplateUnderTest) -> list[str]:
    """Its two templates under an overlay that is not yet proven, for a real engine to try."""
    usual, llama = (as_written(bare, engine, frozenset()).mends for engine in ENGINES)
    passes = Overlay(usual, llama)
    return [_put_on(passes, program.text) for program in (bare.program, bare.tool_program)]


def _put_on(passes: Overlay, base: str, label: overlay.Label | None = None) -> str:
    hidden = [word for word in SEARCHED if word not in base]
    text = overlay.put_on(label or overlay.Label((), None), passes.statements(hidden), base)
    if found := next((word for word in hidden if word in text), None):
        raise RefusedError(f"{_CANNOT}: it would hold `{found}`, which runtimes search for")
    return text


class _Trial:
    def __init__(
        self,
        base: str,
        kwargs: Mapping[str, Any],
        terseness: Terseness | None,
        system: str | None,
        ignored: frozenset[str],
    ) -> None:
        self._cache, self._kwargs, self._ignored = TemplateCache(), kwargs, ignored
        bare = TemplateUnderTest(self._cache, base, kwargs=kwargs)
        self._before = judge(everywhere(bare))
        if not bare.runs_anywhere:
            problem = self._before.findings[0].mismatches[0].problem
            cause = f"{_CANNOT}, and is beyond mending: {problem}"
            raise UnsupportedError(cause, advice="`check` shows the request.")
        bare = bare.respelt()
        self._base, self._is_respelt = bare.program.text, bare.program.text != base
        usual, llama = (as_written(bare, engine, ignored) for engine in ENGINES)
        self._reasons = {**llama.left, **usual.left}
        self.reads_terse = "terse" in bare.program.reads
        if self.reads_terse or not bare.requirements:
            terseness = None
        elif terseness and mends.SYSTEM not in usual.mends:
            terseness = terse_place.place(bare, terseness)
        self._passes = Overlay(usual.mends, llama.mends, terseness, system)

    def best(self, needed: bool) -> Overlaid:
        passes = self._passes
        has_work = passes.mends or passes.llama_mends or passes.system or self._is_respelt
        if not (has_work or (needed and passes.terseness)):
            return Overlaid(self._base, (), self._unmended(self._before))
        warnings = list(self._settle_terseness())
        after = everywhere(self._tried(terse=False))
        mended = tuple(mended_rules(self._before, after))
        if self._is_respelt:
            warnings.append(
                "llama.cpp rejects or misreads how the template spells something, so that "
                "is spelt otherwise beneath the overlay, with the same meaning"
            )
        if "tool-turns" in mended:
            warnings.append(
                "calls and results now reach the prompt, but the template has no place for a "
                "list of tools, so the model is not told of them"
            )
        terseness, has_system = self._passes.terseness, self._passes.system is not None
        label = overlay.Label(mended, terseness.on if terseness else None, has_system)
        text = _put_on(
            self._passes, self._base, label._replace(ignored=tuple(sorted(self._ignored)))
        )
        return Overlaid(text, mended, self._unmended(judge(after)), tuple(warnings))

    def _settle_terseness(self) -> Iterator[str]:
        """Try it in its place, then before the user's text, else go without. Yields warnings."""
        if (first := self._passes.terseness) is None:
            return
        for terseness in (first, first._replace(leads=[None] * 3)):
            self._passes = self._passes._replace(terseness=terseness)
            if self._only_adds():
                if first.on and None in terseness.leads[:2] and self._passes.system is None:
                    yield (
                        "a system message would cost this template its default one, so if a "
                        "request has none, the terseness prompt goes before the user's text"
                    )
                return
        self._passes = self._passes._replace(terseness=None)
        yield "this template has no place for the terseness prompt, so it was left out"

    def _only_adds(self) -> bool:
        on, off = (self._tried(terse=terse) for terse in (True, False))
        chats = (ASKED, HISTORY, INSTRUCTED, replace(ASKED, tools=[WEATHER_TOOL]))
        pairs = [(on.prompt(chat), off.prompt(chat)) for chat in chats if off.prompt(chat)]
        adds = all(_TERSE_MARK in new and terse_place.holds_all_of(new, old) for new, old in pairs)
        known = {*self._before.failed, *self._reasons, *judge([off]).failed}
        return adds and not judge([on], known).failed

    def _tried(self, *, terse: bool) -> TemplateUnderTest:
        """With texts that stand in for the user's, which could be anything."""
        terseness, system = self._passes.terseness, self._passes.system
        passes = self._passes._replace(
            terseness=terseness and terseness._replace(prompt=_TERSE_MARK),
            system=system and "System-text",
        )
        kwargs = {**self._kwargs, "terse": terse}
        return TemplateUnderTest(self._cache, _put_on(passes, self._base), kwargs=kwargs)

    def _unmended(self, after: Judgement) -> dict[str, str]:
        return {
            rule: self._reasons.get(rule, "it needs a change to the template itself")
            for rule in after.failed
            if rule not in self._ignored
        }
