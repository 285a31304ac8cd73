"""What `set` wants of a model."""

from dataclasses import replace
from typing import NamedTuple

from sharp_gguf.families.known import identity_of
from sharp_gguf.models.base import Model
from sharp_gguf.models.locations import Location
from sharp_gguf.models.settings import Settings
from sharp_gguf.planning.advice import Command
from sharp_gguf.planning.edits import Decision
from sharp_gguf.planning.result import Result


class SettingsEdit(NamedTuple):
    """The edit that `set` makes: its settings, with the templates left as they are."""

    command: Command

    def decide(self, model: Model, output: Location | None, pad: bool | None) -> Decision:
        """Work out what the model is to hold. A bad key, value or token is refused."""
        identity = identity_of(model)
        result = Result(str(model.location), "planned", previous=identity, template=identity)
        as_it_is = Decision(model.slots, guard=None, result=result)
        return with_settings(as_it_is, model, self.command.settings)


def with_settings(decision: Decision, model: Model, settings: Settings) -> Decision:
    """Add to a decision those of the settings that the model does not have already."""
    wanted = model.slots_with(settings)
    held = model.held(wanted)
    changed = {name: value for name, value in wanted.items() if value != held[name]}
    words: tuple[str, ...] = ()
    if changed:
        words = tuple(settings.words())
    result = replace(decision.result, settings=words)
    return Decision({**decision.slots, **changed}, decision.guard, result)
