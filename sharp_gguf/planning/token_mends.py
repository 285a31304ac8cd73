"""The settings that mend the rules about tokens. Each is kept only if it has been proven."""

import re
from collections.abc import Iterator
from contextlib import suppress

from sharp_gguf.checks import rules
from sharp_gguf.checks.findings import Finding, Mismatch
from sharp_gguf.checks.frames import closer_of_a_call, closings
from sharp_gguf.checks.marks import HISTORY, INSTRUCTED, LOOP, MARKER
from sharp_gguf.checks.rule import DoesNotApply, Rule
from sharp_gguf.checks.rules.turn_end import AFTER_A_CALL
from sharp_gguf.checks.template import ChatTemplate
from sharp_gguf.container.constants import Keys
from sharp_gguf.errors import RefusedError, SharpError
from sharp_gguf.models.base import Model, Target
from sharp_gguf.models.settings import Settings
from sharp_gguf.models.vocabulary import Specials
from sharp_gguf.planning.in_place import history_of
from sharp_gguf.runtimes.known import RUNTIMES, stops_by_name
from sharp_gguf.runtimes.runtime import OTHER_HOSTS
from sharp_gguf.storage.undo import settings_in


class TokenTrial:
    def __init__(
        self,
        model: Model,
        template: ChatTemplate,
        start: Settings | None = None,
        ignored: frozenset[str] = frozenset(),
    ) -> None:
        """`template` has the template that the model is to hold. `start` is taken as given."""
        self._model, self._template = model, template
        self._rules = [rule for rule in rules.TOKEN_RULES if rule.id not in ignored]
        self.settings = start or Settings()
        self._now = self._having(self.settings)

    def mend(self, base: Target | None = None, can_retype: bool = True) -> dict[str, Settings]:
        """By rule, all that must be set for it to pass. `settings` is then the sum of them."""
        ways = {}
        for rule in self._rules:
            found = _run(rule, self._now)
            if found and not found.passed:
                for way in filter(None, self._ways(found, base)):
                    with suppress(RefusedError):
                        if (can_retype or not way.token_types) and self._proves(rule, way):
                            ways[rule.id], self.settings = way, self.settings | way
                            self._now = self._having(self.settings)
                            break
        return ways

    def failing(self) -> list[Finding]:
        return [
            found for rule in self._rules if (found := _run(rule, self._now)) and not found.passed
        ]

    def changes_no_prompt(self, way: Settings) -> bool:
        """A template may print `eos_token`."""
        after = self._having(self.settings | way)
        return all(
            self._now.trial().prompt(plain) == after.trial().prompt(plain)
            for plain in (INSTRUCTED, HISTORY, LOOP)
        )

    def _proves(self, rule: Rule, way: Settings) -> bool:
        after = self._having(self.settings | way)
        found, stops = _run(rule, after), self._now.vocabulary.stops or frozenset()
        is_safe = rule is rules.stop_ids.RULE or (
            stops <= (after.vocabulary.stops or frozenset()) and self.changes_no_prompt(way)
        )
        return bool(found and found.passed and is_safe)

    def _having(self, settings: Settings) -> ChatTemplate:
        if not settings:
            return self._template
        return self._template.with_vocabulary(
            self._model.vocabulary(self._model.slots_with(settings))
        )

    def _ways(self, found: Finding, base: Target | None) -> Iterator[Settings]:
        model, known = self._model, self._now.vocabulary
        if found.id == rules.stop_ids.RULE.id:
            yield from self._without_ordinary_stops({row.probe for row in found.mismatches})
        elif found.id == rules.control_tokens.RULE.id:
            yield Settings(token_types={mismatch.probe: "control" for mismatch in found.mismatches})
        elif found.id == rules.pre_tokenizer.RULE.id:
            if (
                base
                and shares_vocabulary(model, base)
                and (name := base.vocabulary().pre_tokenizer)
            ):
                yield Settings({Keys.Tokenizer.PRE: name})
        else:
            lacks_bos = found.id == rules.tokenizer.RULE.id and rules.tokenizer.lacks_add_bos(
                self._now.trial()
            )
            bos = model.taking(Specials(adds_bos=True)) if lacks_bos else Settings()
            yield bos
            with suppress(DoesNotApply):
                between, last = closings(self._now.trial())
                closer, probes = (
                    MARKER.search(last + between),
                    {row.probe for row in found.mismatches},
                )
                ways = [bos]
                if probes != {AFTER_A_CALL} and closer and closer[0] in known.tokens:
                    ways = [bos | way for way in model.stopping_at(closer[0])]
                yield from ways
                if (
                    AFTER_A_CALL in probes
                    and (token := closer_of_a_call(self._now.trial())) in known.tokens
                ):
                    yield from (way | model.stopping_also_at(str(token), way) for way in ways)

    def _without_ordinary_stops(self, keys: set[str]) -> Iterator[Settings]:
        """What the model came with, if we changed it. Else a list is thinned, and EOS replaced."""
        model, known = self._model, self._now.vocabulary
        with suppress(SharpError):
            if model.is_local and (record := history_of(model).record):
                slots = settings_in(record.original).items()
                stops = {name: old for name, old in slots if re.search("eo[stm]_token", name)}
                yield model.settings_for(stops)
        ends = sorted(stops_by_name(known.tokens))
        with suppress(DoesNotApply):
            ends[:0] = MARKER.findall("".join(closings(self._now.trial())[::-1]))[:1]
        end = next((token for token in ends if token in known.tokens), None)
        way = Settings()
        for key in sorted(keys):
            kept = [id_ for id_, token in known.stop_keys[key].items() if token]
            if model.form == "folder":
                way |= Settings({key: kept or end})
            else:
                way |= model.taking(Specials(eos=end)) if "eos" in key else Settings(removed=[key])
        yield way


def differences(model: Target, base: Target) -> Specials:
    """The base's settings, where it has one and the model has another."""
    ours, theirs = model.specials(), base.specials()
    differing = (None if left == right else right for left, right in zip(ours, theirs, strict=True))
    return Specials._make(differing)


def mismatches(model: Target, base: Target) -> tuple[Mismatch, ...]:
    names = ("BOS", "EOS", "`add_bos_token`")
    found = (
        (name, str(theirs), f"{name} is {ours}, and the base model's is {theirs}")
        for name, ours, theirs in zip(
            names, model.specials(), differences(model, base), strict=True
        )
        if theirs is not None and model.form != "file"
    )
    return tuple(
        Mismatch(name, theirs, problem, problem, stands_alone=True)
        for name, theirs, problem in found
    )


def shares_vocabulary(model: Target, base: Target) -> bool:
    """Of a folder, only the added tokens are known. A lone template has none to differ."""
    ours, theirs = model.vocabulary(), base.vocabulary()
    if ours.by_id and theirs.by_id:
        return all(left == right for left, right in zip(ours.by_id, theirs.by_id, strict=False))
    fewer, more = sorted((ours.tokens, theirs.tokens), key=len)
    return fewer <= more


def _run(rule: Rule, template: ChatTemplate) -> Finding | None:
    with suppress(DoesNotApply):
        runtime = next(filter(rule.is_met_by, (OTHER_HOSTS, *RUNTIMES)))
        return rule.run(template.trial(runtime))
    return None
