"""The opening of `check`'s report: how each client fares."""

from collections.abc import Sequence

from sharp_gguf.checks.client_results import WORST_FIRST, ClientResult
from sharp_gguf.checks.clients.captured import captured_clients
from sharp_gguf.checks.findings import CheckReport
from sharp_gguf.cli.terminal import say
from sharp_gguf.phrases import listed

_COLOURS = {"error": "red", "degraded": "yellow", "ok": "green"}


def about_clients(report: CheckReport) -> str:
    """Return one sentence on how all the clients fare, or nothing if none was judged."""
    if not report.clients:
        return ""
    runtimes = _runtimes_of(report)
    return f"In {listed(runtimes)}, {_summary(report, runtimes)}."


def show_clients(report: CheckReport, *, verbose: bool) -> None:
    """Print a line of clients for each result.

    With `verbose`, each client has a line of its own, with its version and its rules.
    """
    if not report.clients:
        return
    runtimes = _runtimes_of(report)
    for grade in WORST_FIRST:
        graded = [client for client in report.clients if client.result == grade]
        lines = [", ".join(client.name + _only_in(client, runtimes) for client in graded)]
        if verbose:
            lines = [_in_full(client, runtimes) for client in graded]
        for line in filter(None, lines):
            say(f"  {grade:<8}  {line}", _COLOURS[grade])
    judged = {client.name for client in report.clients}
    others = [client.name for client in captured_clients() if client.name not in judged]
    if others:
        say(f"  unknown   {', '.join(others)} (their requests are not judged for this runtime)")


def _runtimes_of(report: CheckReport) -> list[str]:
    """Name the runtimes in which the clients were judged, each of them once."""
    return list(dict.fromkeys(name for client in report.clients for name in client.runtimes))


def _summary(report: CheckReport, runtimes: Sequence[str]) -> str:
    """Say in a clause how many clients get the worst result, and whether plain chat works."""
    grades = [client.result for client in report.clients]
    errors, degraded = grades.count("error"), grades.count("degraded")
    chat_works = all(verdict.chat for verdict in report.verdicts if verdict.runtime in runtimes)
    if not (errors or degraded):
        summary = f"the requests of all {len(grades)} clients reach the model intact"
        return summary if chat_works else f"{summary}, but even a plain chat goes wrong"
    if errors:
        verb = "gets" if errors == 1 else "get"
        summary = f"{errors} of {len(grades)} clients {verb} an HTTP error"
    else:
        summary = (
            f"a part of the request is lost or misplaced for {degraded} of {len(grades)} clients"
        )
    return f"chat works, but {summary}" if chat_works else summary


def _in_full(client: ClientResult, runtimes: Sequence[str]) -> str:
    """Name a client with its version, and the rules that its requests fail."""
    named = f"{client.name} {client.version}{_only_in(client, runtimes)}"
    return f"{named}: {', '.join(client.rules)}" if client.rules else named


def _only_in(client: ClientResult, runtimes: Sequence[str]) -> str:
    """Return where the client gets its result, in brackets, or nothing if that is everywhere."""
    if client.builds:
        return f" (in build {listed(client.builds)})"
    if len(client.runtimes) < len(runtimes):
        return f" (in {listed(client.runtimes)})"
    return ""
