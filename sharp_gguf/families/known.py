"""The list of families, and asking each in turn."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from sharp_gguf.families import lfm25
from sharp_gguf.families.choices import Choices
from sharp_gguf.families.family import Family, ModelTraits, Switches
from sharp_gguf.families.identity import Identity
from sharp_gguf.jinja.baking import Baked, bake, unbake
from sharp_gguf.models.base import DEFAULT, Target
from sharp_gguf.overlay import stored as overlay
from sharp_gguf.overlay.stored import take_off, vendors_text, without_insertions

FAMILIES = [lfm25.FAMILY]


class FamilyMatch(NamedTuple):
    """What the families make of one target."""

    identity: Identity
    beneath: Identity
    """Of the template without its overlay."""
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
        return self.beneath.kind not in ("stock", "none") and self.beneath.claim != "sharp"


@lru_cache(maxsize=16)
def identify(template: bytes | None) -> Identity:
    """Tell what a template is and what was chosen for it, by any release. Nothing is rendered."""
    if template is None:
        return Identity("none")
    whole = template.decode(errors="replace")
    baked, text = unbake(without_insertions(whole))
    known = _by_its_label(text, baked)
    is_ours = known.claim or text != whole
    if is_ours and not _is_as_written(whole, text, baked, known):
        known = replace(known, kind="edited")
    choices = replace(
        known.choices,
        profile=known.profile if known.claim == "sharp" else None,
        terse=known.terse_default,
        thinking=baked.thinking.level if baked.thinking else None,
        kwargs=baked.without_thinking(),
    )
    sha256 = hashlib.sha256(template).hexdigest()
    return replace(known, sha256=sha256, size_bytes=len(template), baked=baked, choices=choices)


def _by_its_label(text: str, baked: Baked) -> Identity:
    """Take a template, without its baked kwargs, for what its first line says."""
    label = take_off(text)[0]
    if label:
        return _overlay_with(label, text, baked)
    if overlay.version_of(text):
        return Identity("overlay", claim="overlay")
    known = _by_text(text)
    if known.kind != "sharp":
        return known
    owner = owner_of(known.profile)
    if owner is None:
        return replace(known, claim="sharp")
    is_outdated = (known.edition or 0) < owner.edition
    return replace(known, claim="sharp", is_outdated=is_outdated, choices=owner.choices(text))


def _overlay_with(label: overlay.Label, text: str, baked: Baked) -> Identity:
    terse = label.terse_default
    if terse is not None and baked.values.get("terse") is not None:
        terse = bool(baked.values["terse"])
    terse_prompt, system = overlay.texts_in(text)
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
        is_outdated=label.revision < overlay.REVISION,
        keeps_cache=choices.keep_cache,
        terse_default=terse,
        edition=label.version,
        mends=label.mends,
        base_sha256=hashlib.sha256(take_off(text)[1].encode()).hexdigest(),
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


def _is_as_written(whole: str, text: str, baked: Baked, known: Identity) -> bool:
    """Say whether nobody has edited `whole`. `text` is what it holds besides `baked`."""
    if without_insertions(whole) != whole or take_off(text)[1] != vendors_text(whole):
        return False
    if not known.is_outdated:
        built = (bake(plain, baked) for plain in _as_built(text, known))
        return _levelled(whole) in map(_levelled, built)
    owner = owner_of(known.profile)
    if owner is None:  # we cannot build an earlier release's overlay
        return True
    # A baked `terse` changes what the first line says.
    flips = [Baked({"terse": terse}) for terse in (True, False)] if "terse" in baked.values else []
    variants = [text, *(unbake(bake(text, flip))[1] for flip in flips)]
    return any(map(owner.is_as_released, variants))


def _as_built(text: str, identity: Identity) -> Iterator[str]:
    """Yield each text that this release builds from the label of `text`."""
    owner = owner_of(identity.profile)
    if identity.claim is None:
        yield text
    elif identity.claim == "overlay":
        from sharp_gguf.overlay.passes import described_by
        from sharp_gguf.runtimes.known import SEARCHED

        described = described_by(text)
        if described:
            yield described.put_on(take_off(text)[1], SEARCHED)
    elif owner:
        choices = identity.choices
        # A baked `terse` changes what the first line says.
        for compact, terse in product((True, False), (bool(choices.terse), not choices.terse)):
            switches = Switches(
                profile=str(identity.profile),
                terse=terse,
                terse_prompt=choices.terse_prompt,
                portable=choices.portable,
                compact=compact,
                system=choices.system,
                keep_cache=choices.keep_cache,
            )
            yield owner.template(switches)


def nearest_built(text: str) -> str:
    """Return what an edited template would be without the edit, as far as its label tells."""
    ours = without_insertions(text)
    baked, plain = unbake(ours)
    candidates = [bake(built, baked) for built in _as_built(plain, identify(text.encode()))]
    return min(
        candidates,
        key=lambda built: (built[:100] != ours[:100], abs(len(built) - len(ours))),
        default=vendors_text(text),
    )


def _levelled(text: str) -> str:
    """Return `text` without what an editor changes unasked."""
    return text.replace("\r\n", "\n").rstrip()


def _by_text(text: str) -> Identity:
    return next(filter(None, (family.identify(text) for family in FAMILIES)), Identity("other"))


def match_family(target: Target) -> FamilyMatch:
    """Find the family that recognises a target, by its architecture and its vendor's template."""
    identity = identify(target.templates.get(DEFAULT))
    is_bare = identity.claim == "sharp" or identity.kind not in ("overlay", "edited")
    beneath = identity if is_bare else identify(vendors_text(target.text() or "").encode())
    for family in FAMILIES:
        if traits := family.traits(target, beneath):
            return FamilyMatch(identity, beneath, family, traits)
    names = " or ".join(family.name for family in FAMILIES)
    refusal = f"is not an {names} model: its architecture is {target.architecture or 'unknown'}"
    return FamilyMatch(
        identity, beneath, None, ModelTraits(False, refusal, target.has_vision_config)
    )


def is_up_to_date(text: str, runtimes: Iterable[str]) -> bool:
    """Say whether `text` is ours, unedited, and made by this release for all these runtimes."""
    identity = identify(text.encode())
    if identity.kind != identity.claim or identity.is_outdated:
        return False
    return identity.claim == "sharp" or identity.choices.runtimes.issuperset(runtimes)


def from_a_later_release(text: str) -> str | None:
    """Return what `text` is, in words, if it is ours and this release would misread it."""
    plain = unbake(without_insertions(text))[1]
    version = overlay.version_of(plain)
    if version > overlay.VERSION:
        return f"an overlay of version {version}"
    identity = _by_text(plain)
    owner = owner_of(identity.profile)
    if owner and (identity.edition or 0) > owner.edition:
        return f"edition {identity.edition} of the {owner.name} template"
    return None


def owner_of(profile: str | None) -> Family | None:
    """Return the family that has a profile of this name, or None."""
    return next((family for family in FAMILIES if profile in family.profiles), None)


def guard_findings(family: Family, text: str, for_tools: str | None) -> tuple[str, ...]:
    """For the templates that llama.cpp uses."""
    problems, others = ([*map(str, family.guard(own))] for own in (text, for_tools or text))
    return (*problems, *(f"`tool_use`: {problem}" for problem in others if problem not in problems))
