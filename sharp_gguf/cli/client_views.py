"""The opening of `check`'s report: how each client fares."""

from collections.abc import Sequence

from sharp_gguf.checks.clients.captured import captured_clients
from sharp_gguf.checks.clients.results import WORST_FIRST, ClientResult
from sharp_gguf.checks.findings import CheckReport
from sharp_gguf.cli.terminal import say
from sharp_gguf.phrases import listed

_COLOURS = {"error": "red", "degraded": "yellow", "ok": "green"}


def show_clients(report: CheckReport) -> None:
    """Print one sentence about all clients, and below it a line of clients for each result."""
    if not report.clients:
        return
    runtimes = list(dict.fromkeys(name for client in report.clients for name in client.runtimes))
    say(f"In {listed(runtimes)}, {_summary(report, runtimes)}.")
    for grade in WORST_FIRST:
        names = [_named(client, runtimes) for client in report.clients if client.result == grade]
        if names:
            say(f"  {grade:<8}  {', '.join(names)}", _COLOURS[grade])
    judged = {client.name for client in report.clients}
    others = [client.name for client in captured_clients() if client.name not in judged]
    if others:
        say(f"  unknown   {', '.join(others)} (their requests are not judged for this runtime)")


def _summary(report: CheckReport, runtimes: Sequence[str]) -> str:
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


def _named(client: ClientResult, runtimes: Sequence[str]) -> str:
    """Return the client's name, with the place of its result if that is not everywhere."""
    if client.builds:
        return f"{client.name} (in build {listed(client.builds)})"
    if len(client.runtimes) < len(runtimes):
        return f"{client.name} (in {listed(client.runtimes)})"
    return client.name
