"""What a model is to hold: everything is decided, and nothing is written."""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, Protocol

from sharp_gguf.families.known import identify
from sharp_gguf.models.base import DEFAULT, TOOL_USE, Guard, Model
from sharp_gguf.models.locations import Location
from sharp_gguf.planning.advice import Command
from sharp_gguf.planning.options import BuiltTemplate
from sharp_gguf.runtimes.parsers import parser_for
from sharp_gguf.storage.undo import Slots

if TYPE_CHECKING:
    from sharp_gguf.planning.result import Result

_OVERLAY_SPARE_BYTES = 2048
"""A later overlay, with other options, should fit in the padding of the first."""


class Decision(NamedTuple):
    """What a model is to hold, wherever it is then written."""

    slots: Slots
    guard: Guard | None
    result: "Result"
    """As yet without an output and a plan."""


class Edit(Protocol):
    """What a command wants of every model that it is given."""

    @property
    def command(self) -> Command:
        """The command that it comes from, of which a refusal can advise another form."""

    def decide(self, model: Model, output: Location | None, pad: bool | None) -> Decision:
        """Work out what the model, or its copy at `output`, is to hold."""


def decision_for(
    model: Model, built: BuiltTemplate, output: Location | None, pad: bool
) -> Decision:
    from sharp_gguf.planning.result import Result  # `inspect` only spells a change

    warnings = list(built.warnings)
    if kept := sorted(model.templates.keys() - {DEFAULT, TOOL_USE}):
        warnings.append(f"other named templates are kept as they are: {', '.join(kept)}")
    spare_bytes = (0 if built.mended is None else _OVERLAY_SPARE_BYTES) if pad else None
    default = built.default.encode()
    tool_use = None if built.tool_use is None else built.tool_use.encode()
    identity = replace(identify(default), taken_from=built.taken_from)
    warnings += model.obstacles(default, output or model.location)
    result = Result(
        str(model.location),
        "planned",
        previous=identify(model.templates.get(DEFAULT)),
        template=identity,
        llama_cpp_parser=parser_for(built.default).name,
        warnings=tuple(warnings),
        mended=built.mended,
        unmended=dict(built.unmended),
        cured_clients=built.cured_clients,
        proven_in=built.proven_in,
    )
    return Decision(model.slots_for(default, tool_use, spare_bytes), built.guard, result)
