"""The steps by which `check` makes the report on one target."""

import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from sharp_gguf.checks import comparing, judging, rules
from sharp_gguf.checks.clients.judging import failing_clients, judge_clients, with_clients
from sharp_gguf.checks.conversations import COMMON
from sharp_gguf.checks.findings import CheckReport, Finding, Mismatch, Reread, verdicts
from sharp_gguf.checks.requests import judge_requests
from sharp_gguf.checks.rule import FamilyRules, reads_tools
from sharp_gguf.checks.successive import reread_in
from sharp_gguf.checks.template import ChatTemplate, Trial, located
from sharp_gguf.checks.thinking import how_it_thinks
from sharp_gguf.commands import origins
from sharp_gguf.commands.advising import advised, mending_command
from sharp_gguf.commands.fix_preview import FixPreview, with_advice
from sharp_gguf.commands.requests import Requests, read_requests
from sharp_gguf.commands.status import status_of
from sharp_gguf.errors import TemplateError, UsageError, concerning
from sharp_gguf.families.findings import rule_ids
from sharp_gguf.families.known import edited_templates, identity_of, match_family
from sharp_gguf.jinja import sandbox
from sharp_gguf.models.base import Model, Target
from sharp_gguf.models.locations import Address
from sharp_gguf.phrases import shell_word
from sharp_gguf.planning import token_mends
from sharp_gguf.planning.advice import Command
from sharp_gguf.planning.analysis import judged
from sharp_gguf.planning.fixing import FixEdit
from sharp_gguf.planning.options import TemplateOptions
from sharp_gguf.runtimes import known as runtimes
from sharp_gguf.runtimes.runtime import Runtime
from sharp_gguf.status import MendStatus
from sharp_gguf.stores.known import store_of
from sharp_gguf.stores.opening import open_template
from sharp_gguf.stores.selecting import find

if TYPE_CHECKING:
    from sharp_gguf.commands.served import RunningServer

BASE = "base"
"""The id of the finding that a model differs from the one that `--base` names."""
_LONGEST_TIMEOUT_SECONDS = 3600


@dataclass(frozen=True, kw_only=True)
class CheckOptions:
    """The arguments of `check` that hold for every target. That function describes them."""

    strict: bool
    ignore: str | Iterable[str]
    runtime: str | None
    requests: Requests
    llama_server: str | os.PathLike[str] | None
    stock: Address | None
    base: Address | None
    server: str | None
    model: str | None
    api_key: str | None
    timeout_seconds: float


class _Reference(NamedTuple):
    """The model that `--stock` or `--base` names, and its compiled template."""

    target: Target
    template: ChatTemplate


@dataclass
class _Draft:
    """What has been found out about one target so far."""

    findings: list[Finding]
    skipped: dict[str, str]
    notes: list[str]
    remarks: list[str] = field(default_factory=list)
    rereads: list[Reread] = field(default_factory=list)


class Checker:
    """One run of `check`, with the renderings that its targets share."""

    def __init__(self, options: CheckOptions) -> None:
        """Refuse bad options before any model is opened, and read the files that they name."""
        if not 0 < options.timeout_seconds <= _LONGEST_TIMEOUT_SECONDS:
            limit = _LONGEST_TIMEOUT_SECONDS
            raise UsageError(f"--timeout must be more than 0 and at most {limit} seconds")
        self.options = options
        self._server = _running_server(options)
        sandbox.start()
        self.ignored = rule_ids(options.ignore)
        self._only_runtimes = _only_runtimes(options)
        # A running server narrows the report to llama.cpp, but not the mends that are advised.
        is_named = options.runtime or options.llama_server
        self._mend_for = self._only_runtime_name if is_named else None
        self._fixing = FixEdit(Command("fix", template=TemplateOptions(runtime=self._mend_for)))
        self._program = _llama_server_program(options.llama_server)
        self._to_check = read_requests(options.requests)
        self._stock = self._reference(options.stock)
        self._base = self._reference(options.base)

    @property
    def _only_runtime_name(self) -> str | None:
        return self._only_runtimes[0].name if self._only_runtimes else None

    def _reference(self, address: Address | None) -> _Reference | None:
        """Open and compile the model that `--stock` or `--base` names, if the option was given."""
        if address is None:
            return None
        target = open_template(find(address))
        with concerning(target.location):
            return _Reference(target, self._fixing.cache.of(target))

    def report_on_the_server(self) -> CheckReport:
        """Judge the template that the running server has, and advise on the model behind it."""
        if self._server is None:
            raise UsageError("no model was given", advice="Name one, or a running server.")
        served = self._server.reported()
        report, _ = self._judged(served, address=None)
        loaded = self._server.loaded_model()
        if loaded is None:
            return self._server.with_state(report, None)
        report = self._server.with_state(report, loaded.model, loaded.address, is_named=False)
        if report.server and report.server.other_model:
            return report  # the findings are not about that model's template
        command = mending_command(loaded.model, self._mend_for)
        return _with_status(report, loaded.model, loaded.address, command)

    def report(self, target: Target, address: str | None = None) -> CheckReport:
        """Judge a model or a lone template. `address` is what advised commands call it."""
        report, command = self._judged(target, address)
        report = _with_status(report, target, address, command)
        if self._server:
            return self._server.with_state(report, target, address)
        return report

    def _judged(self, target: Target, address: str | None) -> tuple[CheckReport, Command | None]:
        """Return the report without a status, and the command that was tried on its findings."""
        tried = self._only_runtimes or runtimes.for_form(target.form)
        try:
            report, command = self._rendered(target, address, tried)
        except TemplateError as error:
            report, command = self._unrunnable(target, error, tried), None
        report = replace(report, strict=self.options.strict, runtime=self._only_runtime_name)
        return origins.with_origin(report, target), command

    def _rendered(
        self, target: Target, address: str | None, tried: Sequence[Runtime]
    ) -> tuple[CheckReport, Command]:
        """Judge a template in imitations of the runtimes, or in the user's own `llama-server`."""
        with concerning(target.location), ExitStack() as running_servers:

            @cache
            def serve(template: ChatTemplate) -> Trial:
                return running_servers.enter_context(template.served_by(str(self._program)))

            template = self._fixing.cache.of(target)
            if self._program:
                trials = [serve(template)]
                preview = FixPreview(target, self._fixing, address, serve)
            else:
                trials = [template.trial(runtime) for runtime in tried]
                preview = FixPreview(target, self._fixing, address, None)
            report = self._from_trials(target, trials, preview)
            findings = preview.with_cures(
                report.findings, self._base.target if self._base else None
            )
            findings = tuple(self._with_base_step(found, target, address) for found in findings)
            return replace(report, findings=findings), preview.command_for(findings)

    def _from_trials(
        self, target: Target, trials: Sequence[Trial], preview: FixPreview
    ) -> CheckReport:
        """Run the rules, the clients and the comparisons on a template, and make the report."""
        template, family = trials[0].template, match_family(target).family
        tried = [trial.runtime for trial in trials]
        if not (self._program or family or self._to_check.requests):
            # The analysis judges the template too, on two cores, so `judged` finds its work done.
            preview.analysis  # noqa: B018
        judgement = judged(trials, family)
        draft = _Draft(
            findings=list(judgement.findings),
            skipped=dict(judgement.skipped),
            notes=_notes_on(target, template, judgement.family),
        )
        if template.runs_anywhere:
            self._add_comparisons(draft, target, template, judgement.family)
        clients = judge_clients(trials, target.form, judgement.findings)
        draft.notes += clients.notes
        if target.base_model and not self._base:
            option = f"--base {target.base_model}"
            draft.notes.append(f"it names a base model. To compare with that: {option}")
        draft.findings += origins.edit_findings(target, tried)
        if self._to_check.requests:
            self._add_users_requests(draft, trials, preview)
        if not any(reread.blame == "template" for reread in draft.rereads):
            draft.rereads += filter(None, [preview.reread(self._only_runtimes or tried)])
        self._skip_faults_of_other_runtimes(draft)
        report = CheckReport(
            str(target.location),
            judgement.family.profile if judgement.family else None,
            tuple(draft.findings),
            notes=tuple(dict.fromkeys(draft.notes + draft.remarks)),
            skipped=draft.skipped,
            clients=clients.results,
            rereads=tuple(draft.rereads),
            remarks=tuple(draft.remarks),
        )
        return self._concluded(target, report, tried, has_tools=reads_tools(template.trial()))

    def _add_comparisons(
        self, draft: _Draft, target: Target, template: ChatTemplate, family: FamilyRules | None
    ) -> None:
        """Compare with `--stock`, `--base`, `--server`, and the server of the model's store."""
        if self._stock:
            chats = family.unchanged if family else COMMON
            draft.findings.append(
                _met_in(comparing.no_drift(template, self._stock.template, chats))
            )
        if self._base:
            draft.findings.append(_met_in(self._against_base(self._base, target, template, family)))
        if self._server:
            for finding in self._server.findings(target, template, family):
                draft.findings.append(_met_in(finding, [runtimes.runnable().name]))
        store = store_of(target.location)
        answer = store.ask_server(target, template, self.options.timeout_seconds)
        draft.skipped |= answer.skipped
        draft.findings += map(_met_in, answer.findings)

    def _against_base(
        self, base: _Reference, target: Target, template: ChatTemplate, family: FamilyRules | None
    ) -> Finding:
        """Compare with the base model, leaving out what we have changed on purpose."""
        identity = identity_of(target)
        chats = family.unchanged if family and identity.kind == "sharp" else None
        differences = token_mends.mismatches(target, base.target)
        if identity.kind == "edited":
            differences += (origins.edit_in(template.program.text),)
        elif not identity.is_outdated:
            template = template.vendors()
        source = shell_word(self.options.base)
        return comparing.against_base(template, base.template, chats, source, differences)

    def _with_base_step(self, finding: Finding, target: Target, address: str | None) -> Finding:
        """Give a difference from the base model the command that takes that model's template."""
        if finding.id != BASE or finding.passed:
            return finding
        if not isinstance(target, Model) or edited_templates(target):
            return finding
        options = TemplateOptions(source=self.options.base, runtime=self._mend_for)
        step = advised(Command("fix", template=options, source_is_base=True), target, address)
        return replace(finding, advice=str(step)) if step else finding

    def _add_users_requests(
        self, draft: _Draft, trials: Sequence[Trial], preview: FixPreview
    ) -> None:
        """Judge the requests of `--request`, each alone and each after the one before it."""
        template = trials[0].template
        judges = [trial for trial in trials if not trial.runtime.is_stand_in]
        finding, draft.remarks = judge_requests(self._to_check.requests, judges, preview)
        draft.findings.insert(0, finding)
        if template.requirements:
            draft.remarks.append(how_it_thinks(template))
        for succession in self._to_check.successions:
            for trial in judges:
                reread = reread_in(succession, trial, preview.with_cache_kept)
                if reread:
                    draft.rereads.append(reread)
                    break

    def _skip_faults_of_other_runtimes(self, draft: _Draft) -> None:
        """With one runtime to judge for, count a fault that only others have as skipped."""
        name = self._only_runtime_name
        if name is None:
            return
        failed = [finding for finding in draft.findings if not finding.passed]
        unmet = {finding.id for finding in failed if name not in finding.runtimes}
        draft.skipped |= dict.fromkeys(sorted(unmet), f"this fault cannot occur in {name}")
        draft.findings = [finding for finding in draft.findings if finding.id not in unmet]

    def _unrunnable(
        self, target: Target, error: TemplateError, tried: Sequence[Runtime]
    ) -> CheckReport:
        """Return the report on a template that does not compile, or that runs away."""
        rule = rules.renders.RULE
        problem, source_error = error.cause, None
        if isinstance(error, sandbox.CompileError):
            problem = "the template has a syntax error"
            source_error = located(error.message, error.text, error.line)
        names = runtimes.names_among(tried, tried)
        finding = Finding(
            rule.id,
            rule.title,
            (Mismatch(rule.id, "a prompt", error.cause, problem, error=source_error),),
            advice=rule.advice,
            runtimes=names,
            breaks_chat_in=names,
            symptom=rule.symptom,
        )
        clients = failing_clients(tried, target.form)
        report = CheckReport(
            str(target.location), None, (with_advice(finding, target),), clients=clients
        )
        return self._concluded(target, report, tried, has_tools=False)

    def _concluded(
        self, target: Target, report: CheckReport, tried: Sequence[Runtime], *, has_tools: bool
    ) -> CheckReport:
        """Add the verdicts, and only then leave out the ignored rules, which still count there."""
        all_verdicts = tuple(
            replace(with_clients(verdict, report.clients), imitated=not self._program)
            for verdict in verdicts(tried, report.findings, target.form, has_tools=has_tools)
        )
        loaders = {
            runtime.name
            for runtime in tried
            if target.form in runtime.formats and not runtime.is_stand_in
        }
        findings, skipped = [], dict(report.skipped)
        for finding in report.findings:
            if finding.id in self.ignored:
                skipped[finding.id] = "it is ignored"
            elif loaders.isdisjoint(finding.breaks_chat_in):
                findings.append(finding)
            else:
                findings.append(replace(finding, severity="error"))
        return replace(report, findings=tuple(findings), skipped=skipped, verdicts=all_verdicts)


def _running_server(options: CheckOptions) -> "RunningServer | None":
    if options.server is None:
        return None
    from sharp_gguf.commands.served import RunningServer  # only then is HTTP loaded

    return RunningServer(options.server, options.api_key, options.timeout_seconds, options.model)


def _llama_server_program(name: str | os.PathLike[str] | None) -> str | None:
    if not name:
        return None
    from sharp_gguf.servers.llama_stub import find_program

    return str(find_program(name))


def _only_runtimes(options: CheckOptions) -> tuple[Runtime, ...]:
    """Return the builds of the one runtime to judge for, or none if the target's form decides."""
    if options.runtime or options.llama_server:
        return runtimes.named(options.runtime, has_program=bool(options.llama_server))
    if options.server is not None:
        return runtimes.named(runtimes.runnable().name)
    return ()


def _notes_on(target: Target, template: ChatTemplate, family: FamilyRules | None) -> list[str]:
    """Return what `--verbose` tells of a template besides its faults."""
    notes = list(target.warnings())
    if template.requirements:
        notes += family.notes if family else ()
        notes += judging.notes_on(template)
        notes.append(how_it_thinks(template))
    return notes


def _met_in(finding: Finding, runtime_names: Sequence[str] = runtimes.ALL_NAMES) -> Finding:
    """Name the runtimes in which a failed comparison counts. By default it counts in all."""
    return finding if finding.passed else replace(finding, runtimes=tuple(runtime_names))


def _with_status(
    report: CheckReport, target: Target, address: str | None, command: Command | None
) -> CheckReport:
    """Add whether the target's mends are in effect, and the command to run next."""
    has_faults = any(finding.mendable for finding in report.findings)
    status = status_of(target, address, has_faults, command)
    is_unfit = any(
        verdict.loads and not verdict.chat and not verdict.is_stand_in
        for verdict in report.verdicts
    )
    if is_unfit and status.name in ("needs nothing", "in effect"):
        status = MendStatus(
            "cannot be mended here", "even with every mend, a plain chat would go wrong"
        )
    return replace(
        report, advice=status.advice, mend_status=status if isinstance(target, Model) else None
    )
