"""The settings that mend the rules about tokens. Each is kept only if it has been proven."""

from collections.abc import Iterator
from contextlib import suppress

from sharp_gguf.checks import rules
from sharp_gguf.checks.findings import Finding, Mismatch
from sharp_gguf.checks.frames import MARKER, closer_of_a_call, closings
from sharp_gguf.checks.marks import HISTORY, INSTRUCTED, LOOP
from sharp_gguf.checks.rule import DoesNotApply, Rule
from sharp_gguf.checks.rules.turn_end import AFTER_A_CALL
from sharp_gguf.checks.template import TemplateUnderTest
from sharp_gguf.container.constants import Keys
from sharp_gguf.errors import RefusedError
from sharp_gguf.runtimes.known import RUNTIMES
from sharp_gguf.runtimes.runtime import AS_SENT
from sharp_gguf.targets.base import Model, Target
from sharp_gguf.targets.settings import Settings
from sharp_gguf.targets.vocabulary import Specials

RULES = (
    rules.control_tokens.RULE,
    rules.turn_end.RULE,
    rules.tokenizer.RULE,
    rules.pre_tokenizer.RULE,
)


class TokenTrial:
    def __init__(
        self,
        model: Model,
        template: TemplateUnderTest,
        start: Settings | None = None,
        ignored: frozenset[str] = frozenset(),
    ) -> None:
        """`template` has the template that the model is to hold. `start` is taken as given."""
        self._model, self._template = model, template.as_sent
        self._rules = [rule for rule in RULES if rule.id not in ignored]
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
            self._now.prompt(plain) == after.prompt(plain) for plain in (INSTRUCTED, HISTORY, LOOP)
        )

    def _proves(self, rule: Rule, way: Settings) -> bool:
        after = self._having(self.settings | way)
        found, stops = _run(rule, after), self._now.vocabulary.stops or frozenset()
        keeps_stops = stops <= (after.vocabulary.stops or frozenset())
        return bool(found and found.passed) and keeps_stops and self.changes_no_prompt(way)

    def _having(self, settings: Settings) -> TemplateUnderTest:
        if not settings:
            return self._template
        return self._template.with_vocabulary(
            self._model.vocabulary(self._model.slots_with(settings))
        )

    def _ways(self, found: Finding, base: Target | None) -> Iterator[Settings]:
        model, known = self._model, self._now.vocabulary
        if found.id == rules.control_tokens.RULE.id:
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
                self._now
            )
            bos = model.taking(Specials(adds_bos=True)) if lacks_bos else Settings()
            yield bos
            with suppress(DoesNotApply):
                between, last = closings(self._now)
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
                    and (token := closer_of_a_call(self._now)) in known.tokens
                ):
                    yield from (way | model.stopping_also_at(str(token), way) for way in ways)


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
    return tuple(Mismatch(name, theirs, problem, problem) for name, theirs, problem in found)


def shares_vocabulary(model: Target, base: Target) -> bool:
    """Of a folder, only the added tokens are known. A lone template has none to differ."""
    ours, theirs = model.vocabulary(), base.vocabulary()
    if ours.by_id and theirs.by_id:
        return all(left == right for left, right in zip(ours.by_id, theirs.by_id, strict=False))
    fewer, more = sorted((ours.tokens, theirs.tokens), key=len)
    return fewer <= more


def _run(rule: Rule, template: TemplateUnderTest) -> Finding | None:
    with suppress(DoesNotApply):
        runtime = next(filter(rule.is_met_by, (AS_SENT, *RUNTIMES)))
        return rule.run(template.in_runtime(runtime))
    return None
