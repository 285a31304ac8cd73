"""What the families add to a check."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from sharp_gguf.checks import rules
from sharp_gguf.checks.findings import FamilyFindings, Finding, Mismatch
from sharp_gguf.checks.template import TemplateUnderTest
from sharp_gguf.errors import UsageError
from sharp_gguf.families import known
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.runtimes.known import WITH_A_PROGRAM
from sharp_gguf.runtimes.runtime import AS_SENT
from sharp_gguf.targets.base import Target

_WITHOUT_A_RULE = (
    *("guard", "no-drift", "base", "server-template", "server-rendering", "ollama-rendering"),
    *("request", "siblings"),
)


def known_ids() -> list[str]:
    own = (id_ for family in known.FAMILIES for id_ in family.finding_ids)
    return list(dict.fromkeys([*(rule.id for rule in rules.RULES), *own, *_WITHOUT_A_RULE]))


def rule_ids(given: str | Iterable[str]) -> frozenset[str]:
    """As a user names them. An unknown one is an error."""
    ids = frozenset([given] if isinstance(given, str) else given)
    if unknown := sorted(ids.difference(known_ids())):
        raise UsageError(f"no rule `{unknown[0]}`; there are: {', '.join(known_ids())}")
    return ids


def family_findings(
    target: Target, template: TemplateUnderTest, variants: Sequence[TemplateUnderTest]
) -> FamilyFindings | None:
    """Its family's findings, the guard last. `variants` are the template in each runtime."""
    match = known.match_family(target)
    if match.identity.kind == "overlay":  # which promises the general rules, and no more
        return None
    if not (match.family and (own := match.family.findings(template, match.identity))):
        return None
    problems = known.guard_findings(match.family, target)
    guard = Finding(
        "guard",
        f"guard: llama.cpp reads {match.family.name}'s replies rightly",
        tuple(Mismatch("guard", "no problem", problem, problem) for problem in problems),
        runtimes=(WITH_A_PROGRAM.name,) if problems else (),
    )
    return replace(own, findings=(*(_placed(finding, variants) for finding in own.findings), guard))


def _placed(finding: Finding, variants: Sequence[TemplateUnderTest]) -> Finding:
    """With the runtimes that meet it: those that give the same wrong prompt."""

    def is_met(mismatch: Mismatch, variant: TemplateUnderTest) -> bool:
        if not mismatch.request:
            return True
        chat = Chat.of(mismatch.request)
        reaches = variant.runtime.reaches_the_template(chat)
        return reaches and str(variant.render(chat)) == mismatch.actual

    if finding.passed:
        return finding
    met = {
        variant: tuple(mismatch for mismatch in finding.mismatches if is_met(mismatch, variant))
        for variant in variants
    }
    names = tuple(dict.fromkeys(variant.runtime.name for variant in variants if met[variant]))
    shown = [
        mismatch for mismatch in finding.mismatches if any(mismatch in own for own in met.values())
    ]
    return replace(
        finding, runtimes=names or (AS_SENT.name,), mismatches=tuple(shown) or finding.mismatches
    )
