"""What a template is, told from its text alone."""

from dataclasses import KW_ONLY, dataclass, field
from typing import NamedTuple

from sharp_gguf.jinja.baking import Baked


@dataclass(frozen=True)
class Identity:
    """The hash and size leave our padding out. Baked kwargs do not change the kind."""

    kind: str
    """`sharp` (a bundled template), `stock`, `overlay`, `edited`, `other`, `none`, or a family's
    own word. It is `edited` if it has our label, and is not what we would build from that."""
    _: KW_ONLY
    claim: str | None = None
    """`sharp` or `overlay`, if its label says so."""
    is_outdated: bool = False
    """An earlier release wrote it, so it cannot be verified."""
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

    @property
    def is_our_work(self) -> bool:
        return self.claim is not None or bool(self.baked.values)

    def __str__(self) -> str:
        details = [self.profile] if self.profile else []
        if self.terse_default is not None:
            details.append("terse on" if self.terse_default else "terse off")
        details += ["cache kept"] if self.keeps_cache else []
        name = f"edited {self.claim}" if self.kind == "edited" and self.claim else self.kind
        return name + (f" ({', '.join(details)})" if details else "")


class Choices(NamedTuple):
    """What the user chose when a template of ours was made, besides its baked kwargs."""

    terse: bool | None = None
    terse_prompt: str | None = None
    """None for the bundled wording."""
    system: str | None = None
    portable: bool = False
    keep_cache: bool = False
