"""The comment on the first line of a Sharp template, which names its edition and switches."""

import re

EDITION = 2
"""Rises whenever the bundled template's rendering changes."""

ANY_SHARP = re.compile(r"LFM2\.5 Sharp chat template v\d")
OURS = re.compile(
    r"\{#- LFM2\.5 Sharp chat template v[\d.]+ \(sharp-gguf edition (?P<edition>\d{1,9}), "
    r"profile (?P<profile>\w+), terse (?P<terse>on|off)\b[^\n]*-#\}\r?\n"
)


def banner(profile: str, terse: bool) -> str:
    switches = f"edition {EDITION}, profile {profile}, terse {'on' if terse else 'off'}"
    return f"{{#- LFM2.5 Sharp chat template v1.0.0 (sharp-gguf {switches}) -#}}\n"


def split(text: str) -> tuple[str, str]:
    """Our banner line, or an empty string, and the text after it."""
    found = OURS.match(text)
    return (found[0], text[found.end() :]) if found else ("", text)
