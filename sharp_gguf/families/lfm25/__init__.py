"""Liquid AI's LFM2.5, and the Sharp template for it."""

from typing import TYPE_CHECKING

from sharp_gguf.families.family import Family
from sharp_gguf.families.identity import Identity
from sharp_gguf.families.lfm25 import building, guard, profile_choice, recognition
from sharp_gguf.families.lfm25.profiles import PROFILES

if TYPE_CHECKING:
    from sharp_gguf.checks.findings import FamilyRows
    from sharp_gguf.checks.subject import Subject


def _rows(subject: "Subject", identity: Identity) -> "FamilyRows | None":
    from sharp_gguf.families.lfm25.rows import judge  # only `check` pays for the sandbox

    return judge(subject, identity)


FAMILY = Family(
    name="LFM2.5",
    edition=building.EDITION,
    profiles=tuple(PROFILES),
    identify=recognition.identify,
    standing=recognition.standing,
    choose_profile=profile_choice.choose_profile,
    template=building.build,
    guard=guard.problems,
    rows=_rows,
    choices=building.choices_in,
    row_ids=(
        *("developer", "think-mention", "opening-tag", "attachments"),
        *("terseness", "terse-switch", "stand-down", "wire-format"),
    ),
)
