"""Judging the quants of one model beside each other."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from sharp_gguf.checks.findings import CheckReport, Finding, Mismatch
from sharp_gguf.commands.advising import advised
from sharp_gguf.families.known import identify
from sharp_gguf.models.base import DEFAULT, Target
from sharp_gguf.models.siblings import Sibling, sibling_of, standing_out
from sharp_gguf.planning.advice import Command
from sharp_gguf.planning.options import TemplateOptions

SIBLINGS = "siblings"


def as_a_set(checked: Sequence[tuple[CheckReport, Target | None]]) -> list[CheckReport]:
    """Each report, with a finding if its model lacks a template or has another than its siblings.

    A model that has no template and no sibling with one may be a base model. Only a strict check
    objects to that.
    """
    members = {
        target: sibling
        for _, target in checked
        if target and not target.is_an_embedder and (sibling := sibling_of(target))
    }
    odd = standing_out(list(members.values()))

    def judged(report: CheckReport, target: Target | None) -> CheckReport:
        if target is None or target not in members:
            return report
        own, has_none = members[target], DEFAULT not in target.templates
        if own not in odd and not has_none:
            return report
        others = {
            other: sibling
            for other, sibling in members.items()
            if own.is_beside(sibling) and DEFAULT in other.templates
        }
        if has_none and not (others or report.strict):
            return report
        problem = "has no chat template" if has_none else "its template is not that of its siblings"
        mismatch = Mismatch(SIBLINGS, "one template in all quants", problem, problem)
        title, advice = "has the template of its siblings", _advice(target, own, others)
        finding = Finding(
            SIBLINGS, title, (mismatch,), severity="warning", advice=advice, spoils_requests=False
        )
        return replace(report, findings=(*report.findings, finding), error=None)

    return [judged(report, target) for report, target in checked]


def _advice(target: Target, own: Sibling, others: dict[Target, Sibling]) -> str:
    counts = Counter(sibling.trait for sibling in others.values())
    for other, sibling in others.items():
        if counts[sibling.trait] == max(counts.values()) > counts[own.trait]:
            drop = ["all"] if identify(target.templates.get(DEFAULT)).is_our_work else []
            options = TemplateOptions(source=str(other.location), drop=drop)
            return str(advised(Command("patch", template=options), target))
    return "Give all quants of one model the same template, with `patch --template`."
