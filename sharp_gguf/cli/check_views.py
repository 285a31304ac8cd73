"""How `check`'s report on one target looks to a person."""

from collections import Counter
from collections.abc import Sequence

from sharp_gguf.checks import requests
from sharp_gguf.checks.findings import NO_TOOLS, CheckReport, Finding, ServerState, Verdict
from sharp_gguf.cli.client_views import about_clients, show_clients
from sharp_gguf.cli.finding_views import MARKS, faults_of, named_runtimes, show_finding
from sharp_gguf.cli.request_views import show_cache_advice, show_requests
from sharp_gguf.cli.terminal import say, show_table
from sharp_gguf.phrases import listed

_PLAIN_FROM_THE_FINDINGS = ("not mended", "needs nothing", "edited")
"""These statuses get no line of their own, since the findings show them already."""


def show_report(report: CheckReport, *, verbose: bool) -> None:
    """Answer what was asked: about a server, about a request, or else about the model."""
    server = report.server
    if server and server.must_restart:
        _show_restart(server, report)
        if not verbose:
            return
    about_requests = next(
        (finding for finding in report.findings if finding.id == requests.ID), None
    )
    if about_requests is None:
        _show_model(report, verbose=verbose)
    elif verbose:
        show_requests(report, about_requests, verbose=verbose)
        say()
        _show_model(report, verbose=verbose)
    else:
        _show_only_requests(report, about_requests)


def _show_restart(server: ServerState, report: CheckReport) -> None:
    """Say what the server runs, and that it has to be restarted to run anything else."""
    say(f"The server's template is {server.template_name}.")
    if server.other_template_name is None:
        say(f"The token settings of {server.other_model} have changed since the server started.")
    else:
        say(f"The template in {server.other_model} is {server.other_template_name}.")
    how = f"{server.other_model}, and without --chat-template or --chat-template-file"
    if report.is_lone_template:
        how = f"--chat-template-file {server.other_model}"
    say(f"Restart the server with {how}.", "red")


def _show_only_requests(report: CheckReport, about_requests: Finding) -> None:
    """Print the answer about the user's requests, and give all other faults one line."""
    if report.server:
        say(_what_it_holds(report))
    show_requests(report, about_requests, verbose=False)
    for remark in report.remarks:
        say(f"Note: {remark}.")
    others = [finding for finding in faults_of(report) if finding is not about_requests]
    if others:
        failed = sum(finding.severity == "error" for finding in others)
        counts = f"{failed} failed and {len(others) - failed} warned"
        say(f"Of the other checks of this template, {counts}. --verbose lists them.")
    if report.next_step and any(mismatch.cured for mismatch in about_requests.mismatches):
        say(f"To mend the template: {report.next_step}")


def _show_model(report: CheckReport, *, verbose: bool) -> None:
    """Print how clients fare with the template, then each fault, and last what to run."""
    faults = faults_of(report)
    say(f"{_what_it_holds(report)} {about_clients(report)}".strip())
    show_clients(report, verbose=verbose)
    _show_other_template(report.server)
    _show_verdicts(report)
    listed_faults = [finding for finding in faults if finding.id != requests.ID]
    if listed_faults:
        say()
        for finding in listed_faults:
            show_finding(report, finding, verbose=verbose)
        say()
    if verbose:
        _show_details(report)
    status = report.mend_status
    # Of a running server, the first line has said already which template it has.
    is_known_from_the_server = report.server and status and status.in_effect
    if status and status.name not in _PLAIN_FROM_THE_FINDINGS and not is_known_from_the_server:
        say(f"Status: {status.name} ({status.reason}).")
    show_cache_advice(report)
    say(_counts(report, verbose=verbose))
    if report.next_step:
        say(f"To {_aim(report, faults)}: {report.next_step}")


def _what_it_holds(report: CheckReport) -> str:
    """Say which template was judged, and where it is."""
    if report.server and not report.server.must_restart:
        return f"The server's template is {report.server.template_name}."
    name = report.listed_as or report.path
    if report.template_name:
        return f"The template in {name} is {report.template_name}."
    kind = "a template without a model" if report.is_lone_template else "the vendor's template"
    profile = f", which is judged as the `{report.profile}` profile" if report.profile else ""
    return f"{name} holds {kind}{profile}."


def _show_other_template(server: ServerState | None) -> None:
    """Say so if a server's template is not its model's, though that may be meant."""
    if server and server.other_model and not server.must_restart:
        say(
            f"The template in {server.other_model} is {server.other_template_name}. Unless you "
            "gave the server a template file, restart the server to load that."
        )


def _show_verdicts(report: CheckReport) -> None:
    """Say what the model is fit for, wherever the clients' results do not show that."""
    runtimes_by_summary: dict[str, list[str]] = {}
    for verdict in report.verdicts:
        if not _is_shown_by_clients(verdict, report):
            runtime = named_runtimes([verdict.runtime], verdict.builds)
            runtimes_by_summary.setdefault(verdict.summary, []).append(runtime)
    for summary, runtimes in runtimes_by_summary.items():
        say(f"In {listed(runtimes)} it is {summary}.")
    if not report.passed and all(verdict.agents for verdict in report.verdicts):
        say("The check fails only for the faults below. The model is fit for chat and for agents.")


def _is_shown_by_clients(verdict: Verdict, report: CheckReport) -> bool:
    """Tell whether a verdict would only repeat what the list of clients says."""
    if not (report.clients and verdict.chat) or NO_TOOLS in verdict.reasons:
        return False
    all_are_ok = all(client.result == "ok" for client in report.clients)
    return verdict.agents == all_are_ok


def _aim(report: CheckReport, faults: Sequence[Finding]) -> str:
    """Say what the advised command does."""
    if report.mend_status and report.mend_status.name in ("outdated", "edited", "lost"):
        return report.mend_status.aim
    mendable = sum(finding.mendable for finding in faults)
    if mendable == len(faults):
        return f"mend all {mendable}" if mendable > 1 else "mend it"
    return f"mend {mendable} of these {len(faults)}" if mendable else "mend a part of this"


def _counts(report: CheckReport, *, verbose: bool) -> str:
    """Count the checks by their result, and say if no real server took part."""
    results = Counter(_result_of(finding)[0] for finding in report.findings)
    line = f"{results['pass']} passed, {results['FAIL']} failed"
    if results["warn"]:
        line += f", {results['warn']} warned"
    if report.skipped:
        line += f", {len(report.skipped)} skipped"
    if not report.server and any(verdict.imitated for verdict in report.verdicts):
        line += ", in a simulation of each runtime"
    return f"{line}." if verbose else f"{line}. --verbose shows more."


def _show_details(report: CheckReport) -> None:
    """List every rule with its result, those that were skipped, and the notes."""
    rows = ((_result_of(finding), finding.id, finding.title) for finding in report.findings)
    show_table(["result", "rule", "check"], rows)
    rules_by_reason: dict[str, list[str]] = {}
    for rule, reason in report.skipped.items():
        rules_by_reason.setdefault(reason, []).append(rule)
    for reason, rules in rules_by_reason.items():
        say(f"Skipped {', '.join(rules)}: {reason}.")
    for note in report.notes:
        say(f"Note: {note}.")


def _result_of(finding: Finding) -> tuple[str, str]:
    """Return a word for a finding's result, and its colour.

    A feature that only Sharp adds is called absent, since its lack is no fault.
    """
    if finding.passed:
        return "pass", "green"
    return ("absent", "") if finding.is_addition else MARKS[finding.severity]
