"""`check`: judge the template that a target really holds, by rendering with it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from sharp_gguf.checks import comparing, judging
from sharp_gguf.checks.conversations import COMMON
from sharp_gguf.checks.findings import CheckReport, FamilyRows, Finding
from sharp_gguf.checks.subject import Subject
from sharp_gguf.commands.diagnosis import advised, family_rows, known_ids, unrunnable
from sharp_gguf.errors import (
    SharpError,
    StorageError,
    TemplateError,
    UnsupportedError,
    UsageError,
    concerning,
)
from sharp_gguf.jinja import banner, sandbox
from sharp_gguf.phrases import shell_word
from sharp_gguf.targets.base import DEFAULT, Target
from sharp_gguf.targets.discovery import Found, select
from sharp_gguf.targets.locations import Address, locate
from sharp_gguf.targets.opening import open_target, open_template


def check(
    target: Address,
    *,
    strict: bool = False,
    ignore: str | Iterable[str] = (),
    stock: Address | None = None,
    base: Address | None = None,
    server: str | None = None,
    model: str | None = None,
    api_key: str | None = None,
    timeout_seconds: float = 10,
) -> CheckReport:
    """A failed check is a finding in the report. Being unable to check raises `SharpError`.

    With `strict`, a failed warning fails the report too. `ignore` leaves rules out, by id.
    `stock` and `base` add a comparison with another template, and `server` one with a
    `llama-server`. `model` names one of a router's models.
    """
    checker = _Checker(strict, ignore, stock, base, server, model, api_key, timeout_seconds)
    return checker.report(open_template(locate(target)))


def check_all(
    *targets: Address,
    installed: bool = False,
    strict: bool = False,
    ignore: str | Iterable[str] = (),
    stock: Address | None = None,
    base: Address | None = None,
    server: str | None = None,
    model: str | None = None,
    api_key: str | None = None,
    timeout_seconds: float = 10,
    progress: Callable[[int, int], None] | None = None,
) -> list[CheckReport]:
    """`check` for each target. A folder stands for the models below it.

    `installed` adds the models of Ollama, LM Studio, the Hugging Face cache and llama.cpp.
    One that cannot be checked gets a report with an `error`. `progress` is told the models done
    and the models in all.
    """
    checker = _Checker(strict, ignore, stock, base, server, model, api_key, timeout_seconds)
    models, reports = select(targets, installed), []
    for found in models:
        try:
            with concerning(found.location):
                report = checker.report(_open(found), asks_ollama=found.program is None)
        except SharpError as error:
            report = CheckReport(str(found.location), None, (), strict=strict, error=error)
        reports.append(replace(report, listed_as=found.listed_as))
        if progress:
            progress(len(reports), len(models))
    return reports


def _open(found: Found) -> Target:
    if found.error:
        raise found.error
    target = open_target(found.location)
    if DEFAULT in target.templates:
        return target
    if target.accessory:
        raise UnsupportedError(f"is {target.accessory}, which holds no chat template")
    if found.searched and not target.templates:
        raise UnsupportedError("has no chat template")
    return open_template(found.location)  # which says what it lacks


class _Checker:
    """One run's options, and the renderings that its targets share."""

    def __init__(
        self,
        strict: bool,
        ignore: str | Iterable[str],
        stock: Address | None,
        base: Address | None,
        server: str | None,
        model: str | None,
        api_key: str | None,
        timeout_seconds: float,
    ) -> None:
        sandbox.start()
        self._ignored = {ignore} if isinstance(ignore, str) else set(ignore)
        if unknown := sorted(self._ignored - set(known_ids())):
            raise UsageError(f"no rule `{unknown[0]}`; there are: {', '.join(known_ids())}")
        if not 0 < timeout_seconds <= 3600:
            raise UsageError("--timeout must be more than 0 and at most 3600 seconds")
        self._strict, self._shelf, self._server = strict, sandbox.Shelf(), None
        if server is not None:
            from sharp_gguf.runtimes.llama_server import LlamaServer

            # One for each target, which may be another of a router's models.
            self._server = partial(LlamaServer, server, api_key, timeout_seconds, model)
            self._server()  # a bad address is refused before any work
        self._stock, self._base = self._other(stock), self._other(base)
        self._timeout_seconds = timeout_seconds
        self._base_word = shell_word(base)

    def report(self, target: Target, asks_ollama: bool = True) -> CheckReport:
        path = str(target.location)
        try:
            with concerning(path):
                subject = Subject.of(target, self._shelf)
                report = self._judge(target, subject)
                if asks_ollama and path.startswith("ollama://") and len(report.findings) > 1:
                    report = self._with_ollama(target, subject, report)
        except TemplateError as error:
            report = CheckReport(path, None, (unrunnable(error),))
        findings = tuple(one for one in report.findings if one.id not in self._ignored)
        ignored = {one.id: "it is ignored" for one in report.findings if one.id in self._ignored}
        skipped = {**report.skipped, **ignored}
        return advised(
            target, replace(report, findings=findings, skipped=skipped, strict=self._strict)
        )

    def _other(self, address: Address | None) -> Subject | None:
        if address is None:
            return None
        target = open_template(locate(address))
        with concerning(target.location):
            return Subject.of(target, self._shelf)

    def _judge(self, target: Target, subject: Subject) -> CheckReport:
        rows = family_rows(target, subject) if subject.dialect else None
        own = rows.findings if rows else ()
        (first, *general), skipped = judging.judge_both(subject, {one.id for one in own})
        findings, notes = [first, *own, *general], list(target.warnings())
        if subject.dialect:
            notes += [*(rows.notes if rows else ()), *judging.notes_on(subject)]
            findings += self._comparisons(target, subject, rows)
        profile = rows.profile if rows else None
        return CheckReport(str(target.location), profile, tuple(findings), tuple(notes), skipped)

    def _comparisons(
        self, target: Target, subject: Subject, rows: FamilyRows | None
    ) -> Iterator[Finding]:
        if self._stock:
            yield comparing.no_drift(subject, self._stock, rows.unchanged if rows else COMMON)
        if self._base:
            # What a bundled template changes on purpose is no falling behind.
            chats = rows.unchanged if rows and banner.read(subject.program.text) else None
            # Nor is an overlay: the template beneath it is the one to compare.
            beneath = subject.vendors()
            yield comparing.against_base(beneath, self._base, chats, self._base_word)
        if self._server:
            from sharp_gguf.checks.server_rows import ask_server

            yield from ask_server(self._server(), subject, target.location.name, rows)

    def _with_ollama(self, target: Target, subject: Subject, report: CheckReport) -> CheckReport:
        """The row is left out if Ollama is not running, since reading needs no server."""
        from sharp_gguf.checks import ollama_row
        from sharp_gguf.runtimes.ollama_server import OllamaServer
        from sharp_gguf.targets.ollama import OllamaModel

        model = target.location
        assert isinstance(model, OllamaModel)
        known = model.stored("messages") or [], model.obstacles(target.architecture)
        try:
            row = ollama_row.ask_ollama(
                OllamaServer(), model.listed_as, subject, *known, self._timeout_seconds
            )
        except StorageError as error:
            return replace(report, skipped={**report.skipped, ollama_row.ID: error.cause})
        return replace(report, findings=(*report.findings, row))
