"""`check`: judge the template that a target really holds, by rendering with it."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import TypedDict, Unpack

from sharp_gguf.checks import comparing, judging, request_row
from sharp_gguf.checks.conversations import COMMON
from sharp_gguf.checks.findings import CheckReport, FamilyRows, Finding
from sharp_gguf.checks.subject import Subject
from sharp_gguf.commands import diagnosis
from sharp_gguf.commands.requests import Requests, read_requests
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
from sharp_gguf.planning import token_mends
from sharp_gguf.planning.remedy import is_changeable, mending
from sharp_gguf.runtimes.llama_requests import SPECIAL_TOKENS
from sharp_gguf.runtimes.renderers import LLAMA_CPP, RUNTIMES, Runtime, runtime_named
from sharp_gguf.targets.base import DEFAULT, Target
from sharp_gguf.targets.discovery import Found, select
from sharp_gguf.targets.locations import Address, locate
from sharp_gguf.targets.ollama import OllamaModel
from sharp_gguf.targets.opening import open_target, open_template
from sharp_gguf.targets.template_file import Reported

_A_BETTER_TEMPLATE = "Embed a better template with `patch --template`."


class CheckOptions(TypedDict, total=False):
    strict: bool
    """A failed warning fails the report too."""
    ignore: str | Iterable[str]
    """The ids of rules to leave out."""
    runtime: str | None
    """Judge for `llama.cpp` or `transformers` alone."""
    requests: Requests
    """Your own requests: files, or bodies."""
    llama_server: str | os.PathLike[str] | None
    """A program to render in, on a model without weights."""
    stock: Address | None
    base: Address | None
    server: str | None
    """A running `llama-server` to compare with."""
    model: str | None
    """One of a router's models."""
    api_key: str | None
    timeout_seconds: float


def check(target: Address | None = None, **options: Unpack[CheckOptions]) -> CheckReport:
    """A failed check is a finding in the report. Being unable to check raises `SharpError`.

    Without a target, it checks the template that `server` reports.
    """
    checker = _Checker(options)
    return checker.report(checker.reported() if target is None else open_template(locate(target)))


def check_all(
    *targets: Address,
    installed: bool = False,
    progress: Callable[[int, int], None] | None = None,
    **options: Unpack[CheckOptions],
) -> list[CheckReport]:
    """`check` for each target. A folder stands for the models below it.

    `installed` adds the models of Ollama, LM Studio, the Hugging Face cache and llama.cpp.
    One that cannot be checked gets a report with an `error`. `progress` is told the models done
    and the models in all.
    """
    if not (targets or installed) and options.get("server"):
        return [check(**options)]
    checker = _Checker(options)
    models, reports = select(targets, installed), []
    for found in models:
        try:
            with concerning(found.location):
                report = checker.report(_open(found))
        except SharpError as error:
            report = CheckReport(str(found.location), None, (), strict=checker.strict, error=error)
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

    def __init__(self, options: CheckOptions) -> None:
        sandbox.start()
        if unknown := sorted(options.keys() - CheckOptions.__annotations__.keys()):
            raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
        ignore, ids = options.get("ignore", ()), diagnosis.known_ids()
        self._ignored = {ignore} if isinstance(ignore, str) else set(ignore)
        if unknown := sorted(self._ignored - set(ids)):
            raise UsageError(f"no rule `{unknown[0]}`; there are: {', '.join(ids)}")
        self._seconds = options.get("timeout_seconds", 10)
        if not 0 < self._seconds <= 3600:
            raise UsageError("--timeout must be more than 0 and at most 3600 seconds")
        self.strict, self._shelf = options.get("strict", False), sandbox.Shelf()
        self._program, self._server, self._url = None, None, options.get("server")
        self._runtime = runtime_named(options.get("runtime"), bool(options.get("llama_server")))
        if program := options.get("llama_server"):
            from sharp_gguf.runtimes.llama_stub import find_program

            self._program = find_program(program)
        if self._url is not None:
            from sharp_gguf.runtimes.llama_server import LlamaServer

            # One for each target, which may be another of a router's models.
            key, name = options.get("api_key"), options.get("model")
            self._server = partial(LlamaServer, self._url, key, self._seconds, name)
            self._server()  # a bad address is refused before any work
        self._requests = read_requests(options.get("requests", ()))
        self._stock, self._base = (
            self._other(options.get("stock")),
            self._other(options.get("base")),
        )
        self._base_word = shell_word(options.get("base"))

    def reported(self) -> Target:
        if self._server is None:
            raise UsageError("no model was given", advice="Name one, or a running server.")
        server = self._server()
        props = server.props("")
        tokens = {key: str(props.get(key) or "") for key in SPECIAL_TOKENS}
        return Reported(server.url, props["chat_template"], tokens)

    def report(self, target: Target) -> CheckReport:
        path = str(target.location)
        try:
            with concerning(path), ExitStack() as stack:
                report = self._judge(target, Subject.of(target, self._shelf), stack)
        except TemplateError as error:
            report = self._without_ignored(CheckReport(path, None, (diagnosis.unrunnable(error),)))
        return replace(report, strict=self.strict, runtime=self._runtime)

    def _other(self, address: Address | None) -> tuple[Target, Subject] | None:
        if address is None:
            return None
        target = open_template(locate(address))
        with concerning(target.location):
            return target, Subject.of(target, self._shelf)

    def _judge(self, target: Target, subject: Subject, stack: ExitStack) -> CheckReport:
        runtime = self._runtime
        llama = (
            stack.enter_context(subject.served_by(self._program))
            if self._program
            else subject.in_runtime(LLAMA_CPP)
        )
        each = {
            one: llama if one == LLAMA_CPP else subject
            for one in RUNTIMES
            if runtime in (None, one)
        }
        rows = diagnosis.family_rows(target, subject) if subject.dialect else None
        own = (
            [diagnosis.with_runtimes(one, llama, runtime) for one in rows.findings] if rows else []
        )
        own_ids = {one.id for one in own}
        judged = (
            judging.judge(each[runtime], own_ids)
            if runtime
            else judging.judge_both(subject, own_ids)
        )
        (first, *general), skipped = judged
        findings, notes = [first, *own, *general], list(target.warnings())
        if subject.dialect:
            notes += [*(rows.notes if rows else ()), *judging.notes_on(subject)]
            findings += self._comparisons(target, subject, rows, skipped)
        if target.base_model and not self._base:
            notes.append(f"it names a base model. To compare with that: --base {target.base_model}")
        prospects = diagnosis.Prospects(target, subject, self._program, stack)
        if self._requests:
            findings.insert(
                0, request_row.judge_requests(self._requests, each.values(), prospects.cure_in)
            )
            notes += dict.fromkeys(warning for _, one in self._requests for warning in one.warnings)
        if runtime:
            unmet = [one for one in findings if not one.passed and runtime not in one.runtimes]
            skipped |= {one.id: f"{runtime} never meets it" for one in unmet}
            findings = [one for one in findings if one not in unmet]
        profile = rows.profile if rows else None
        report = CheckReport(str(target.location), profile, tuple(findings), tuple(notes), skipped)
        return self._advised(target, self._without_ignored(report), prospects, own_ids)

    def _without_ignored(self, report: CheckReport) -> CheckReport:
        findings = tuple(one for one in report.findings if one.id not in self._ignored)
        ignored = {one.id: "it is ignored" for one in report.findings if one.id in self._ignored}
        return replace(report, findings=findings, skipped={**report.skipped, **ignored})

    def _advised(
        self, target: Target, report: CheckReport, prospects: diagnosis.Prospects, own_ids: set[str]
    ) -> CheckReport:
        """With what would mend each failure."""
        failed = [one for one in report.findings if not one.passed]
        about_tokens = {"base", *(rule.id for rule in token_mends.RULES)}.intersection(
            one.id for one in failed
        )
        commands = (
            prospects.set_commands(self._base[0] if self._base else None) if about_tokens else ()
        )
        by_set = {rule: (words, by_fix) for rule, words, by_fix in commands}

        def advised(row: Finding) -> Finding:
            if row.passed:
                return row
            advice = row.advice or _A_BETTER_TEMPLATE
            if row.id in by_set:
                words, by_fix = by_set[row.id]
                also = f"{advice}. For the tokens: " if row.id == "base" else ""
                return replace(
                    row, advice=also + words, mendable=by_fix and is_changeable(target.location)
                )
            return replace(
                row, advice=advice, mendable=row.mendable or prospects.mends(row, row.id in own_ids)
            )

        findings = tuple(map(advised, report.findings))
        helps = any(one.mendable for one in findings) or any(map(prospects.mends_a_part, failed))
        step = mending(target, report.profile) if helps else None
        if step and isinstance(target, Reported):
            step = "sharp-gguf fix MODEL"  # only its owner knows which file the server has loaded
        return replace(report, findings=findings, next_step=step)

    def _comparisons(
        self, target: Target, subject: Subject, rows: FamilyRows | None, skipped: dict[str, str]
    ) -> Iterator[Finding]:
        def met(row: Finding, *runtimes: Runtime) -> Finding:
            return row if row.passed else replace(row, runtimes=runtimes)

        if self._stock:
            chats = rows.unchanged if rows else COMMON
            yield met(comparing.no_drift(subject, self._stock[1], chats), *RUNTIMES)
        if self._base:
            # What a bundled template changes on purpose is no falling behind.
            unchanged = rows.unchanged if rows and banner.read(subject.program.text) else None
            # Nor is an overlay: the template beneath it is the one to compare.
            tokens = diagnosis.token_mismatches(target, self._base[0])
            row = comparing.against_base(
                subject.vendors(), self._base[1], unchanged, self._base_word, tokens
            )
            yield met(row, *RUNTIMES)
        if self._server:
            from sharp_gguf.checks.server_rows import ask_server

            for row in ask_server(self._server(), subject, target.location.name, rows):
                yield met(row, LLAMA_CPP)
        if isinstance(model := target.location, OllamaModel):
            from sharp_gguf.checks import ollama_row

            try:
                yield met(
                    ollama_row.judge(model, target.architecture, subject, self._seconds), *RUNTIMES
                )
            except StorageError as error:  # reading needs no server
                skipped[ollama_row.ID] = error.cause
