"""What the families add to a check, and which command answers its failures."""

from dataclasses import replace

from sharp_gguf.checks import rules
from sharp_gguf.checks.findings import CheckReport, FamilyRows, Finding, Mismatch
from sharp_gguf.checks.subject import Subject
from sharp_gguf.errors import TemplateError
from sharp_gguf.families import known
from sharp_gguf.planning.options import TemplateOptions
from sharp_gguf.planning.remedy import remedy_for
from sharp_gguf.targets.base import Target

_COMPARISONS = (
    "guard",
    "no-drift",
    "base",
    "server-template",
    "server-rendering",
    "ollama-rendering",
)


def known_ids() -> list[str]:
    own = (row for family in known.FAMILIES for row in family.row_ids)
    return list(dict.fromkeys([*(rule.id for rule in rules.RULES), *own, *_COMPARISONS]))


def unrunnable(error: TemplateError) -> Finding:
    """The one row of a template that does not compile, or runs away."""
    rule, problem = rules.renders.RULE, error.cause.partition("\n")[0]
    mismatch = Mismatch(rule.id, "a prompt", error.cause, problem)
    return Finding(rule.id, rule.title, (mismatch,), advice=rule.advice)


def family_rows(target: Target, subject: Subject) -> FamilyRows | None:
    """Its family's rows, the guard last."""
    kin = known.kinship(target)
    if kin.identity.kind == "overlay":  # which promises the general rules, and no more
        return None
    if not (kin.family and (rows := kin.family.rows(subject, kin.identity))):
        return None
    problems = known.guard_findings(kin.family, target)
    mismatches = tuple(Mismatch("guard", "no problem", one, one) for one in problems)
    guard = Finding("guard", f"guard: llama.cpp picks its {kin.family.name} parser", mismatches)
    return replace(rows, findings=(*rows.findings, guard))


def advised(target: Target, report: CheckReport) -> CheckReport:
    """The report, with the command that mends each failure that we can mend."""
    kin = known.kinship(target)
    command, rows = None, set[str]()
    if kin.bundled and report.profile:
        rows = {*kin.bundled.row_ids, "guard"}
        command = str(remedy_for(target, TemplateOptions()))
        if target.form == "file":
            command = f"sharp-gguf export --profile {report.profile} -o sharp.jinja"
    elif kin.identity.kind != "overlay":  # or else it has every mend that helps
        command = str(remedy_for(target, TemplateOptions(overlay=True)))

    def mendable(one: Finding) -> bool:
        return bool(command and not one.passed and (one.id in rows))

    def advice(one: Finding) -> str | None:
        if mendable(one):
            return f"To mend it: {command}"
        return None if one.passed else one.advice or rules.renders.RULE.advice

    findings = tuple(replace(one, advice=advice(one)) for one in report.findings)
    next_step = command if any(map(mendable, findings)) else None
    return replace(report, findings=findings, next_step=next_step)
