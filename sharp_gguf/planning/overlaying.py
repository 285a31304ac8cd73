"""Making a template's overlay from its analysis."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from sharp_gguf.checks.judging import judge
from sharp_gguf.checks.marks import ASKED, HISTORY, INSTRUCTED
from sharp_gguf.checks.prompt_cache import cache_misses, find_switch, growing_chats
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

NO_OVERLAY = "the template cannot take an overlay"
_TERSE_MARK = "Terse-prompt"


class OverlaidTemplate(NamedTuple):
    """One template with its overlay, and what that does for it."""

    text: str
    mended: tuple[str, ...] | None = ()
    """These rules failed before, and pass now. It is None if no overlay was tried."""
    unmended: Mapping[str, str] = {}
    """These rules still fail, each for the reason that is given."""
    warnings: tuple[str, ...] = ()


def overlaid(
    bare: ChatTemplate, scope: Scope, choices: Choices, *, readable: bool
) -> OverlaidTemplate:
    """Put an overlay with these choices on a template. One that needs none comes back as it is."""
    analysis = analyse(bare, scope)
    if not bare.runs_anywhere:
        fault = analysis.before.findings[0].mismatches[0].problem
        cause = f"{NO_OVERLAY}, and is beyond mending: {fault}"
        raise UnsupportedError(cause, advice="`check` shows the request.")
    beneath = analysis.beneath or bare
    parser_texts = analysis.parser_texts
    uncached = analysis
    switch = None
    warnings: list[str] = []
    if choices.keep_cache:
        switch, analysis, warnings = _keeping_the_cache(analysis, beneath, scope)
    overlay = Overlay(
        mends=analysis.mends(JINJA2),
        llama_mends=analysis.mends(LLAMA_ENGINE),
        system=choices.system,
        own_fields=beneath.own_fields,
        parser_texts=parser_texts,
        cache=switch,
        mended=analysis.mended,
        ignored=sorted(scope.ignored),
        runtimes=scope.names,
        readable=readable,
    )
    if switch:
        overlay = overlay._replace(
            uncached_mends=uncached.mends(JINJA2),
            uncached_llama_mends=uncached.mends(LLAMA_ENGINE),
        )
    can_be_terse = "terse" not in beneath.program.reads and beneath.requirements is not None
    wants_terseness = can_be_terse and bool(choices.terse or choices.terse_prompt)
    is_respelt = beneath.program is not bare.program
    has_work = (
        overlay.mends or overlay.llama_mends or overlay.parser_texts or overlay.system or switch
    )
    left = {rule: why for rule, why in analysis.left.items() if rule not in scope.ignored}
    if choices.terse_prompt and not can_be_terse:
        warnings.append(
            "--terse-prompt was left out, since the template has a `terse` switch of its own"
        )
    if not (has_work or is_respelt or wants_terseness):
        return OverlaidTemplate(bare.program.text, (), left, tuple(warnings))
    if can_be_terse:  # the prompt is stored even if it is off, so that a request can ask for it
        terseness = Terseness(choices.terse_prompt or TERSE_PROMPT, bool(choices.terse))
        if mends.SYSTEM not in overlay.mends:
            terseness = terse_place.place(beneath, terseness)
        overlay = overlay._replace(terseness=terseness)
    if wants_terseness:
        overlay, its_warnings = _with_terseness_proven(overlay, beneath, analysis)
        warnings += its_warnings
    warnings += _side_effects(analysis, is_respelt=is_respelt)
    return OverlaidTemplate(_text_of(overlay, beneath), analysis.mended, left, tuple(warnings))


def kwarg_against_the_cache(bare: ChatTemplate, spared: Collection[str]) -> str | None:
    """Return a baked kwarg whose opposite would save rereading. Those in `spared` are not tried."""

    def rereads(template: ChatTemplate) -> int:
        return cache_misses(template.trial(), growing_chats(template.trial())).rereads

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
    """Return the switch that keeps the cache, the analysis with that switch on, and warnings."""
    switch = _cache_switch(analysis)
    if switch is None:
        warning = (
            "--keep-cache changes nothing: we found no switch in this template that would save "
            "the server from reading earlier messages again"
        )
        return None, analysis, [warning]
    kwargs = {**switch.kwargs, KEEPS: True}
    switched = beneath.with_texts(switch.put_in(beneath.program.text), None, **kwargs)
    with_switch = analyse(switched, scope)
    warnings = []
    if any(cache_misses(trial, growing_chats(trial)).rereads for trial in with_switch.trials):
        warnings.append("even with --keep-cache, the server must read some chats again")
    return switch, replace(with_switch, before=analysis.before), warnings


def _side_effects(analysis: Analysis, *, is_respelt: bool) -> list[str]:
    """Return warnings of what the mends do, or fail to do, that a user would not expect."""
    warnings = []
    if is_respelt:
        warnings.append(
            "llama.cpp rejects or misreads a part of the template, so that part has been "
            "rewritten with the same meaning"
        )
    if "tool-turns" in analysis.mended:
        warnings.append(
            "calls and results now reach the prompt, but the template has no place for a "
            "list of tools, so the model is not told of them"
        )
    return warnings


def _text_of(overlay: Overlay, beneath: ChatTemplate) -> str:
    """Put the overlay on, unless that adds a text from which a runtime draws conclusions."""
    text = overlay.put_on(beneath.program.text, SEARCHED)
    allowed = " ".join([beneath.program.text, *overlay.parser_texts])
    for word in SEARCHED:
        if word in text and word not in allowed:
            raise RefusedError(
                f"{NO_OVERLAY}: that would add the text `{word}`, "
                "which changes how some servers treat the model"
            )
    return text


def _cache_switch(analysis: Analysis) -> CacheSwitch | None:
    """Search for what makes the prompts only grow, in the runtime that reads most again."""
    assert analysis.beneath is not None
    worst = max(analysis.trials, key=lambda trial: cache_misses(trial, growing_chats(trial)))
    chosen = analysis.mends(worst.runtime.engine)
    return find_switch(analysis.beneath, worst.runtime, chosen)


def _with_terseness_proven(
    overlay: Overlay, beneath: ChatTemplate, analysis: Analysis
) -> tuple[Overlay, list[str]]:
    """Return the overlay with a terseness prompt that does no harm, and warnings about that.

    The prompt is tried in a system message, then before the user's text, and else left out.
    """
    assert overlay.terseness is not None
    # There is one lead for each kind of request. None puts the prompt before the user's text.
    before_the_users_text = overlay.terseness._replace(leads=[None, None, None])
    for terseness in (overlay.terseness, before_the_users_text):
        if not _is_harmless(terseness, overlay, beneath, analysis):
            continue
        warnings = []
        plain_lead, tools_lead, _ = terseness.leads
        if terseness.on and None in (plain_lead, tools_lead) and overlay.system is None:
            warnings.append(
                "if a request has no system message, the terseness prompt goes before the user's "
                "text, so that the model keeps its default system prompt"
            )
        return overlay._replace(terseness=terseness), warnings
    warning = "this template has no place for the terseness prompt, so it was left out"
    return overlay._replace(terseness=None), [warning]


def _is_harmless(
    terseness: Terseness, overlay: Overlay, beneath: ChatTemplate, analysis: Analysis
) -> bool:
    """Tell whether the terseness prompt arrives, takes no text away, and makes no rule fail."""
    # Marks stand in for the user's own texts, which could be anything.
    with_marks = overlay._replace(
        terseness=terseness._replace(prompt=_TERSE_MARK),
        system=overlay.system and "System-text",
    )
    text = with_marks.put_on(beneath.program.text, SEARCHED)
    terse_on = beneath.with_texts(text, terse=True).trial()
    terse_off = beneath.with_texts(text, terse=False).trial()
    for chat in (ASKED, HISTORY, INSTRUCTED, replace(ASKED, tools=[WEATHER_TOOL])):
        usual_prompt = terse_off.prompt(chat)
        if not usual_prompt:
            continue
        terse_prompt = terse_on.prompt(chat)
        if _TERSE_MARK not in terse_prompt:
            return False
        if not terse_place.holds_all_of(terse_prompt, usual_prompt):
            return False
    failing_anyway = {*analysis.before.failed, *analysis.after.failed}
    failed = judge([terse_on], failing_anyway).failed
    return not failed or failed.keys() <= judge([terse_off]).failed.keys()
