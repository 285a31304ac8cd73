"""The comment on the first line of a bundled template, which names its edition and switches."""

import re
from typing import NamedTuple

_LINE = re.compile(
    r"\{#- (?P<title>[^\n(]{1,200}) \(sharp-gguf edition (?P<edition>\d{1,9}), "
    r"profile (?P<profile>\w+), terse (?P<terse>on|off)\b(?P<keeps>, cache kept)?[^\n]*?-#\}\r?\n?"
)


class Banner(NamedTuple):
    """What a bundled template says of itself. `str` gives the line."""

    title: str
    edition: int
    profile: str
    terse: bool
    keeps_cache: bool = False

    def __str__(self) -> str:
        switches = [f"profile {self.profile}", "terse on" if self.terse else "terse off"]
        if self.keeps_cache:
            switches.append("cache kept")
        details = ", ".join([f"sharp-gguf edition {self.edition}", *switches])
        return f"{{#- {self.title} ({details}) -#}}\n"


def read(text: str) -> Banner | None:
    """Return what the first line of a template says, or None if that is no banner of ours."""
    found = _LINE.match(text)
    if found is None:
        return None
    return Banner(
        title=found["title"],
        edition=int(found["edition"]),
        profile=found["profile"],
        terse=found["terse"] == "on",
        keeps_cache=bool(found["keeps"]),
    )


def split(text: str) -> tuple[str, str]:
    """Return our banner line, or an empty string, and the text after it."""
    found = _LINE.match(text)
    if found is None:
        return "", text
    return found[0], text[found.end() :]
