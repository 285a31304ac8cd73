"""The list of families, and asking each in turn."""

import hashlib
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from sharp_gguf.families import lfm25
from sharp_gguf.families.family import Family, ModelTraits
from sharp_gguf.families.identity import Choices, Identity
from sharp_gguf.jinja import overlay
from sharp_gguf.jinja.baking import unbake
from sharp_gguf.jinja.overlay import take_off, vendors_text
from sharp_gguf.targets.base import DEFAULT, TOOL_USE, Target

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
        return self.beneath.kind not in ("stock", "sharp", "none")


@lru_cache(maxsize=16)
def identify(template: bytes | None) -> Identity:
    if template is None:
        return Identity("none")
    baked, text = unbake(template.decode(errors="replace"))
    label, base = take_off(text)
    if label:
        terse = baked.values.get("terse")
        known = Identity(
            "overlay",
            terse_default=label.terse_default
            if terse is None or label.terse_default is None
            else bool(terse),
            edition=label.version,
            mends=label.mends,
            base_sha256=hashlib.sha256(base.encode()).hexdigest(),
        )
    else:
        known = _by_text(text)
    sha256 = hashlib.sha256(template).hexdigest()
    return replace(known, sha256=sha256, size_bytes=len(template), baked=baked)


def _by_text(text: str) -> Identity:
    return next(filter(None, (family.identify(text) for family in FAMILIES)), Identity("other"))


def match_family(target: Target) -> FamilyMatch:
    identity = identify(target.templates.get(DEFAULT))
    beneath = (
        _by_text(vendors_text(target.text() or "")) if identity.mends is not None else identity
    )
    for family in FAMILIES:
        if traits := family.traits(target, beneath):
            return FamilyMatch(identity, beneath, family, traits)
    names = " or ".join(family.name for family in FAMILIES)
    refusal = f"is not an {names} model: its architecture is {target.architecture or 'unknown'}"
    return FamilyMatch(
        identity, beneath, None, ModelTraits(False, refusal, target.has_vision_config)
    )


def choices_in(text: str) -> Choices:
    plain = unbake(text)[1]
    if label := take_off(plain)[0]:
        return Choices(label.terse_default, *overlay.texts_in(plain))
    identity = _by_text(plain)
    owner = owner_of(identity.profile) if identity.kind == "sharp" else None
    return owner.choices(plain) if owner else Choices()


def is_up_to_date(text: str) -> bool:
    """Whether it is a template of ours that this release would write in the same way."""
    identity = _by_text(unbake(text)[1])
    owner = owner_of(identity.profile)
    is_latest = identity.kind == "sharp" and (identity.edition or 0) >= (
        owner.edition if owner else 0
    )
    return is_latest or overlay.is_current(text)


def from_a_later_release(text: str) -> str | None:
    """What `text` is, if it is ours and this release would misread it."""
    plain = unbake(text)[1]
    if (version := overlay.version_of(plain)) > overlay.VERSION:
        return f"an overlay of version {version}"
    identity = _by_text(plain)
    if (owner := owner_of(identity.profile)) and (identity.edition or 0) > owner.edition:
        return f"edition {identity.edition} of the {owner.name} template"
    return None


def owner_of(profile: str | None) -> Family | None:
    return next((family for family in FAMILIES if profile in family.profiles), None)


def guard_findings(family: Family, target: Target) -> tuple[str, ...]:
    """For the templates that llama.cpp uses."""
    problems = [str(problem) for problem in family.guard(target.text() or "")]
    for_tools = [
        str(problem) for problem in family.guard(target.text(TOOL_USE) or target.text() or "")
    ]
    return (
        *problems,
        *(f"`tool_use`: {problem}" for problem in for_tools if problem not in problems),
    )
