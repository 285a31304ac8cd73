"""The one value that says what a model should hold."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from sharp_gguf.jinja.baking import Baked
from sharp_gguf.models.locations import Location


class SourceTemplates(NamedTuple):
    """The templates to start from, where those are not a family's bundled one."""

    location: Location
    texts: Mapping[str, str]
    """By name. Only those that are to be written are here."""
    is_the_models: bool
    """Whether the model holds them already, so that they need not be checked against it."""


@dataclass(frozen=True, kw_only=True)
class Choices:
    """All that a template of ours is made from.

    It is read back from a template as `Identity.choices`. `planning/choosing.py` lays a command's
    options over it, and `planning/builder.py` turns it into a template again.
    """

    source: SourceTemplates | None = None
    """None stands for the bundled template. In a value that was read back, it is not filled in."""
    profile: str | None = None
    """Of the bundled template. None has it detected."""
    overlay: bool = False
    """Whether the source gets an overlay, with its mends."""
    terse: bool | None = None
    """Whether terseness is on unless a request says otherwise. None if it was never chosen."""
    terse_prompt: str | None = None
    """None stands for the bundled wording."""
    system: str | None = None
    """The system prompt for a request that has none."""
    keep_cache: bool = False
    thinking: str | None = None
    """The level of `--thinking`. None leaves it to the template and the request."""
    kwargs: Baked = field(default_factory=Baked)
    """Those of `--default` and `--pin`."""
    portable: bool = False
    """Whether the `generation` tags are left out."""
    runtimes: frozenset[str] = frozenset()
    """Those that an overlay's mends are for. The ones that load the model are always added."""
    ignored: frozenset[str] = frozenset()
    """The rules that get no mends."""

    @property
    def built_in(self) -> tuple[str | None, str | None, bool]:
        """The choices that no baked kwarg can give, and that need Sharp or an overlay."""
        return self.terse_prompt, self.system, self.keep_cache
