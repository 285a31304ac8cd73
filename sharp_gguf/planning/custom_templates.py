"""Someone else's template as it is to be embedded: baked, made portable, or under an overlay."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

from sharp_gguf.checks.template import ChatTemplate, TemplateCache
from sharp_gguf.checks.thinking import ThinkingSwitches, find_switches
from sharp_gguf.errors import RefusedError, TemplateError, concerning
from sharp_gguf.families.choices import Choices, SourceTemplates
from sharp_gguf.families.known import match_family
from sharp_gguf.jinja import sandbox
from sharp_gguf.jinja.baking import Baked, bake
from sharp_gguf.jinja.portable import without_generation_tags
from sharp_gguf.models.base import DEFAULT, TOOL_USE, Guard, Target
from sharp_gguf.overlay.stored import vendors_text
from sharp_gguf.planning import thinking
from sharp_gguf.planning.analysis import Scope, analyse
from sharp_gguf.planning.edits import BuiltTemplate
from sharp_gguf.planning.overlaying import (
    NO_OVERLAY,
    OverlaidTemplate,
    kwarg_against_the_cache,
    overlaid,
)
from sharp_gguf.planning.refusals import no_switch, spoils_the_cache
from sharp_gguf.planning.suitability import Review, never_read, review
from sharp_gguf.runtimes.parsers import parser_for


class CustomTemplates:
    """The part of `build` that renders. It works on each distinct template once in a run."""

    def __init__(self, *, skip_checks: bool, readable: bool) -> None:
        self._skip_checks = skip_checks
        self._readable = readable
        self.cache = TemplateCache()
        self._overlay_once = lru_cache(maxsize=256)(self._overlay)

    def switches_of(self, text: str) -> ThinkingSwitches:
        """Find how thinking is switched in the vendor's text. A broken template has no switch."""
        try:
            return find_switches(self.cache.load(vendors_text(text)))
        except TemplateError:  # the review says what is wrong with it
            return ThinkingSwitches({}, {}, is_off_unasked=False, opens_a_block=False)

    def build(
        self, choices: Choices, source: SourceTemplates, model: Target | None
    ) -> BuiltTemplate:
        """Give each of the source's templates the choices, and check that it suits the model."""
        finished = {}
        faults = []
        with concerning(source.location):
            warnings = self._about_thinking(choices, source, model)
            for name, original in source.texts.items():
                text = original
                if choices.portable:
                    text = without_generation_tags(original)
                kwargs = self._kwargs_for(choices, text)
                reviewed = Review([], [])
                if not source.is_the_models:
                    reviewed = review(bake(text, kwargs), bake(original, kwargs), model, name)
                elif text != original:  # it is known to suit the model, but we have changed it
                    reviewed = review(bake(text, kwargs), bake(original, kwargs), None, name)
                its_choices = replace(choices, source=None, kwargs=kwargs)
                finished[name] = self._with_choices(text, its_choices, model)
                faults += [_about(name, fault) for fault in reviewed.faults]
                warnings += reviewed.warnings
                warnings += [_about(name, warning) for warning in finished[name].warnings]
        if faults and not self._skip_checks:
            advice = "Mend the template, or embed it as it is with --skip-checks."
            raise RefusedError("\n".join(faults), path=source.location, advice=advice)
        built = _together(finished, model)
        if not source.is_the_models:
            built = built._replace(taken_from=source.location.name)
        return built.with_warnings(*warnings, *faults)

    def _about_thinking(
        self, choices: Choices, source: SourceTemplates, model: Target | None
    ) -> list[str]:
        """Refuse a level of thinking that cannot be had, and warn of one that needs more."""
        level = choices.thinking
        is_for_a_folders_server = model is None or (model.form == "folder" and not model.is_for_mlx)
        if level is None:
            if model and is_for_a_folders_server and choices.kwargs.pins:
                switches = self.switches_of(source.texts[DEFAULT])
                return thinking.warnings_for_pins(choices.kwargs.pins, switches)
            return []
        switches = self.switches_of(source.texts[DEFAULT])
        if level not in switches.levels:
            raise no_switch(level, switches.levels)
        if not is_for_a_folders_server:
            return []
        # An exported template may or may not be meant for a folder's server.
        may_refuse = model is not None and not self._skip_checks
        architecture = model.architecture if model else None
        return thinking.warnings_for_a_folder(level, switches, architecture, may_refuse=may_refuse)

    def _kwargs_for(self, choices: Choices, text: str) -> Baked:
        """Return the user's kwargs, with those that give this template its level of thinking."""
        if choices.thinking is None:
            return choices.kwargs
        switches = self.switches_of(text)
        if choices.thinking not in switches.levels:  # only a template for tools can lack it
            return choices.kwargs
        return choices.kwargs.updated(thinking.pins_for(choices.thinking, switches))

    def _with_choices(self, text: str, choices: Choices, model: Target | None) -> OverlaidTemplate:
        """Give one template the choices, by baked kwargs alone where those are enough."""
        is_terse_unread = bool(choices.terse and never_read(text, ["terse"]))
        if not (choices.overlay or is_terse_unread):
            return OverlaidTemplate(bake(text, _with_terse(choices)), mended=None)
        sandbox.start()
        scope = Scope.of(model, choices.ignored, sorted(choices.runtimes))
        kwargs = choices.kwargs.without("terse").values
        try:
            vocabulary = model.vocabulary() if model else None
            bare = self.cache.load(vendors_text(text), None, vocabulary, kwargs)
            return self._overlay_once(bare, scope, choices)
        except TemplateError as error:
            advice = "Embed a working template with --template."
            raise RefusedError(f"{NO_OVERLAY}: {error.cause}", advice=advice) from None

    def _overlay(self, bare: ChatTemplate, scope: Scope, choices: Choices) -> OverlaidTemplate:
        """Put an overlay and the kwargs on a template, if llama.cpp then keeps its parser."""
        if choices.keep_cache:
            key = kwarg_against_the_cache(bare, self.switches_of(bare.program.text).keys)
            if key:
                raise spoils_the_cache(key, bare.kwargs[key])
        result = overlaid(bare, scope, choices, readable=self._readable)
        kwargs = choices.kwargs
        if "terse" in bare.program.reads:  # it has a switch of its own
            kwargs = _with_terse(choices)
        text = bake(result.text, kwargs)
        old = parser_for(bare.program.text + " ".join(analyse(bare, scope).parser_texts)).name
        new = parser_for(text).name
        if old != new:
            cause = f"llama.cpp would misread replies: its parser would change from {old} to {new}"
            raise RefusedError(
                cause, advice="Take tags such as `<tool_call>` out of --default and --pin."
            )
        return result._replace(text=text)


def _with_terse(choices: Choices) -> Baked:
    """Return the kwargs for a template without our switch, where `terse` is one like any other."""
    if choices.terse is None or "terse" in choices.kwargs.values:
        return choices.kwargs
    return choices.kwargs.updated(Baked({"terse": choices.terse}))


def _together(templates: dict[str, OverlaidTemplate], model: Target | None) -> BuiltTemplate:
    """Join the templates of one model. A rule is mended only if none of them still fails it."""
    unmended = {}
    for name in reversed(templates):  # so that the default template's reason is the one kept
        for rule, why in templates[name].unmended.items():
            unmended[rule] = _about(name, why)
    built = BuiltTemplate(
        default=templates[DEFAULT].text,
        guard=_guard_passed_by(templates.values(), model),
        unmended=unmended,
    )
    if TOOL_USE in templates:
        built = built._replace(tool_use=templates[TOOL_USE].text)
    if templates[DEFAULT].mended is None:
        return built
    mended = []
    for template in templates.values():
        mended += [rule for rule in template.mended or () if rule not in unmended]
    return built._replace(mended=tuple(dict.fromkeys(mended)))


def _guard_passed_by(templates: Iterable[OverlaidTemplate], model: Target | None) -> Guard | None:
    """Return the check of the model's family, unless one of the templates is known to fail it."""
    if model is None:
        return None
    family = match_family(model).guard
    if family is None or any(family.guard(template.text) for template in templates):
        return None
    return family.first_fault


def _about(name: str, sentence: str) -> str:
    """Put a template's name before a sentence about it, unless it is the default template."""
    if name == DEFAULT:
        return sentence
    return f"`{name}`: {sentence}"
