"""`check`: judge the template that a target really holds, by rendering with it."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING

from sharp_gguf.checks import comparing, judging, rules
from sharp_gguf.checks import requests as own_requests
from sharp_gguf.checks.clients.judging import failing_clients, judge_clients, with_clients
from sharp_gguf.checks.conversations import COMMON
from sharp_gguf.checks.findings import (
    CheckReport,
    Finding,
    Mismatch,
    Reread,
    verdicts,
)
from sharp_gguf.checks.rule import FamilyRules, reads_tools
from sharp_gguf.checks.successive import reread_in
from sharp_gguf.checks.template import ChatTemplate, Trial, located, vendors_sha256
from sharp_gguf.checks.thinking import how_it_thinks
from sharp_gguf.commands.fix_preview import FixPreview
from sharp_gguf.commands.quant_sets import SIBLINGS, as_a_set
from sharp_gguf.commands.requests import Requests, read_requests
from sharp_gguf.commands.status import status_of
from sharp_gguf.errors import (
    SharpError,
    TemplateError,
    UnsupportedError,
    UsageError,
    concerning,
)
from sharp_gguf.families.findings import rule_ids
from sharp_gguf.families.known import identify, match_family, nearest_built
from sharp_gguf.jinja import sandbox
from sharp_gguf.models.base import DEFAULT, Model, Target
from sharp_gguf.models.locations import Address
from sharp_gguf.models.template_file import Reported
from sharp_gguf.phrases import shell_word
from sharp_gguf.planning import token_mends
from sharp_gguf.planning.advice import Command
from sharp_gguf.planning.analysis import judged
from sharp_gguf.planning.earlier import with_template_file
from sharp_gguf.planning.fixing import Fixing
from sharp_gguf.planning.options import TemplateOptions
from sharp_gguf.runtimes import known as runtimes
from sharp_gguf.runtimes.runtime import Runtime
from sharp_gguf.status import MendStatus
from sharp_gguf.stores.discovery import Found, for_each
from sharp_gguf.stores.known import store_of
from sharp_gguf.stores.opening import open_target, open_template
from sharp_gguf.stores.selecting import find, select

if TYPE_CHECKING:
    from sharp_gguf.servers.llama_server import LlamaServer


def check(
    target: Address | None = None,
    *,
    strict: bool = False,
    ignore: str | Iterable[str] = (),
    runtime: str | None = None,
    requests: Requests = (),
    llama_server: str | os.PathLike[str] | None = None,
    stock: Address | None = None,
    base: Address | None = None,
    server: str | None = None,
    model: str | None = None,
    api_key: str | None = None,
    timeout_seconds: float = 10,
) -> CheckReport:
    """A failed check is a finding in the report. Being unable to check raises `SharpError`.

    With `strict`, a failed warning fails the report too. `ignore` leaves rules out, by id.
    By default it is judged for the runtimes that load it, and with `runtime` for that one alone.
    `requests` are your own, as files or bodies.
    `llama_server` is a program to render in, on a model without weights. `stock` and `base` add
    a comparison with another template, and `server` one with a running `llama-server`, of whose
    models `model` names one. Without a target, it checks the template that `server` reports.
    """
    asked = _Asked(server, api_key, timeout_seconds, model)
    checker = _Checker(strict, ignore, runtime, requests, llama_server, stock, base, asked)
    return checker.report(asked.reported() if target is None else open_template(find(target)))


def check_all(
    *targets: Address,
    installed: bool = False,
    strict: bool = False,
    ignore: str | Iterable[str] = (),
    runtime: str | None = None,
    requests: Requests = (),
    llama_server: str | os.PathLike[str] | None = None,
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
    asked = _Asked(server, api_key, timeout_seconds, model)
    checker = _Checker(strict, ignore, runtime, requests, llama_server, stock, base, asked)
    if server and not (targets or installed):
        return [checker.report(asked.reported())]

    def checked(found: Found) -> tuple[CheckReport, Target | None]:
        target = open_target(found.location)
        if DEFAULT in target.templates:
            report = checker.report(target, found.address)
        elif target.accessory:
            raise UnsupportedError(f"is {target.accessory}, which holds no chat template")
        elif found.searched and not target.templates:
            report = unchecked(
                found, UnsupportedError("has no chat template", path=found.location)
            )[0]
        else:
            report = checker.report(open_template(found.location))  # which says what it lacks
        report = replace(report, listed_as=found.listed_as, address=found.address)
        return report, None if found.program else target

    def unchecked(found: Found, error: SharpError) -> tuple[CheckReport, None]:
        path, name = str(found.location), found.listed_as
        return CheckReport(path, None, (), strict=strict, error=error, listed_as=name), None

    pairs = for_each(select(targets, installed), checked, unchecked, progress, helped=True)
    return [report for report, _ in pairs] if SIBLINGS in checker.ignored else as_a_set(pairs)


@dataclass(frozen=True)
class _Asked:
    """The running server that is to be asked, if there is one."""

    url: str | None
    api_key: str | None
    seconds: float
    model: str | None

    def __post_init__(self) -> None:
        if not 0 < self.seconds <= 3600:
            raise UsageError("--timeout must be more than 0 and at most 3600 seconds")
        if self.url is not None:
            self.server()  # a bad address is refused before any work

    def server(self) -> "LlamaServer":
        """One for each target, which may be another of a router's models."""
        from sharp_gguf.servers.llama_server import LlamaServer

        if self.url is None:
            raise UsageError("no model was given", advice="Name one, or a running server.")
        return LlamaServer(self.url, self.api_key, self.seconds, self.model)

    def reported(self) -> Target:
        server = self.server()
        props = server.props("")
        tokens = {key: str(props.get(key) or "") for key in ("bos_token", "eos_token")}
        return Reported(server.url, props["chat_template"], tokens)


class _Checker:
    """One run's options, and the renderings that its targets share."""

    def __init__(
        self,
        strict: bool,
        ignore: str | Iterable[str],
        runtime: str | None,
        requests: Requests,
        program: str | os.PathLike[str] | None,
        stock: Address | None,
        base: Address | None,
        asked: _Asked,
    ) -> None:
        sandbox.start()
        self.ignored, self._strict, self._asked = rule_ids(ignore), strict, asked
        self._named = runtimes.named(runtime, bool(program)) if runtime or program else ()
        self._only = self._named[0].name if self._named else None
        self._fixing = Fixing(Command("fix", template=TemplateOptions(runtime=self._only)))
        self._cache, self._program = self._fixing.cache, None
        if program:
            from sharp_gguf.servers.llama_stub import find_program

            self._program = find_program(program)
        self._requests, self._successions = read_requests(requests)
        self._stock, self._base = self._other(stock), self._other(base)
        self._base_word = shell_word(base)

    def report(self, target: Target, address: str | None = None) -> CheckReport:
        path, advice = str(target.location), None
        tried = self._named or runtimes.for_form(target.form)
        try:
            with concerning(path), ExitStack() as stack:

                @cache
                def serve(template: ChatTemplate) -> Trial:
                    return stack.enter_context(template.served_by(str(self._program)))

                template = self._cache.of(target)
                trials = [serve(template)] if self._program else list(map(template.trial, tried))
                preview = FixPreview(
                    target, self._fixing, address, serve if self._program else None
                )
                report = self._judge(target, trials, preview)
                advice = preview.command_for(report.findings)
        except TemplateError as error:
            report = CheckReport(path, None, (_unrunnable(error, tried),))
            report = replace(report, clients=failing_clients(tried, target.form))
            report = self._concluded(target, report, tried, has_tools=False)
        digest = vendors_sha256(target.text(DEFAULT) or "")
        report = replace(report, strict=self._strict, runtime=self._only, template_sha256=digest)
        return self._with_status(report, target, address, advice)

    def _with_status(
        self, report: CheckReport, target: Target, address: str | None, advice: Command | None
    ) -> CheckReport:
        has_faults = any(finding.mendable for finding in report.findings)
        if isinstance(target, Reported):
            from sharp_gguf.commands.served import model_of

            if not (has_faults and (found := model_of(self._asked.server()))):
                return report
            status = status_of(open_target(found.location), found.address)
            if status.name == "in effect":
                from sharp_gguf.checks.servers import stale_server

                finding = stale_server(found.address)
                others = (other for other in report.findings if other.id != finding.id)
                return replace(report, findings=(finding, *others))
        else:
            status = status_of(target, address, has_faults, advice)
        is_unfit = any(
            verdict.loads and not verdict.chat and not verdict.is_stand_in
            for verdict in report.verdicts
        )
        if is_unfit and status.name in ("needs nothing", "in effect"):
            status = MendStatus("cannot be mended here", "no mend makes it fit for chat")
        return replace(
            report, advice=status.advice, mend_status=status if isinstance(target, Model) else None
        )

    def _other(self, address: Address | None) -> tuple[Target, ChatTemplate] | None:
        if address is None:
            return None
        target = open_template(find(address))
        with concerning(target.location):
            return target, self._cache.of(target)

    def _judge(self, target: Target, trials: Sequence[Trial], preview: FixPreview) -> CheckReport:
        template, tried = trials[0].template, [trial.runtime for trial in trials]
        if not (self._program or match_family(target).family or self._requests):
            preview.analysis  # noqa: B018 - it judges the template too, with both cores at work
        judgement = judged(trials, match_family(target).family)
        findings, skipped, own = list(judgement.findings), dict(judgement.skipped), judgement.family
        notes, remarks, rereads = list(target.warnings()), list[str](), list[Reread | None]()
        if template.requirements:
            notes += [
                *(own.notes if own else ()),
                *judging.notes_on(template),
                how_it_thinks(template),
            ]
        if template.runs_anywhere:
            findings += self._comparisons(target, template, own, skipped)
        clients = judge_clients(trials, target.form, judgement.findings)
        notes += clients.notes
        if target.base_model and not self._base:
            notes.append(f"it names a base model. To compare with that: --base {target.base_model}")
        findings += _about_our_label(target, tried)
        if self._requests:
            judges = [trial for trial in trials if not trial.runtime.is_stand_in]
            finding, remarks = own_requests.judge_requests(self._requests, judges, preview)
            findings.insert(0, finding)
            remarks += [how_it_thinks(template)] if template.requirements else []
            for pair in self._successions:
                found = (reread_in(pair, trial, preview.with_cache_kept) for trial in judges)
                rereads.append(next(filter(None, found), None))
        if not any(found and found.blame == "template" for found in rereads):
            rereads.append(preview.reread(self._named or tried))
        if self._only:
            unmet = {
                found.id
                for found in findings
                if not found.passed and self._only not in found.runtimes
            }
            skipped |= dict.fromkeys(sorted(unmet), f"{self._only} never meets it")
            findings = [finding for finding in findings if finding.id not in unmet]
        report = CheckReport(
            str(target.location),
            own.profile if own else None,
            tuple(findings),
            notes=tuple(dict.fromkeys(notes + remarks)),
            skipped=skipped,
            clients=clients.results,
            rereads=tuple(filter(None, rereads)),
            remarks=tuple(remarks),
        )
        report = self._concluded(target, report, tried, reads_tools(template.trial()))
        return replace(
            report, findings=preview.advised(report.findings, self._base and self._base[0])
        )

    def _concluded(
        self, target: Target, report: CheckReport, tried: Sequence[Runtime], has_tools: bool
    ) -> CheckReport:
        """With its verdicts, and without the rules that are ignored."""
        loaders = {
            runtime.name
            for runtime in tried
            if target.form in runtime.formats and not runtime.is_stand_in
        }
        by_rules = verdicts(tried, report.findings, target.form, has_tools)
        found = (with_clients(verdict, report.clients) for verdict in by_rules)
        said = tuple(replace(verdict, imitated=not self._program) for verdict in found)
        findings = tuple(
            replace(finding, severity="error") if loaders & {*finding.breaks_chat_in} else finding
            for finding in report.findings
            if finding.id not in self.ignored
        )
        ignored = (finding.id for finding in report.findings if finding.id in self.ignored)
        skipped = {**report.skipped, **dict.fromkeys(ignored, "it is ignored")}
        return replace(report, findings=findings, skipped=skipped, verdicts=said)

    def _comparisons(
        self,
        target: Target,
        template: ChatTemplate,
        own: FamilyRules | None,
        skipped: dict[str, str],
    ) -> Iterator[Finding]:
        def met(finding: Finding, names: Sequence[str] = runtimes.ALL_NAMES) -> Finding:
            return finding if finding.passed else replace(finding, runtimes=tuple(names))

        if self._stock:
            yield met(
                comparing.no_drift(template, self._stock[1], own.unchanged if own else COMMON)
            )
        if self._base:
            # What a bundled template changes on purpose is no falling behind.
            identity = identify(target.templates.get(DEFAULT))
            is_verified = identity.kind != "edited" and not identity.is_outdated
            unchanged = own.unchanged if own and identity.kind == "sharp" else None
            tokens = token_mends.mismatches(target, self._base[0])
            if identity.kind == "edited":
                tokens += (_edit_in(template.program.text),)
            # Nor is an overlay that we have verified: the template beneath it is compared.
            beneath, base = template.vendors() if is_verified else template, self._base[1]
            yield met(comparing.against_base(beneath, base, unchanged, self._base_word, tokens))
        if self._asked.url is not None:
            from sharp_gguf.checks.servers import ask_server

            with_file = with_template_file(target) if isinstance(target, Model) else None
            others = [self._cache.of(with_file)] if with_file else []
            for finding in ask_server(
                self._asked.server(), [template, *others], target.location.name, own
            ):
                yield met(finding, [runtimes.runnable().name])
        answer = store_of(target.location).ask_server(target, template, self._asked.seconds)
        skipped |= answer.skipped
        yield from map(met, answer.findings)


def _unrunnable(error: TemplateError, tried: Sequence[Runtime]) -> Finding:
    """The one finding of a template that does not compile, or runs away."""
    rule, names = rules.renders.RULE, tuple(dict.fromkeys(runtime.name for runtime in tried))
    problem, where = error.cause, None
    if isinstance(error, sandbox.CompileError):
        problem = "the template has a syntax error"
        where = located(error.message, error.text, error.line)
    mismatch = Mismatch(rule.id, "a prompt", error.cause, problem, error=where)
    return Finding(
        rule.id,
        rule.title,
        (mismatch,),
        advice=rule.advice,
        runtimes=names,
        breaks_chat_in=names,
        symptom=rule.symptom,
    )


def _about_our_label(target: Target, tried: Sequence[Runtime]) -> Iterator[Finding]:
    templates = (*target.copies(), *target.templates.values())
    if edited := next((own for own in templates if identify(own).kind == "edited"), None):
        yield Finding(
            "label",
            "is what our label says",
            (_edit_in(edited.decode(errors="replace")),),
            severity="warning",
            advice="`inspect --diff` shows all of it. `fix --force` discards the edit.",
            runtimes=tuple(dict.fromkeys(runtime.name for runtime in tried)),
            spoils_requests=False,
            symptom="its template has our label, and has been edited",
        )


def _edit_in(text: str) -> Mismatch:
    return Mismatch("the template's text", nearest_built(text), text)
