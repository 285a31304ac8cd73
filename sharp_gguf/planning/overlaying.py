"""Making a template's overlay from its analysis."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from sharp_gguf.checks.judging import judge
from sharp_gguf.checks.marks import ASKED, HISTORY, INSTRUCTED
from sharp_gguf.checks.prompt_cache import departures, find_switch, growing
from sharp_gguf.checks.template import ChatTemplate
from sharp_gguf.errors import RefusedError, UnsupportedError
from sharp_gguf.families.choices import Choices
from sharp_gguf.jinja.bundled import TERSE_PROMPT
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


class Overlaid(NamedTuple):
    """One template with its overlay, and what that does for it."""

    text: str
    mended: tuple[str, ...] | None = ()
    """None if no overlay was tried."""
    unmended: Mapping[str, str] = {}
    """The rules that still fail, each with the reason."""
    warnings: tuple[str, ...] = ()


def overlaid(bare: ChatTemplate, scope: Scope, choices: Choices, *, readable: bool) -> Overlaid:
    """Put an overlay with these choices on a template. One that needs none comes back as it is."""
    analysis = analyse(bare, scope)
    if not bare.runs_anywhere:
        problem = analysis.before.findings[0].mismatches[0].problem
        cause = f"{CANNOT}, and is beyond mending: {problem}"
        raise UnsupportedError(cause, advice="`check` shows the request.")
    beneath, marks = analysis.beneath or bare, analysis.marks
    switch, warnings = None, list[str]()
    if choices.keep_cache:
        switch, analysis, warnings = _keeping_the_cache(analysis, beneath, scope)
    overlay = Overlay(
        mends=analysis.mends(JINJA2),
        llama_mends=analysis.mends(LLAMA_ENGINE),
        system=choices.system,
        own_fields=beneath.own_fields,
        marks=marks,
        cache=switch,
        mended=analysis.mended,
        ignored=sorted(scope.ignored),
        runtimes=scope.names,
        readable=readable,
    )
    can_be_terse = "terse" not in beneath.program.reads and beneath.requirements is not None
    wants_terseness = can_be_terse and bool(choices.terse or choices.terse_prompt)
    is_respelt = beneath.program is not bare.program
    has_work = overlay.mends or overlay.llama_mends or overlay.marks or overlay.system or switch
    left = {rule: why for rule, why in analysis.left.items() if rule not in scope.ignored}
    if choices.terse_prompt and not can_be_terse:
        warnings.append("the template has a terseness switch of its own, so yours was left out")
    if not (has_work or is_respelt or wants_terseness):
        return Overlaid(bare.program.text, (), left, tuple(warnings))
    if can_be_terse:
        terseness = Terseness(choices.terse_prompt or TERSE_PROMPT, bool(choices.terse))
        if mends.SYSTEM not in overlay.mends:
            terseness = terse_place.place(beneath, terseness)
        overlay = overlay._replace(terseness=terseness)
    if wants_terseness:
        overlay, warning = _with_terseness_proven(overlay, beneath, analysis)
        warnings += filter(None, [warning])
    warnings += _side_effects(analysis, is_respelt=is_respelt)
    return Overlaid(_text_of(overlay, beneath), analysis.mended, left, tuple(warnings))


def kwarg_against_the_cache(bare: ChatTemplate, spared: Collection[str]) -> str | None:
    """Return a baked kwarg whose opposite would save rereading. Those in `spared` are not tried."""

    def rereads(template: ChatTemplate) -> int:
        return departures(template.trial(), growing(template.trial())).rereads

    if not bare.kwargs.get("keep_cache", True):
        return "keep_cache"
    for key, value in bare.kwargs.items():
        if key not in spared and key in bare.switches:
            opposite = bare.with_texts(bare.program.text, None, **{key: not value})
            if rereads(opposite) < rereads(bare):
                return key
    return None


def _keeping_the_cache(
    analysis: Analysis, beneath: ChatTemplate, scope: Scope
) -> tuple[CacheSwitch | None, Analysis, list[str]]:
    """Find the switch, and analyse the template anew with it. Warnings come last."""
    switch = cache_switch(analysis)
    if switch is None:
        warning = (
            "--keep-cache changes nothing: no kwarg of the template, and no one of its "
            "conditions, makes its prompts only grow"
        )
        return None, analysis, [warning]
    kwargs = {**switch.kwargs, KEEPS: True}
    kept = analyse(beneath.with_texts(switch.put_in(beneath.program.text), None, **kwargs), scope)
    still_rereads = any(departures(trial, growing(trial)).rereads for trial in kept.trials)
    warnings = ["with --keep-cache, some chats are still read again"] if still_rereads else []
    return switch, replace(kept, before=analysis.before), warnings


def _side_effects(analysis: Analysis, *, is_respelt: bool) -> list[str]:
    warnings = []
    if is_respelt:
        warnings.append(
            "llama.cpp rejects or misreads how the template spells something, so that "
            "is now spelt in another way, with the same meaning"
        )
    if "tool-turns" in analysis.mended:
        warnings.append(
            "calls and results now reach the prompt, but the template has no place for a "
            "list of tools, so the model is not told of them"
        )
    return warnings


def _text_of(overlay: Overlay, beneath: ChatTemplate) -> str:
    text = overlay.put_on(beneath.program.text, SEARCHED)
    allowed = " ".join([beneath.program.text, *overlay.marks])
    for word in SEARCHED:
        if word in text and word not in allowed:
            raise RefusedError(f"{CANNOT}: it would hold `{word}`, which runtimes search for")
    return text


def cache_switch(analysis: Analysis) -> CacheSwitch | None:
    """Search for what makes the prompts only grow, in the runtime that reads most again."""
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
