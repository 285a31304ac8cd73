"""What `fix` wants of a model: every mend that can be proven, and the choices made before."""

import json
from collections.abc import Iterator
from functools import lru_cache

from sharp_gguf.checks.judging import judge_both
from sharp_gguf.checks.subject import Subject
from sharp_gguf.container.constants import Keys
from sharp_gguf.errors import RefusedError, UnsupportedError, concerning
from sharp_gguf.families.known import choices_in, identify
from sharp_gguf.jinja import overlay
from sharp_gguf.jinja.baking import unbake
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.jinja.sandbox import Shelf
from sharp_gguf.planning import token_mends
from sharp_gguf.planning.options import TemplateOptions, Wanted
from sharp_gguf.planning.patching import Decision, decision_for
from sharp_gguf.planning.recipe import Recipe
from sharp_gguf.planning.remedy import FixCommand
from sharp_gguf.planning.result import Example
from sharp_gguf.planning.setting import with_settings
from sharp_gguf.targets.base import DEFAULT, TOOL_USE, Model, Target
from sharp_gguf.targets.locations import Address, Location, locate
from sharp_gguf.targets.opening import open_template
from sharp_gguf.targets.settings import Settings


class Fixing:
    def __init__(self, terse: bool = False, base: Address | None = None) -> None:
        self._terse, self._address, self._shelf = terse, base, Shelf()
        self._base = None if base is None else open_template(locate(base))
        self._recipes: dict[str, Recipe] = {}
        self._left_in = lru_cache(maxsize=256)(self._still_failing)

    def words(self, target: Location, destination: Location | None) -> list[object]:
        return FixCommand(self._terse, self._address).words(target, destination)

    def decide(self, model: Model, output: Location | None, pad: bool | None) -> Decision:
        wanted, settings = self.wanted_for(model)
        decision = decision_for(model, wanted, output, True)
        return with_settings(decision, model, settings)

    def wanted_for(
        self, model: Model, can_retype: bool = True, can_set: bool = True
    ) -> tuple[Wanted, Settings]:
        if DEFAULT not in model.templates and not self._base:
            raise UnsupportedError("has no chat template", advice="Give it one with --base.")
        start = self._from_the_base(model, self._base) if self._base and can_set else Settings()
        wanted = self._template_for(model)
        texts = map(overlay.vendors_text, (wanted.default, wanted.tool_use or wanted.default))
        subject = Subject(self._shelf, next(texts), model.vocabulary(), for_tools=next(texts))
        trial = token_mends.TokenTrial(model, subject, start)
        failed = [one.id for one in trial.failing()]
        if can_set:
            trial.mend(self._base, can_retype)
        left = {one.id: str(one.mismatches[0].problem) for one in trial.failing()}
        mended = (*(wanted.mended or ()), *(rule for rule in failed if rule not in left))
        unmended = {**wanted.unmended, **left}
        return wanted._replace(mended=mended, unmended=unmended), trial.settings

    def examples(self, model: Model, wanted: Wanted) -> Iterator[Example]:
        if DEFAULT not in model.templates:
            return
        before = Subject.of(model, self._shelf)
        after = before.with_texts(wanted.default, wanted.tool_use or wanted.default)
        still = {one.id for one in judge_both(after).findings if not one.passed}
        for found in judge_both(before).findings:
            if (
                not found.passed
                and found.id not in still
                and (request := found.mismatches[0].request)
            ):
                mended = after.in_runtime(found.runtimes[-1]).render(Chat.of(request))
                yield Example(found.id, request, found.mismatches[0].actual, str(mended))

    def _template_for(self, model: Model) -> Wanted:
        text, for_tools = model.text() or "", model.text(TOOL_USE)
        identity = identify(model.templates.get(DEFAULT))
        terse = self._terse or bool(identity.terse_default)
        is_current = all(map(overlay.is_current, (text, for_tools or text)))
        if is_current and not self._base and terse == bool(identity.terse_default):
            return Wanted(text, for_tools, unmended=self._left_in(text, for_tools))
        earlier, baked = choices_in(text), unbake(text)[0]
        baked = baked if terse == identity.terse_default else baked.without("terse")
        options = TemplateOptions(
            overlay=True,
            source=self._address,
            terse=None if "terse" in baked.values else terse,
            terse_prompt=earlier.terse_prompt,
            system=earlier.system,
            portable=earlier.portable,
            profile=identity.profile if identity.kind == "sharp" and not self._base else None,
            defaults=baked.defaults,
            pins=baked.pins,
        )
        key = json.dumps(vars(options), default=str)
        return self._recipes.setdefault(key, Recipe(options, is_asked_for=False)).wanted_for(model)

    def _still_failing(self, text: str, for_tools: str | None) -> dict[str, str]:
        findings = judge_both(Subject(self._shelf, text, for_tools=for_tools)).findings
        return {one.id: one.summary for one in findings if not one.passed}

    @staticmethod
    def _from_the_base(model: Model, base: Target) -> Settings:
        with concerning(model.location):
            if not token_mends.shares_vocabulary(model, base):
                raise RefusedError(f"its vocabulary is not that of the base, {base.location}")
            settings = model.taking(token_mends.differences(model, base))
            ours, theirs = model.vocabulary().pre_tokenizer, base.vocabulary().pre_tokenizer
        differs = theirs and ours not in (None, theirs)
        return settings | Settings({Keys.Tokenizer.PRE: theirs} if differs else {})
