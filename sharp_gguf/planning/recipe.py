"""From the options and a model to the exact template text, checked."""

from dataclasses import dataclass

from sharp_gguf.errors import FormatError, RefusedError, concerning
from sharp_gguf.families.lfm25.building import build, compact
from sharp_gguf.families.lfm25.guard import guard_problems
from sharp_gguf.families.lfm25.profile_choice import choose_profile
from sharp_gguf.families.lfm25.profiles import PROFILES, THINK
from sharp_gguf.jinja.baking import Baked, bake, unbake
from sharp_gguf.jinja.portable import without_generation_tags
from sharp_gguf.planning.options import Template, TemplateOptions
from sharp_gguf.targets.base import DEFAULT, TOOL_USE, Target
from sharp_gguf.targets.locations import locate
from sharp_gguf.targets.opening import open_template

_SUPPLIED_BY_LLAMA_CPP = ("enable_thinking", "preserve_thinking")


@dataclass(frozen=True)
class Wanted:
    default: str
    tool_use: str | None
    """Only if the source has a template of its own for requests with tools."""
    guarded: bool
    """Whether it passed the guard, which is then run again on the written file."""
    warnings: tuple[str, ...]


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
        warnings: list[str] = []
        if self.source:
            texts, guarded = self._from_source(self.source, model, warnings)
        else:
            texts, guarded = {DEFAULT: self._bundled(model, warnings)}, True
        warnings += self._about_kwargs(texts[DEFAULT], model)
        return Wanted(texts[DEFAULT], texts.get(TOOL_USE), guarded, tuple(dict.fromkeys(warnings)))

    def _bundled(self, model: Target | None, warnings: list[str]) -> str:
        options = self.options
        if model:
            profile = choose_profile(model, options.profile, warnings)
        else:
            profile = PROFILES[options.profile or THINK.name]
        text = build(profile, terse=options.terse is not False, prompt=options.terse_prompt)
        text = without_generation_tags(text) if options.portable else text
        text = bake(compact(text) if model else text, self._baked)
        if problems := guard_problems(text):
            raise RefusedError(
                f"the template fails the guard: {'; '.join(problems)}",
                advice="llama.cpp would lose its LFM2.5 parser. "
                "Take that text out of the terse prompt or the baked values.",
            )
        if self._baked.values:
            from sharp_gguf.jinja.vetting import vet

            if problem := vet(text).problem:
                raise RefusedError(f"with these baked values, {problem}")
        return text

    def _from_source(
        self, source: Target, model: Target | None, warnings: list[str]
    ) -> tuple[dict[str, str], bool]:
        from sharp_gguf.planning.suitability import review

        texts, problems = {}, []
        for name, template in sorted(source.templates.items()):
            if name not in (DEFAULT, TOOL_USE):
                warnings.append(f"the source's template `{name}` is not copied")
                continue
            with concerning(source.location):
                original = bake(_as_text(template), self._baked)
            texts[name] = without_generation_tags(original) if self.options.portable else original
            found = review(texts[name], original, model, name, warnings)
            problems += found if name == DEFAULT else [f"`{name}`: {one}" for one in found]
        if problems and not self.options.skip_checks:
            advice = "Mend the template, or embed it as it is with --skip-checks."
            raise RefusedError("\n".join(problems), path=source.location, advice=advice)
        warnings += problems
        passes = bool(model and model.is_lfm25) and not any(map(guard_problems, texts.values()))
        return texts, passes

    def _about_kwargs(self, text: str, model: Target | None) -> list[str]:
        warnings = [
            f"llama.cpp supplies `{key}` itself, so a default has no effect there: use --pin"
            for key in _SUPPLIED_BY_LLAMA_CPP
            if key in self._baked.defaults
        ]
        if self._baked.values:
            from sharp_gguf.jinja.vetting import never_read

            unread = never_read(text, self._baked.values)
            warnings += [
                f"the template never reads `{key}`, so baking it changes nothing" for key in unread
            ]
        if model and model.identity.baked.values:
            lost = model.identity.baked.values.keys() - unbake(text)[0].values.keys()
            warnings += [f"`{key}` was baked in before, and no longer is" for key in sorted(lost)]
        return warnings


def _as_text(template: bytes) -> str:
    try:
        return template.decode()
    except UnicodeDecodeError as error:
        raise FormatError(f"its template is not UTF-8: {error}") from None
