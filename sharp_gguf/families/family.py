"""A model family as one value."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from sharp_gguf.families.choices import Choices
from sharp_gguf.families.identity import Identity
from sharp_gguf.jinja.text import Text
from sharp_gguf.models.base import Target

if TYPE_CHECKING:
    from sharp_gguf.checks.rule import FamilyRules
    from sharp_gguf.checks.template import Trial


class ModelTraits(NamedTuple):
    """What a model is to a family that recognises it."""

    guarded: bool = True
    """Whether the family's guard holds for its template. Not so for a mere relative."""
    refusal: str | None = None
    """Why the bundled template does not suit it, if it does not."""
    sees_images: bool = False
    image_marker: str | None = None
    """What an image part must become in its prompt."""
    architecture: str | None = None
    """As a GGUF names it, where a model folder has another word."""


class Switches(NamedTuple):
    """The choices that a family builds into the text of its bundled template."""

    profile: str
    terse: bool = True
    terse_prompt: str | None = None
    portable: bool = False
    compact: bool = False
    """The form to embed, and not the one to read."""
    system: str | None = None
    """The system text for a request that has none."""
    keep_cache: bool = False


class ParserFault(NamedTuple):
    """One finding of a guard."""

    text: str
    cost: str | None = None
    """What it costs, if the vendor has shipped it too. In a `--template` it is then a warning."""

    def __str__(self) -> str:
        return f"{self.text}, so {self.cost}" if self.cost else self.text


@dataclass(frozen=True, eq=False, kw_only=True)
class Family:
    """All that the rest of the program knows of the models that share one bundled template."""

    name: str
    edition: int
    """Of the bundled template. It rises whenever that renders differently."""
    profiles: Sequence[str]
    """The first is for `export`, which has no model to go by."""
    identify: Callable[[str], Identity | None]
    """The kind, profile and so on of a template that the family knows by its text."""
    traits: Callable[[Target, Identity], ModelTraits | None]
    choose_profile: Callable[[Target, Identity, str | None], Text]
    """For a model and the user's choice, if any: the profile's name, with warnings."""
    template: Callable[[Switches], str]
    guard: Callable[[str], Sequence[ParserFault]]
    """Why a runtime would misread the family's replies with this template."""
    rules: "Callable[[Trial, Identity], FamilyRules | None]"
    """Its own rules in `check`, for the template that the trial renders."""
    guard_summary: str = "a runtime can read the model's replies"
    """What a template that passes the guard is known to hold, in words for a user."""
    finding_ids: Sequence[str] = ()
    choices: Callable[[str], Choices] = lambda _: Choices()
    """Read back from the text of its bundled template."""
    is_as_released: Callable[[str], bool] = lambda _: True
    """Whether the text of an earlier edition, without its baked kwargs, is unedited."""
    cache_kwargs: Sequence[str] = ()
    """The kwargs of its bundled template that must not be false if the cache is to be kept."""
    marks: Callable[[str], tuple[str, ...]] = lambda _: ()
    """What another template of the family must hold for a runtime to read its replies."""

    def first_fault(self, text: str) -> str | None:
        """Return the first reason why `text` fails the guard, or None if it passes."""
        return next((problem.text for problem in self.guard(text)), None)
