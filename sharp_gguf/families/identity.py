"""What a template is, told from its text alone."""

import hashlib
from dataclasses import dataclass, field
from typing import Literal

from sharp_gguf.families.lfm25.guard import LFM2_TOKENS
from sharp_gguf.families.lfm25.profiles import STOCK_BY_SHA256
from sharp_gguf.jinja import banner
from sharp_gguf.jinja.baking import Baked, unbake

Kind = Literal["sharp", "sharp-upstream", "stock", "lfm2", "other", "none"]


@dataclass(frozen=True)
class Identity:
    """The hash and size leave our padding out. Baked kwargs do not change the kind."""

    kind: Kind
    sha256: str | None = None
    size_bytes: int = 0
    profile: str | None = None
    terse_default: bool | None = None
    edition: int | None = None
    baked: Baked = field(default_factory=Baked)


def identify(template: bytes | None) -> Identity:
    if template is None:
        return Identity("none")
    baked, text = unbake(template.decode(errors="replace"))
    kind: Kind = "other"
    profile = terse = edition = None
    if ours := banner.OURS.match(text):
        kind, profile = "sharp", ours["profile"]
        terse, edition = ours["terse"] == "on", int(ours["edition"])
    elif (digest := hashlib.sha256(text.encode()).hexdigest()) in STOCK_BY_SHA256:
        stock = STOCK_BY_SHA256[digest]
        kind, profile = "stock", stock.name if stock else None
    elif banner.ANY_SHARP.search(text):
        kind = "sharp-upstream"
    elif all(token in text for token in LFM2_TOKENS):
        kind = "lfm2"
    sha256 = hashlib.sha256(template).hexdigest()
    return Identity(kind, sha256, len(template), profile, terse, edition, baked)
