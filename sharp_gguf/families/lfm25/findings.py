"""LFM2.5's own rules in `check`, which compare prompts with written-out text."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from sharp_gguf.checks.conversations import COMMON
from sharp_gguf.checks.rule import DoesNotApply, FamilyRules, Fault, Rule
from sharp_gguf.checks.template import Trial
from sharp_gguf.families.identity import Identity
from sharp_gguf.families.lfm25 import probes
from sharp_gguf.families.lfm25.guard import LFM2_TOKENS
from sharp_gguf.families.lfm25.profiles import PROFILES, Profile
from sharp_gguf.jinja.chats import Chat, Message, chat, say, user

_ADDITIONS = ("terseness", "terse-switch", "stand-down")
"""These rules look for what Sharp adds, and not for a fault that it mends."""
_SYSTEM_TEXT = re.compile(r"(?s)<\|im_start\|>system\n(.+)<\|im_end\|>\n<\|im_start\|>user")


class _Wording(NamedTuple):
    """The texts that a template adds by itself. They are its own choice, so any will do."""

    terse_on: str
    """This is the system text that the template adds for `terse=true`."""
    terse_off: str
    """This is empty, unless the terseness prompt cannot be switched off."""
    is_on_by_default: bool
    default_system: str
    """A request without a system message gets this one."""

    def terseness(self, asked: bool | None) -> str:
        """Return the terseness prompt to expect for a request's `terse`, or for its absence."""
        if asked is None:  # so that a prompt that cannot be switched off fails one rule, not all
            return self.terse_off
        if asked:
            return self.terse_on or "(a terseness prompt)"
        return ""


class _ProfileComparison(NamedTuple):
    """The result of comparing a template with one profile."""

    profile: Profile
    prompts_by_rule: Mapping[str, probes.Prompts]
    faults_by_rule: Mapping[str, Sequence[Fault]]


def rules_for(as_sent: Trial, identity: Identity) -> FamilyRules | None:
    """Return the rules of the profile that the template renders most like, or None for LFM2's."""
    # LFM2's tokens in a comment fail the guard; only in the prompt do they make it LFM2.
    if LFM2_TOKENS[0] in str(as_sent.render(COMMON["tools"])):
        return None
    wording = _wording_of(as_sent)
    candidates = list(PROFILES.values())
    if identity.kind in ("stock", "sharp") and identity.profile and not identity.is_outdated:
        candidates = [PROFILES[identity.profile]]
    comparisons = [_compare_with(as_sent, profile, wording, identity) for profile in candidates]

    def distance(comparison: _ProfileComparison) -> tuple[int, bool, int]:
        """Rank a profile. The template's own claim to one only breaks ties."""
        counts = [len(faults) for faults in comparison.faults_by_rule.values() if faults]
        return len(counts), comparison.profile.name != identity.profile, sum(counts)

    nearest = min(comparisons, key=distance)
    name = nearest.profile.name
    rules = [_rule(rule_id, faults) for rule_id, faults in nearest.faults_by_rule.items()]
    notes = []
    if wording.terse_on != wording.terse_off:
        state = "on" if wording.is_on_by_default else "off"
        notes.append(f"terseness is {state} unless a request says otherwise")
    return FamilyRules(name, rules, notes, probes.unchanged_in(name), _changed_by_sharp(nearest))


def _compare_with(
    as_sent: Trial, profile: Profile, wording: _Wording, identity: Identity
) -> _ProfileComparison:
    """Compare a template's prompts with all that are written out for one profile."""
    prompts_by_rule = _prompts_for(profile, identity)
    faults_by_rule = {
        rule_id: list(_faults(as_sent, prompts, wording, identity))
        for rule_id, prompts in prompts_by_rule.items()
    }
    return _ProfileComparison(profile, prompts_by_rule, faults_by_rule)


def _changed_by_sharp(comparison: _ProfileComparison) -> dict[str, Chat]:
    """Return the conversations that Sharp is meant to render otherwise than stock, by name."""
    changed = {}
    for rule_id, prompts in comparison.prompts_by_rule.items():
        if rule_id != "wire-format":
            for name, prompt in prompts.items():
                changed[f"{rule_id}: {name}"] = prompt.chat
    return changed


def _rule(rule_id: str, faults: Sequence[Fault]) -> Rule:
    """Make a rule that fails in each runtime that gives one of these wrong prompts too."""

    def judge(trial: Trial) -> list[Fault]:
        met = [
            fault
            for fault in faults
            if fault.chat and trial.runtime.reaches_the_template(fault.chat)
            if str(trial.render(fault.chat)) == fault.actual
        ]
        if faults and not met:
            raise DoesNotApply(f"this fault cannot occur in {trial.runtime.name}")
        return met

    return Rule(
        id=rule_id,
        title=probes.TITLES[rule_id],
        symptom=probes.SYMPTOMS.get(rule_id, ""),
        severity="error",
        fails_if="a prompt is not the written-out one for the model's profile.",
        advice="",
        judge=judge,
        needs_a_prompt=False,
        keeps_severity=True,
        is_addition=rule_id in _ADDITIONS,
    )


def _prompts_for(profile: Profile, identity: Identity) -> dict[str, probes.Prompts]:
    """Return the prompts that this template must give, by the id of their rule."""
    pinned = identity.baked.pins.get("preserve_thinking")
    by_rule = probes.sharp_probes(profile, None if pinned is None else bool(pinned))
    if identity.edition == 1:  # it is judged by what it promised
        del by_rule["attachments"]["reasoning parts"]
    if identity.kind == "stock" and not identity.profile:  # its calls have another form
        del by_rule["wire-format"]
    return by_rule


def _faults(
    as_sent: Trial, prompts: probes.Prompts, wording: _Wording, identity: Identity
) -> Iterator[Fault]:
    """Yield a fault for each conversation whose prompt is not the written-out one."""
    # To keep or drop reasoning by a baked kwarg is a choice, not a fault.
    kwargs = {"terse": False}
    if identity.baked.values.keys() & {"preserve_thinking", "keep_past_thinking"}:
        kwargs["preserve_thinking"] = False
    if identity.keeps_cache:
        kwargs["keep_cache"] = False
    for name, probe in prompts.items():
        terseness = wording.terseness(probe.chat.kwargs.get("terse"))
        expected = probe.expected(terseness, wording.default_system)
        sent = replace(probe.chat, kwargs={**kwargs, **probe.chat.kwargs})
        outcome = as_sent.render(sent)
        if outcome.text != expected:
            yield Fault(name, sent, expected, str(outcome), None)


def _wording_of(trial: Trial) -> _Wording:
    """Learn a template's terseness prompt and default system text from its prompts."""
    # An empty system message leaves the terseness prompt alone, and no message adds any default.
    empty = say("system", "")
    terse_on = _system_text(trial, empty, terse=True)
    terse_off = _system_text(trial, empty, terse=False)
    default_system = _system_text(trial, terse=False)
    if terse_off:
        default_system = default_system.removesuffix(terse_off).removesuffix("\n\n")
    return _Wording(
        terse_on=terse_on,
        terse_off=terse_off,
        is_on_by_default=_system_text(trial, empty) == terse_on,
        default_system=default_system,
    )


def _system_text(trial: Trial, *first: Message, **kwargs: Any) -> str:
    """Return the text of the system turn in the prompt for `first` and a question, if any."""
    prompt = trial.render(chat(*first, user(), **kwargs)).text or ""
    system_turn = _SYSTEM_TEXT.search(prompt)
    return system_turn[1] if system_turn else ""
