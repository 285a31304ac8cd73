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
from sharp_gguf.jinja.chats import Message, chat, say, user

_ADDITIONS = ("terseness", "terse-switch", "stand-down")
_SYSTEM_TEXT = re.compile(r"(?s)<\|im_start\|>system\n(.+)<\|im_end\|>\n<\|im_start\|>user")


class _Wording(NamedTuple):
    """The texts that a template adds by itself. They are its own choice, so any will do."""

    terse_on: str
    terse_off: str
    """Empty, unless the terseness prompt cannot be switched off."""
    is_on_by_default: bool
    default_system: str

    def terseness(self, asked: bool | None) -> str:
        """Return the terseness prompt to expect for a request's `terse`, or for its absence."""
        if asked is None:  # so that a prompt that cannot be switched off fails one rule, not all
            return self.terse_off
        if asked:
            return self.terse_on or "(a terseness prompt)"
        return ""


def rules_for(as_sent: Trial, identity: Identity) -> FamilyRules | None:
    """Return the rules of the profile that the template renders most like, or None for LFM2's."""
    # LFM2's tokens in a comment fail the guard; only in the prompt do they make it LFM2.
    if LFM2_TOKENS[0] in str(as_sent.render(COMMON["tools"])):
        return None
    wording = _wording_of(as_sent)
    candidates = list(PROFILES.values())
    if identity.kind in ("stock", "sharp") and identity.profile and not identity.is_outdated:
        candidates = [PROFILES[identity.profile]]
    rows = {profile.name: _probes_of(profile, identity) for profile in candidates}
    faults = {
        name: {id_: list(_faults(as_sent, row, wording, identity)) for id_, row in by_id.items()}
        for name, by_id in rows.items()
    }

    def distance(name: str) -> tuple[int, bool, int]:
        """Rank a profile. The template's own claim to one only breaks ties."""
        counts = [len(found) for found in faults[name].values() if found]
        return len(counts), name != identity.profile, sum(counts)

    nearest = min(faults, key=distance)
    notes = []
    if wording.terse_on != wording.terse_off:
        state = "on" if wording.is_on_by_default else "off"
        notes.append(f"terseness is {state} unless a request says otherwise")
    changed = {
        f"{id_}: {name}": probe.chat
        for id_, row in rows[nearest].items()
        for name, probe in row.items()
        if id_ != "wire-format"
    }
    rules = [_rule(id_, found) for id_, found in faults[nearest].items()]
    return FamilyRules(nearest, rules, notes, probes.unchanged_in(nearest), changed)


def _rule(id_: str, faults: Sequence[Fault]) -> Rule:
    """Make a rule that fails in each runtime that gives one of these wrong prompts too."""

    def judge(trial: Trial) -> list[Fault]:
        met = [
            fault
            for fault in faults
            if fault.chat and trial.runtime.reaches_the_template(fault.chat)
            if str(trial.render(fault.chat)) == fault.actual
        ]
        if faults and not met:
            raise DoesNotApply(f"{trial.runtime.name} never meets it")
        return met

    return Rule(
        id=id_,
        title=probes.TITLES[id_],
        symptom=probes.SYMPTOMS.get(id_, ""),
        severity="error",
        fails_if="a prompt is not the written-out one for the model's profile.",
        advice="",
        judge=judge,
        needs_a_prompt=False,
        keeps_severity=True,
        is_addition=id_ in _ADDITIONS,
    )


def _probes_of(profile: Profile, identity: Identity) -> dict[str, dict[str, probes.ExpectedPrompt]]:
    pinned = identity.baked.pins.get("preserve_thinking")
    rows = probes.sharp_probes(profile, None if pinned is None else bool(pinned))
    if identity.edition == 1:  # it is judged by what it promised
        del rows["attachments"]["reasoning parts"]
    if identity.kind == "stock" and not identity.profile:  # its calls have another form
        del rows["wire-format"]
    return rows


def _faults(
    as_sent: Trial, row: Mapping[str, probes.ExpectedPrompt], wording: _Wording, identity: Identity
) -> Iterator[Fault]:
    # To keep or drop reasoning by a baked kwarg is a choice, not a fault.
    kwargs = {"terse": False}
    if identity.baked.values.keys() & {"preserve_thinking", "keep_past_thinking"}:
        kwargs["preserve_thinking"] = False
    if identity.keeps_cache:
        kwargs["keep_cache"] = False
    for name, probe in row.items():
        terseness = wording.terseness(probe.chat.kwargs.get("terse"))
        expected = probe.expected(terseness, wording.default_system)
        sent = replace(probe.chat, kwargs={**kwargs, **probe.chat.kwargs})
        outcome = as_sent.render(sent)
        if outcome.text != expected:
            yield Fault(name, sent, expected, str(outcome), None)


def _wording_of(trial: Trial) -> _Wording:
    # An empty system message leaves the terseness prompt alone, and no message adds any default.
    empty = say("system", "")
    terse_on = _system_text(trial, empty, terse=True)
    terse_off = _system_text(trial, empty, terse=False)
    default_system = _system_text(trial, terse=False)
    if terse_off:
        default_system = default_system.removesuffix(terse_off).removesuffix("\n\n")
    return _Wording(terse_on, terse_off, _system_text(trial, empty) == terse_on, default_system)


def _system_text(trial: Trial, *first: Message, **kwargs: Any) -> str:
    found = _SYSTEM_TEXT.search(trial.render(chat(*first, user(), **kwargs)).text or "")
    return found[1] if found else ""
