"""Someone else's template as it is to be embedded: baked, made portable, or under an overlay."""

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
from sharp_gguf.models.base import DEFAULT, TOOL_USE, Target
from sharp_gguf.overlay.stored import vendors_text
from sharp_gguf.planning import thinking
from sharp_gguf.planning.analysis import Scope, analyse
from sharp_gguf.planning.options import BuiltTemplate
from sharp_gguf.planning.overlaying import CANNOT, Overlaid, kwarg_against_the_cache, overlaid
from sharp_gguf.planning.refusals import no_switch, spoils_the_cache
from sharp_gguf.planning.suitability import Review, never_read, review
from sharp_gguf.runtimes.parsers import parser_for


class CustomTemplates:
    """The part of `build` that renders. It works on each distinct template once in a run."""

    def __init__(self, *, skip_checks: bool, readable: bool) -> None:
        self._skip_checks, self._readable = skip_checks, readable
        self.cache = TemplateCache()
        self._overlay_once = lru_cache(maxsize=256)(self._overlay)

    def switches_of(self, text: str) -> ThinkingSwitches:
        """Find how thinking is switched beneath our lines. A broken template has no switch."""
        try:
            return find_switches(self.cache.load(vendors_text(text)))
        except TemplateError:  # the review says what is wrong with it
            return ThinkingSwitches({}, {}, is_off_unasked=False, opens_a_block=False)

    def build(
        self, choices: Choices, source: SourceTemplates, model: Target | None
    ) -> BuiltTemplate:
        """Give each of the source's templates the choices, and check that it suits the model."""
        made, problems = {}, []
        with concerning(source.location):
            warnings = self._about_thinking(choices, source, model)
            for name, original in source.texts.items():
                text = without_generation_tags(original) if choices.portable else original
                kwargs = self._kwargs_for(choices, text)
                found = Review([], [])
                if not source.is_the_models or text != original:
                    suited = None if source.is_the_models else model
                    found = review(bake(text, kwargs), bake(original, kwargs), suited, name)
                made[name] = self._made(text, replace(choices, source=None, kwargs=kwargs), model)
                problems += [_about(name, problem) for problem in found.problems]
                warnings += found.warnings
                warnings += [_about(name, warning) for warning in made[name].warnings]
        if problems and not self._skip_checks:
            advice = "Mend the template, or embed it as it is with --skip-checks."
            raise RefusedError("\n".join(problems), path=source.location, advice=advice)
        taken_from = None if source.is_the_models else source.location.name
        built = _together(made, model)._replace(taken_from=taken_from)
        return built.warning(*warnings, *problems)

    def _about_thinking(
        self, choices: Choices, source: SourceTemplates, model: Target | None
    ) -> list[str]:
        level = choices.thinking
        if level is None:
            return []
        switches = self.switches_of(source.texts[DEFAULT])
        if level not in switches.levels:
            raise no_switch(level, switches.levels)
        if model and (model.form != "folder" or model.is_for_mlx):
            return []
        # An exported template may or may not be meant for a folder's server.
        may_refuse = model is not None and not self._skip_checks
        architecture = model.architecture if model else None
        return thinking.warnings_for_a_folder(level, switches, architecture, may_refuse=may_refuse)

    def _kwargs_for(self, choices: Choices, text: str) -> Baked:
        if choices.thinking is None:
            return choices.kwargs
        switches = self.switches_of(text)
        if choices.thinking not in switches.levels:  # only a template for tools can lack it
            return choices.kwargs
        return choices.kwargs.updated(thinking.pins_for(choices.thinking, switches))

    def _made(self, text: str, choices: Choices, model: Target | None) -> Overlaid:
        is_terse_unread = bool(choices.terse and never_read(text, ["terse"]))
        if not (choices.overlay or is_terse_unread):
            return Overlaid(bake(text, _with_terse(choices)), mended=None)
        sandbox.start()
        scope = Scope.of(model, choices.ignored, sorted(choices.runtimes))
        kwargs = choices.kwargs.without("terse").values
        try:
            vocabulary = model.vocabulary() if model else None
            bare = self.cache.load(vendors_text(text), None, vocabulary, kwargs)
            return self._overlay_once(bare, scope, choices)
        except TemplateError as error:
            advice = "Embed a working template with --template."
            raise RefusedError(f"{CANNOT}: {error.cause}", advice=advice) from None

    def _overlay(self, bare: ChatTemplate, scope: Scope, choices: Choices) -> Overlaid:
        if choices.keep_cache:
            key = kwarg_against_the_cache(bare, self.switches_of(bare.program.text).keys)
            if key:
                raise spoils_the_cache(key, bare.kwargs[key])
        made = overlaid(bare, scope, choices, readable=self._readable)
        has_its_own_switch = "terse" in bare.program.reads
        text = bake(made.text, _with_terse(choices) if has_its_own_switch else choices.kwargs)
        old = parser_for(bare.program.text + " ".join(analyse(bare, scope).marks)).name
        new = parser_for(text).name
        if old != new:
            cause = f"with this overlay, llama.cpp's parser would change from {old} to {new}"
            raise RefusedError(cause, advice="Take its markers out of --default and --pin.")
        return made._replace(text=text)


def _with_terse(choices: Choices) -> Baked:
    """Return the kwargs for a template without our switch, where `terse` is one like any other."""
    if choices.terse is None or "terse" in choices.kwargs.values:
        return choices.kwargs
    return choices.kwargs.updated(Baked({"terse": choices.terse}))


def _together(made: dict[str, Overlaid], model: Target | None) -> BuiltTemplate:
    """Join the templates of one model. A rule is mended only if none of them still fails it."""
    family = match_family(model).guard if model else None
    if family and any(family.guard(template.text) for template in made.values()):
        family = None
    unmended = {
        rule: _about(name, why)
        for name in reversed(made)
        for rule, why in made[name].unmended.items()
    }
    cured = (rule for template in made.values() for rule in template.mended or ())
    mended = tuple(dict.fromkeys(rule for rule in cured if rule not in unmended))
    return BuiltTemplate(
        default=made[DEFAULT].text,
        tool_use=made[TOOL_USE].text if TOOL_USE in made else None,
        guard=family.first_fault if family else None,
        mended=None if made[DEFAULT].mended is None else mended,
        unmended=unmended,
    )


def _about(name: str, finding: str) -> str:
    return finding if name == DEFAULT else f"`{name}`: {finding}"
