"""The rules that the families add to a check, and the ids by which users name any rule."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from sharp_gguf.checks import rules
from sharp_gguf.checks.findings import PromptFault
from sharp_gguf.checks.rule import FamilyRules, Fault, Rule
from sharp_gguf.checks.template import Trial
from sharp_gguf.errors import UsageError
from sharp_gguf.families import known
from sharp_gguf.families.family import Family
from sharp_gguf.overlay.stored import vendors_text

_GUARD = "guard"
_WITHOUT_A_RULE = (
    "no-drift",
    "base",
    "server-template",
    "server-rendering",
    "ollama-rendering",
    "request",
    "siblings",
    "label",
)
"""`check` makes the findings with these ids itself, by comparing and not by a rule."""


def known_ids() -> list[str]:
    """Return the id of every finding that a report can hold."""
    general = [rule.id for rule in rules.RULES]
    of_families = [id_ for family in known.FAMILIES for id_ in family.finding_ids]
    return list(dict.fromkeys([*general, *of_families, _GUARD, *_WITHOUT_A_RULE]))


def rule_ids(given: str | Iterable[str]) -> frozenset[str]:
    """Return the ids that a user has given, and raise `UsageError` at an unknown one."""
    ids = frozenset([given] if isinstance(given, str) else given)
    unknown = sorted(ids.difference(known_ids()))
    if unknown:
        raise UsageError(f"no rule `{unknown[0]}`; there are: {', '.join(known_ids())}")
    return ids


def family_rules(family: Family | None, as_sent: Trial) -> FamilyRules | None:
    """Return the family's rules for a template, the guard last, or None if it has none.

    `as_sent` gets each request as it came. The family learns the template's profile from it.
    """
    if not (family and as_sent.requirements):
        return None
    text = as_sent.template.program.text
    identity = known.identify(text.encode())
    if identity.claim == "overlay":
        vendors = known.identify(vendors_text(text).encode())
        identity = replace(vendors, baked=identity.baked, keeps_cache=identity.keeps_cache)
    its_rules = family.rules(as_sent, identity)
    if its_rules is None:
        return None
    return its_rules._replace(rules=[*its_rules.rules, _guard_rule(family)])


def _guard_rule(family: Family) -> Rule:
    """Make the rule that reports, in `check`, each fault that the family's guard finds."""

    def judge(trial: Trial) -> Iterator[Fault]:
        for cause in known.guard_findings(family, *trial.template.texts):
            yield Fault(_GUARD, None, "no problem", cause, PromptFault(cause))

    return Rule(
        id=_GUARD,
        title=f"llama.cpp can read {family.name}'s replies",
        symptom="",
        severity="error",
        fails_if="its source would make a runtime pick another parser than the family's.",
        advice="",
        judge=judge,
        is_met_by=lambda runtime: runtime.parser_for is not None,
        needs_a_prompt=False,
        keeps_severity=True,
    )
