"""From the options and a model to the exact template text, checked."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from sharp_gguf.errors import RefusedError, UnsupportedError, UsageError
from sharp_gguf.families.family import Family, Switches
from sharp_gguf.families.known import FAMILIES, choices_in, from_a_later_release, kinship, owner_of
from sharp_gguf.jinja.baking import Baked, bake, unbake
from sharp_gguf.jinja.text import Text
from sharp_gguf.lazy import lazy
from sharp_gguf.planning.options import Template, TemplateOptions, Wanted
from sharp_gguf.planning.patching import Decision, decision_for
from sharp_gguf.targets.base import Model, Target
from sharp_gguf.targets.locations import Location, locate
from sharp_gguf.targets.opening import open_template

if TYPE_CHECKING:
    from sharp_gguf.planning.given import GivenTemplates


class Recipe:
    """Options with their source read, once, however many models follow."""

    def __init__(self, template: Template, is_asked_for: bool = True) -> None:
        """An overlay that `is_asked_for` by name gets a warning if it turns out to be needless."""
        self._is_asked_for = is_asked_for
        if not isinstance(template, TemplateOptions):
            template = TemplateOptions(source=template)
        self.options = options = template
        self._baked = Baked(options.defaults, options.pins)

    @lazy
    def source(self) -> Target | None:
        source = self.options.source
        return None if source is None else open_template(locate(source))

    @lazy
    def _given(self) -> "GivenTemplates":
        from sharp_gguf.planning.given import GivenTemplates  # which loads the rules

        return GivenTemplates(self.options, self._is_asked_for)

    def words(self, target: Location, destination: Location | None) -> list[object]:
        return ["patch", target, destination or "--in-place", *self.options.words()]

    def decide(self, model: Model, output: Location | None, pad: bool | None) -> Decision:
        wanted = self.wanted_for(model)
        is_plain = self.options.source is not None and not self.options.overlay
        if pad is None and is_plain and output is not None:
            pad = not isinstance(output, Path)
        return decision_for(model, wanted, output, pad is not False)

    def wanted_for(self, model: Target | None) -> Wanted:
        """Without a model, the bundled template comes in its readable form."""
        source = self.source or (self._own(model) if self.options.overlay else None)
        replaced = (source if self.options.overlay else None) if self.source else model
        if replaced and (later := from_a_later_release(replaced.text() or "")):
            cause = f"holds {later}, from a later release"
            raise RefusedError(cause, path=replaced.location, advice="Upgrade sharp-gguf.")
        wanted = self._given.wanted(source, model) if source else self._bundled(model)
        warnings = (
            *wanted.warnings,
            *self._about_kwargs(wanted.default),
            *self._dropped(model.text() or "" if model else "", wanted.default),
        )
        return wanted._replace(warnings=tuple(dict.fromkeys(warnings)))

    def _own(self, model: Target | None) -> Target | None:
        """The model, if an overlay is to go on its own template. Else it gets the bundled one."""
        if model is None:
            if self.options.profile:
                return None
            raise UsageError("--overlay needs a template to go on: name it with --template")
        kin = kinship(model)
        if self.options.profile and kin.has_a_stranger:
            raise RefusedError(
                "--overlay keeps the model's own template, and --profile would replace it",
                advice="Leave --profile out to mend it, or --overlay to embed Sharp in its place.",
            )
        return None if self.options.profile or (kin.bundled and not kin.has_a_stranger) else model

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
            from sharp_gguf.checks.vetting import vet

            if problem := vet(text).problem:
                raise RefusedError(f"with these baked values, {problem}")
        return Wanted(text, None, family.first_problem, profile.warnings)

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

    def _about_kwargs(self, text: str) -> Iterator[str]:
        for key in self._baked.defaults:
            from sharp_gguf.runtimes.llama_requests import SUPPLIED

            if key in SUPPLIED:
                yield f"llama.cpp supplies `{key}`, so a default has no effect there: use --pin"
        baked = unbake(text)[0].values
        asked = {*self._baked.values, *["terse"] * (self.options.terse is not None)}
        if keys := sorted(asked & baked.keys()):
            from sharp_gguf.checks.vetting import never_read

            for key in never_read(text, keys):
                yield f"the template never reads `{key}`, so baking it changes nothing"

    def _dropped(self, before: str, after: str) -> Iterator[str]:
        """Each choice of an earlier patch that this one undoes without being asked to."""
        baked = unbake(after)[0].values
        for key in sorted(unbake(before)[0].values.keys() - baked.keys()):
            yield f"`{key}` was baked in before, and no longer is"
        old, new = choices_in(before), choices_in(after)
        if old.terse is False and new.terse and self.options.terse is None and "terse" not in baked:
            yield "terseness was off, and is now on: give --no-terse again to keep it off"
        for flag, what, had, has in (
            ("--terse-prompt", "terseness wording", old.terse_prompt, new.terse_prompt),
            ("--system", "system prompt", old.system, new.system),
            ("--portable", "portable form", old.portable, new.portable or self.options.portable),
        ):
            if had and not has:
                yield f"the earlier patch's {what} is dropped: give {flag} again to keep it"
