"""The comment on the first line of a bundled template, which names its edition and switches."""

import re
from typing import NamedTuple

_LINE = re.compile(
    r"\{#- (?P<title>[^\n(]{1,200}) \(sharp-gguf edition (?P<edition>\d{1,9}), "
    r"profile (?P<profile>\w+), terse (?P<terse>on|off)\b(?P<keeps>, cache kept)?[^\n]*?-#\}\r?\n?"
)


class Banner(NamedTuple):
    title: str
    edition: int
    profile: str
    terse: bool
    keeps_cache: bool = False

    def __str__(self) -> str:
        switches = f"profile {self.profile}, terse {'on' if self.terse else 'off'}"
        switches += ", cache kept" if self.keeps_cache else ""
        return f"{{#- {self.title} (sharp-gguf edition {self.edition}, {switches}) -#}}\n"


def read(text: str) -> Banner | None:
    found = _LINE.match(text)
    if found is None:
        return None
    switches = found["profile"], found["terse"] == "on", bool(found["keeps"])
    return Banner(found["title"], int(found["edition"]), *switches)


def split(text: str) -> tuple[str, str]:
    """Our banner line, or an empty string, and the text after it."""
    found = _LINE.match(text)
    return (found[0], text[found.end() :]) if found else ("", text)
