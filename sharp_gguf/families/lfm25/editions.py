"""Telling whether an earlier edition of the Sharp template is still as a release wrote it."""

import hashlib
import re

from sharp_gguf.families.lfm25.profiles import PROFILES
from sharp_gguf.jinja import banner
from sharp_gguf.jinja.literals import literal

_STRING = r'"(?:[^"\\]|\\.)*+"'
_USERS_TEXT = rf'\(?{_STRING}(?:\+{_STRING})*(?:\|replace\(".",""\))?\)?(?=-?%\}})'
_TEXT_SWITCH = re.compile(
    rf"(?s)(setterse_prompt=|setsystem=text_of\(messages\[0\]\.content\)ifleadselse){_USERS_TEXT}"
)
_LAYOUT = re.compile(rf"(?s)({_STRING})|\s+")
_FIXED_TEXTS: dict[int, str] = {}
"""By edition, the digest of each form: readable or compact, and with or without `--portable`."""


def is_as_released(text: str) -> bool:
    """Say whether only the switches of an earlier edition differ from what a release wrote."""
    first_line = banner.read(text)
    if first_line is None or first_line.profile not in PROFILES:
        return False
    return fixed_text_digest(text) in _FIXED_TEXTS.get(first_line.edition, "").split()


def fixed_text_digest(text: str) -> str:
    """Hash a Sharp template without its layout and without the switches that its banner explains.

    A switch with any other value stays in the text, so that it counts as an edit.
    """
    first_line = banner.read(text)
    assert first_line is not None
    profile = PROFILES[first_line.profile]
    fixed = _LAYOUT.sub(r"\1", banner.split(text)[1].replace("\r\n", "\n"))
    switches = {
        "reply_start": profile.reply_start,
        "opens_think": profile.opens_think,
        "keep_from": profile.keep_from,
        "escapes": profile.escapes,
        "sees_images": profile.sees_images,
        "terse_default": first_line.terse,
    }
    for name, value in switches.items():
        fixed = fixed.replace(f"set{name}={literal(value)}", f"set{name}", 1)
    fixed = _TEXT_SWITCH.sub(r"\1", fixed)
    return hashlib.sha256(fixed.encode(errors="replace")).hexdigest()[:12]
