"""What `fix` wants of a model: every mend that can be proven, and the choices made before."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from sharp_gguf.checks.judging import everywhere, judge, mended_rules
from sharp_gguf.checks.template import TemplateUnderTest
from sharp_gguf.container.constants import Keys
from sharp_gguf.errors import RefusedError, TemplateError, UnsupportedError, concerning
from sharp_gguf.families.known import choices_in, identify
from sharp_gguf.jinja import overlay
from sharp_gguf.jinja.baking import unbake
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.jinja.sandbox import TemplateCache
from sharp_gguf.planning import token_mends
from sharp_gguf.planning.builder import TemplateBuilder
from sharp_gguf.planning.earlier import lost_by, with_template_file
from sharp_gguf.planning.edits import Decision, decision_for
from sharp_gguf.planning.options import BuiltTemplate, TemplateOptions
from sharp_gguf.planning.proving import Prover
from sharp_gguf.planning.result import Example
from sharp_gguf.planning.setting import with_settings
from sharp_gguf.runtimes.known import REFERENCE, WITH_A_PROGRAM
from sharp_gguf.targets.base import DEFAULT, TOOL_USE, Model, Target
from sharp_gguf.targets.locations import Address, Location, locate
from sharp_gguf.targets.opening import find, open_template
from sharp_gguf.targets.settings import Settings


class Fixing:
    def __init__(
        self,
        terse: bool = False,
        base: Address | None = None,
        ignored: frozenset[str] = frozenset(),
        prover: Prover | None = None,
    ) -> None:
        self._ignored, self._prover = ignored, prover
        self._terse, self._address, self._cache = terse, base, TemplateCache()
        self._base = None if base is None else open_template(find(base))
        self._builders: dict[str, TemplateBuilder] = {}
        self._left_in = lru_cache(maxsize=256)(self._still_failing)

    def words(self, target: Location, destination: Location | None) -> list[object]:
        if destination:  # `fix` makes no copies
            options = TemplateOptions(overlay=True, terse=self._terse, source=self._address)
            return TemplateBuilder(options).words(target, destination)
        words: list[object] = ["fix", target, *(["--terse"] if self._terse else [])]
        words += [] if self._address is None else ["--base", locate(self._address)]
        return words + [word for rule in sorted(self._ignored) for word in ("--ignore", rule)]

    def decide(self, model: Model, output: Location | None, pad: bool | None) -> Decision:
        built, settings = self.build(model)
        decision = decision_for(model, built, output, True)
        if lost := lost_by(model):
            result = replace(
                decision.result, notes=("it has again what a new download had replaced",)
            )
            decision = Decision({**decision.slots, **lost.settings}, decision.guard, result)
        return with_settings(decision, model, settings)

    def build(
        self, model: Model, can_retype: bool = True, can_set: bool = True
    ) -> tuple[BuiltTemplate, Settings]:
        if DEFAULT not in model.templates and not self._base:
            raise UnsupportedError("has no chat template", advice="Give it one with --base.")
        start = self._from_the_base(model, self._base) if self._base and can_set else Settings()
        built = self._template_for(model)
        if self._prover and model.form in WITH_A_PROGRAM.formats and DEFAULT in model.templates:
            with suppress(TemplateError):  # one that --base replaces need not compile
                built = self._prover.proven(built, TemplateUnderTest.of(model, self._cache))
        texts = map(overlay.vendors_text, (built.default, built.tool_use or built.default))
        template = TemplateUnderTest(
            self._cache, next(texts), model.vocabulary(), for_tools=next(texts)
        )
        trial = token_mends.TokenTrial(model, template, start, self._ignored)
        failed = [finding.id for finding in trial.failing()]
        if can_set:
            trial.mend(self._base, can_retype)
        left = {finding.id: str(finding.mismatches[0].problem) for finding in trial.failing()}
        mended = (*(built.mended or ()), *(rule for rule in failed if rule not in left))
        unmended = {**built.unmended, **left}
        return built._replace(mended=mended, unmended=unmended), trial.settings

    def examples(self, model: Model, built: BuiltTemplate) -> Iterator[Example]:
        if DEFAULT not in model.templates:
            return
        before = TemplateUnderTest.of(model, self._cache)
        after = before.with_texts(built.default, built.tool_use or built.default)
        judged, variants = judge(everywhere(before)), everywhere(after)
        for rule in mended_rules(judged, variants):
            first, runtimes = judged.failed[rule].mismatches[0], judged.failed[rule].runtimes
            if first.request:
                met = [variant for variant in variants if variant.runtime.name in runtimes]
                shown = next((variant for variant in met if variant.runtime is REFERENCE), met[0])
                prompt = shown.render(Chat.of(first.request))
                yield Example(rule, first.request, first.actual, str(prompt))

    def _template_for(self, model: Model) -> BuiltTemplate:
        """An earlier run's choices stay, even if a new download has replaced its template."""
        if not identify(model.templates.get(DEFAULT)).is_our_work:
            model = with_template_file(model) or model
        lost = None if self._base else lost_by(model)
        ours = model.holding(lost.templates) if lost else model
        model = ours if lost and lost.fits else model
        text, for_tools = ours.text() or "", ours.text(TOOL_USE)
        identity = identify(ours.templates.get(DEFAULT))
        terse = self._terse or bool(identity.terse_default)
        is_current = all(
            overlay.is_current(held, self._ignored) for held in (text, for_tools or text)
        )
        if (
            is_current
            and model is ours
            and not self._base
            and terse == bool(identity.terse_default)
        ):
            return BuiltTemplate(text, for_tools, unmended=self._left_in(text, for_tools))
        earlier, baked = choices_in(text), unbake(text)[0]
        baked = baked if terse == identity.terse_default else baked.without("terse")
        options = TemplateOptions(
            overlay=True,
            source=self._address,
            terse=None if "terse" in baked.values else terse,
            terse_prompt=earlier.terse_prompt,
            system=earlier.system,
            portable=earlier.portable,
            profile=identity.profile
            if identity.kind == "sharp" and model is ours and not self._base
            else None,
            defaults=baked.defaults,
            pins=baked.pins,
        )
        key = json.dumps(vars(options), default=str)
        builder = TemplateBuilder(options, is_asked_for=False, ignored=self._ignored)
        return self._builders.setdefault(key, builder).build(model)

    def _still_failing(self, text: str, for_tools: str | None) -> dict[str, str]:
        template = TemplateUnderTest(self._cache, text, for_tools=for_tools)
        failed = judge(everywhere(template), self._ignored).failed
        return {rule: finding.summary for rule, finding in failed.items()}

    @staticmethod
    def _from_the_base(model: Model, base: Target) -> Settings:
        with concerning(model.location):
            if not token_mends.shares_vocabulary(model, base):
                raise RefusedError(f"its vocabulary is not that of the base, {base.location}")
            settings = model.taking(token_mends.differences(model, base))
            ours, theirs = model.vocabulary().pre_tokenizer, base.vocabulary().pre_tokenizer
        differs = theirs and ours not in (None, theirs)
        return settings | Settings({Keys.Tokenizer.PRE: theirs} if differs else {})
