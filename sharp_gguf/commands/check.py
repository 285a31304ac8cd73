"""`check`: judge the template that a target really holds, by rendering with it."""

import json
from collections.abc import Iterable

from sharp_gguf.checks.findings import CheckReport, FamilyRows, Finding, Mismatch, compare
from sharp_gguf.checks.prompts import prompts_of
from sharp_gguf.checks.server_rows import ask_server
from sharp_gguf.errors import UsageError
from sharp_gguf.families.known import guard_findings, kinship
from sharp_gguf.jinja.conversations import COMMON
from sharp_gguf.jinja.vetting import vet
from sharp_gguf.planning.suitability import token_warnings
from sharp_gguf.runtimes.llama_server import LlamaServer
from sharp_gguf.targets.base import Target
from sharp_gguf.targets.locations import Address, locate
from sharp_gguf.targets.opening import open_template


def check(
    target: Address,
    *,
    stock: Address | None = None,
    server: str | None = None,
    model: str | None = None,
    api_key: str | None = None,
    timeout_seconds: float = 10,
) -> CheckReport:
    """A failed check is a finding in the report. Being unable to check raises `SharpError`.

    `stock` adds the comparison with another template, and `server` that with a `llama-server`.
    """
    if not 0 < timeout_seconds <= 3600:
        raise UsageError("--timeout must be more than 0 and at most 3600 seconds")
    client = None if server is None else LlamaServer(server, api_key, timeout_seconds, model)
    holder = open_template(locate(target))
    other = None if stock is None else open_template(locate(stock))

    kin = kinship(holder)
    vetting = vet(holder.text() or "")
    problems = [vetting.problem] if vetting.problem else []
    findings = [_from_problems("renders", "renders a user's message", "a prompt with it", problems)]
    notes = [*holder.warnings(), *token_warnings(holder, vetting.control_tokens)]
    notes += [
        f"`{key}` is pinned to {json.dumps(value)}"
        for key, value in kin.identity.baked.pins.items()
    ]
    if vetting.reads is None:
        notes.append("the template cannot be run, so nothing else was checked")
        return CheckReport(str(holder.location), None, tuple(findings), tuple(notes))

    rows = kin.family.rows(holder, kin.identity) if kin.family else None
    if kin.family and rows:
        title = f"guard: llama.cpp picks its {kin.family.name} parser"
        guard = _from_problems("guard", title, "no problem", guard_findings(kin.family, holder))
        findings += [*rows.findings, guard]
        notes += rows.notes
    else:
        notes.append("this family has no rows of its own, so only the general checks were run")
    if other:
        findings.append(_no_drift(holder, other, rows))
    if client:
        findings += ask_server(client, holder, rows)
    return CheckReport(
        str(holder.location), rows.profile if rows else None, tuple(findings), tuple(notes)
    )


def _from_problems(row: str, title: str, expected: str, problems: Iterable[str]) -> Finding:
    return Finding(row, title, tuple(Mismatch(row, expected, problem) for problem in problems))


def _no_drift(target: Target, stock: Target, rows: FamilyRows | None) -> Finding:
    chats = rows.unchanged if rows else COMMON
    said = {"terse": False, "preserve_thinking": False}
    expected, actual = (prompts_of(one, list(chats.values()), **said) for one in (stock, target))
    title = f"no drift from the other template in {len(chats)} conversations"
    return Finding("no-drift", title, compare(zip(chats, expected, actual, strict=True)))
