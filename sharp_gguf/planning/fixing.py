"""What `fix` wants of a model: the template that `patch` would give it, proven, and its tokens."""

from contextlib import suppress
from copy import copy
from dataclasses import replace

from sharp_gguf.checks.clients.judging import cured_clients
from sharp_gguf.checks.template import ChatTemplate
from sharp_gguf.errors import TemplateError, UnsupportedError, UsageError
from sharp_gguf.families.choices import Choices
from sharp_gguf.families.known import identity_of, is_up_to_date, match_family
from sharp_gguf.models.base import DEFAULT, TOOL_USE, Model, Target
from sharp_gguf.models.locations import Location
from sharp_gguf.models.settings import Settings
from sharp_gguf.overlay.stored import vendors_text
from sharp_gguf.planning.advice import Command
from sharp_gguf.planning.analysis import Analysis, Scope, analyse, compare
from sharp_gguf.planning.earlier import lost_settings, lost_templates
from sharp_gguf.planning.edits import BuiltTemplate, Decision, decision_for
from sharp_gguf.planning.options import TemplateOptions
from sharp_gguf.planning.proving import Prover
from sharp_gguf.planning.setting import with_settings
from sharp_gguf.planning.template_edit import TemplateEdit
from sharp_gguf.planning.token_mends import mend_tokens
from sharp_gguf.runtimes.known import runnable


class FixEdit(TemplateEdit):
    """A template edit that mends by default, proves its mends, and mends token settings too."""

    def __init__(
        self, command: Command, source: Target | None = None, prover: Prover | None = None
    ) -> None:
        """Take `prover`, which first tries the mends in a real `llama-server`."""
        if "overlay" in command.template.drop:
            raise UsageError("`fix` mends with the overlay: give --drop overlay to `patch`")
        super().__init__(command, source)
        self._base = source if command.source_is_base else None
        self._prover = prover
        self.cache = self._custom.cache

    def trying(self, command: Command, source: Target | None = None) -> "FixEdit":
        """Return the edit for another command, which shares all that has been rendered."""
        other = copy(self)
        other.command = command
        other.source = source
        return other

    def scope(self, target: Target) -> Scope:
        """Return what `target` is mended for, with the runtimes that an earlier run added."""
        added = []
        if self.options.runtime:
            added.append(self.options.runtime)
        if {"runtime", "all"}.isdisjoint(self.options.drop):
            added += identity_of(target).choices.runtimes
        return Scope.of(target, frozenset(self.options.ignore), added)

    def analysis(self, target: Target) -> Analysis:
        """Compare the template that the target holds with the one that `fix` writes."""
        held, scope = self.cache.of(target), self.scope(target)
        if self._gets_a_first_overlay(target):
            return analyse(held, scope)
        written = self.written(target)
        before = [held.trial(runtime) for runtime in scope.runtimes]
        after = [written.trial(runtime) for runtime in scope.runtimes]
        return compare(before, after, scope.family)

    def written(self, target: Target) -> ChatTemplate:
        """Return the template that `fix` gives the target, ready to be rendered."""
        built = self._template_for(target)
        return self.cache.load(built.default, built.tool_use, target.vocabulary())

    def decide(self, model: Model, output: Location | None, pad: bool | None) -> Decision:
        """Work out the template and the settings that the model is to hold."""
        built, settings = self.build(model)
        decision = decision_for(model, built, output, pad=True)
        decision = with_settings(decision, model, settings)
        notes = _about_lost_changes(model, settings)
        return decision._replace(result=replace(decision.result, notes=notes))

    def build(
        self, model: Model, *, can_retype: bool = True, can_set: bool = True
    ) -> tuple[BuiltTemplate, Settings]:
        """Return the proven template and the token settings, as far as those can be changed."""
        if DEFAULT not in model.templates and not (self.source or lost_templates(model)):
            raise UnsupportedError("has no chat template", advice="Give it one with --base.")
        built = self._template_for(model)
        if DEFAULT in model.templates:
            with suppress(TemplateError):  # one that --base replaces need not compile
                built = self._proven(built, model)
        default = vendors_text(built.default)
        for_tools = vendors_text(built.tool_use or "")
        tokens = mend_tokens(
            model,
            self.cache.load(default, for_tools, model.vocabulary()),
            base=self._base,
            ignored=frozenset(self.options.ignore),
            can_retype=can_retype,
            can_set=can_set,
        )
        built = built._replace(
            mended=(*(built.mended or ()), *tokens.cures),
            unmended={**built.unmended, **tokens.left},
        )
        return built.with_warnings(*tokens.warnings), tokens.settings

    def _gets_a_first_overlay(self, target: Target) -> bool:
        """Tell whether this is the simplest case, which the shared analysis covers as it is.

        The target has one template, which is its vendor's and is not replaced by Sharp. The command
        asks for nothing but mends, and perhaps terseness.
        """
        held, match = self.cache.of(target), match_family(target)
        gets_sharp = match.bundled and not match.has_foreign_template
        is_plain = held.program is held.tool_program and not match.identity.is_our_work
        other_options = replace(self.options, terse=None, runtime=None, ignore=(), drop=())
        return is_plain and not gets_sharp and other_options == TemplateOptions()

    def _cured_clients(self, built: BuiltTemplate, model: Model) -> tuple[str, ...]:
        """Name the clients that work with the built template, and did not with the model's."""
        held, scope = self.cache.of(model), self.scope(model)
        if (built.default, built.tool_use or built.default) == held.texts:
            return ()
        has_choices = self.options.terse or self._as_we_left(model) is not model
        if self._gets_a_first_overlay(model) and not has_choices:
            # The overlay is then just these trials' passes. Compiling it costs a third more time.
            return cured_clients(held, analyse(held, scope).trials, model.form)
        written = self.cache.load(built.default, built.tool_use, model.vocabulary())
        return cured_clients(held, tuple(map(written.trial, scope.runtimes)), model.form)

    def _proven(self, built: BuiltTemplate, model: Model) -> BuiltTemplate:
        """Fill in what a template mends, and have the real server confirm it if there is one."""
        if built.mended is None:  # it is Sharp, or is as we left it, so no mends were chosen
            analysis = self.analysis(model)
            ignored = self.options.ignore
            left = {rule: why for rule, why in analysis.left.items() if rule not in ignored}
            built = built._replace(mended=analysis.mended, unmended=left)
        built = built._replace(cured_clients=self._cured_clients(built, model))
        if self._prover and model.form in runnable().formats:
            return self._prover.proven(built, self.cache.of(model))
        return built

    def _template_for(self, target: Target) -> BuiltTemplate:
        """Return the template that the target is to hold, as yet unproven."""
        as_left = target
        if isinstance(target, Model):
            as_left = self._as_we_left(target)
        choices = self.choices_for(as_left)
        self._refuse_to_lose_an_edit(as_left)
        if self._holds(as_left, choices):  # which spares choosing its mends again
            return BuiltTemplate(as_left.text() or "", as_left.text(TOOL_USE))
        return self.built(choices, as_left)

    def _holds(self, target: Target, choices: Choices) -> bool:
        """Say whether this release has already given the target exactly these choices."""
        if self.source or self.options.profile or self.options.drop:
            return False
        held = identity_of(target).choices
        texts = filter(None, [target.text(), target.text(TOOL_USE)])
        is_current = all(is_up_to_date(text, self.scope(target).names) for text in texts)
        return is_current and replace(choices, source=None, profile=held.profile) == held


def _about_lost_changes(model: Model, mended_settings: Settings) -> tuple[str, ...]:
    """Say which of the changes that a new download undid are made again, and which are not."""
    notes = []
    if lost_templates(model):
        notes.append(
            "a new download had undone your changes to its template, and they are made again"
        )
    lost = lost_settings(model)
    values = {key: value for key, value in lost.values.items() if key not in mended_settings.values}
    token_types = {} if mended_settings.token_types else lost.token_types
    still_lost = Settings(values=values, removed=lost.removed, token_types=token_types)
    if still_lost and model.surroundings.changes_in_place:
        again = Command("set", settings=still_lost).on(model.location)
        notes.append(f"it no longer holds an earlier change. To repeat that: {again}")
    elif still_lost:
        notes.append(
            "it no longer holds some token settings that `fix` gave it earlier. "
            "If they came from --base, give that option again"
        )
    return tuple(notes)
