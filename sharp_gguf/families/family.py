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
    """The facts that a family knows about a model that it recognises."""

    guarded: bool = True
    """Whether its template must pass the family's guard. That of a mere relative need not."""
    refusal: str | None = None
    """This says why the bundled template does not suit the model, if it does not."""
    sees_images: bool = False
    image_marker: str | None = None
    """An image part must become this text in the prompt."""
    architecture: str | None = None
    """This is the name that a GGUF uses, even for a model folder, which may have another."""


class TemplateSwitches(NamedTuple):
    """The choices that a family builds into the text of its bundled template."""

    profile: str
    terse: bool = True
    terse_prompt: str | None = None
    """None stands for the bundled wording."""
    portable: bool = False
    """Whether transformers' `{% generation %}` tags, which some engines reject, are left out."""
    compact: bool = False
    """Whether comments and layout are left out, so that the text fits into a GGUF in place."""
    system: str | None = None
    """A request without a system prompt gets this one."""
    keep_cache: bool = False


class ParserFault(NamedTuple):
    """One reason why a runtime would misread a model's replies with a template."""

    text: str
    cost: str | None = None
    """Only a fault that the vendor has shipped too names its harm here. It is then a warning."""

    def __str__(self) -> str:
        return f"{self.text}, so {self.cost}" if self.cost else self.text


@dataclass(frozen=True, eq=False, kw_only=True)
class Family:
    """All that the rest of the program knows of the models that share one bundled template."""

    name: str
    edition: int
    """This number rises whenever the bundled template renders differently."""
    profiles: Sequence[str]
    """These are the bundled template's variants. `export`, which has no model, takes the first."""
    identify: Callable[[str], Identity | None]
    """This tells a template's kind and profile, or gives None if the family does not know it."""
    traits: Callable[[Target, Identity], ModelTraits | None]
    """This describes a model that holds such a template, or gives None for another family's."""
    choose_profile: Callable[[Target, Identity, str | None], Text]
    """This picks a model's profile, and gives its name as a `Text`, which can carry warnings. The
    last argument is the user's choice."""
    template: Callable[[TemplateSwitches], str]
    """This builds the text of the bundled template."""
    guard: Callable[[str], Sequence[ParserFault]]
    """This lists why a runtime would misread the family's replies with a template."""
    rules: "Callable[[Trial, Identity], FamilyRules | None]"
    """This gives the family's own rules in `check`, for the template that the trial renders."""
    guard_summary: str = "a runtime can read the model's replies"
    """This tells a user what a template that passes the guard is known to hold."""
    finding_ids: Sequence[str] = ()
    """These are the ids that the family's own rules can have."""
    choices: Callable[[str], Choices] = lambda _: Choices()
    """This reads the choices back from the text of the bundled template."""
    is_as_released: Callable[[str], bool] = lambda _: True
    """This tells whether the text of an earlier edition, without its baked kwargs, is unedited."""
    cache_kwargs: Sequence[str] = ()
    """The bundled template keeps the prompt cache only if none of these kwargs is false."""
    missing_parser_texts: Callable[[str], tuple[str, ...]] = lambda _: ()
    """This gives the texts that a template lacks, and that a runtime needs to read its replies."""
    gets_ollamas_renderer: Callable[[str | None, Callable[[str], bool]], bool] = lambda *_: False
    """This tells whether Ollama, once it has converted a GGUF, builds prompts with a renderer of
    its own and so ignores the template. It is given the architecture, and a test for whether the
    file has a tensor of some name."""

    def first_fault(self, text: str) -> str | None:
        """Return the first reason why `text` fails the guard, or None if it passes.

        Even a fault with a `cost` counts, since this rechecks a written template that had none.
        """
        return next((fault.text for fault in self.guard(text)), None)
