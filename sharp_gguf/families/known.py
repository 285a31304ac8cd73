"""The list of families, and telling with their help what a template or a model is."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from sharp_gguf.families import lfm25
from sharp_gguf.families.choices import Choices
from sharp_gguf.families.family import Family, ModelTraits, TemplateSwitches
from sharp_gguf.families.identity import Identity
from sharp_gguf.jinja.baking import Baked, bake, unbake
from sharp_gguf.models.base import DEFAULT, Target
from sharp_gguf.overlay import stored
from sharp_gguf.overlay.stored import take_off, vendors_text, without_insertions

FAMILIES = [lfm25.FAMILY]
_FIRST_LINE_CHARS = 100
"""So much of a template of ours is enough to compare the switches that its first line names."""


class FamilyMatch(NamedTuple):
    """A target's template, the family that recognises the target, and what that knows of it."""

    identity: Identity
    without_overlay: Identity
    """This is the identity of the template without its overlay."""
    family: Family | None = None
    traits: ModelTraits = ModelTraits(guarded=False)

    @property
    def guard(self) -> Family | None:
        """The family whose guard holds for the target."""
        return self.family if self.traits.guarded else None

    @property
    def bundled(self) -> Family | None:
        """The family whose bundled template suits the target."""
        return None if self.traits.refusal else self.family

    @property
    def has_foreign_template(self) -> bool:
        """Whether its template, beneath any overlay, is neither the family's own nor ours."""
        template = self.without_overlay
        return template.kind not in ("stock", "none") and template.claim != "sharp"


@lru_cache(maxsize=16)
def identify(template: bytes | None) -> Identity:
    """Tell what a template is and what was chosen for it, by any release. Nothing is rendered."""
    if template is None:
        return Identity("none")
    full_text = template.decode(errors="replace")
    baked, text = unbake(without_insertions(full_text))
    claimed = _by_its_label(text, baked)
    is_ours = claimed.claim or text != full_text  # baked kwargs count as our work too
    is_edited = is_ours and not _is_as_written(full_text, text, baked, claimed)
    choices = replace(
        claimed.choices,
        profile=claimed.profile if claimed.claim == "sharp" else None,
        terse=claimed.terse_default,
        thinking=baked.thinking.level if baked.thinking else None,
        kwargs=baked.without_thinking(),
    )
    return replace(
        claimed,
        kind="edited" if is_edited else claimed.kind,
        sha256=hashlib.sha256(template).hexdigest(),
        size_bytes=len(template),
        baked=baked,
        choices=choices,
    )


def identity_of(target: Target) -> Identity:
    """Tell what a target's default template is."""
    return identify(target.templates.get(DEFAULT))


def edited_templates(target: Target) -> list[bytes]:
    """Return each of a target's templates that we wrote, and that someone has changed since."""
    templates = (*target.copies(), *target.templates.values())
    return [template for template in templates if identify(template).kind == "edited"]


def _by_its_label(text: str, baked: Baked) -> Identity:
    """Take a template, without its baked kwargs, for what its first line says."""
    label, _ = take_off(text)
    if label:
        return _overlay_with(label, text, baked)
    if stored.version_of(text):  # it is an overlay whose label we cannot read
        return Identity("overlay", claim="overlay")
    identity = _by_text(text)
    if identity.kind != "sharp":
        return identity
    family = owner_of(identity.profile)
    if family is None:
        return replace(identity, claim="sharp")
    is_outdated = (identity.edition or 0) < family.edition
    return replace(identity, claim="sharp", is_outdated=is_outdated, choices=family.choices(text))


def _overlay_with(label: stored.Label, text: str, baked: Baked) -> Identity:
    """Read an overlay's identity from its label. A baked `terse` overrules the label's."""
    terse = label.terse_default
    if terse is not None and baked.values.get("terse") is not None:
        terse = bool(baked.values["terse"])
    terse_prompt, system = stored.texts_in(text)
    choices = Choices(
        overlay=True,
        terse_prompt=terse_prompt,
        system=system,
        keep_cache=label.cache is not None,
        runtimes=frozenset(label.runtimes),
        ignored=frozenset(label.ignored),
    )
    return Identity(
        "overlay",
        claim="overlay",
        is_outdated=label.revision < stored.REVISION,
        keeps_cache=choices.keep_cache,
        terse_default=terse,
        edition=label.version,
        mends=label.mends,
        base_sha256=hashlib.sha256(_without_overlay(text).encode()).hexdigest(),
        choices=choices,
        added_runtimes=_added_among(label.runtimes),
    )


def _added_among(names: tuple[str, ...]) -> tuple[str, ...]:
    """Return those of an overlay's runtimes that it would not have had unasked."""
    from sharp_gguf.runtimes.known import for_form

    for form in ("file", "folder", "gguf"):
        unasked = {runtime.name for runtime in for_form(form)}
        if unasked <= set(names):
            return tuple(name for name in names if name not in unasked)
    return ()


def _without_overlay(text: str) -> str:
    _, vendors = take_off(text)
    return vendors


def _is_as_written(full_text: str, text: str, baked: Baked, claimed: Identity) -> bool:
    """Say whether nobody has edited `full_text`. `text` is what it holds besides `baked`."""
    if without_insertions(full_text) != full_text:
        return False
    if _without_overlay(text) != vendors_text(full_text):  # more of our lines lie under the first
        return False
    if not claimed.is_outdated:
        candidates = (_normalised(bake(built, baked)) for built in _as_built(text, claimed))
        return _normalised(full_text) in candidates
    family = owner_of(claimed.profile)
    if family is None:  # we cannot build an earlier release's overlay
        return True
    variants = [text]
    if "terse" in baked.values:  # that changes what the first line says, so try it both ways
        for terse in (True, False):
            _, variant = unbake(bake(text, Baked({"terse": terse})))
            variants.append(variant)
    return any(map(family.is_as_released, variants))


def _as_built(text: str, identity: Identity) -> Iterator[str]:
    """Yield each text that this release builds from the label of `text`."""
    family = owner_of(identity.profile)
    if identity.claim is None:
        yield text
    elif identity.claim == "overlay":
        from sharp_gguf.overlay.passes import described_by
        from sharp_gguf.runtimes.known import SEARCHED

        described = described_by(text)
        if described:
            yield described.put_on(_without_overlay(text), SEARCHED)
    elif family:
        choices = identity.choices
        # A baked `terse` changes what the first line says.
        for compact, terse in product((True, False), (bool(choices.terse), not choices.terse)):
            switches = TemplateSwitches(
                profile=str(identity.profile),
                terse=terse,
                terse_prompt=choices.terse_prompt,
                portable=choices.portable,
                compact=compact,
                system=choices.system,
                keep_cache=choices.keep_cache,
            )
            yield family.template(switches)


def nearest_built(text: str) -> str:
    """Return what an edited template would be without the edit, as far as its label tells."""
    edited = without_insertions(text)
    baked, unbaked = unbake(edited)
    candidates = [bake(built, baked) for built in _as_built(unbaked, identify(text.encode()))]

    def distance(candidate: str) -> tuple[bool, int]:
        starts_otherwise = candidate[:_FIRST_LINE_CHARS] != edited[:_FIRST_LINE_CHARS]
        return starts_otherwise, abs(len(candidate) - len(edited))

    return min(candidates, key=distance, default=vendors_text(text))


def _normalised(text: str) -> str:
    """Return `text` without what an editor changes unasked."""
    return text.replace("\r\n", "\n").rstrip()


def _by_text(text: str) -> Identity:
    """Ask each family whether it knows a template. One that none knows is of the kind `other`."""
    for family in FAMILIES:
        identity = family.identify(text)
        if identity:
            return identity
    return Identity("other")


def match_family(target: Target) -> FamilyMatch:
    """Find the family that recognises a target, by its architecture and its vendor's template."""
    identity = identify(target.templates.get(DEFAULT))
    without_overlay = identity
    if identity.claim != "sharp" and identity.kind in ("overlay", "edited"):
        without_overlay = identify(vendors_text(target.text() or "").encode())
    for family in FAMILIES:
        traits = family.traits(target, without_overlay)
        if traits:
            return FamilyMatch(identity, without_overlay, family, traits)
    names = " or ".join(family.name for family in FAMILIES)
    refusal = f"is not an {names} model: its architecture is {target.architecture or 'unknown'}"
    traits = ModelTraits(guarded=False, refusal=refusal, sees_images=target.has_vision_config)
    return FamilyMatch(identity, without_overlay, family=None, traits=traits)


def is_up_to_date(text: str, runtimes: Iterable[str]) -> bool:
    """Say whether `text` is ours, unedited, and made by this release for all these runtimes."""
    identity = identify(text.encode())
    if identity.kind != identity.claim or identity.is_outdated:
        return False
    return identity.claim == "sharp" or identity.choices.runtimes.issuperset(runtimes)


def from_a_later_release(text: str) -> str | None:
    """Return what `text` is, in words, if it is ours and this release would misread it."""
    _, unbaked = unbake(without_insertions(text))
    version = stored.version_of(unbaked)
    if version > stored.VERSION:
        return f"an overlay of version {version}"
    identity = _by_text(unbaked)
    family = owner_of(identity.profile)
    if family and (identity.edition or 0) > family.edition:
        return f"version {identity.edition} of our {family.name} template"
    return None


def owner_of(profile: str | None) -> Family | None:
    """Return the family that has a profile of this name, or None."""
    return next((family for family in FAMILIES if profile in family.profiles), None)


def guard_findings(family: Family, text: str, for_tools: str | None) -> tuple[str, ...]:
    """Put into words what the guard finds in a model's template, and in its one for tools."""
    in_default = [str(fault) for fault in family.guard(text)]
    in_tool_use = [str(fault) for fault in family.guard(for_tools or text)]
    only_in_tool_use = [f"`tool_use`: {cause}" for cause in in_tool_use if cause not in in_default]
    return (*in_default, *only_in_tool_use)
