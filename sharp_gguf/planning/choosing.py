"""Laying a command's options over the choices that a model holds."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from sharp_gguf.errors import FormatError, RefusedError, UnsupportedError, UsageError
from sharp_gguf.families.choices import Choices, SourceTemplates
from sharp_gguf.families.identity import Identity
from sharp_gguf.families.known import FamilyMatch, identify, match_family, owner_of
from sharp_gguf.jinja.baking import Baked
from sharp_gguf.models.base import DEFAULT, TOOL_USE, Target
from sharp_gguf.overlay.stored import vendors_text
from sharp_gguf.planning.options import TemplateOptions


class Defaults(NamedTuple):
    """What a command does where neither its options nor the model say anything."""

    terse: bool = True
    mends: bool = False
    """Whether a template that Sharp is not made to replace gets an overlay unasked."""
    sharp_only: bool = False
    """Whether it passes over a model of another family that we have changed before."""


PATCH = Defaults()
BATCH = Defaults(sharp_only=True)
FIX = Defaults(terse=False, mends=True)


def choose(
    held: Choices,
    options: TemplateOptions,
    defaults: Defaults,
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
        held = _with_those_of(identify(source.templates[DEFAULT]), held)
    wanted = _with_options(_without(held, options.drop), options)
    wants_mends = options.overlay or defaults.mends
    if source:
        wanted = _from_source(wanted, source, options, defaults, model)
    elif model and _keeps_its_own(match_family(model), options, defaults):
        has_overlay = wants_mends or wanted.overlay or _needs_overlay(wanted, options)
        own = _source_of(model, is_the_models=True)
        wanted = replace(wanted, source=own, profile=None, overlay=has_overlay)
    else:
        wanted = replace(wanted, profile=_profile(model, options), overlay=False)
    if wants_mends:  # which looks at every rule anew
        wanted = replace(wanted, ignored=frozenset(options.ignore))
    if wanted.terse is None and (wanted.source is None or (wants_mends and wanted.overlay)):
        wanted = replace(wanted, terse=defaults.terse)
    return wanted


def needless_drops(identities: Collection[Identity], drop: Collection[str]) -> Iterator[str]:
    """Yield a warning for each name given to `--drop` that none of these templates holds."""
    for name in sorted(set(drop) - {"all", "template"}):
        is_a_kwarg = any(name in known.baked.values for known in identities)
        is_a_choice = any(_without(known.choices, [name]) != known.choices for known in identities)
        if not (is_a_kwarg or is_a_choice):
            yield f"--drop {name} changes nothing: the template holds no such choice"


def _with_those_of(source: Identity, held: Choices) -> Choices:
    """Add the choices of a source. An overlay's mends were for the template that it replaces."""
    theirs = source.choices
    return replace(
        theirs,
        terse=held.terse if theirs.terse is None else theirs.terse,
        terse_prompt=theirs.terse_prompt or held.terse_prompt,
        system=theirs.system or held.system,
        keep_cache=theirs.keep_cache or held.keep_cache,
        thinking=theirs.thinking or held.thinking,
        kwargs=held.kwargs.updated(theirs.kwargs),
        portable=theirs.portable or held.portable,
        runtimes=theirs.runtimes | held.runtimes,
    )


def _without(held: Choices, names: Collection[str]) -> Choices:
    if "overlay" in names and held.overlay:
        held = Choices(thinking=held.thinking, kwargs=held.kwargs)
    return replace(
        held,
        system=None if "system" in names else held.system,
        terse_prompt=None if "terse-prompt" in names else held.terse_prompt,
        portable=held.portable and "portable" not in names,
        runtimes=frozenset() if "runtime" in names else held.runtimes,
        kwargs=held.kwargs.without(*names),
    )


def _with_options(held: Choices, options: TemplateOptions) -> Choices:
    given, kwargs, terse = Baked(options.defaults, options.pins), held.kwargs, held.terse
    if options.terse is not None:
        kwargs, terse = kwargs.without("terse"), bool(options.terse)
    if given.values.get("terse") is not None:
        terse = bool(given.values["terse"])
    thinking = options.thinking or held.thinking
    return replace(
        held,
        terse=terse,
        terse_prompt=options.terse_prompt or held.terse_prompt,
        system=options.system or held.system,
        keep_cache=held.keep_cache if options.keep_cache is None else options.keep_cache,
        thinking=None if thinking == "auto" else thinking,
        kwargs=kwargs.updated(given),
        portable=options.portable or held.portable,
        runtimes=held.runtimes.union(filter(None, [options.runtime])),
        ignored=held.ignored.union(options.ignore),
    )


def _needs_overlay(wanted: Choices, options: TemplateOptions) -> bool:
    return any(wanted.built_in) or options.runtime is not None


def _keeps_its_own(match: FamilyMatch, options: TemplateOptions, defaults: Defaults) -> bool:
    """Say whether a model keeps the template that it has. If not, it gets the bundled one."""
    identity, wants_mends = match.identity, options.overlay or defaults.mends
    if options.profile and wants_mends and match.has_foreign_template:
        raise RefusedError(
            "mends go on the model's own template, and --profile would replace it",
            advice="Leave --profile out to mend it. `patch --profile` embeds Sharp in its place.",
        )
    if options.profile or "template" in options.drop or match.beneath.claim == "sharp":
        return False
    if not match.bundled:
        is_asked = wants_mends or options.keep_cache or options.thinking
        return bool(is_asked or (identity.is_our_work and not defaults.sharp_only))
    if match.has_foreign_template:
        return wants_mends or identity.is_our_work
    # Only `--template` puts an overlay on a stock template. Earlier releases did it unasked.
    return identity.kind == "overlay" and not identity.is_outdated


def _profile(model: Target | None, options: TemplateOptions) -> str | None:
    if options.profile:
        return options.profile
    if model is None:
        if options.overlay:
            raise UsageError("--overlay needs a template to go on: name it with --template")
        return None
    match = match_family(model)
    was_forced = match.beneath.claim == "sharp" and not match.bundled
    return match.beneath.profile if was_forced and owner_of(match.beneath.profile) else None


def _from_source(
    wanted: Choices,
    source: Target,
    options: TemplateOptions,
    defaults: Defaults,
    model: Target | None,
) -> Choices:
    """Fill in the source. A template of ours is built anew only if the choices need that."""
    identity, wants_mends = identify(source.templates[DEFAULT]), options.overlay or defaults.mends
    beneath = match_family(source).beneath
    is_stock = beneath.kind == "stock" and beneath.profile is not None
    if defaults.mends and is_stock and model and match_family(model).family:
        return replace(wanted, profile=beneath.profile, overlay=False)
    if identity.claim and not (wants_mends or _differs(wanted, identity, options)):
        terse = None if wanted.terse == identity.choices.terse else wanted.terse
        return Choices(
            source=_source_of(source, as_it_is=True),
            terse=terse,
            thinking=wanted.thinking,
            kwargs=wanted.kwargs,
            portable=wanted.portable and not identity.choices.portable,
        )
    if identity.kind == "edited" and identity.claim == "sharp":
        raise RefusedError(
            "is an edited Sharp template, and these choices would build it anew without the edit",
            path=source.location,
            advice="Embed it as it is, with `patch --template` and `--drop all`.",
        )
    if identity.claim == "sharp" and owner_of(identity.profile):
        return replace(wanted, profile=identity.profile, overlay=False)
    has_overlay = wants_mends or wanted.overlay or _needs_overlay(wanted, options)
    terse = wanted.terse if has_overlay else options.terse
    taken = _source_of(source, as_it_is=not identity.claim)
    return replace(wanted, source=taken, profile=None, overlay=has_overlay, terse=terse)


def _differs(wanted: Choices, source: Identity, options: TemplateOptions) -> bool:
    """Say whether a source of our making would have to be built anew to hold what is wanted."""
    theirs = source.choices
    if wanted.built_in != theirs.built_in or wanted.overlay != theirs.overlay or options.runtime:
        return True
    if source.kind == "edited":  # a baked kwarg can switch terseness, and spares the edit
        return False
    loses_portable = theirs.portable and not wanted.portable
    return wanted.terse != theirs.terse or loses_portable or options.readable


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
        texts[name] = text if as_it_is else vendors_text(text)
    return SourceTemplates(target.location, texts, is_the_models)
