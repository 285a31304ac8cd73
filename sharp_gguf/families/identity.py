"""What a template is, told from its text alone, and how that is said in plain words."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field

from sharp_gguf.families.choices import Choices
from sharp_gguf.jinja.baking import Baked
from sharp_gguf.phrases import listed

_SHOWN_CHARS = 24


@dataclass(frozen=True)
class Identity:
    """A template's kind, and what was chosen for it. `str` says both in plain words.

    The hash and size leave our padding out. Baked kwargs do not change the kind.
    """

    kind: str
    """`sharp` (a bundled template), `stock`, `overlay`, `edited`, `other`, `none`, or a family's
    own word. It is `edited` if it has our label, and is not what we would build from that."""
    _: KW_ONLY
    claim: str | None = None
    """`sharp` or `overlay`, if its label says so."""
    is_outdated: bool = False
    """Whether an earlier release wrote it, and this one would write it otherwise."""
    keeps_cache: bool = False
    sha256: str | None = None
    size_bytes: int = 0
    profile: str | None = None
    terse_default: bool | None = None
    edition: int | None = None
    baked: Baked = field(default_factory=Baked)
    mends: tuple[str, ...] | None = None
    """The rules that an overlay mends. Its `edition` is the version of the prelude's format."""
    base_sha256: str | None = None
    """Of the template beneath an overlay."""
    choices: Choices = field(default_factory=Choices)
    added_runtimes: tuple[str, ...] = ()
    """Those that an overlay was made for, though they do not load the model."""
    taken_from: str | None = field(default=None, compare=False)
    """Where a command has just taken it from. The text alone does not tell that."""

    @property
    def is_our_work(self) -> bool:
        """Whether we wrote it, or baked anything into it."""
        return self.claim is not None or bool(self.baked.values) or self.kind == "edited"

    def __str__(self) -> str:
        return "; ".join([self._name(), *self._details()])

    def _name(self) -> str:
        owner = f"that of {self.taken_from}" if self.taken_from else "the vendor's"
        if self.claim == "overlay":
            count = len(self.mends or ())
            return f"{owner} with {count} {'mend' if count == 1 else 'mends'}"
        if self.claim == "sharp":
            return f"sharp ({self.profile}, terse {'on' if self.terse_default else 'off'})"
        if self.kind in ("other", "edited"):
            return owner
        return f"{self.kind} ({self.profile})" if self.profile else self.kind

    def _details(self) -> Iterator[str]:
        choices = self.choices
        facts = {
            "terse on": self.claim == "overlay" and self.terse_default,
            f"terseness prompt {_excerpt(choices.terse_prompt)}": choices.terse_prompt,
            f"system prompt {_excerpt(choices.system)}": choices.system,
            "cache kept": self.keeps_cache,
            f"thinking {choices.thinking}": choices.thinking,
            f"by default {_pairs(choices.kwargs.defaults)}": choices.kwargs.defaults,
            f"pinned {_pairs(choices.kwargs.pins)}": choices.kwargs.pins,
            "portable": choices.portable,
        }
        yield from (words for words, holds in facts.items() if holds)
        if self.added_runtimes:
            yield f"also for {listed(self.added_runtimes)}"
        if self.kind == "edited":
            yield "edited since we wrote it"
        elif self.is_outdated:
            yield "from an earlier release"


def describe_change(before: Identity | None, after: Identity | None) -> str:
    """Say in one line how a template changes, as in "stock (think) -> sharp (think, terse on)"."""
    states = [str(identity) for identity in (before, after) if identity]
    if before and after and states[0] == states[1]:
        return states[1] if before.sha256 == after.sha256 else f"{states[1]}, with a new text"
    return " -> ".join(states)


def _pairs(values: Mapping[str, object]) -> str:
    return ", ".join(f"{key}={_excerpt(value)}" for key, value in values.items())


def _excerpt(value: object) -> str:
    """Spell a value as JSON. A long one is cut short, and gets its length."""
    spelt = json.dumps(value, ensure_ascii=False)
    text = value if isinstance(value, str) else spelt
    if len(text) <= _SHOWN_CHARS:
        return spelt
    closing = '"' if isinstance(value, str) else ""
    return f"{spelt[:_SHOWN_CHARS]}...{closing} ({len(text)} characters)"
