"""The one function that turns choices into a template."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from sharp_gguf.errors import RefusedError, UnsupportedError
from sharp_gguf.families.choices import Choices
from sharp_gguf.families.family import Family, TemplateSwitches
from sharp_gguf.families.known import FAMILIES, match_family, owner_of
from sharp_gguf.jinja.baking import bake
from sharp_gguf.jinja.text import Text
from sharp_gguf.models.base import Target
from sharp_gguf.planning.edits import BuiltTemplate
from sharp_gguf.planning.refusals import no_switch, spoils_the_cache

if TYPE_CHECKING:
    from sharp_gguf.planning.custom_templates import CustomTemplates


class NoBundledTemplateError(UnsupportedError):
    """A model that none of our templates is made for. `fix` can still mend its own."""


def build(
    choices: Choices, model: Target | None, custom: "Callable[[], CustomTemplates]"
) -> BuiltTemplate:
    """Return the checked template that gives `model` these choices, or refuse one of them.

    Without a model, the bundled template comes in its readable form. `custom` is only called for
    any other template, because loading the rules takes longer than a whole patch.
    """
    if choices.source is not None:
        return custom().build(choices, choices.source, model)
    family, profile = _family_and_profile(choices.profile, model)
    if choices.thinking:
        raise no_switch(choices.thinking, levels=())
    for key, value in choices.kwargs.values.items():
        if choices.keep_cache and key in family.cache_kwargs and not value:
            raise spoils_the_cache(key, value)
    switches = TemplateSwitches(
        profile=profile.text,
        terse=bool(choices.terse),
        terse_prompt=choices.terse_prompt,
        portable=choices.portable,
        compact=model is not None,
        system=choices.system,
        keep_cache=choices.keep_cache,
    )
    text = bake(family.template(switches), choices.kwargs)
    _refuse_if_broken(text, family, choices)
    return BuiltTemplate(text, guard=family.first_fault, warnings=profile.warnings)


def _family_and_profile(chosen: str | None, model: Target | None) -> tuple[Family, Text]:
    """Pick the bundled template and its profile: the chosen one, or else the model's."""
    if model is None:
        owner = owner_of(chosen) or FAMILIES[0]
        return owner, Text(chosen or owner.profiles[0])
    match = match_family(model)
    family = owner_of(chosen) or match.bundled
    if family is None:
        advice = "--template embeds another, and --profile embeds Sharp anyway."
        raise NoBundledTemplateError(str(match.traits.refusal), advice=advice)
    return family, family.choose_profile(model, match.without_overlay, chosen)


def _refuse_if_broken(text: str, family: Family, choices: Choices) -> None:
    """Refuse a bundled template that the user's own texts or kwargs have spoilt."""
    faults = family.guard(text)
    if faults:
        raise RefusedError(
            f"llama.cpp would misread replies: {'; '.join(fault.text for fault in faults)}",
            advice=f"llama.cpp would lose its {family.name} parser. "
            "Take that text out of the prompt, --default or --pin.",
        )
    if choices.kwargs.values:
        from sharp_gguf.planning.suitability import why_useless

        reason = why_useless(text)
        if reason:
            raise RefusedError(f"with these values, {reason}")
