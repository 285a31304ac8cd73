"""Liquid AI's LFM2.5, and the Sharp template for it."""

from typing import TYPE_CHECKING

from sharp_gguf.families.family import Family
from sharp_gguf.families.identity import Identity
from sharp_gguf.families.lfm25 import building, guard, recognition
from sharp_gguf.families.lfm25.profiles import PROFILES

if TYPE_CHECKING:
    from sharp_gguf.checks.findings import FamilyFindings
    from sharp_gguf.checks.template import Trial


def _findings(trial: "Trial", identity: Identity) -> "FamilyFindings | None":
    from sharp_gguf.families.lfm25.findings import judge  # only `check` pays for the sandbox

    return judge(trial, identity)


FAMILY = Family(
    name="LFM2.5",
    edition=building.EDITION,
    profiles=tuple(PROFILES),
    identify=recognition.identify,
    traits=recognition.traits,
    choose_profile=recognition.choose_profile,
    template=building.build,
    guard=guard.problems,
    findings=_findings,
    choices=building.choices_in,
    marks=guard.marks,
    finding_ids=(
        *("developer", "think-mention", "opening-tag", "attachments"),
        *("terseness", "terse-switch", "stand-down", "wire-format"),
    ),
)
