"""What `set` wants of a model."""

from dataclasses import replace
from typing import NamedTuple

from sharp_gguf.families.known import identify
from sharp_gguf.models.base import DEFAULT, Model
from sharp_gguf.models.locations import Location
from sharp_gguf.models.settings import Settings
from sharp_gguf.planning.edits import Decision
from sharp_gguf.planning.result import Result


class Setting(NamedTuple):
    settings: Settings

    def words(self, target: Location, destination: Location | None) -> list[object]:
        where = ["-o", destination] if destination else ["--in-place"]
        return ["set", target, *self.settings.words(), *where]

    def decide(self, model: Model, output: Location | None, pad: bool | None) -> Decision:
        identity = identify(model.templates.get(DEFAULT))
        result = Result(str(model.location), "planned", previous=identity, template=identity)
        return with_settings(Decision(model.slots, None, result), model, self.settings)


def with_settings(decision: Decision, model: Model, settings: Settings) -> Decision:
    wanted = model.slots_with(settings)
    held = model.held(wanted)
    slots = {name: new for name, new in wanted.items() if new != held[name]}
    words = tuple(settings.words()) if slots else ()
    result = replace(decision.result, settings=words)
    return Decision({**decision.slots, **slots}, decision.guard, result)
