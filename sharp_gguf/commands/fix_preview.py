"""What the advised command would make of a target. It is worked out only when `check` asks."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from sharp_gguf.checks import rules
from sharp_gguf.checks.choosing import ChosenMends
from sharp_gguf.checks.findings import Finding, Reread
from sharp_gguf.checks.prompt_cache import CacheMisses, cache_misses, growing_chats
from sharp_gguf.checks.requests import rendering_fault
from sharp_gguf.checks.rule import reads_tools
from sharp_gguf.checks.template import ChatTemplate, Trial
from sharp_gguf.commands.advising import advised, mending_command, takes_sharp
from sharp_gguf.commands.status import status_of
from sharp_gguf.errors import RefusedError, SharpError
from sharp_gguf.families.known import match_family
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.lazy import lazy
from sharp_gguf.models.base import Model, Target
from sharp_gguf.models.settings import Settings
from sharp_gguf.models.template_file import ServerTemplate
from sharp_gguf.planning import token_mends
from sharp_gguf.planning.advice import Command
from sharp_gguf.planning.analysis import Analysis, analyse, compare
from sharp_gguf.planning.fixing import FixEdit
from sharp_gguf.runtimes.runtime import Runtime
from sharp_gguf.stores.known import store_of

_A_BETTER_TEMPLATE = "Embed a better template with `patch --template`."
_CORRECT_IT = "Correct the template, and check it again."
_MATCH_THE_BASE = "Change the template until the two prompts agree, unless the change is meant."
_OR_EMBED_ANOTHER = "Or embed the base model's template with `patch --template`."
_SIGNS_OF_A_WRONG_TEMPLATE = (
    "renders",
    "history",
    "generation-prompt",
    "bos",
    "turn-end",
    "control-tokens",
    "tools",
    "no-drift",
)
"""A model that fails one of these rules may hold a foreign or a damaged template."""


def with_advice(finding: Finding, target: Target) -> Finding:
    """Say what to do about a failure by hand.

    For a model, that is to embed another template. For a lone template, it is to correct it,
    since whoever checks one is taken to be its author.
    """
    if not isinstance(target, Model | ServerTemplate):
        advice = _MATCH_THE_BASE if finding.id == "base" else finding.advice
        return replace(finding, advice=advice or _CORRECT_IT)
    if finding.advice and finding.id in _SIGNS_OF_A_WRONG_TEMPLATE:
        return replace(finding, advice=f"{finding.advice} {_OR_EMBED_ANOTHER}")
    return replace(finding, advice=finding.advice or _A_BETTER_TEMPLATE)


class _TokenCure(NamedTuple):
    """The settings that mend one rule about tokens."""

    settings: Settings
    needs_the_base: bool = False
    """Whether only `--base` tells them, so that a plain `fix` cannot."""


class FixPreview:
    """The mends that one target could get, and the commands that would write them.

    What is rendered here is built from the very `Command` that the report then advises.
    """

    def __init__(
        self,
        target: Target,
        fixing: FixEdit,
        address: str | None,
        serve: Callable[[ChatTemplate], Trial] | None,
    ) -> None:
        """Take `serve`, which puts a template into a real `llama-server`, if there is one."""
        self._target = target
        self._address = address
        self._serve = serve
        self._command = mending_command(target, fixing.options.runtime)
        self._fixing = self._edit_for(fixing, self._command)
        self._held = fixing.cache.of(target)
        self._scope = fixing.scope(target)

    def _edit_for(self, fixing: FixEdit, command: Command) -> FixEdit:
        """Return the edit that the command makes once it is aimed at the target."""
        target = self._target
        if not isinstance(target, Model) and match_family(target).identity.kind == "stock":
            # `fix` would replace this template with Sharp, and the advised `export` mends it.
            export = advised(command, target)
            if export:
                return fixing.trying(export, source=target)
        return fixing.trying(command)

    @lazy
    def _written(self) -> ChatTemplate | None:
        """Build the template that the command writes. It is None if it writes none, or refuses."""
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
                before = self._serve(self._held)
                after = self._serve(self._written)
                return compare([before], [after], self._scope.family)
        return None

    def with_cures(self, findings: Sequence[Finding], base: Target | None) -> tuple[Finding, ...]:
        """Return the findings, each failure with its advice and whether the command mends it."""
        about_tokens = {"base", *(rule.id for rule in rules.TOKEN_RULES)}
        failed = {finding.id for finding in findings if not finding.passed}
        cures = self._token_cures(base) if failed & about_tokens else {}

        def advise(finding: Finding) -> Finding:
            finding = with_advice(finding, self._target)
            if finding.id in cures:
                return self._with_token_cure(finding, cures[finding.id])
            if finding.mendable or finding.is_addition or finding.id in about_tokens:
                return finding
            is_cured = bool(self.analysis and self.analysis.cures(finding.id, finding.runtimes))
            return replace(finding, mendable=is_cured)

        return tuple(finding if finding.passed else advise(finding) for finding in findings)

    def _with_token_cure(self, finding: Finding, cure: _TokenCure) -> Finding:
        """Give a finding about tokens the `set` that cures it, and say if `fix` would do that."""
        store = store_of(self._target.location)
        set_command = str(advised(Command("set", settings=cure.settings), self._target))
        is_mendable = store.takes_settings and not cure.needs_the_base
        advice = finding.advice
        if finding.id == "base":
            advice = f"{advice}. For the tokens: {set_command}"
        elif store.is_changeable or not is_mendable:
            advice = set_command
        return replace(finding, advice=advice, mendable=is_mendable)

    def command_for(self, findings: Sequence[Finding]) -> Command:
        """Return the command that mends those findings that are mendable. It names no model yet."""
        mendable = {finding.id for finding in findings if finding.mendable}
        has_token_faults = not mendable.isdisjoint(rule.id for rule in rules.TOKEN_RULES)
        if has_token_faults and takes_sharp(self._target):
            # This writes the same template as `patch`, and mends the token settings too.
            return replace(self._command, verb="fix").with_template(terse=True)
        return self._command

    def mended(self, runtime: Runtime) -> Trial | None:
        """Return what `fix` writes, in this runtime, or None if it would write nothing."""
        if not self._written:
            return None
        return self._in_runtime(self._written, runtime)

    def _in_runtime(self, template: ChatTemplate, runtime: Runtime) -> Trial:
        """Put a template into the real `llama-server` if there is one, and else into `runtime`."""
        return self._serve(template) if self._serve else template.trial(runtime)

    def rule_for(self, runtime: Runtime, request: Chat) -> str | None:
        """Return the id of the rule whose mend cures this request, or None."""
        vendors = self._held.vendors(with_baked=True)
        if not vendors.runs_anywhere:
            return None
        analysis = analyse(vendors, self._scope)
        respelt = analysis.beneath or vendors
        rules_by_mend = analysis.mends_by_engine.get(runtime.engine.name, ChosenMends()).mends
        if not rendering_fault(respelt.trial(runtime), request):
            return None if respelt is vendors else rules.engines.RULE.id
        if rendering_fault(respelt.trial(runtime, rules_by_mend), request):
            return None
        for rule in dict.fromkeys(rules_by_mend.values()):
            other_mends = [mend for mend in rules_by_mend if rules_by_mend[mend] != rule]
            if rendering_fault(respelt.trial(runtime, other_mends), request):
                return rule
        return None

    @lazy
    def _with_cache_kept(self) -> tuple[ChatTemplate, str] | None:
        """Build what `--keep-cache` would write, with its command, or None if that is refused."""
        command = self._command.with_template(keep_cache=True)
        step = self._line_for(command)
        if step is None:
            return None
        with suppress(SharpError):
            return self._edit_for(self._fixing, command).written(self._target), step
        return None

    def _line_for(self, command: Command) -> str | None:
        """Spell an optional command for the target, or return None if it is not to be advised.

        It is not if it would discard an edit, change a kept original, or have no effect.
        """
        target = self._target
        if command.run.force or isinstance(target, ServerTemplate):
            return None
        if isinstance(target, Model) and store_of(target.location).patched_copy(target):
            return None
        if status_of(target, command=command).name == "cannot be mended here":
            return None
        aimed = advised(command, target, self._address)
        return str(aimed) if aimed else None

    def with_cache_kept(self, runtime: Runtime) -> tuple[Trial, str] | None:
        """Return what `--keep-cache` would write, in this runtime, and the command for it."""
        if self._with_cache_kept is None:
            return None
        template, step = self._with_cache_kept
        return self._in_runtime(template, runtime), step

    def reread(self, runtimes: Sequence[Runtime]) -> Reread | None:
        """Return what the template makes a server read again in any growing chat, or None."""
        trials = [trial for trial in map(self._held.trial, runtimes) if trial.requirements]
        worst = max(
            (cache_misses(trial, growing_chats(trial, thorough=False)) for trial in trials),
            default=CacheMisses(),
        )
        if not worst.rereads:
            return None
        cause = "each follow-up question makes the server read the last tool loop again"
        if worst.in_a_loop:
            cause = "each step of a tool loop makes the server read the step before it again"
        elif not reads_tools(self._held.trial()):
            cause = "each follow-up question makes the server read earlier turns again"
        return Reread(blame="template", cause=cause, command=self._step_that_keeps_the_cache())

    def _step_that_keeps_the_cache(self) -> str | None:
        """Return the command with `--keep-cache`, if that would end the reading again."""
        match = match_family(self._target)
        if match.identity.keeps_cache:
            return None
        gets_sharp = takes_sharp(self._target) or match.identity.claim == "sharp"
        if not (gets_sharp or self._can_keep_cache()):
            return None
        if gets_sharp or match.identity.is_our_work:  # an earlier choice may stand in the way
            return self._with_cache_kept[1] if self._with_cache_kept else None
        # The analysis has tried the switch. Choosing every mend again would double `check`'s time.
        return self._line_for(self._command.with_template(keep_cache=True))

    def _can_keep_cache(self) -> bool:
        """Tell whether a kwarg or a changed condition stops the vendor's template rereading."""
        with suppress(SharpError):
            return analyse(self._held.vendors(with_baked=True), self._scope).can_keep_cache
        return False

    def _token_cures(self, base: Target | None) -> dict[str, _TokenCure]:
        """Return the cure of each rule about tokens that has one, by the rule's id."""
        model = self._target
        if not isinstance(model, Model) or store_of(model.location).gives_only_its_template(model):
            return {}
        template = self._held.vendors()
        found_by_fix = token_mends.mend_tokens(model, template).cures
        cures = {rule: _TokenCure(settings) for rule, settings in found_by_fix.items()}
        if base and token_mends.shares_vocabulary(model, base):
            with suppress(RefusedError):
                trial = token_mends.TokenTrial(model, template)
                base_settings = model.taking(token_mends.differences(model, base))
                if base_settings and trial.changes_no_prompt(base_settings):
                    cures["base"] = _TokenCure(base_settings, needs_the_base=True)
            for rule, settings in token_mends.TokenTrial(model, template).mend(base).items():
                cures.setdefault(rule, _TokenCure(settings, needs_the_base=True))
        return cures
