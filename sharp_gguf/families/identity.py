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
    """This is `sharp` (a bundled template), `stock`, `overlay`, `edited`, `other`, `none`, or a
    family's own word. It is `edited` if its first line is ours, and the rest is not as we wrote it.
    """
    _: KW_ONLY
    claim: str | None = None
    """This is `sharp` or `overlay` if its first line says so, even if it has been edited."""
    is_outdated: bool = False
    """Whether an earlier release wrote it, and this one would write it otherwise."""
    keeps_cache: bool = False
    sha256: str | None = None
    size_bytes: int = 0
    profile: str | None = None
    terse_default: bool | None = None
    edition: int | None = None
    """This is the edition of a bundled template, or the version of an overlay's format."""
    baked: Baked = field(default_factory=Baked)
    mends: tuple[str, ...] | None = None
    """An overlay mends the rules with these ids."""
    base_sha256: str | None = None
    """This is the hash of the vendor's template under an overlay."""
    choices: Choices = field(default_factory=Choices)
    added_runtimes: tuple[str, ...] = ()
    """An overlay was made for these runtimes too, though they do not load the model."""
    taken_from: str | None = field(default=None, compare=False)
    """A command has just taken the template from there. The text alone does not tell that."""

    @property
    def is_our_work(self) -> bool:
        """Whether we wrote it, or baked anything into it."""
        return self.claim is not None or bool(self.baked.values) or self.kind == "edited"

    def __str__(self) -> str:
        return "; ".join([self._name(), *self._details()])

    def _name(self) -> str:
        """Say whose template it is, as in "stock (think)" or "the vendor's with 9 mends"."""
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
        """Yield a few words for each thing that the name leaves out."""
        if self.claim == "overlay" and self.terse_default:
            yield "terse on"
        yield from self._chosen()
        if self.added_runtimes:
            yield f"also for {listed(self.added_runtimes)}"
        if self.kind == "edited":
            yield "edited since sharp-gguf wrote it"
        elif self.is_outdated:
            yield "from an earlier release"

    def _chosen(self) -> Iterator[str]:
        """Yield a few words for each option with which the template was made."""
        choices = self.choices
        if choices.terse_prompt:
            yield f"terseness prompt {_excerpt(choices.terse_prompt)}"
        if choices.system:
            yield f"system prompt {_excerpt(choices.system)}"
        if self.keeps_cache:
            yield "cache kept"
        if choices.thinking:
            yield f"thinking {choices.thinking}"
        if choices.kwargs.defaults:
            yield f"by default {_pairs(choices.kwargs.defaults)}"
        if choices.kwargs.pins:
            yield f"pinned {_pairs(choices.kwargs.pins)}"
        if choices.portable:
            yield "portable"


def describe_change(before: Identity | None, after: Identity | None) -> str:
    """Say in one line how a template changes, as in "stock (think) -> sharp (think, terse on)"."""
    if before and after and str(before) == str(after):
        return str(after) if before.sha256 == after.sha256 else f"{after}, with a new text"
    return " -> ".join(str(identity) for identity in (before, after) if identity)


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
