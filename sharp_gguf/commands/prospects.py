"""What `fix` would make of a target. `check` asks, and nothing is worked out before that."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from sharp_gguf.checks import rules
from sharp_gguf.checks.choosing import ChosenMends
from sharp_gguf.checks.findings import Finding, Reread
from sharp_gguf.checks.prompt_cache import Departures, departures, growing
from sharp_gguf.checks.requests import failure_of
from sharp_gguf.checks.rule import reads_tools
from sharp_gguf.checks.template import ChatTemplate, Trial
from sharp_gguf.commands.status import first_advice, fix_advice, takes_sharp
from sharp_gguf.errors import RefusedError, SharpError
from sharp_gguf.families.known import match_family
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.lazy import lazy
from sharp_gguf.models.base import Model, Target
from sharp_gguf.models.settings import Settings
from sharp_gguf.planning import token_mends
from sharp_gguf.planning.analysis import Analysis, Scope, analyse, compare
from sharp_gguf.planning.fixing import Fixing
from sharp_gguf.planning.setting import Setting
from sharp_gguf.runtimes.runtime import Runtime
from sharp_gguf.status import Advice
from sharp_gguf.stores.known import store_of

_A_BETTER_TEMPLATE = "Embed a better template with `patch --template`."


class _TokenCure(NamedTuple):
    """The settings that mend one rule about tokens."""

    settings: Settings
    needs_the_base: bool = False
    """Whether only `--base` tells them, so that a plain `fix` cannot."""


class Prospects:
    """The mends that one target could get, and the commands that would write them."""

    def __init__(
        self,
        target: Target,
        fixing: Fixing,
        address: str | None,
        serve: Callable[[ChatTemplate], Trial] | None,
    ) -> None:
        """Take `serve`, which puts a template into a real `llama-server`, if there is one."""
        self._target, self._fixing, self._address, self._serve = target, fixing, address, serve
        self._held, self._scope = fixing.cache.of(target), fixing.scope(target)

    @lazy
    def _written(self) -> ChatTemplate | None:
        """None if `fix` would leave the template as it is, or refuse."""
        with suppress(SharpError):
            written = self._fixing.written(self._target)
            return None if written.texts == self._held.texts else written
        return None

    @lazy
    def analysis(self) -> Analysis | None:
        """How the target fares before and after `fix`, or None if that would refuse."""
        with suppress(SharpError):
            if not self._serve:
                return self._fixing.analysis(self._target)
            if self._written:
                trials = [self._serve(self._held)], [self._serve(self._written)]
                return compare(*trials, self._scope.family)
        return None

    def advised(self, findings: Sequence[Finding], base: Target | None) -> tuple[Finding, ...]:
        """Return the findings, each failure with its advice and whether `fix` mends it."""
        about_tokens = {"base", *(rule.id for rule in rules.TOKEN_RULES)}
        failed = {finding.id for finding in findings if not finding.passed}
        cures = self._token_cures(base) if failed & about_tokens else {}

        def advise(finding: Finding) -> Finding:
            finding = replace(finding, advice=finding.advice or _A_BETTER_TEMPLATE)
            if finding.id in cures:
                return self._with_token_cure(finding, cures[finding.id])
            if finding.mendable or finding.is_addition or finding.id in about_tokens:
                return finding
            is_cured = bool(self.analysis and self.analysis.cures(finding.id, finding.runtimes))
            return replace(finding, mendable=is_cured)

        return tuple(finding if finding.passed else advise(finding) for finding in findings)

    def _with_token_cure(self, finding: Finding, cure: _TokenCure) -> Finding:
        store = store_of(self._target.location)
        by_set = str(store.command(Setting(cure.settings)))
        is_mendable = store.takes_settings and not cure.needs_the_base
        advice = finding.advice
        if finding.id == "base":
            advice = f"{advice}. For the tokens: {by_set}"
        elif store.is_changeable or not is_mendable:
            advice = by_set
        return replace(finding, advice=advice, mendable=is_mendable)

    def advice(self, findings: Sequence[Finding]) -> Advice:
        """Return the command that mends those of the findings that are mendable."""
        target, runtime = self._target, self._fixing.options.runtime
        mendable = {finding.id for finding in findings if finding.mendable}
        if takes_sharp(target):
            needs_fix = not mendable.isdisjoint(rule.id for rule in rules.TOKEN_RULES)
            return (
                fix_advice(target, self._address, "--terse")
                if needs_fix
                else first_advice(target, self._address)
            )
        is_loader = runtime in (None, *Scope.of(target, frozenset()).names)
        return fix_advice(
            target, self._address, *([] if is_loader else ["--runtime", str(runtime)])
        )

    def mended(self, runtime: Runtime) -> Trial | None:
        """Return what `fix` writes, in this runtime, or None if it would write nothing."""
        if not self._written:
            return None
        return self._serve(self._written) if self._serve else self._written.trial(runtime)

    def rule_for(self, runtime: Runtime, least: Chat) -> str | None:
        """Return the id of the rule whose mend cures this request, or None."""
        if not (bare := self._held.vendors(with_baked=True)).runs_anywhere:
            return None
        analysis = analyse(bare, self._scope)
        beneath, chosen = (
            analysis.beneath or bare,
            analysis.choices.get(runtime.engine.name, ChosenMends()).mends,
        )
        if not failure_of(beneath.trial(runtime), least):
            return None if beneath is bare else rules.engines.RULE.id
        if failure_of(beneath.trial(runtime, chosen), least):
            return None
        for rule in dict.fromkeys(chosen.values()):
            others = [mend for mend in chosen if chosen[mend] != rule]
            if failure_of(beneath.trial(runtime, others), least):
                return rule
        return None

    @lazy
    def _keeping(self) -> ChatTemplate | None:
        with suppress(SharpError):
            return self._fixing.keeping_the_cache().written(self._target)
        return None

    def with_cache_kept(self, runtime: Runtime) -> tuple[Trial, str] | None:
        """Return what `--keep-cache` would write, and the command for it, or None."""
        if not (kept := self._keeping):
            return None
        return self._serve(kept) if self._serve else kept.trial(runtime), self._keep_command

    @property
    def _keep_command(self) -> str:
        return first_advice(self._target, self._address, "--keep-cache").command

    def reread(self, runtimes: Sequence[Runtime]) -> Reread | None:
        """Return what the template makes a server read again in any growing chat, or None."""
        trials = [trial for trial in map(self._held.trial, runtimes) if trial.requirements]
        worst = max(
            (departures(trial, growing(trial, False)) for trial in trials), default=Departures()
        )
        if not worst.rereads:
            return None
        cause = "each follow-up question makes the server read the last tool loop again"
        if worst.in_a_loop:
            cause = "each step of a tool loop makes the server read the step before it again"
        elif not reads_tools(self._held.trial()):
            cause = "each follow-up question makes the server read earlier turns again"
        match = match_family(self._target)
        is_cured = match.bundled and not match.has_foreign_template
        with suppress(SharpError):
            bare = self._held.vendors(with_baked=True)
            is_cured = is_cured or analyse(bare, self._scope).can_keep_cache
        is_cured = is_cured and not match.identity.keeps_cache
        if is_cured and match.identity.baked.values:  # one of which may stand in the way
            is_cured = self._keeping is not None
        return Reread(
            blame="template", cause=cause, command=self._keep_command if is_cured else None
        )

    def _token_cures(self, base: Target | None) -> dict[str, _TokenCure]:
        """Return the cure of each rule about tokens that has one, by the rule's id."""
        model = self._target
        if not isinstance(model, Model) or (model.form == "folder" and not model.is_local):
            return {}
        template = self._held.vendors()
        by_fix = token_mends.mend_tokens(model, template).cures
        cures = {rule: _TokenCure(settings) for rule, settings in by_fix.items()}
        if base and token_mends.shares_vocabulary(model, base):
            with suppress(RefusedError):
                trial = token_mends.TokenTrial(model, template)
                the_bases = model.taking(token_mends.differences(model, base))
                if the_bases and trial.changes_no_prompt(the_bases):
                    cures["base"] = _TokenCure(the_bases, needs_the_base=True)
            for rule, settings in token_mends.TokenTrial(model, template).mend(base).items():
                cures.setdefault(rule, _TokenCure(settings, needs_the_base=True))
        return cures
