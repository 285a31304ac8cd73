"""From the options and a model to the exact template text, checked."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from sharp_gguf.errors import FormatError, RefusedError, UnsupportedError, concerning
from sharp_gguf.families.family import Family, Switches
from sharp_gguf.families.known import FAMILIES, kinship, owner_of
from sharp_gguf.jinja.baking import Baked, bake, unbake
from sharp_gguf.jinja.text import Text
from sharp_gguf.planning.options import Template, TemplateOptions
from sharp_gguf.targets.base import DEFAULT, TOOL_USE, Guard, Target
from sharp_gguf.targets.locations import locate
from sharp_gguf.targets.opening import open_template

_SUPPLIED_BY_LLAMA_CPP = ("enable_thinking", "preserve_thinking")


class Wanted(NamedTuple):
    default: str
    tool_use: str | None = None
    """Only if the source has a template of its own for requests with tools."""
    guard: Guard | None = None
    """The guard that it passed, which is then run again on the written file."""
    warnings: tuple[str, ...] = ()


class Recipe:
    """Options with their source read, once, however many models follow."""

    def __init__(self, template: Template) -> None:
        if not isinstance(template, TemplateOptions):
            template = TemplateOptions(source=template)
        self.options = options = template
        self.source = None if options.source is None else open_template(locate(options.source))
        # The bundled template has a switch for terseness; any other needs the kwarg baked in.
        terse = self.source and options.terse is not None and "terse" not in options.pins
        defaults = {"terse": options.terse} if terse else {}
        self._baked = Baked(defaults | dict(options.defaults), options.pins)

    def wanted_for(self, model: Target | None) -> Wanted:
        """Without a model, the bundled template comes in its readable form."""
        wanted = self._from_source(self.source, model) if self.source else self._bundled(model)
        warnings = (*wanted.warnings, *self._about_kwargs(wanted.default, model))
        return wanted._replace(warnings=tuple(dict.fromkeys(warnings)))

    def _bundled(self, model: Target | None) -> Wanted:
        options = self.options
        family, profile = self._profile(model)
        terse, prompt = options.terse is not False, options.terse_prompt
        switches = Switches(profile.text, terse, prompt, options.portable, model is not None)
        text = bake(family.template(switches), self._baked)
        if problems := family.guard(text):
            raise RefusedError(
                f"the template fails the guard: {'; '.join(one.text for one in problems)}",
                advice=f"llama.cpp would lose its {family.name} parser. "
                "Take that text out of the prompt or the baked values.",
            )
        if self._baked.values:
            from sharp_gguf.jinja.vetting import vet

            if problem := vet(text).problem:
                raise RefusedError(f"with these baked values, {problem}")
        return Wanted(text, None, partial(_first_problem, family), profile.warnings)

    def _profile(self, model: Target | None) -> tuple[Family, Text]:
        given = self.options.profile
        if model is None:
            owner = owner_of(given) or FAMILIES[0]
            return owner, Text(given or owner.profiles[0])
        kin = kinship(model)
        if (family := owner_of(given) or kin.bundled) is None:
            advice = "Use --template for another template, or --profile to embed Sharp anyway."
            raise UnsupportedError(str(kin.standing.refusal), advice=advice)
        return family, family.choose_profile(model, kin.identity, given)

    def _from_source(self, source: Target, model: Target | None) -> Wanted:
        from sharp_gguf.jinja.portable import without_generation_tags
        from sharp_gguf.planning.suitability import review

        texts, problems, warnings = {}, [], []
        for name, template in sorted(source.templates.items()):
            if name not in (DEFAULT, TOOL_USE):
                warnings.append(f"the source's template `{name}` is not copied")
                continue
            with concerning(source.location):
                original = bake(_as_text(template), self._baked)
            texts[name] = without_generation_tags(original) if self.options.portable else original
            found = review(texts[name], original, model, name)
            problems += [one if name == DEFAULT else f"`{name}`: {one}" for one in found.problems]
            warnings += found.warnings
        if problems and not self.options.skip_checks:
            advice = "Mend the template, or embed it as it is with --skip-checks."
            raise RefusedError("\n".join(problems), path=source.location, advice=advice)
        family = kinship(model).guard if model else None
        passes = family and not any(map(family.guard, texts.values()))
        guard = partial(_first_problem, family) if family and passes else None
        return Wanted(texts[DEFAULT], texts.get(TOOL_USE), guard, (*warnings, *problems))

    def _about_kwargs(self, text: str, model: Target | None) -> Iterator[str]:
        for key in _SUPPLIED_BY_LLAMA_CPP:
            if key in self._baked.defaults:
                yield f"llama.cpp supplies `{key}`, so a default has no effect there: use --pin"
        if self._baked.values:
            from sharp_gguf.jinja.vetting import never_read

            for key in never_read(text, self._baked.values):
                yield f"the template never reads `{key}`, so baking it changes nothing"
        before = unbake(model.text() or "")[0].values if model else {}
        for key in sorted(before.keys() - unbake(text)[0].values.keys()):
            yield f"`{key}` was baked in before, and no longer is"


def _first_problem(family: Family, text: str) -> str | None:
    return next((problem.text for problem in family.guard(text)), None)


def _as_text(template: bytes) -> str:
    try:
        return template.decode()
    except UnicodeDecodeError as error:
        raise FormatError(f"its template is not UTF-8: {error}") from None
