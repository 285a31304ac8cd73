"""From the options and a model to the exact template text, checked."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from sharp_gguf.errors import RefusedError, UnsupportedError, UsageError
from sharp_gguf.families.family import Family, Switches
from sharp_gguf.families.known import (
    FAMILIES,
    choices_in,
    from_a_later_release,
    identify,
    match_family,
    owner_of,
)
from sharp_gguf.jinja.baking import Baked, bake, unbake
from sharp_gguf.jinja.text import Text
from sharp_gguf.lazy import lazy
from sharp_gguf.models.base import Model, Target
from sharp_gguf.models.locations import Location
from sharp_gguf.phrases import our_command
from sharp_gguf.planning.edits import Decision, decision_for
from sharp_gguf.planning.options import BuiltTemplate, Template, TemplateOptions, Work, no_switch
from sharp_gguf.stores.opening import open_template
from sharp_gguf.stores.selecting import find

if TYPE_CHECKING:
    from sharp_gguf.planning.custom_templates import CustomTemplates


class TemplateBuilder:
    """Options with their source read, once, however many models follow."""

    def __init__(self, template: Template, work: Work | None = None) -> None:
        self._work = work or Work()
        if not isinstance(template, TemplateOptions):
            template = TemplateOptions(source=template)
        self.options = options = template
        self._baked = Baked(options.defaults, options.pins)

    @lazy
    def source(self) -> Target | None:
        source = self.options.source
        return None if source is None else open_template(find(source))

    @lazy
    def _custom(self) -> "CustomTemplates":
        from sharp_gguf.planning.custom_templates import CustomTemplates  # which loads the rules

        return CustomTemplates(self.options, self._work)

    @property
    def _keeps_own(self) -> bool:
        return bool(self.options.overlay or self.options.keep_cache)

    def words(self, target: Location, destination: Location | None) -> list[object]:
        return ["patch", target, destination or "--in-place", *self.options.words()]

    def decide(self, model: Model, output: Location | None, pad: bool | None) -> Decision:
        built = self.build(model)
        is_plain = self.options.source is not None and not self._keeps_own
        if pad is None and is_plain and output is not None:
            pad = not isinstance(output, Path)
        return decision_for(model, built, output, pad is not False)

    def build(self, model: Target | None) -> BuiltTemplate:
        """Without a model, the bundled template comes in its readable form."""
        source = self.source or (
            self._own(model) if self._keeps_own or self.options.thinking else None
        )
        replaced = (source if self._keeps_own else None) if self.source else model
        if replaced and (later := from_a_later_release(replaced.text() or "")):
            cause = f"holds {later}, from a later release"
            raise RefusedError(cause, path=replaced.location, advice="Upgrade sharp-gguf.")
        built = self._custom.build(source, model) if source else self._bundled(model)
        warnings = (
            *built.warnings,
            *self._about_kwargs(built.default),
            *self._dropped(model.text() or "" if model else "", built.default),
        )
        return built._replace(warnings=tuple(dict.fromkeys(warnings)))

    def _own(self, model: Target | None) -> Target | None:
        """The model, if an overlay is to go on its own template. Else it gets the bundled one."""
        if model is None:
            if self.options.profile or not self.options.overlay:
                return None
            raise UsageError("--overlay needs a template to go on: name it with --template")
        match = match_family(model)
        if not self.options.overlay and (match.bundled or self.options.profile):
            return None
        if self.options.profile and match.has_foreign_template:
            raise RefusedError(
                "--overlay keeps the model's own template, and --profile would replace it",
                advice="Leave --profile out to mend it, or --overlay to embed Sharp in its place.",
            )
        return (
            None
            if self.options.profile or (match.bundled and not match.has_foreign_template)
            else model
        )

    def _bundled(self, model: Target | None) -> BuiltTemplate:
        options = self.options
        family, profile = self._profile(model)
        terse, prompt = options.terse is not False, options.terse_prompt
        if options.thinking:
            raise no_switch(options.thinking, ())
        switches = Switches(
            *(profile.text, terse, prompt, options.portable, model is not None, options.system),
            bool(options.keep_cache),
        )
        text = bake(family.template(switches), self._baked)
        if problems := family.guard(text):
            raise RefusedError(
                f"the template fails the guard: {'; '.join(problem.text for problem in problems)}",
                advice=f"llama.cpp would lose its {family.name} parser. "
                "Take that text out of the prompt or the baked values.",
            )
        if self._baked.values:
            from sharp_gguf.planning.suitability import why_useless

            if problem := why_useless(text):
                raise RefusedError(f"with these baked values, {problem}")
        return BuiltTemplate(text, None, family.first_problem, profile.warnings)

    def _profile(self, model: Target | None) -> tuple[Family, Text]:
        given = self.options.profile
        if model is None:
            owner = owner_of(given) or FAMILIES[0]
            return owner, Text(given or owner.profiles[0])
        match = match_family(model)
        if (family := owner_of(given) or match.bundled) is None:
            advice = (
                f"To mend its own template: {our_command('fix', model.location)}\n"
                "--template embeds another, and --profile embeds Sharp anyway."
            )
            raise UnsupportedError(str(match.traits.refusal), advice=advice)
        return family, family.choose_profile(model, match.beneath, given)

    def _about_kwargs(self, text: str) -> Iterator[str]:
        for key in self._baked.defaults:
            from sharp_gguf.runtimes.known import supplier_of

            if runtime := supplier_of(key):
                yield f"{runtime} supplies `{key}`, so a default has no effect there: use --pin"
        baked = unbake(text)[0].values
        asked = {*self._baked.values, *(["terse"] if self.options.terse is not None else [])}
        if keys := sorted(asked & baked.keys()):
            from sharp_gguf.planning.suitability import never_read

            for key in never_read(text, keys):
                yield f"the template never reads `{key}`, so baking it changes nothing"

    def _dropped(self, before: str, after: str) -> Iterator[str]:
        """Each choice of an earlier patch that this one undoes unasked, and the cost of a new."""
        baked = unbake(after)[0].values
        for key in sorted(unbake(before)[0].values.keys() - baked.keys()):
            yield f"`{key}` was baked in before, and no longer is"
        old, new = choices_in(before), choices_in(after)
        if old.terse is False and new.terse and self.options.terse is None and "terse" not in baked:
            yield "terseness was off, and is now on: give --no-terse again to keep it off"
        if new.keep_cache and not old.keep_cache:
            yield (
                "--keep-cache keeps past reasoning in the context, which the vendor chose to drop. "
                "That fills the context sooner, and its effect on answers has not been measured"
            )
        if (
            self._work.is_asked_for
            and identify(before.encode()).kind == "edited"
            and not self.source
        ):
            yield "the template that it held had been edited, and the edit is not carried over"
        for flag, what, had, has in (
            (
                "--keep-cache",
                "keeping of the cache",
                old.keep_cache,
                new.keep_cache or self.options.keep_cache is False,
            ),
            ("--terse-prompt", "terseness wording", old.terse_prompt, new.terse_prompt),
            ("--system", "system prompt", old.system, new.system),
            ("--portable", "portable form", old.portable, new.portable or self.options.portable),
        ):
            if had and not has:
                yield f"the earlier patch's {what} is dropped: give {flag} again to keep it"
