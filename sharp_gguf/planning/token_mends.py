"""The settings that mend the rules about tokens. Each is kept only if it has been proven."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from sharp_gguf.checks import rules
from sharp_gguf.checks.findings import Finding, Mismatch, TokenCause
from sharp_gguf.checks.frames import closer_of_a_call, closings
from sharp_gguf.checks.marks import HISTORY, INSTRUCTED, LOOP, MARKER
from sharp_gguf.checks.rule import DoesNotApply, Rule
from sharp_gguf.checks.template import ChatTemplate, Trial
from sharp_gguf.container.constants import Keys
from sharp_gguf.errors import RefusedError, SharpError, concerning
from sharp_gguf.models.base import Model, Target
from sharp_gguf.models.settings import Settings
from sharp_gguf.models.vocabulary import Specials
from sharp_gguf.planning.in_place import history_of
from sharp_gguf.runtimes.known import STAND_IN_FIRST, stops_by_name
from sharp_gguf.storage.undo import settings_in

_STOP_KEY = re.compile("eo[stm]_token")


class TokenMends(NamedTuple):
    """What can be done about a model's token settings. `check` shows it, and `fix` writes it."""

    settings: Settings
    """All of this is to be set."""
    cures: Mapping[str, Settings]
    """These rules failed, and each passes with the settings that are given."""
    left: Mapping[str, str]
    """These rules still fail, each for the reason that is given."""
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

    It starts from those of `base`, but for any that would leave one more rule failing. A file
    beside the model can change less than the model itself: without `can_retype` no token's type
    changes, and without `can_set` nothing does.
    """
    failed_before = TokenTrial(model, template, ignored=ignored).faults()

    def mends_starting_from(start: Settings) -> TokenMends:
        trial = TokenTrial(model, template, start, ignored)
        settings_by_rule = {}
        if can_set:
            settings_by_rule = trial.mend(base, can_retype=can_retype)
        left = trial.faults()
        cures = {
            rule: settings_by_rule.get(rule, trial.settings)
            for rule in failed_before
            if rule not in left
        }
        return TokenMends(trial.settings, cures, left)

    mends = mends_starting_from(Settings())
    if base is None or not can_set:
        return mends
    taken = Settings()
    warnings = []
    for name, settings in _settings_of_the_base(model, base):
        tried = mends_starting_from(taken | settings)
        spoilt = sorted(tried.left.keys() - mends.left.keys())
        if spoilt:
            warnings.append(
                f"the base's {name} is not taken, since the check `{spoilt[0]}` would then fail"
            )
        else:
            mends = tried
            taken |= settings
    return mends._replace(warnings=tuple(warnings))


def _settings_of_the_base(model: Model, base: Target) -> list[tuple[str, Settings]]:
    """Return each token setting in which the base differs, with its name for a message."""
    with concerning(model.location):
        if not shares_vocabulary(model, base):
            raise RefusedError(f"its vocabulary is not that of the base, {base.location}")
        differing = differences(model, base)
        named_settings = [
            ("BOS", model.taking(differing._replace(eos=None))),
            ("EOS", model.taking(Specials(eos=differing.eos))),
        ]
        models_name = model.vocabulary().pre_tokenizer
        bases_name = base.vocabulary().pre_tokenizer
    if bases_name and models_name not in (None, bases_name):
        named_settings.append(("pre-tokenizer", Settings({Keys.Tokenizer.PRE: bases_name})))
    return [(name, settings) for name, settings in named_settings if settings]


class TokenTrial:
    """A model with a template, on which settings are tried one after another."""

    def __init__(
        self,
        model: Model,
        template: ChatTemplate,
        start: Settings | None = None,
        ignored: frozenset[str] = frozenset(),
    ) -> None:
        """Start with the template that the model is to hold, and with `start` already set."""
        self._model = model
        self._template = template
        self._rules = [rule for rule in rules.TOKEN_RULES if rule.id not in ignored]
        self.settings = start or Settings()
        self._current = self._template_with(self.settings)

    def mend(self, base: Target | None, *, can_retype: bool = True) -> dict[str, Settings]:
        """Return, by rule, what must be set for it to pass. `settings` is then the sum of them."""
        cures = {}
        for rule in self._rules:
            finding = _run(rule, self._current)
            if finding is None or finding.passed:
                continue
            for candidate in self._candidates(finding, base):
                if not candidate or (candidate.token_types and not can_retype):
                    continue
                if self._cures(rule, candidate):
                    cures[rule.id] = candidate
                    self.settings |= candidate
                    self._current = self._template_with(self.settings)
                    break
        return cures

    def faults(self) -> dict[str, str]:
        """Return the rules that fail with the settings so far, each with its first fault."""
        faults = {}
        for rule in self._rules:
            finding = _run(rule, self._current)
            if finding and not finding.passed:
                faults[finding.id] = str(finding.mismatches[0].problem)
        return faults

    def changes_no_prompt(self, candidate: Settings) -> bool:
        """Say whether the prompts stay the same, for a template may print `eos_token`."""
        before = self._current.trial()
        after = self._template_with(self.settings | candidate).trial()
        chats = (INSTRUCTED, HISTORY, LOOP)
        return all(before.prompt(chat) == after.prompt(chat) for chat in chats)

    def _cures(self, rule: Rule, candidate: Settings) -> bool:
        """Tell whether the rule passes with these settings, which lose no stop and no prompt."""
        try:
            after = self._template_with(self.settings | candidate)
        except RefusedError:  # the model cannot hold them
            return False
        finding = _run(rule, after)
        if finding is None or not finding.passed:
            return False
        if rule is rules.stop_ids.RULE:  # which is cured by removing a stop
            return True
        stops_before = self._current.vocabulary.stops or frozenset()
        stops_after = after.vocabulary.stops or frozenset()
        return stops_before <= stops_after and self.changes_no_prompt(candidate)

    def _template_with(self, settings: Settings) -> ChatTemplate:
        """Return the template with the vocabulary that the model would have with `settings`."""
        if not settings:
            return self._template
        vocabulary = self._model.vocabulary(self._model.slots_with(settings))
        return self._template.with_vocabulary(vocabulary)

    def _candidates(self, finding: Finding, base: Target | None) -> Iterator[Settings]:
        """Yield the settings that might cure a finding, with the least change first."""
        causes = [mismatch.token_cause for mismatch in finding.mismatches]
        if finding.id == rules.stop_ids.RULE.id:
            yield from self._original_stops()
            keys = {cause.stop_key for cause in causes if cause.stop_key is not None}
            yield self._without_ordinary_stops(keys)
        elif finding.id == rules.control_tokens.RULE.id:
            tokens = [cause.split_token for cause in causes if cause.split_token is not None]
            yield Settings(token_types=dict.fromkeys(tokens, "control"))
        elif finding.id == rules.pre_tokenizer.RULE.id:
            yield self._pre_tokenizer_of(base)
        else:
            adding_bos = self._adding_bos(finding)
            yield adding_bos
            with suppress(DoesNotApply):
                yield from self._stopping_where_turns_end(adding_bos, causes)

    def _pre_tokenizer_of(self, base: Target | None) -> Settings:
        """Return the base's pre-tokenizer as a setting. Without a base, none can be known."""
        if base is None or not shares_vocabulary(self._model, base):
            return Settings()
        name = base.vocabulary().pre_tokenizer
        if not name:
            return Settings()
        return Settings({Keys.Tokenizer.PRE: name})

    def _adding_bos(self, finding: Finding) -> Settings:
        """Return the setting that starts each prompt with BOS, if that is what the model lacks."""
        is_about_bos = finding.id == rules.tokenizer.RULE.id
        if is_about_bos and rules.tokenizer.lacks_add_bos(self._current.trial()):
            return self._model.taking(Specials(adds_bos=True))
        return Settings()

    def _stopping_where_turns_end(
        self, start: Settings, causes: list[TokenCause]
    ) -> Iterator[Settings]:
        """Yield `start` with a stop at the end of an answer, and then at that of a call too."""
        trial = self._current.trial()
        tokens = self._current.vocabulary.tokens
        answer_closer = _closer_of_an_answer(trial)
        only_calls_fail = all(cause.is_after_a_call for cause in causes)
        candidates = [start]
        if not only_calls_fail and answer_closer and answer_closer in tokens:
            candidates = [start | stop for stop in self._model.stopping_at(answer_closer)]
        yield from candidates
        if not any(cause.is_after_a_call for cause in causes):
            return
        call_closer = closer_of_a_call(trial)
        if call_closer in tokens:
            for candidate in candidates:
                yield candidate | self._model.stopping_also_at(str(call_closer), candidate)

    def _original_stops(self) -> Iterator[Settings]:
        """Yield the stop tokens that the model came with, if it has an undo record that tells."""
        if not self._model.surroundings.keeps_undo_records:
            return
        with suppress(SharpError):
            record = history_of(self._model).record
            if record:
                originals = settings_in(record.original)
                stops = {key: value for key, value in originals.items() if _STOP_KEY.search(key)}
                yield self._model.settings_for(stops)

    def _without_ordinary_stops(self, keys: set[str]) -> Settings:
        """Take ordinary words out of these stop settings. EOS gets a true end in their place."""
        end_token = self._end_token()
        settings = Settings()
        for key in sorted(keys):
            if self._model.form == "folder":
                stops = self._current.vocabulary.stop_keys[key]
                kept_ids = [token_id for token_id, token in stops.items() if token]
                settings |= Settings({key: kept_ids or end_token})
            elif "eos" in key:
                settings |= self._model.taking(Specials(eos=end_token))
            else:
                settings |= Settings(removed=[key])
        return settings

    def _end_token(self) -> str | None:
        """Return the token that ends the template's answers, or else one that is named an end."""
        tokens = self._current.vocabulary.tokens
        with suppress(DoesNotApply):
            closer = _closer_of_an_answer(self._current.trial())
            if closer in tokens:
                return closer
        return min((token for token in stops_by_name(tokens) if token in tokens), default=None)


def _closer_of_an_answer(trial: Trial) -> str | None:
    """Return the first marker after an answer. It raises `DoesNotApply` if none can be seen."""
    between_turns, after_the_last = closings(trial)
    marker = MARKER.search(after_the_last + between_turns)
    if marker is None:
        return None
    return marker[0]


def differences(model: Target, base: Target) -> Specials:
    """Return the base's BOS, EOS and `add_bos_token`, each None if the model agrees with it."""
    pairs = zip(model.specials(), base.specials(), strict=True)
    return Specials._make(None if held == wanted else wanted for held, wanted in pairs)


def mismatches(model: Target, base: Target) -> tuple[Mismatch, ...]:
    """Return a mismatch for each of the `differences`. A lone template has no settings."""
    if model.form == "file":
        return ()
    names = ("BOS", "EOS", "`add_bos_token`")
    rows = []
    for name, held, wanted in zip(names, model.specials(), differences(model, base), strict=True):
        if wanted is not None:
            fault = f"{name} is {held}, and the base model's is {wanted}"
            rows.append(
                Mismatch(name, expected=str(wanted), actual=fault, problem=fault, stands_alone=True)
            )
    return tuple(rows)


def shares_vocabulary(model: Target, base: Target) -> bool:
    """Say whether the tokens agree, as far as known. A folder shows only its added ones."""
    of_model, of_base = model.vocabulary(), base.vocabulary()
    if of_model.by_id and of_base.by_id:
        pairs = zip(of_model.by_id, of_base.by_id, strict=False)
        return all(left == right for left, right in pairs)
    fewer, more = sorted((of_model.tokens, of_base.tokens), key=len)
    return fewer <= more


def _run(rule: Rule, template: ChatTemplate) -> Finding | None:
    """Run a rule in the first runtime that it is about, or return None if it cannot judge."""
    with suppress(DoesNotApply):
        runtime = next(filter(rule.is_met_by, STAND_IN_FIRST))
        return rule.run(template.trial(runtime))
    return None
