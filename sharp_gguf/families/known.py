"""The list of families, and asking each in turn."""

import hashlib
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from sharp_gguf.families import lfm25
from sharp_gguf.families.family import Family, Standing
from sharp_gguf.families.identity import Identity
from sharp_gguf.jinja.baking import unbake
from sharp_gguf.targets.base import DEFAULT, TOOL_USE, Target

FAMILIES = [lfm25.FAMILY]


class Kinship(NamedTuple):
    """What the families make of one target."""

    identity: Identity
    family: Family | None = None
    standing: Standing = Standing(guarded=False)

    @property
    def guard(self) -> Family | None:
        """The family whose guard holds for the target."""
        return self.family if self.standing.guarded else None

    @property
    def bundled(self) -> Family | None:
        """The family whose bundled template suits the target."""
        return None if self.standing.refusal else self.family


@lru_cache(maxsize=16)
def identify(template: bytes | None) -> Identity:
    if template is None:
        return Identity("none")
    baked, text = unbake(template.decode(errors="replace"))
    known = next(filter(None, (family.identify(text) for family in FAMILIES)), Identity("other"))
    sha256 = hashlib.sha256(template).hexdigest()
    return replace(known, sha256=sha256, size_bytes=len(template), baked=baked)


def kinship(target: Target) -> Kinship:
    identity = identify(target.templates.get(DEFAULT))
    for family in FAMILIES:
        if standing := family.standing(target, identity):
            return Kinship(identity, family, standing)
    names = " or ".join(family.name for family in FAMILIES)
    refusal = f"is not an {names} model: its architecture is {target.architecture or 'unknown'}"
    return Kinship(identity, None, Standing(False, refusal, target.has_vision_config))


def owner_of(profile: str | None) -> Family | None:
    return next((family for family in FAMILIES if profile in family.profiles), None)


def guard_findings(family: Family, target: Target) -> tuple[str, ...]:
    """For the templates that llama.cpp uses."""
    problems = [one.text for one in family.guard(target.text() or "")]
    for_tools = [one.text for one in family.guard(target.text(TOOL_USE) or target.text() or "")]
    return (*problems, *(f"`tool_use`: {one}" for one in for_tools if one not in problems))
