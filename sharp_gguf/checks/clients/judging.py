"""This module puts the clients' requests to a template, and grades what comes of them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from sharp_gguf.checks import rules
from sharp_gguf.checks.anonymising import marked
from sharp_gguf.checks.client_results import WORST_FIRST, ClientResult, Grade
from sharp_gguf.checks.clients.captured import Client, captured_clients
from sharp_gguf.checks.clients.habits import rules_behind
from sharp_gguf.checks.findings import NO_TOOLS, Finding, Verdict
from sharp_gguf.checks.marks import marked_chat, tool
from sharp_gguf.checks.requests import ID as NO_RULE
from sharp_gguf.checks.template import ChatTemplate, PerTemplate, Trial
from sharp_gguf.checks.wholeness import first_prompt_fault
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.phrases import listed
from sharp_gguf.runtimes.known import builds_among
from sharp_gguf.runtimes.runtime import Runtime

_MARKED: dict[str, Chat] = {}
"""This holds each conversation's marked form by its key, since most runtimes read it alike."""
_CURED = PerTemplate[tuple[tuple[Trial, ...], str], tuple[str, ...]]()
"""This caches the cured clients by mended trials and form, since a model's quants share them."""


class ClientsReport(NamedTuple):
    """This holds the results of the clients that could be judged, and notes on them."""

    results: tuple[ClientResult, ...]
    notes: tuple[str, ...]
    """They name the clients that were not judged, and what a server does with every model."""


def judge_clients(trials: Sequence[Trial], form: str, findings: Sequence[Finding]) -> ClientsReport:
    """Grade each client in those of one template's `trials` that load a model of this form.

    `findings` are what the rules say of that template. A result names those that explain it.
    """
    runtimes = _loaders([trial.runtime for trial in trials], form)
    graders = [_Grader(trial) for trial in trials if trial.runtime in runtimes]
    results = []
    for client in captured_clients():
        grades = {
            grader: grader.grade(client) for grader in graders if _takes(grader.runtime, client)
        }
        if not grades:
            continue
        worst = _worst(grades.values())
        meeting = [grader for grader in grades if grades[grader] == worst]
        result = _result(client, worst, [grader.runtime for grader in meeting], runtimes)
        if worst != "ok":
            result = replace(result, rules=meeting[0].rules_behind(client, findings))
        results.append(result)
    return ClientsReport(tuple(results), tuple(dict.fromkeys(_notes(runtimes))))


def failing_clients(runtimes: Sequence[Runtime], form: str) -> tuple[ClientResult, ...]:
    """Return the results for a template that does not run at all."""
    loaders = _loaders(runtimes, form)
    results = []
    for client in captured_clients():
        takers = [runtime for runtime in loaders if _takes(runtime, client)]
        if takers:
            result = _result(client, "error", takers, loaders)
            results.append(replace(result, rules=(rules.renders.RULE.id,)))
    return tuple(results)


def cured_clients(held: ChatTemplate, mended: tuple[Trial, ...], form: str) -> tuple[str, ...]:
    """Name the clients that are not `ok` with the `held` template, and are in `mended` trials."""

    def work_out() -> tuple[str, ...]:
        loaders = _loaders([trial.runtime for trial in mended], form)
        before = [_Grader(held.trial(runtime)) for runtime in loaders]
        after = [_Grader(trial) for trial in mended if trial.runtime in loaders]
        failing = (client for client in captured_clients() if not _is_ok(client, before))
        return tuple(client.name for client in failing if _is_ok(client, after))

    return _CURED.get(held, (mended, form), work_out)


def with_clients(verdict: Verdict, results: Sequence[ClientResult]) -> Verdict:
    """Return the verdict, made unfit for agents if a client gets an error in its runtime."""
    reasons: list[str] = []
    for result in results:
        if result.result == "error" and _is_about(result, verdict):
            reasons += result.rules
    if not (reasons and verdict.agents):
        return verdict
    return replace(verdict, agents=False, reasons=tuple(dict.fromkeys(reasons)))


def _is_about(result: ClientResult, verdict: Verdict) -> bool:
    """Tell whether a client gets its result in the verdict's runtime, and in one of its builds."""
    if verdict.runtime not in result.runtimes:
        return False
    if verdict.builds and result.builds:
        return not set(verdict.builds).isdisjoint(result.builds)
    return True


class _Grader:
    """A grader judges clients for one template in one runtime, and each conversation only once."""

    def __init__(self, trial: Trial) -> None:
        self.runtime = trial.runtime
        self._trial = trial
        self._grades: dict[str, Grade] = {}

    def grade(self, client: Client) -> Grade:
        """Return the worst that becomes of the client's requests."""
        if self._is_refused(client):
            return "error"
        grades = self._graded(_received(self.runtime, client.name))
        if not self._lists_tools():
            grades.append("degraded")
        return _worst(grades)

    def rules_behind(self, client: Client, findings: Sequence[Finding]) -> tuple[str, ...]:
        """Return the ids of the rules that explain why the client is not `ok`."""
        failed = [finding.id for finding in findings if self.runtime.name in finding.runtimes]
        found = [NO_RULE] if self._is_refused(client) else []
        for chat in filter(self._fails, _received(self.runtime, client.name)):
            arriving = self._trial.arriving(chat)
            if arriving is not chat:
                found.append(rules.server_drops.RULE.id)
            if self._fails(arriving):
                found += rules_behind(arriving, self._fails, failed) or [NO_RULE]
        if not self._lists_tools():
            found.append(NO_TOOLS)
        return tuple(dict.fromkeys(found))

    def _is_refused(self, client: Client) -> bool:
        """Tell whether the server turns a request away for this model, as it may for a schema."""
        return any(
            request_fault.refuses and request_fault not in request.conversion_faults
            for request in client.requests
            for request_fault in self._trial.renderer.request_faults(request)
        )

    def _lists_tools(self) -> bool:
        """Tell whether a tool's name reaches the prompt. An error there is a fault of its own."""
        with_tools = self._trial.prompt(marked_chat("user", with_tools=True))
        return not with_tools or tool()["function"]["name"] in with_tools

    def _fails(self, chat: Chat) -> bool:
        return self._graded([chat]) != ["ok"]

    def _graded(self, chats: Sequence[Chat]) -> list[Grade]:
        """Grade each conversation, and render together those that have no grade yet."""
        new = [chat for chat in chats if chat.key not in self._grades]
        for chat, outcome in zip(new, self._trial.renderer.render_all(new), strict=True):
            if outcome.text is None:
                self._grades[chat.key] = "error"
            elif first_prompt_fault(self._trial, chat, outcome.text):
                self._grades[chat.key] = "degraded"
            else:
                self._grades[chat.key] = "ok"
        return [self._grades[chat.key] for chat in chats]


@cache
def _received(runtime: Runtime, client_name: str) -> tuple[Chat, ...]:
    """Return a client's conversations as the runtime takes them in, with a mark for each text."""
    (client,) = (client for client in captured_clients() if client.name == client_name)
    chats = [runtime.receive(request) for request in client.requests]
    for chat in chats:
        if chat.key not in _MARKED:
            _MARKED[chat.key] = marked(chat)
    return tuple(_MARKED[chat.key] for chat in chats)


def _loaders(runtimes: Sequence[Runtime], form: str) -> list[Runtime]:
    """Return those that load a model of this form. A lone template is judged in the first."""
    known = [runtime for runtime in runtimes if not runtime.is_stand_in]
    loaders = [runtime for runtime in known if form in runtime.formats]
    return loaders or [runtime for runtime in known if runtime.name == known[0].name]


def _takes(runtime: Runtime, client: Client) -> bool:
    """Tell whether we know what the runtime makes of the format that the client speaks."""
    return all(request.route in runtime.routes for request in client.requests)


def _is_ok(client: Client, graders: Sequence[_Grader]) -> bool:
    return all(grader.grade(client) == "ok" for grader in graders if _takes(grader.runtime, client))


def _worst(grades: Iterable[Grade]) -> Grade:
    return min(grades, key=WORST_FIRST.index)


def _result(
    client: Client, grade: Grade, meeting: Sequence[Runtime], tried: Sequence[Runtime]
) -> ClientResult:
    """Make a result for a grade that the client gets in `meeting`, out of the runtimes `tried`."""
    return ClientResult(
        name=client.name,
        version=client.version,
        result=grade,
        runtimes=tuple(dict.fromkeys(runtime.name for runtime in meeting)),
        builds=builds_among(meeting, tried),
    )


def _notes(runtimes: Sequence[Runtime]) -> Iterator[str]:
    """Yield where a client is not judged, and what a server does to it with every model."""
    for client in captured_clients():
        unknown = [runtime.name for runtime in runtimes if not _takes(runtime, client)]
        if unknown:
            route = client.requests[0].route
            yield f"{client.name} uses {route}, which is not judged for {listed(unknown)}"
        for request in client.requests:
            for runtime in runtimes:
                # A fault that needs no trait of a template occurs with every template.
                for request_fault in runtime.request_faults(request, frozenset()):
                    yield f"for {client.name}, with every model, {request_fault.cause}"
