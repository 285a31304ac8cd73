"""What `fix` would make of a target, having tried it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace

from sharp_gguf.checks import rules
from sharp_gguf.checks.choosing import Chosen, as_written, choose
from sharp_gguf.checks.findings import Finding
from sharp_gguf.checks.judging import Judgement, mended_rules
from sharp_gguf.checks.requests import failure_of
from sharp_gguf.checks.template import TemplateUnderTest
from sharp_gguf.errors import RefusedError
from sharp_gguf.families import known
from sharp_gguf.jinja import overlay
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.lazy import lazy
from sharp_gguf.planning import token_mends
from sharp_gguf.planning.advice import EditCommand, is_changeable, where_allowed
from sharp_gguf.planning.builder import TemplateBuilder
from sharp_gguf.planning.options import TemplateOptions
from sharp_gguf.planning.overlaying import with_mends_alone
from sharp_gguf.planning.setting import Setting
from sharp_gguf.runtimes.runtime import Runtime
from sharp_gguf.targets.base import Model, Target
from sharp_gguf.targets.caches import template_file_for
from sharp_gguf.targets.locations import Remote
from sharp_gguf.targets.settings import Settings

_A_BETTER_TEMPLATE = "Embed a better template with `patch --template`."


class FixPreview:
    """Nothing is worked out before a failure asks for it."""

    def __init__(
        self,
        target: Target,
        template: TemplateUnderTest,
        runtimes: Sequence[Runtime],
        program: str | None,
        stack: ExitStack,
        for_requests: bool,
    ) -> None:
        """`program` is a `llama-server` to try the mends in. `stack` keeps it running."""
        # The two give the same prompts for the rules' own conversations, and the second is quicker.
        self._choose = as_written if for_requests else choose
        self._target, self._template, self._runtimes = target, template, runtimes
        self._program, self._stack = program, stack
        match = known.match_family(target)
        self._family = None if match.has_foreign_template else match.bundled
        self._mended: dict[Runtime, TemplateUnderTest | None] = {}

    def advised(
        self, findings: Sequence[Finding], own_ids: set[str], base: Target | None
    ) -> tuple[Finding, ...]:
        """Each failure with what would mend it. `own_ids` are those of the family's findings."""
        failed = [finding for finding in findings if not finding.passed]
        about_tokens = {"base", *(rule.id for rule in token_mends.RULES)}
        by_set = {}
        if any(finding.id in about_tokens for finding in failed):
            by_set = {rule: (words, by_fix) for rule, words, by_fix in self._set_commands(base)}
        proven = self._proven([finding for finding in failed if finding.id not in own_ids])

        def advise(finding: Finding) -> Finding:
            advice = finding.advice or _A_BETTER_TEMPLATE
            if finding.id in by_set:
                words, by_fix = by_set[finding.id]
                advice = f"{advice}. For the tokens: {words}" if finding.id == "base" else words
                place = self._target.location
                mendable = by_fix and bool(is_changeable(place) or template_file_for(place))
                advice = (
                    advice if is_changeable(place) or not mendable else finding.advice or advice
                )
                return replace(finding, advice=advice, mendable=mendable)
            if finding.id in own_ids:
                mendable = self._bundled is not None and not finding.is_addition
                return replace(finding, advice=advice, mendable=mendable)
            mendable = finding.mendable or finding.id in proven
            return replace(
                finding, advice=advice, mendable=mendable, mends=self._mends_for(finding)
            )

        return tuple(finding if finding.passed else advise(finding) for finding in findings)

    def mended(self, runtime: Runtime) -> TemplateUnderTest | None:
        """None if `fix` would leave the template as it is."""
        if runtime not in self._mended:
            self._mended[runtime] = self._tried_in(runtime)
        return self._mended[runtime]

    def rule_for(self, runtime: Runtime, least: Chat) -> str | None:
        """That of the first mend without which the request still fails."""
        if not self._bare.runs_anywhere:
            return None
        if not failure_of(self._bare.in_runtime(runtime), least):
            return rules.engines.RULE.id if self._is_respelt else None
        chosen = self._chosen(runtime)
        if failure_of(self._bare.in_runtime(runtime, chosen), least):
            return None
        for rule in dict.fromkeys(chosen.values()):
            others = [mend for mend in chosen if chosen[mend] != rule]
            if failure_of(self._bare.in_runtime(runtime, others), least):
                return rule
        return None

    def _proven(self, failed: list[Finding]) -> list[str]:
        is_rewritten = self._family or self._is_respelt
        hopeful = {
            rule.id
            for rule in rules.RULES
            if rule not in token_mends.RULES and (rule.mends or is_rewritten)
        }
        before = Judgement([finding for finding in failed if finding.id in hopeful], {})
        after = [self.mended(runtime) for runtime in self._runtimes] if before.findings else [None]
        return mended_rules(before, list(filter(None, after))) if all(after) else []

    def _mends_for(self, finding: Finding) -> frozenset[str]:
        if self._family or not any(rule.id == finding.id and rule.mends for rule in rules.RULES):
            return frozenset()
        met = (runtime for runtime in self._runtimes if runtime.name in finding.runtimes)
        choices = (self._chosen(runtime) for runtime in met if self.mended(runtime))
        return frozenset(
            str(mend) for chosen in choices for mend in chosen if chosen[mend] == finding.id
        )

    def _chosen(self, runtime: Runtime) -> Chosen:
        return self._choose(self._bare, runtime.engine.name, frozenset()).mends

    def _set_commands(self, base: Target | None) -> Iterator[tuple[str, str, bool]]:
        """A rule about tokens, the `set` command that mends it, and whether `fix` does so too."""
        model, location = self._target, self._target.location
        if not isinstance(model, Model) or (
            isinstance(location, Remote) and model.form == "folder"
        ):
            return

        def spelt(settings: Settings) -> str:
            return str(where_allowed(EditCommand(location, None, Setting(settings))))

        template = self._template.vendors()
        trial = token_mends.TokenTrial(model, template)
        failed = {finding.id for finding in trial.failing()}
        ways = trial.mend(base)
        for rule in failed - {finding.id for finding in trial.failing()}:
            yield rule, spelt(ways.get(rule, trial.settings)), rule != rules.pre_tokenizer.RULE.id
        if base and token_mends.shares_vocabulary(model, base):
            with suppress(RefusedError):
                way = model.taking(token_mends.differences(model, base))
                if way and token_mends.TokenTrial(model, template).changes_no_prompt(way):
                    yield "base", spelt(way), False

    def _tried_in(self, runtime: Runtime) -> TemplateUnderTest | None:
        texts = (self._template.program.text, self._template.tool_program.text)
        if self._family:
            written = self._bundled
        elif all(map(overlay.is_current, texts)) or not self._bare.runs_anywhere:
            return None
        elif self._program:
            written = self._bare.with_texts(*with_mends_alone(self._bare))
        else:
            return self._bare.in_runtime(runtime, self._chosen(runtime))
        if written and self._program:
            return self._stack.enter_context(written.served_by(self._program))
        return written and written.in_runtime(runtime)

    @lazy
    def _bare(self) -> TemplateUnderTest:
        return self._template.vendors(with_baked=True).respelt()

    @property
    def _is_respelt(self) -> bool:
        return self._bare.program.text != overlay.vendors_text(self._template.program.text)

    @lazy
    def _bundled(self) -> TemplateUnderTest | None:
        if self._family:
            with suppress(RefusedError):
                text = TemplateBuilder(TemplateOptions(terse=False)).build(self._target).default
                return self._template.with_texts(text, text)
        return None
