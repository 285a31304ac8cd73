"""Making a template's overlay from its analysis."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from sharp_gguf.checks.judging import judge
from sharp_gguf.checks.marks import ASKED, HISTORY, INSTRUCTED
from sharp_gguf.checks.prompt_cache import departures, find_switch, growing
from sharp_gguf.checks.template import ChatTemplate
from sharp_gguf.errors import RefusedError, UnsupportedError
from sharp_gguf.jinja.chats import WEATHER_TOOL
from sharp_gguf.jinja.constructs import JINJA2, LLAMA_ENGINE
from sharp_gguf.overlay import mends
from sharp_gguf.overlay.passes import Overlay, Terseness
from sharp_gguf.overlay.stored import KEEPS, CacheSwitch
from sharp_gguf.planning import terse_place
from sharp_gguf.planning.analysis import Analysis, Scope, analyse
from sharp_gguf.runtimes.known import SEARCHED

CANNOT = "the template cannot take an overlay"
_TERSE_MARK = "Terse-prompt"


class Wishes(NamedTuple):
    """What the user wants of an overlay, besides its mends."""

    terseness: Terseness | None = None
    proves_terseness: bool = False
    """If not, it is off and nobody has asked for it, so it alone is no reason for an overlay."""
    system: str | None = None
    keep_cache: bool = False
    readable: bool = False


class Overlaid(NamedTuple):
    text: str
    mended: tuple[str, ...] = ()
    unmended: Mapping[str, str] = {}
    """The rules that still fail, each with the reason."""
    warnings: tuple[str, ...] = ()


def overlaid(bare: ChatTemplate, scope: Scope, wishes: Wishes) -> Overlaid:
    """A template that has no use for an overlay comes back as it is."""
    first = analysis = analyse(bare, scope)
    if not bare.runs_anywhere:
        problem = analysis.before.findings[0].mismatches[0].problem
        cause = f"{CANNOT}, and is beyond mending: {problem}"
        raise UnsupportedError(cause, advice="`check` shows the request.")
    beneath, switch, warnings = analysis.beneath or bare, None, []
    if wishes.keep_cache:
        switch = cache_switch(analysis)
        if switch is None:
            warnings.append(
                "--keep-cache changes nothing: no kwarg of the template, and no one of its "
                "conditions, makes its prompts only grow"
            )
        else:
            kwargs = {**switch.kwargs, KEEPS: True}
            kept = analyse(
                beneath.with_texts(switch.put_in(beneath.program.text), None, **kwargs), scope
            )
            analysis = replace(kept, before=first.before)
            if any(departures(trial, growing(trial)).rereads for trial in kept.trials):
                warnings.append("with --keep-cache, some chats are still read again")
    usual, terseness = analysis.mends(JINJA2), wishes.terseness
    if "terse" in beneath.program.reads or not beneath.requirements:
        terseness = None
    overlay = Overlay(
        *(usual, analysis.mends(LLAMA_ENGINE), None, wishes.system, beneath.own_fields),
        *(first.marks, switch, analysis.mended, sorted(scope.ignored), scope.names),
    )
    is_respelt = beneath.program is not bare.program
    has_work = overlay.mends or overlay.llama_mends or overlay.marks or overlay.system or switch
    left = {rule: why for rule, why in analysis.left.items() if rule not in scope.ignored}
    if not (has_work or is_respelt or (terseness and wishes.proves_terseness)):
        return Overlaid(bare.program.text, (), left, tuple(warnings))
    if terseness:
        placed = terseness if mends.SYSTEM in usual else terse_place.place(beneath, terseness)
        overlay = overlay._replace(terseness=placed)
        if wishes.proves_terseness:
            overlay, warning = _with_terseness_proven(overlay, beneath, analysis)
            warnings += filter(None, [warning])
    if is_respelt:
        warnings.append(
            "llama.cpp rejects or misreads how the template spells something, so that "
            "is spelt otherwise beneath the overlay, with the same meaning"
        )
    if "tool-turns" in analysis.mended:
        warnings.append(
            "calls and results now reach the prompt, but the template has no place for a "
            "list of tools, so the model is not told of them"
        )
    text = overlay._replace(readable=wishes.readable).put_on(beneath.program.text, SEARCHED)
    allowed = " ".join([beneath.program.text, *overlay.marks])
    if found := next((word for word in SEARCHED if word in text and word not in allowed), None):
        raise RefusedError(f"{CANNOT}: it would hold `{found}`, which runtimes search for")
    return Overlaid(text, analysis.mended, left, tuple(warnings))


def cache_switch(analysis: Analysis) -> CacheSwitch | None:
    """It is searched for in the runtime that reads most again."""
    assert analysis.beneath is not None
    worst = max(analysis.trials, key=lambda trial: departures(trial, growing(trial)))
    chosen = analysis.mends(worst.runtime.engine)
    return find_switch(analysis.beneath, worst.runtime, chosen)


def _with_terseness_proven(
    overlay: Overlay, beneath: ChatTemplate, analysis: Analysis
) -> tuple[Overlay, str | None]:
    """Try it in its place, then before the user's text, else go without. A warning comes too."""
    assert overlay.terseness is not None
    chats = (ASKED, HISTORY, INSTRUCTED, replace(ASKED, tools=[WEATHER_TOOL]))
    for terseness in (overlay.terseness, overlay.terseness._replace(leads=[None] * 3)):
        # With texts that stand in for the user's, which could be anything.
        tried = overlay._replace(
            terseness=terseness._replace(prompt=_TERSE_MARK),
            system=overlay.system and "System-text",
        )
        text = tried.put_on(beneath.program.text, SEARCHED)
        on, off = (beneath.with_texts(text, terse=terse).trial() for terse in (True, False))
        pairs = [(on.prompt(chat), off.prompt(chat)) for chat in chats if off.prompt(chat)]
        adds = all(_TERSE_MARK in new and terse_place.holds_all_of(new, old) for new, old in pairs)
        known = {*analysis.before.failed, *analysis.after.failed}
        failed = judge([on], known).failed if adds else {}
        if adds and (not failed or failed.keys() <= judge([off]).failed.keys()):
            is_moved = terseness.on and None in terseness.leads[:2] and overlay.system is None
            warning = (
                "a system message would cost this template its default one, so if a "
                "request has none, the terseness prompt goes before the user's text"
            )
            return overlay._replace(terseness=terseness), warning if is_moved else None
    warning = "this template has no place for the terseness prompt, so it was left out"
    return overlay._replace(terseness=None), warning
