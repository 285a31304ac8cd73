"""What `fix` wants of a model: every mend that can be proven, and the choices made before."""

import json
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import NamedTuple

from sharp_gguf.checks.template import ChatTemplate, TemplateCache
from sharp_gguf.container.constants import Keys
from sharp_gguf.errors import RefusedError, TemplateError, UnsupportedError, concerning
from sharp_gguf.families.known import choices_in, identify, is_up_to_date, match_family, owner_of
from sharp_gguf.jinja.baking import Baked, unbake
from sharp_gguf.models.base import DEFAULT, TOOL_USE, Model, Target
from sharp_gguf.models.locations import Address, Location
from sharp_gguf.models.settings import Settings
from sharp_gguf.overlay import stored as overlay
from sharp_gguf.planning import token_mends
from sharp_gguf.planning.advice import EditCommand
from sharp_gguf.planning.analysis import Analysis, Scope, analyse, compare
from sharp_gguf.planning.builder import TemplateBuilder
from sharp_gguf.planning.earlier import lost_by, lost_settings, with_template_file
from sharp_gguf.planning.edits import Decision, decision_for
from sharp_gguf.planning.options import BuiltTemplate, TemplateOptions, Work
from sharp_gguf.planning.proving import Prover
from sharp_gguf.planning.setting import Setting, with_settings
from sharp_gguf.runtimes.known import LLAMA_CPP
from sharp_gguf.stores.opening import open_template
from sharp_gguf.stores.selecting import find


class FixOptions(NamedTuple):
    terse: bool = False
    base: Address | None = None
    ignored: frozenset[str] = frozenset()
    runtime: str | None = None
    """One to mend for, besides those that load the model."""
    keep_cache: bool | None = None
    thinking: str | None = None
    force: bool = False
    """Replace a template of ours that someone has edited."""


class Fixing:
    def __init__(self, options: FixOptions, prover: Prover | None = None) -> None:
        TemplateOptions(thinking=options.thinking)  # which refuses an unknown level
        self.options, self._prover, self.cache = options, prover, TemplateCache()
        self._base = None if options.base is None else open_template(find(options.base))
        self._builders: dict[str, TemplateBuilder] = {}
        self.force = options.force

    def words(self, target: Location, destination: Location | None) -> list[object]:
        terse, base, ignored, runtime, keep_cache, thinking, _ = self.options
        shared = TemplateOptions(keep_cache=keep_cache, thinking=thinking)
        if destination:  # `fix` makes no copies
            options = replace(shared, overlay=True, terse=terse, source=base)
            return TemplateBuilder(options).words(target, destination)
        words: list[object] = ["fix", target, *(["--terse"] if terse else []), *shared.words()]
        words += [] if base is None else ["--base", base]
        words += [] if runtime is None else ["--runtime", runtime]
        return words + [word for rule in sorted(ignored) for word in ("--ignore", rule)]

    def keeping_the_cache(self) -> "Fixing":
        other = copy(self)
        other.options = self.options._replace(keep_cache=True)
        return other

    def scope(self, target: Target) -> Scope:
        """It keeps the runtimes that an earlier run was told to add."""
        label = overlay.label_of(target.text() or "")
        also = [*filter(None, [self.options.runtime]), *(label.runtimes if label else ())]
        return Scope.of(target, self.options.ignored, also)

    def analysis(self, target: Target) -> Analysis:
        """From the template that the target holds to the one that `fix` writes."""
        held, scope, match = self.cache.of(target), self.scope(target), match_family(target)
        is_bundled = match.bundled and not match.has_foreign_template
        is_plain = held.program is held.tool_program and not match.identity.is_our_work
        has_wishes = self._base or self.options.keep_cache or self.options.thinking
        if is_plain and not (is_bundled or has_wishes):
            return analyse(held, scope)
        trials = (map(template.trial, scope.runtimes) for template in (held, self.written(target)))
        return compare(list(next(trials)), list(next(trials)), scope.family)

    def written(self, target: Target) -> ChatTemplate:
        built = self._template_for(target)
        return self.cache.load(built.default, built.tool_use, target.vocabulary())

    def decide(self, model: Model, output: Location | None, pad: bool | None) -> Decision:
        built, settings = self.build(model)
        decision = with_settings(decision_for(model, built, output, True), model, settings)
        notes = ["it has again what a new download had replaced"] if lost_by(model) else []
        lost = lost_settings(model)
        values = {key: value for key, value in lost.values.items() if key not in settings.values}
        types = {} if settings.token_types else lost.token_types
        if lost := Settings(values, lost.removed, types):
            again = EditCommand(model.location, None, Setting(lost))
            notes.append(f"it no longer holds an earlier change. To repeat that: {again}")
        return decision._replace(result=replace(decision.result, notes=tuple(notes)))

    def build(
        self, model: Model, can_retype: bool = True, can_set: bool = True
    ) -> tuple[BuiltTemplate, Settings]:
        if DEFAULT not in model.templates and not self._base:
            raise UnsupportedError("has no chat template", advice="Give it one with --base.")
        start = self._from_the_base(model, self._base) if self._base and can_set else Settings()
        built, ignored = self._template_for(model), self.options.ignored
        with suppress(TemplateError):  # one that --base replaces need not compile
            if built.mended is None and DEFAULT in model.templates:
                analysis = self.analysis(model)
                left = {rule: why for rule, why in analysis.left.items() if rule not in ignored}
                built = built._replace(mended=analysis.mended, unmended=left)
            if self._prover and model.form in LLAMA_CPP.formats and DEFAULT in model.templates:
                built = self._prover.proven(built, self.cache.of(model))
        text, for_tools = map(overlay.vendors_text, (built.default, built.tool_use or ""))
        template = self.cache.load(text, for_tools, model.vocabulary())
        trial = token_mends.TokenTrial(model, template, start, ignored)
        failed = [finding.id for finding in trial.failing()]
        if can_set:
            trial.mend(self._base, can_retype)
        left = {finding.id: str(finding.mismatches[0].problem) for finding in trial.failing()}
        mended = (*(built.mended or ()), *(rule for rule in failed if rule not in left))
        return built._replace(mended=mended, unmended={**built.unmended, **left}), trial.settings

    def _template_for(self, model: Target) -> BuiltTemplate:
        """An earlier run's choices stay, even if a new download has replaced its template."""
        wanted, ours = self.options, model
        if isinstance(model, Model):
            if not identify(model.templates.get(DEFAULT)).is_our_work:
                model = with_template_file(model) or model
            lost = None if self._base else lost_by(model)
            ours = model.holding(lost.templates) if lost else model
            model = ours if lost and lost.fits else model
        text, for_tools = ours.text() or "", ours.text(TOOL_USE)
        identity, scope = identify(ours.templates.get(DEFAULT)), self.scope(ours)
        kinds = {
            identify(template).kind for template in (*model.copies(), *model.templates.values())
        }
        if "edited" in kinds and not wanted.force:
            raise RefusedError(
                "its template has our label, and has been edited since we wrote it",
                advice="`inspect --diff` shows the edit. --force discards that edit.",
            )
        terse = wanted.terse or bool(identity.terse_default)
        keep_cache = identity.keeps_cache if wanted.keep_cache is None else wanted.keep_cache
        texts = (text, for_tools or text)
        is_current = all(is_up_to_date(own, scope.names, wanted.ignored) for own in texts)
        is_as_wished = (terse, keep_cache) == (bool(identity.terse_default), identity.keeps_cache)
        if is_current and is_as_wished and model is ours and not (self._base or wanted.thinking):
            return BuiltTemplate(text, for_tools)
        earlier, baked = choices_in(text), unbake(text)[0]
        baked = baked if terse == identity.terse_default else baked.without("terse")
        is_sharp = identity.claim == "sharp" and model is ours and not self._base
        if wanted.thinking and model is ours:  # the model's own text brings what is baked in it
            baked = Baked()
        options = TemplateOptions(
            overlay=True,
            source=wanted.base,
            terse=None if "terse" in baked.values else terse,
            terse_prompt=earlier.terse_prompt,
            system=earlier.system,
            portable=earlier.portable,
            profile=identity.profile if is_sharp and owner_of(identity.profile) else None,
            defaults=baked.defaults,
            pins=baked.pins,
            keep_cache=keep_cache,
            thinking=wanted.thinking,
        )
        key = json.dumps([vars(options), scope.names], default=str)
        builder = TemplateBuilder(options, Work(False, wanted.ignored, scope.names, self.cache))
        return self._builders.setdefault(key, builder).build(model)

    @staticmethod
    def _from_the_base(model: Model, base: Target) -> Settings:
        with concerning(model.location):
            if not token_mends.shares_vocabulary(model, base):
                raise RefusedError(f"its vocabulary is not that of the base, {base.location}")
            settings = model.taking(token_mends.differences(model, base))
            ours, theirs = model.vocabulary().pre_tokenizer, base.vocabulary().pre_tokenizer
        differs = theirs and ours not in (None, theirs)
        return settings | Settings({Keys.Tokenizer.PRE: theirs} if differs else {})
