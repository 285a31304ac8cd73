"""`check`: judge the template that a target really holds, by rendering with it."""

import json
from collections.abc import Iterable

from sharp_gguf.checks.findings import CheckReport, Finding, Mismatch, compare
from sharp_gguf.checks.prompts import prompts_of
from sharp_gguf.checks.server_rows import ask_server
from sharp_gguf.errors import UsageError
from sharp_gguf.families.lfm25.guard import LFM2_TOKENS
from sharp_gguf.families.lfm25.profiles import Profile
from sharp_gguf.families.lfm25.rows import judge
from sharp_gguf.jinja.conversations import COMMON, unchanged_in
from sharp_gguf.jinja.vetting import vet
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

    vetting = vet(holder.text() or "")
    problems = [vetting.problem] if vetting.problem else []
    findings = [_from_problems("renders", "renders a user's message", "a prompt with it", problems)]
    notes = [*holder.warnings(), *holder.token_warnings(vetting.control_tokens)]
    notes += [
        f"`{key}` is pinned to {json.dumps(value)}"
        for key, value in holder.identity.baked.pins.items()
    ]
    if vetting.reads is None:
        notes.append("the template cannot be run, so nothing else was checked")
        return CheckReport(str(holder.location), None, tuple(findings), tuple(notes))

    profile = None
    if _renders_as_lfm25(holder):
        profile, rows = judge(holder, notes)
        title = "guard: llama.cpp picks its LFM2.5 parser"
        findings += [*rows, _from_problems("guard", title, "no problem", holder.guard_problems())]
    else:
        notes.append("this is not an LFM2.5 model, so only the general checks were run")
    if other:
        findings.append(_no_drift(holder, other, profile))
    if client:
        findings += ask_server(client, holder, profile)
    return CheckReport(
        str(holder.location), profile.name if profile else None, tuple(findings), tuple(notes)
    )


def _renders_as_lfm25(target: Target) -> bool:
    """LFM2's tokens in a comment fail the guard; only in the prompt do they make it LFM2."""
    if target.is_lfm25 or not target.is_lfm:
        return target.is_lfm25
    return LFM2_TOKENS[0] not in (prompts_of(target, [COMMON["tools"]])[0].text or "")


def _from_problems(row: str, title: str, expected: str, problems: Iterable[str]) -> Finding:
    return Finding(row, title, tuple(Mismatch(row, expected, problem) for problem in problems))


def _no_drift(target: Target, stock: Target, profile: Profile | None) -> Finding:
    chats = unchanged_in(profile.name) if profile else COMMON
    said = {"terse": False, "preserve_thinking": False}
    expected, actual = (prompts_of(one, list(chats.values()), **said) for one in (stock, target))
    title = f"no drift from the other template in {len(chats)} conversations"
    return Finding("no-drift", title, compare(zip(chats, expected, actual, strict=True)))
