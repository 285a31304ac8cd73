"""Liquid AI's LFM2.5, and the Sharp template for it."""

from typing import TYPE_CHECKING

from sharp_gguf.families.family import Family
from sharp_gguf.families.identity import Identity
from sharp_gguf.families.lfm25 import building, editions, guard, recognition
from sharp_gguf.families.lfm25.profiles import PROFILES

if TYPE_CHECKING:
    from sharp_gguf.checks.rule import FamilyRules
    from sharp_gguf.checks.template import Trial


def _rules(trial: "Trial", identity: Identity) -> "FamilyRules | None":
    """Load the family's rules only now, so that no command but `check` pays for the sandbox."""
    from sharp_gguf.families.lfm25.findings import rules_for

    return rules_for(trial, identity)


FAMILY = Family(
    name="LFM2.5",
    edition=building.EDITION,
    profiles=tuple(PROFILES),
    identify=recognition.identify,
    traits=recognition.traits,
    choose_profile=recognition.choose_profile,
    template=building.build,
    guard=guard.parser_faults,
    guard_summary=f"has `{guard.TOOL_LIST}`, and none of LFM2's tool-list tokens",
    rules=_rules,
    choices=building.choices_in,
    is_as_released=editions.is_as_released,
    cache_kwargs=("keep_cache", "preserve_thinking", "keep_past_thinking"),
    missing_parser_texts=guard.missing_parser_texts,
    gets_ollamas_renderer=recognition.gets_ollamas_renderer,
    finding_ids=(
        "developer",
        "think-mention",
        "opening-tag",
        "attachments",
        "terseness",
        "terse-switch",
        "stand-down",
        "wire-format",
    ),
)
