"""Telling whether an earlier edition of the Sharp template is still as a release wrote it."""

import hashlib
import re

from sharp_gguf.families.lfm25.profiles import PROFILES
from sharp_gguf.jinja import banner
from sharp_gguf.jinja.literals import STRING_LITERAL, literal

_LAYOUT = rf"(?s)({STRING_LITERAL})|\s+"
"""This finds white space, and also each string, so that the space inside one can be kept."""
_USERS_TEXT = rf'\(?{STRING_LITERAL}(?:\+{STRING_LITERAL})*(?:\|replace\(".",""\))?\)?(?=-?%\}})'
"""Releases wrote a user's text as strings that are added up, at times with a `replace` filter."""
_TEXT_SWITCH = (
    rf"(?s)(setterse_prompt=|setsystem=text_of\(messages\[0\]\.content\)ifleadselse){_USERS_TEXT}"
)
"""This finds the terseness prompt and the default system prompt, once the layout is gone."""
_FIXED_TEXTS: dict[int, str] = {
    1: "0437bb0dbf68 0644ba5c389e 26957ce6a677 52963bdb1e2a "
    "83aeac55f6b3 8f9f91d25381 c8e3fb8b9aa1 f4640700f04d",
    2: "72b439d20234 7edf383fbf1e 91e75f316ff5 c894d6fab10f",
    3: "5060021379b2 547b4fbaae86 91a743320dc9 c48b7f927c37",
}
"""Each edition has a digest for each form: readable or compact, with or without `--portable`.

Edition 1 has each form twice, because its own terseness prompt is an expression and no plain text.
"""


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
    _, body = banner.split(text)
    fixed = re.sub(_LAYOUT, r"\1", body.replace("\r\n", "\n"))
    switches = PROFILES[first_line.profile].variables | {"terse_default": first_line.terse}
    for short_name, (name, value) in zip("abcdef", switches.items(), strict=True):
        for spelt in (name, short_name):  # the compact form of edition 3 has short names
            fixed = fixed.replace(f"set{spelt}={literal(value)}", f"set{spelt}", 1)
    fixed = re.sub(_TEXT_SWITCH, r"\1", fixed)
    return hashlib.sha256(fixed.encode(errors="replace")).hexdigest()[:12]
