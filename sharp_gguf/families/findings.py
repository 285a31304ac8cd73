"""What the families add to a check."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from sharp_gguf.checks import rules
from sharp_gguf.checks.findings import FamilyFindings, Finding, Mismatch
from sharp_gguf.checks.template import Trial
from sharp_gguf.errors import UsageError
from sharp_gguf.families import known
from sharp_gguf.families.family import Family
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.overlay.stored import vendors_text
from sharp_gguf.runtimes.known import LLAMA_CPP
from sharp_gguf.runtimes.runtime import OTHER_HOSTS

_WITHOUT_A_RULE = (
    *("guard", "no-drift", "base", "server-template", "server-rendering", "ollama-rendering"),
    *("request", "siblings", "label"),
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
    family: Family | None, as_sent: Trial, trials: Sequence[Trial]
) -> FamilyFindings | None:
    """Its findings, the guard last. `as_sent` gets each request as it came."""
    text, for_tools = as_sent.template.texts
    identity = known.identify(text.encode())
    if identity.claim == "overlay":
        beneath = known.identify(vendors_text(text).encode())
        identity = replace(beneath, baked=identity.baked, keeps_cache=identity.keeps_cache)
    if not (family and as_sent.requirements and (own := family.findings(as_sent, identity))):
        return None
    findings = [_placed(finding, trials) for finding in own.findings]
    if any(trial.runtime.name == LLAMA_CPP.name for trial in trials):
        problems = known.guard_findings(family, text, for_tools)
        mismatches = tuple(
            Mismatch("guard", "no problem", problem, problem) for problem in problems
        )
        title = f"guard: llama.cpp reads {family.name}'s replies rightly"
        runtimes = (LLAMA_CPP.name,) if problems else ()
        findings.append(Finding("guard", title, mismatches, runtimes=runtimes))
    return replace(own, findings=tuple(findings))


def _placed(finding: Finding, trials: Sequence[Trial]) -> Finding:
    """With the runtimes that meet it: those that give the same wrong prompt."""

    def is_met(mismatch: Mismatch, trial: Trial) -> bool:
        if not mismatch.request:
            return True
        chat = Chat.of(mismatch.request)
        reaches = trial.runtime.reaches_the_template(chat)
        return reaches and str(trial.render(chat)) == mismatch.actual

    if finding.passed:
        return finding
    met = {
        trial: tuple(mismatch for mismatch in finding.mismatches if is_met(mismatch, trial))
        for trial in trials
    }
    names = tuple(dict.fromkeys(trial.runtime.name for trial in trials if met[trial]))
    shown = [
        mismatch for mismatch in finding.mismatches if any(mismatch in own for own in met.values())
    ]
    return replace(
        finding,
        runtimes=names or (OTHER_HOSTS.name,),
        mismatches=tuple(shown) or finding.mismatches,
    )
