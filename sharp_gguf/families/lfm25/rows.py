"""LFM2.5's own rows in `check`."""

import re
from dataclasses import replace
from typing import Any

from sharp_gguf.checks.conversations import COMMON
from sharp_gguf.checks.findings import FamilyRows, Finding, compare
from sharp_gguf.checks.subject import Subject
from sharp_gguf.families.identity import Identity
from sharp_gguf.families.lfm25 import probes
from sharp_gguf.families.lfm25.guard import LFM2_TOKENS
from sharp_gguf.families.lfm25.profiles import PROFILES, Profile
from sharp_gguf.jinja.chats import Chat, Message, chat, say, user
from sharp_gguf.jinja.sandbox import Outcome

_SWITCHED: tuple[dict[str, bool], ...] = ({"terse": True}, {"terse": False}, {})
_ADDITIONS = ("terseness", "terse-switch", "stand-down")
_SYSTEM_TEXT = re.compile(r"(?s)<\|im_start\|>system\n(.+)<\|im_end\|>\n<\|im_start\|>user")


def judge(subject: Subject, identity: Identity) -> FamilyRows | None:
    """The rows for the profile that the template renders most like."""
    # LFM2's tokens in a comment fail the guard; only in the prompt do they make it LFM2.
    if identity.kind == "lfm2" and LFM2_TOKENS[0] in str(subject.render(COMMON["tools"])):
        return None
    # An empty system message leaves the terseness prompt alone, and no message adds any default.
    on, off, unsaid = (_system_text(subject, say("system", ""), **kwargs) for kwargs in _SWITCHED)
    default_system = _system_text(subject, terse=False).removesuffix(off)
    default_system = default_system.removesuffix("\n\n") if off else default_system
    notes = []
    if on != off:
        notes.append(
            f"terseness is {'on' if unsaid == on else 'off'} unless a request says otherwise"
        )
    if outdated := identity.edition == 1:
        notes.append("this is edition 1 of Sharp, which prints reasoning parts: patch it again")
    # To keep or drop reasoning by a baked kwarg is a choice, not a fault.
    pinned = identity.baked.pins.get("preserve_thinking")
    baked = identity.baked.values.keys() & {"preserve_thinking", "keep_past_thinking"}
    said = {"terse": False} | ({"preserve_thinking": False} if baked else {})

    def outcomes(name: str, probe: probes.Probe) -> tuple[str, Chat, Outcome, Outcome]:
        # Any wording will do. A prompt that cannot be switched off fails one row, not all.
        asked = probe.chat.kwargs.get("terse")
        wording = (on or "(a terseness prompt)") if asked else off if asked is None else ""
        sent = replace(probe.chat, kwargs=said | dict(probe.chat.kwargs))
        return (
            name,
            sent,
            Outcome(probe.expected(wording, default_system), None),
            subject.render(sent),
        )

    def rows(profile: Profile) -> FamilyRows:
        by_row = probes.sharp_probes(profile, None if pinned is None else bool(pinned))
        if outdated:  # it is judged by what it promised
            del by_row["attachments"]["reasoning parts"]
        findings = tuple(
            Finding(
                row,
                probes.TITLES[row],
                compare(outcomes(*one) for one in named.items()),
                is_addition=row in _ADDITIONS,
            )
            for row, named in by_row.items()
        )
        changed = {
            f"{row}: {name}": probe.chat
            for row, named in by_row.items()
            for name, probe in named.items()
            if row != "wire-format"
        }
        return FamilyRows(
            profile.name, findings, tuple(notes), probes.unchanged_in(profile.name), changed
        )

    def distance(candidate: FamilyRows) -> tuple[int, bool, int]:
        """The template's own claim to a profile only breaks ties."""
        failed = [len(one.mismatches) for one in candidate.findings if not one.passed]
        return len(failed), candidate.profile != identity.profile, sum(failed)

    return min(map(rows, PROFILES.values()), key=distance)


def _system_text(subject: Subject, *first: Message, **kwargs: Any) -> str:
    found = _SYSTEM_TEXT.search(subject.render(chat(*first, user(), **kwargs)).text or "")
    return found[1] if found else ""
