"""The list of families, and asking each in turn."""

import hashlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from sharp_gguf.families import lfm25
from sharp_gguf.families.family import Family, ModelTraits, Switches
from sharp_gguf.families.identity import Choices, Identity
from sharp_gguf.jinja.baking import bake, unbake
from sharp_gguf.models.base import DEFAULT, Target
from sharp_gguf.overlay import stored as overlay
from sharp_gguf.overlay.stored import take_off, vendors_text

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
    if template is None:
        return Identity("none")
    baked, text = unbake(whole := template.decode(errors="replace"))
    label, base = take_off(text)
    known = _by_text(text)
    if label:
        terse = None if label.terse_default is None else baked.values.get("terse")
        known = Identity(
            "overlay",
            claim="overlay",
            is_outdated=label.revision < overlay.REVISION,
            keeps_cache=label.cache is not None,
            terse_default=label.terse_default if terse is None else bool(terse),
            edition=label.version,
            mends=label.mends,
            base_sha256=hashlib.sha256(base.encode()).hexdigest(),
        )
    elif overlay.version_of(text):
        known = Identity("overlay", claim="overlay")
    elif known.kind == "sharp":
        owner = owner_of(known.profile)
        is_outdated = owner is not None and (known.edition or 0) < owner.edition
        known = replace(known, claim="sharp", is_outdated=is_outdated)
    if (known.claim or text != whole) and not known.is_outdated:
        built = (_levelled(bake(plain, baked)) for plain in _as_built(text, known))
        known = known if _levelled(whole) in built else replace(known, kind="edited")
    sha256 = hashlib.sha256(template).hexdigest()
    return replace(known, sha256=sha256, size_bytes=len(template), baked=baked)


def _as_built(text: str, identity: Identity) -> Iterator[str]:
    """Each text that this release builds from the label of `text`. No template is run for it."""
    if identity.claim is None:
        yield text
    elif identity.claim == "overlay":
        from sharp_gguf.overlay.passes import described_by
        from sharp_gguf.runtimes.known import SEARCHED

        if described := described_by(text):
            yield described.put_on(take_off(text)[1], SEARCHED)
    elif owner := owner_of(identity.profile):
        terse, prompt, system, portable, keep_cache = owner.choices(text)
        # A baked `terse` changes what the first line says.
        for compact, on in product((True, False), (bool(terse), not terse)):
            switches = str(identity.profile), on, prompt, portable, compact, system, keep_cache
            yield owner.template(Switches(*switches))


def nearest_built(text: str) -> str:
    """For an edited template: what it would be unedited, as far as its label tells."""
    baked, plain = unbake(text)
    built = [bake(own, baked) for own in _as_built(plain, identify(text.encode()))]
    return min(
        built,
        key=lambda own: (own[:100] != text[:100], abs(len(own) - len(text))),
        default=vendors_text(text),
    )


def _levelled(text: str) -> str:
    """Without what an editor changes unasked."""
    return text.replace("\r\n", "\n").rstrip()


def _by_text(text: str) -> Identity:
    return next(filter(None, (family.identify(text) for family in FAMILIES)), Identity("other"))


def match_family(target: Target) -> FamilyMatch:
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


def choices_in(text: str) -> Choices:
    plain = unbake(text)[1]
    if label := take_off(plain)[0]:
        return Choices(label.terse_default, *overlay.texts_in(plain), False, bool(label.cache))
    identity = _by_text(plain)
    owner = owner_of(identity.profile) if identity.kind == "sharp" else None
    return owner.choices(plain) if owner else Choices()


def is_up_to_date(text: str, runtimes: Iterable[str], ignored: Collection[str] = ()) -> bool:
    """Whether it is ours, with all that this release can mend in these runtimes but `ignored`."""
    identity, label = identify(text.encode()), overlay.label_of(text)
    if identity.kind != identity.claim or identity.is_outdated:
        return False
    return not label or ({*runtimes} <= {*label.runtimes} and {*label.ignored} <= {*ignored})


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


def guard_findings(family: Family, text: str, for_tools: str | None) -> tuple[str, ...]:
    """For the templates that llama.cpp uses."""
    problems, others = ([*map(str, family.guard(own))] for own in (text, for_tools or text))
    return (*problems, *(f"`tool_use`: {problem}" for problem in others if problem not in problems))
