"""The overlay's statements, made from `templates/overlay.jinja`."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sharp_gguf.jinja import bundled
from sharp_gguf.jinja.literals import literal

_SECTION = re.compile(r"\s*\{#- (?:when: (?P<names>[a-z ]+)|end) -#\}\s*")


class Terseness(NamedTuple):
    """The source says what `leads` and `varies_with` do."""

    prompt: str
    on: bool = True
    leads: Sequence[str | None] = ("", "", "")
    varies_with: Sequence[str] = ()


class Prelude(NamedTuple):
    switches: Collection[str]
    """The first word of each names its section."""
    terseness: Terseness | None = None
    system: str | None = None
    keeps: Sequence[str] = ()
    unread: Sequence[str] = ()

    def statements(self, hidden: Sequence[str]) -> str:
        """One line, in whose strings none of the texts in `hidden` appears whole."""
        sections = {switch.split()[0] for switch in self.switches}
        values: dict[str, object] = {
            "sharp_on": sorted(self.switches),
            "sharp_keeps": self.keeps,
            "sharp_unread": self.unread,
            "sharp_system": self.system,
        }
        expressions = {}
        if self.system is not None:
            sections.add("default")
        if terse := self.terseness:
            sections.add("terse")
            values |= {"sharp_prompt": terse.prompt, "sharp_leads": terse.leads}
            expressions = {
                "sharp_terse": literal(terse.on),
                "sharp_tools": "tools" if terse.leads[0] != terse.leads[1] else "false",
                "sharp_varies": " or ".join(f"{one} is defined" for one in terse.varies_with)
                or "false",
            }
        expressions |= {name: literal(value, hidden) for name, value in values.items()}
        return bundled.with_switches(bundled.compact(_only(sections)), expressions)


def _only(sections: Collection[str]) -> str:
    kept, wanted = [], [True]
    for line in bundled.source("overlay.jinja").splitlines():
        if not (marker := _SECTION.fullmatch(line)):
            kept += [line] if all(wanted) else []
        elif marker["names"]:
            wanted.append(any(name in sections for name in marker["names"].split()))
        else:
            wanted.pop()
    return "\n".join(kept)
