"""Laying a command's options over the choices that a model holds."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from sharp_gguf.errors import FormatError, RefusedError, UnsupportedError, UsageError
from sharp_gguf.families.choices import Choices, SourceTemplates
from sharp_gguf.families.identity import Identity
from sharp_gguf.families.known import FamilyMatch, identity_of, match_family, owner_of
from sharp_gguf.jinja.baking import Baked
from sharp_gguf.models.base import DEFAULT, TOOL_USE, Target
from sharp_gguf.overlay.stored import vendors_text
from sharp_gguf.planning.options import TemplateOptions


class CommandDefaults(NamedTuple):
    """What a command does where neither its options nor the model say anything."""

    terse: bool = True
    """Whether terseness is on, the first time that a model is changed."""
    mends: bool = False
    """Whether a template that Sharp is not made to replace gets an overlay unasked."""
    sharp_only: bool = False
    """Whether it passes over a model of another family that we have changed before."""


PATCH = CommandDefaults()
BATCH = CommandDefaults(sharp_only=True)
FIX = CommandDefaults(terse=False, mends=True)

_OPTIONS_THAT_TAKE_BACK = {
    "thinking": "--thinking auto",
    "terse": "--no-terse",
    "cache": "--no-keep-cache",
    "keep_cache": "--no-keep-cache",
}
"""A user may try these names with `--drop`, but each of those choices has an option of its own."""


def merge_choices(
    held: Choices,
    options: TemplateOptions,
    defaults: CommandDefaults,
    model: Target | None,
    source: Target | None,
) -> Choices:
    """Return what `model` should hold. `source` is the opened `options.source`.

    The later word wins: first comes what the model holds, then what a source of our own making
    holds, and last the options.
    """
    if "all" in options.drop:
        held = Choices(overlay=held.overlay)
    if source:
        held = _with_choices_of(identity_of(source).choices, held)
    wanted = _with_options(_without(held, options.drop), options)

    if source:
        wanted = _from_source(wanted, source, options, defaults, model)
    elif model and _keeps_its_template(match_family(model), options, defaults):
        wanted = replace(
            wanted,
            source=_source_of(model, is_the_models=True),
            profile=None,
            overlay=_gets_an_overlay(wanted, options, defaults),
        )
    else:
        wanted = replace(wanted, profile=_bundled_profile(model, options), overlay=False)

    wants_mends = _wants_mends(options, defaults)
    if wants_mends:  # every rule is then looked at anew
        wanted = replace(wanted, ignored=frozenset(options.ignore))
    gets_sharp = wanted.source is None
    if wanted.terse is None and (gets_sharp or (wants_mends and wanted.overlay)):
        wanted = replace(wanted, terse=defaults.terse)
    return wanted


def needless_drops(identities: Collection[Identity], drop: Collection[str]) -> Iterator[str]:
    """Yield a warning for each name given to `--drop` that none of these templates holds."""
    for name in sorted(set(drop) - {"all", "template"}):
        if any(_has_choice(identity, name) for identity in identities):
            continue
        if name in _OPTIONS_THAT_TAKE_BACK:
            yield f"--drop {name} changes nothing: use {_OPTIONS_THAT_TAKE_BACK[name]} for that"
        else:
            yield f"--drop {name} changes nothing: the template holds no such choice"


def _has_choice(identity: Identity, name: str) -> bool:
    """Tell whether a template has a kwarg or a choice that `--drop` knows by this name."""
    if name in identity.baked.values:
        return True
    return _without(identity.choices, [name]) != identity.choices


def _with_choices_of(source: Choices, held: Choices) -> Choices:
    """Lay a source's choices over a model's. Ignored rules were for the template that goes."""
    return replace(
        source,
        terse=_new_or_held(source.terse, held.terse),
        terse_prompt=source.terse_prompt or held.terse_prompt,
        system=source.system or held.system,
        keep_cache=source.keep_cache or held.keep_cache,
        thinking=source.thinking or held.thinking,
        kwargs=held.kwargs.updated(source.kwargs),
        portable=source.portable or held.portable,
        runtimes=source.runtimes | held.runtimes,
    )


def _new_or_held(new: bool | None, held: bool | None) -> bool | None:
    """Return the new position of a switch, or the held one if nobody has moved it."""
    if new is None:
        return held
    return new


def _without(held: Choices, names: Collection[str]) -> Choices:
    """Take back the choices that `--drop` names. With the overlay go all that it carried."""
    if "overlay" in names and held.overlay:
        held = Choices(thinking=held.thinking, kwargs=held.kwargs)
    if "terse" in names and held.kwargs.values.get("terse") is not None:
        held = replace(held, terse=None)  # the variable had also moved this switch
    if "system" in names:
        held = replace(held, system=None)
    if "terse-prompt" in names:
        held = replace(held, terse_prompt=None)
    if "portable" in names:
        held = replace(held, portable=False)
    if "runtime" in names:
        held = replace(held, runtimes=frozenset())
    return replace(held, kwargs=held.kwargs.without(*names))


def _with_options(held: Choices, options: TemplateOptions) -> Choices:
    """Replace each choice about which the options say something, and keep the others."""
    new_kwargs = Baked(options.defaults, options.pins)
    held_kwargs = held.kwargs
    terse = held.terse
    if options.terse is not None:
        terse = bool(options.terse)
        held_kwargs = held_kwargs.without("terse")  # which would overrule the option
    if new_kwargs.values.get("terse") is not None:
        terse = bool(new_kwargs.values["terse"])

    thinking = options.thinking or held.thinking
    if thinking == "auto":
        thinking = None
    runtimes = held.runtimes
    if options.runtime:
        runtimes |= {options.runtime}
    return replace(
        held,
        terse=terse,
        terse_prompt=options.terse_prompt or held.terse_prompt,
        system=options.system or held.system,
        keep_cache=bool(_new_or_held(options.keep_cache, held.keep_cache)),
        thinking=thinking,
        kwargs=held_kwargs.updated(new_kwargs),
        portable=options.portable or held.portable,
        runtimes=runtimes,
        ignored=held.ignored.union(options.ignore),
    )


def _wants_mends(options: TemplateOptions, defaults: CommandDefaults) -> bool:
    """Tell whether the command is `fix`, or was given `--overlay`."""
    return options.overlay or defaults.mends


def _gets_an_overlay(wanted: Choices, options: TemplateOptions, defaults: CommandDefaults) -> bool:
    """Tell whether someone else's template has an overlay, is asked for one, or needs one."""
    needs_one = any(wanted.built_in) or options.runtime is not None
    return _wants_mends(options, defaults) or wanted.overlay or needs_one


def _keeps_its_template(
    match: FamilyMatch, options: TemplateOptions, defaults: CommandDefaults
) -> bool:
    """Say whether a model keeps the template that it has. If not, it gets the bundled one."""
    identity = match.identity
    wants_mends = _wants_mends(options, defaults)
    if options.profile and wants_mends and match.has_foreign_template:
        raise RefusedError(
            "mends go on the model's own template, and --profile would replace it",
            advice="Leave --profile out to mend it. `patch --profile` embeds Sharp in its place.",
        )
    if options.profile or "template" in options.drop or match.without_overlay.claim == "sharp":
        return False
    if not match.bundled:
        is_asked = wants_mends or options.keep_cache or options.thinking
        return bool(is_asked or (identity.is_our_work and not defaults.sharp_only))
    if match.has_foreign_template:
        return wants_mends or identity.is_our_work
    # Only `--template` puts an overlay on a stock template. Earlier releases did it unasked.
    return identity.kind == "overlay" and not identity.is_outdated


def _bundled_profile(model: Target | None, options: TemplateOptions) -> str | None:
    """Return the profile that the user chose, now or earlier. None leaves it to be detected."""
    if options.profile:
        return options.profile
    if model is None:
        if options.overlay:
            raise UsageError("--overlay needs a template to go on: name it with --template")
        return None
    match = match_family(model)
    was_forced = match.without_overlay.claim == "sharp" and not match.bundled
    if was_forced and owner_of(match.without_overlay.profile):
        return match.without_overlay.profile
    return None


def _from_source(
    wanted: Choices,
    source: Target,
    options: TemplateOptions,
    defaults: CommandDefaults,
    model: Target | None,
) -> Choices:
    """Fill in the source. A template of ours is built anew only if the choices need that."""
    without_overlay = match_family(source).without_overlay
    is_stock = without_overlay.kind == "stock" and without_overlay.profile is not None
    if defaults.mends and is_stock and model and match_family(model).family:
        # Sharp is the mended form of a stock template, and does better than an overlay on it.
        return replace(wanted, profile=without_overlay.profile, overlay=False)

    identity = identity_of(source)
    is_rebuilt = _wants_mends(options, defaults) or _must_be_rebuilt(identity, wanted, options)
    if identity.claim and not is_rebuilt:
        return _copied_as_it_is(source, identity.choices, wanted)
    if identity.kind == "edited" and identity.claim == "sharp":
        raise RefusedError(
            "is an edited Sharp template, and your other choices would lose that edit",
            path=source.location,
            advice="To embed it as it is, give `patch` only this --template and --drop all.",
        )
    if identity.claim == "sharp" and owner_of(identity.profile):
        return replace(wanted, profile=identity.profile, overlay=False)

    has_overlay = _gets_an_overlay(wanted, options, defaults)
    if not has_overlay:  # the last template's terseness alone is no reason for an overlay
        wanted = replace(wanted, terse=options.terse)
    templates = _source_of(source, as_it_is=not identity.claim)
    return replace(wanted, source=templates, profile=None, overlay=has_overlay)


def _copied_as_it_is(source: Target, its_choices: Choices, wanted: Choices) -> Choices:
    """Return the choices for a source of our making: its text, and only what that lacks."""
    terse = wanted.terse
    if terse == its_choices.terse:
        terse = None
    return Choices(
        source=_source_of(source, as_it_is=True),
        terse=terse,
        thinking=wanted.thinking,
        kwargs=wanted.kwargs,
        portable=wanted.portable and not its_choices.portable,
    )


def _must_be_rebuilt(source: Identity, wanted: Choices, options: TemplateOptions) -> bool:
    """Say whether a source of our making would have to be built anew to hold what is wanted."""
    held = source.choices
    if wanted.built_in != held.built_in or wanted.overlay != held.overlay or options.runtime:
        return True
    if source.kind == "edited":  # a baked kwarg can switch terseness, and spares the edit
        return False
    loses_portable = held.portable and not wanted.portable
    return wanted.terse != held.terse or loses_portable or options.readable


def _source_of(
    target: Target, *, is_the_models: bool = False, as_it_is: bool = False
) -> SourceTemplates:
    """Decode a target's templates, and take our own lines off them unless `as_it_is`."""
    if DEFAULT not in target.templates:
        raise UnsupportedError(
            "has no chat template to put an overlay on", advice="Give it one with --template."
        )
    texts = {}
    for name in sorted(target.templates.keys() & {DEFAULT, TOOL_USE}):
        try:
            text = target.templates[name].decode()
        except UnicodeDecodeError as error:
            raise FormatError(f"its template is not UTF-8: {error}", path=target.location) from None
        if not as_it_is:
            text = vendors_text(text)
        texts[name] = text
    return SourceTemplates(target.location, texts, is_the_models)
