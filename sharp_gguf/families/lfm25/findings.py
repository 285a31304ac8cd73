"""LFM2.5's own findings in `check`."""

import re
from dataclasses import replace
from typing import Any

from sharp_gguf.checks.conversations import COMMON
from sharp_gguf.checks.findings import FamilyFindings, Finding, compare
from sharp_gguf.checks.template import Trial
from sharp_gguf.families.identity import Identity
from sharp_gguf.families.lfm25 import probes
from sharp_gguf.families.lfm25.guard import LFM2_TOKENS
from sharp_gguf.families.lfm25.profiles import PROFILES, Profile
from sharp_gguf.jinja.chats import Chat, Message, chat, say, user
from sharp_gguf.jinja.sandbox import Outcome

_SWITCHED: tuple[dict[str, bool], ...] = ({"terse": True}, {"terse": False}, {})
_ADDITIONS = ("terseness", "terse-switch", "stand-down")
_SYSTEM_TEXT = re.compile(r"(?s)<\|im_start\|>system\n(.+)<\|im_end\|>\n<\|im_start\|>user")


def judge(trial: Trial, identity: Identity) -> FamilyFindings | None:
    """The findings for the profile that the template renders most like."""
    # LFM2's tokens in a comment fail the guard; only in the prompt do they make it LFM2.
    if LFM2_TOKENS[0] in str(trial.render(COMMON["tools"])):
        return None
    # An empty system message leaves the terseness prompt alone, and no message adds any default.
    on, off, unsaid = (_system_text(trial, say("system", ""), **kwargs) for kwargs in _SWITCHED)
    default_system = _system_text(trial, terse=False).removesuffix(off)
    default_system = default_system.removesuffix("\n\n") if off else default_system
    notes = []
    if on != off:
        notes.append(
            f"terseness is {'on' if unsaid == on else 'off'} unless a request says otherwise"
        )
    # To keep or drop reasoning by a baked kwarg is a choice, not a fault.
    pinned = identity.baked.pins.get("preserve_thinking")
    baked = identity.baked.values.keys() & {"preserve_thinking", "keep_past_thinking"}
    said = {"terse": False} | ({"preserve_thinking": False} if baked else {})
    said |= {"keep_cache": False} if identity.keeps_cache else {}

    def outcomes(name: str, probe: probes.Probe) -> tuple[str, Chat, Outcome, Outcome]:
        # Any wording will do. A prompt that cannot be switched off fails one rule, not all.
        asked = probe.chat.kwargs.get("terse")
        wording = (on or "(a terseness prompt)") if asked else off if asked is None else ""
        sent = replace(probe.chat, kwargs=said | dict(probe.chat.kwargs))
        return (
            name,
            sent,
            Outcome(probe.expected(wording, default_system), None),
            trial.render(sent),
        )

    def judged_as(profile: Profile) -> FamilyFindings:
        by_id = probes.sharp_probes(profile, None if pinned is None else bool(pinned))
        if identity.edition == 1:  # it is judged by what it promised
            del by_id["attachments"]["reasoning parts"]
        if identity.kind == "stock" and not identity.profile:  # its calls have another form
            del by_id["wire-format"]
        findings = tuple(
            Finding(
                id_,
                probes.TITLES[id_],
                compare(outcomes(*pair) for pair in named.items()),
                is_addition=id_ in _ADDITIONS,
                symptom=probes.SYMPTOMS.get(id_),
            )
            for id_, named in by_id.items()
        )
        changed = {
            f"{id_}: {name}": probe.chat
            for id_, named in by_id.items()
            for name, probe in named.items()
            if id_ != "wire-format"
        }
        return FamilyFindings(
            profile.name, findings, tuple(notes), probes.unchanged_in(profile.name), changed
        )

    def distance(candidate: FamilyFindings) -> tuple[int, bool, int]:
        """The template's own claim to a profile only breaks ties."""
        failed = [len(finding.mismatches) for finding in candidate.findings if not finding.passed]
        return len(failed), candidate.profile != identity.profile, sum(failed)

    if identity.kind in ("stock", "sharp") and identity.profile and not identity.is_outdated:
        return judged_as(PROFILES[identity.profile])
    return min(map(judged_as, PROFILES.values()), key=distance)


def _system_text(trial: Trial, *first: Message, **kwargs: Any) -> str:
    found = _SYSTEM_TEXT.search(trial.render(chat(*first, user(), **kwargs)).text or "")
    return found[1] if found else ""
