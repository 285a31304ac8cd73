"""Judging the quants of one model beside each other."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from sharp_gguf.checks.findings import CheckReport, Finding, Mismatch
from sharp_gguf.commands.advising import advised
from sharp_gguf.commands.odd_quants import odd_quants
from sharp_gguf.families.known import identify
from sharp_gguf.models.base import DEFAULT, Target
from sharp_gguf.models.siblings import Sibling, sibling_of
from sharp_gguf.planning.advice import Command
from sharp_gguf.planning.options import TemplateOptions

SIBLINGS = "siblings"
"""The id of the finding that a quant has another template than the others of its model."""


class CheckedModel(NamedTuple):
    """One report of a run, and the model that it is about."""

    report: CheckReport
    target: Target | None
    """None if it is not to be compared with others, as a broken or an installed one is not."""


def with_odd_quants_marked(checked: Sequence[CheckedModel]) -> list[CheckReport]:
    """Return the reports, with a finding for each model that lacks its siblings' template."""
    siblings: dict[Target, Sibling] = {}
    for _, target in checked:
        sibling = sibling_of(target) if target and not target.is_an_embedder else None
        if target and sibling:
            siblings[target] = sibling
    odd = odd_quants(siblings)
    reports = []
    for report, target in checked:
        if target and target in siblings and (target in odd or DEFAULT not in target.templates):
            report = _marked(report, target, siblings)
        reports.append(report)
    return reports


def _marked(report: CheckReport, target: Target, siblings: Mapping[Target, Sibling]) -> CheckReport:
    """Add the finding to the report on a model that has an odd template, or none."""
    with_templates = {
        other: sibling
        for other, sibling in siblings.items()
        if siblings[target].is_sibling_of(sibling) and DEFAULT in other.templates
    }
    problem = "its template is not that of the other quants in its folder"
    if DEFAULT not in target.templates:
        if not (with_templates or report.strict):
            return report  # it may be a base model, to which only a strict check objects
        problem = "it has no chat template"
    finding = Finding(
        SIBLINGS,
        "has the template of its siblings",
        (Mismatch(SIBLINGS, "one template in all quants", problem, problem),),
        severity="warning",
        advice=_advice(target, with_templates),
        spoils_requests=False,
    )
    return replace(report, findings=(*report.findings, finding), error=None)


def _advice(target: Target, siblings: Mapping[Target, Sibling]) -> str:
    """Return the command that gives a model its siblings' commonest template, if one is that."""
    template = target.templates.get(DEFAULT)
    counts = Counter(sibling.trait for sibling in siblings.values())
    for other, sibling in siblings.items():
        if counts[sibling.trait] == max(counts.values()) > counts[template]:
            drop = ["all"] if identify(template).is_our_work else []
            options = TemplateOptions(source=str(other.location), drop=drop)
            return str(advised(Command("patch", template=options), target))
    return "Give all quants of one model the same template, with `patch --template`."
