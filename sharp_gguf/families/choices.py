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
    """These are kept by name, and include only those that are to be written."""
    is_the_models: bool
    """Whether the model holds them already, so that they need not be checked against it."""


@dataclass(frozen=True, kw_only=True)
class Choices:
    """All that a template of ours is made from.

    It is read back from a template as `Identity.choices`. `planning/merging.py` lays a command's
    options over it, and `planning/builder.py` turns it into a template again.
    """

    source: SourceTemplates | None = None
    """None stands for the bundled template. In a value that was read back, it is not filled in."""
    profile: str | None = None
    """This picks a profile of the bundled template. With None, it is told from the model."""
    overlay: bool = False
    """Whether the source gets an overlay, with its mends."""
    terse: bool | None = None
    """Whether terseness is on unless a request says otherwise. None says that nobody chose."""
    terse_prompt: str | None = None
    """None stands for the bundled wording."""
    system: str | None = None
    """A request without a system prompt gets this one."""
    keep_cache: bool = False
    """Whether past turns keep their reasoning, so that the server's prompt cache holds."""
    thinking: str | None = None
    """This is the level of `--thinking`. None leaves it to the template and the request."""
    kwargs: Baked = field(default_factory=Baked)
    """These are the values of `--default` and `--pin`."""
    portable: bool = False
    """Whether transformers' `{% generation %}` tags, which some engines reject, are left out."""
    runtimes: frozenset[str] = frozenset()
    """An overlay's mends are for these runtimes, and for all that load the model."""
    ignored: frozenset[str] = frozenset()
    """These rules get no mends."""

    @property
    def built_in(self) -> tuple[str | None, str | None, bool]:
        """The choices that no baked kwarg can give, and that need Sharp or an overlay."""
        return self.terse_prompt, self.system, self.keep_cache
