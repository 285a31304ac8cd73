"""The settings that mend the rules about tokens. Each is kept only if it has been proven."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from sharp_gguf.checks import rules
from sharp_gguf.checks.findings import Finding, Mismatch
from sharp_gguf.checks.frames import closer_of_a_call, closings
from sharp_gguf.checks.marks import HISTORY, INSTRUCTED, LOOP, MARKER
from sharp_gguf.checks.rule import DoesNotApply, Rule
from sharp_gguf.checks.rules.turn_end import AFTER_A_CALL
from sharp_gguf.checks.template import ChatTemplate
from sharp_gguf.container.constants import Keys
from sharp_gguf.errors import RefusedError, SharpError, concerning
from sharp_gguf.models.base import Model, Target
from sharp_gguf.models.settings import Settings
from sharp_gguf.models.vocabulary import Specials
from sharp_gguf.planning.in_place import history_of
from sharp_gguf.runtimes.known import STAND_IN_FIRST, stops_by_name
from sharp_gguf.storage.undo import settings_in


class TokenMends(NamedTuple):
    """What can be done about a model's token settings. `check` shows it, and `fix` writes it."""

    settings: Settings
    """All that is to be set."""
    cures: Mapping[str, Settings]
    """Each rule that failed and then passes, with the settings that do that."""
    left: Mapping[str, str]
    """Each rule that still fails, with the reason."""
    warnings: tuple[str, ...] = ()


def mend_tokens(
    model: Model,
    template: ChatTemplate,
    *,
    base: Target | None = None,
    ignored: frozenset[str] = frozenset(),
    can_retype: bool = True,
    can_set: bool = True,
) -> TokenMends:
    """Work out the settings for a model that is to hold `template`.

    It starts from those of `base`, but for any that would leave one more rule failing.
    """

    def failing(trial: TokenTrial) -> dict[str, str]:
        return {finding.id: str(finding.mismatches[0].problem) for finding in trial.failing()}

    def starting_from(start: Settings) -> TokenMends:
        trial = TokenTrial(model, template, start, ignored)
        ways = trial.mend(base, can_retype=can_retype) if can_set else {}
        left = failing(trial)
        cures = {rule: ways.get(rule, trial.settings) for rule in failed if rule not in left}
        return TokenMends(trial.settings, cures, left)

    failed = failing(TokenTrial(model, template, None, ignored))
    mends = starting_from(Settings())
    if base is None or not can_set:
        return mends
    taken, warnings = Settings(), []
    for name, settings in _settings_of_the_base(model, base):
        tried = starting_from(taken | settings)
        spoilt = sorted(tried.left.keys() - mends.left.keys())
        if spoilt:
            warnings.append(f"the base's {name} is not taken, since `{spoilt[0]}` would then fail")
        else:
            mends, taken = tried, taken | settings
    return mends._replace(warnings=tuple(warnings))


def _settings_of_the_base(model: Model, base: Target) -> list[tuple[str, Settings]]:
    """Return each token setting in which the base differs, with its name for a message."""
    with concerning(model.location):
        if not shares_vocabulary(model, base):
            raise RefusedError(f"its vocabulary is not that of the base, {base.location}")
        differing = differences(model, base)
        found = [
            ("BOS", model.taking(differing._replace(eos=None))),
            ("EOS", model.taking(Specials(eos=differing.eos))),
        ]
        ours, theirs = model.vocabulary().pre_tokenizer, base.vocabulary().pre_tokenizer
    if theirs and ours not in (None, theirs):
        found.append(("pre-tokenizer", Settings({Keys.Tokenizer.PRE: theirs})))
    return [(name, settings) for name, settings in found if settings]


class TokenTrial:
    """A model with a template, on which settings are tried one after another."""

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

    def mend(self, base: Target | None, *, can_retype: bool = True) -> dict[str, Settings]:
        """Return, by rule, what must be set for it to pass. `settings` is then the sum of them."""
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
        """Return the findings about tokens that fail with the settings so far."""
        return [
            found for rule in self._rules if (found := _run(rule, self._now)) and not found.passed
        ]

    def changes_no_prompt(self, way: Settings) -> bool:
        """Say whether the prompts stay the same, for a template may print `eos_token`."""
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
            if model.surroundings.keeps_undo_records and (record := history_of(model).record):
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
    """Return the base's settings, where it has one and the model has another."""
    ours, theirs = model.specials(), base.specials()
    differing = (None if left == right else right for left, right in zip(ours, theirs, strict=True))
    return Specials._make(differing)


def mismatches(model: Target, base: Target) -> tuple[Mismatch, ...]:
    """Return the same differences as findings' rows."""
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
    """Say whether the tokens agree, as far as known. A folder shows only its added ones."""
    ours, theirs = model.vocabulary(), base.vocabulary()
    if ours.by_id and theirs.by_id:
        return all(left == right for left, right in zip(ours.by_id, theirs.by_id, strict=False))
    fewer, more = sorted((ours.tokens, theirs.tokens), key=len)
    return fewer <= more


def _run(rule: Rule, template: ChatTemplate) -> Finding | None:
    with suppress(DoesNotApply):
        runtime = next(filter(rule.is_met_by, STAND_IN_FIRST))
        return rule.run(template.trial(runtime))
    return None
