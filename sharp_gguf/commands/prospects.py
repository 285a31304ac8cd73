"""What `fix` would make of a target. `check` asks, and nothing is worked out before that."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from sharp_gguf.checks import rules
from sharp_gguf.checks.choosing import Choice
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


class Prospects:
    def __init__(
        self,
        target: Target,
        fixing: Fixing,
        address: str | None,
        serve: Callable[[ChatTemplate], Trial] | None,
    ) -> None:
        """`serve` puts a template into a real `llama-server`, if the trials are to be there."""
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
        with suppress(SharpError):
            if not self._serve:
                return self._fixing.analysis(self._target)
            if self._written:
                trials = [self._serve(self._held)], [self._serve(self._written)]
                return compare(*trials, self._scope.family)
        return None

    def advised(self, findings: Sequence[Finding], base: Target | None) -> tuple[Finding, ...]:
        """Each failure with what would mend it."""
        failed = {finding.id for finding in findings if not (finding.passed or finding.is_addition)}
        about_tokens = failed & {"base", *(rule.id for rule in rules.TOKEN_RULES)}
        by_set = {rule: way for rule, *way in self._set_commands(base)} if about_tokens else {}
        after = self.analysis.after if failed - about_tokens and self.analysis else None
        store = store_of(self._target.location)

        def advise(finding: Finding) -> Finding:
            advice = finding.advice or _A_BETTER_TEMPLATE
            if finding.id in by_set:
                words, by_fix = by_set[finding.id]
                mendable = bool(by_fix) and store.takes_settings
                if finding.id == "base":
                    advice = f"{advice}. For the tokens: {words}"
                elif store.is_changeable or not mendable:
                    advice = str(words)
                return replace(finding, advice=advice, mendable=mendable)
            later = (own for own in (after.findings if after else ()) if own.id == finding.id)
            is_mended = any(
                own.passed or {*own.runtimes}.isdisjoint(finding.runtimes) for own in later
            )
            is_mended = is_mended and finding.id in failed - about_tokens
            return replace(finding, advice=advice, mendable=finding.mendable or is_mended)

        return tuple(finding if finding.passed else advise(finding) for finding in findings)

    def advice(self, findings: Sequence[Finding]) -> Advice:
        """The command that mends those that are mendable."""
        target, runtime, mendable = (
            self._target,
            self._fixing.options.runtime,
            {own.id for own in findings if own.mendable},
        )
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
        if not self._written:
            return None
        return self._serve(self._written) if self._serve else self._written.trial(runtime)

    def rule_for(self, runtime: Runtime, least: Chat) -> str | None:
        """That of the first mend without which the request still fails."""
        if not (bare := self._held.vendors(with_baked=True)).runs_anywhere:
            return None
        analysis = analyse(bare, self._scope)
        beneath, chosen = (
            analysis.beneath or bare,
            analysis.choices.get(runtime.engine.name, Choice()).mends,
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
        if not (kept := self._keeping):
            return None
        return self._serve(kept) if self._serve else kept.trial(runtime), self._keep_command

    @property
    def _keep_command(self) -> str:
        return first_advice(self._target, self._address, "--keep-cache").command

    def reread(self, runtimes: Sequence[Runtime]) -> Reread | None:
        """What the template costs any growing conversation."""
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
        return Reread(
            blame="template", cause=cause, command=self._keep_command if is_cured else None
        )

    def _set_commands(self, base: Target | None) -> Iterator[tuple[str, str, bool]]:
        """A rule about tokens, the `set` command that mends it, and whether `fix` does so too."""
        model = self._target
        if not isinstance(model, Model) or (model.form == "folder" and not model.is_local):
            return

        def spelt(settings: Settings) -> str:
            return str(store_of(model.location).command(Setting(settings)))

        template = self._held.vendors()
        cures = token_mends.mend_tokens(model, template).cures
        for rule, settings in cures.items():
            yield rule, spelt(settings), True
        if base and token_mends.shares_vocabulary(model, base):
            with suppress(RefusedError):
                with_base = token_mends.mend_tokens(model, template, base=base)
                for rule in with_base.cures.keys() - cures.keys():
                    yield rule, spelt(with_base.cures[rule]), False
                way = model.taking(token_mends.differences(model, base))
                if way and token_mends.TokenTrial(model, template).changes_no_prompt(way):
                    yield "base", spelt(way), False
