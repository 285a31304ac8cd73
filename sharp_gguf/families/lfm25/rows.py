"""Judging an LFM2.5 template's renderings against the bundled template's."""

import re
from collections.abc import Mapping

from sharp_gguf.checks.findings import FamilyRows, Finding, compare
from sharp_gguf.checks.prompts import prompts_of
from sharp_gguf.families.family import Switches
from sharp_gguf.families.identity import Identity
from sharp_gguf.families.lfm25.building import build
from sharp_gguf.families.lfm25.guard import LFM2_TOKENS
from sharp_gguf.families.lfm25.probes import (
    TERSE_OFF,
    TERSE_ON,
    TERSE_UNSAID,
    TITLES,
    sharp_probes,
    unchanged_in,
)
from sharp_gguf.families.lfm25.profiles import PROFILES, Profile
from sharp_gguf.jinja import sandbox
from sharp_gguf.jinja.baking import Baked, bake
from sharp_gguf.jinja.chats import Chat
from sharp_gguf.jinja.conversations import COMMON
from sharp_gguf.targets.base import Target

_SYSTEM_TEXT = re.compile(r"(?s)<\|im_start\|>system\n(.+)<\|im_end\|>\n<\|im_start\|>user")
_TITLES = TITLES | {"wire-format": "wire format: turns, tools, calls and reasoning"}


def judge(target: Target, identity: Identity) -> FamilyRows | None:
    """The rows for the profile that the template renders most like."""
    # LFM2's tokens in a comment fail the guard; only in the prompt do they make it LFM2.
    if identity.kind == "lfm2" and LFM2_TOKENS[0] in str(prompts_of(target, [COMMON["tools"]])[0]):
        return None
    notes = []
    on, off, unsaid = map(_prompt_in, prompts_of(target, [TERSE_ON, TERSE_OFF, TERSE_UNSAID]))
    if on != off:
        notes.append(f"terseness is {'on' if unsaid else 'off'} unless a request says otherwise")
    rows = {profile: _rows(profile) for profile in PROFILES.values()}
    chats = [chat for by_row in rows.values() for row in by_row.values() for chat in row.values()]
    chats = [chat for index, chat in enumerate(chats) if chat not in chats[:index]]
    actual = prompts_of(target, chats, terse=False)

    # Any wording will do. A prompt that cannot be switched off fails one row, not all of them.
    wording = on or "(a terseness prompt)"
    references = [
        bake(build(Switches(one.name, True, wording)), _reasoning_kwargs(identity)) for one in rows
    ]
    expected = sandbox.run(references, [chat.context(terse=bool(off)) for chat in chats])

    def findings(profile: Profile, run: sandbox.Run) -> list[Finding]:
        def pair(chat: Chat) -> tuple[sandbox.Outcome, sandbox.Outcome]:
            return run.outcomes[chats.index(chat)], actual[chats.index(chat)]

        return [
            Finding(
                row, _TITLES[row], compare((name, *pair(chat)) for name, chat in probes.items())
            )
            for row, probes in rows[profile].items()
        ]

    def distance(candidate: tuple[Profile, list[Finding]]) -> tuple[int, bool, int]:
        """The template's own claim to a profile only breaks ties."""
        failed = [len(finding.mismatches) for finding in candidate[1] if not finding.passed]
        return len(failed), candidate[0].name != identity.profile, sum(failed)

    profile, found = min(
        ((one, findings(one, run)) for one, run in zip(rows, expected, strict=True)), key=distance
    )
    probes = {
        f"{row}: {name}": chat
        for row, named in sharp_probes(profile).items()
        for name, chat in named.items()
    }
    return FamilyRows(profile.name, tuple(found), tuple(notes), unchanged_in(profile.name), probes)


def _rows(profile: Profile) -> dict[str, Mapping[str, Chat]]:
    return {**sharp_probes(profile), "wire-format": unchanged_in(profile.name)}


def _prompt_in(outcome: sandbox.Outcome) -> str:
    found = _SYSTEM_TEXT.search(outcome.text or "")
    return found[1] if found else ""


def _reasoning_kwargs(identity: Identity) -> Baked:
    """To keep or drop reasoning by a baked kwarg is a choice, not a fault."""
    keys, baked = ("preserve_thinking", "keep_past_thinking"), identity.baked
    return Baked(
        *({key: held[key] for key in keys if key in held} for held in (baked.defaults, baked.pins))
    )
