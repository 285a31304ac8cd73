"""From the options and a model to the exact template text, checked."""

from collections.abc import Iterator

from sharp_gguf.errors import RefusedError, UnsupportedError, UsageError
from sharp_gguf.families.family import Family, Switches
from sharp_gguf.families.known import FAMILIES, kinship, owner_of
from sharp_gguf.jinja.baking import Baked, bake, unbake
from sharp_gguf.jinja.overlay import take_off
from sharp_gguf.jinja.text import Text
from sharp_gguf.planning.options import Template, TemplateOptions
from sharp_gguf.planning.wanted import Wanted, guard_of
from sharp_gguf.targets.base import Target
from sharp_gguf.targets.locations import locate
from sharp_gguf.targets.opening import open_template

_SUPPLIED_BY_LLAMA_CPP = ("enable_thinking", "preserve_thinking")


class Recipe:
    """Options with their source read, once, however many models follow."""

    def __init__(self, template: Template) -> None:
        if not isinstance(template, TemplateOptions):
            template = TemplateOptions(source=template)
        self.options = options = template
        self.source = None if options.source is None else open_template(locate(options.source))
        self._baked = Baked(options.defaults, options.pins)
        self._given = None
        if self.source or options.overlay:
            from sharp_gguf.planning.given import GivenTemplates

            self._given = GivenTemplates(options)

    def wanted_for(self, model: Target | None) -> Wanted:
        """Without a model, the bundled template comes in its readable form."""
        source = self.source
        if self.options.overlay and not (source or self.options.profile):
            if model is None:
                raise UsageError("--overlay needs a template to go on: name it with --template")
            source = None if kinship(model).bundled else model
        wanted = (
            self._given.wanted(source, model) if self._given and source else self._bundled(model)
        )
        warnings = (*wanted.warnings, *self._about_kwargs(wanted.default, model))
        return wanted._replace(warnings=tuple(dict.fromkeys(warnings)))

    def _bundled(self, model: Target | None) -> Wanted:
        options = self.options
        family, profile = self._profile(model)
        terse, prompt = options.terse is not False, options.terse_prompt
        switches = Switches(
            profile.text, terse, prompt, options.portable, model is not None, options.system
        )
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
        return Wanted(text, None, guard_of(family), profile.warnings)

    def _profile(self, model: Target | None) -> tuple[Family, Text]:
        given = self.options.profile
        if model is None:
            owner = owner_of(given) or FAMILIES[0]
            return owner, Text(given or owner.profiles[0])
        kin = kinship(model)
        if (family := owner_of(given) or kin.bundled) is None:
            advice = (
                "Use --overlay to mend its own template, --template to embed another, "
                "or --profile to embed Sharp anyway."
            )
            raise UnsupportedError(str(kin.standing.refusal), advice=advice)
        return family, family.choose_profile(model, kin.beneath, given)

    def _about_kwargs(self, text: str, model: Target | None) -> Iterator[str]:
        for key in _SUPPLIED_BY_LLAMA_CPP:
            if key in self._baked.defaults:
                yield f"llama.cpp supplies `{key}`, so a default has no effect there: use --pin"
        baked = unbake(text)[0].values
        asked = {*self._baked.values, *["terse"] * (self.options.terse is not None)}
        if keys := sorted(asked & baked.keys()):
            from sharp_gguf.jinja.vetting import never_read

            for key in never_read(text, keys):
                yield f"the template never reads `{key}`, so baking it changes nothing"
        before, plain = unbake(model.text() or "" if model else "")
        for key in sorted(before.values.keys() - baked.keys()):
            yield f"`{key}` was baked in before, and no longer is"
        if (label := take_off(plain)[0]) and label.has_system and self.options.system is None:
            yield "the earlier overlay's system prompt is dropped: give --system again to keep it"
