"""What a model is to hold: everything is decided, and nothing is written."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, Protocol

from sharp_gguf.families.known import identify, identity_of
from sharp_gguf.models.base import DEFAULT, TOOL_USE, Guard, Model
from sharp_gguf.models.locations import Location
from sharp_gguf.planning.advice import Command
from sharp_gguf.runtimes.parsers import parser_for
from sharp_gguf.storage.undo import Slots

if TYPE_CHECKING:
    from sharp_gguf.planning.result import Result

_OVERLAY_SPARE_BYTES = 2048
"""A later overlay, with other options, should fit in the padding of the first."""


class BuiltTemplate(NamedTuple):
    """The text that the choices come to for one model, and what was learnt in making it."""

    default: str
    tool_use: str | None = None
    """This is None unless requests with tools have a template of their own."""
    guard: Guard | None = None
    """The template has passed this check, which is run again on the written file."""
    warnings: tuple[str, ...] = ()
    mended: tuple[str, ...] | None = None
    """These rules failed before, and pass now. It is None unless an overlay was tried."""
    unmended: Mapping[str, str] = {}
    """These rules still fail, each for the reason that is given."""
    proven_in: str | None = None
    """This real program has rendered the template, and confirmed the mends."""
    taken_from: str | None = None
    """This names the template's source, if that is not the model itself."""
    cured_clients: tuple[str, ...] = ()
    """These clients are `ok` with it, and were not with the model's own template."""

    def with_warnings(self, *warnings: str) -> "BuiltTemplate":
        """Return the same template with these warnings too, each of them once."""
        return self._replace(warnings=tuple(dict.fromkeys([*self.warnings, *warnings])))


class Decision(NamedTuple):
    """What a model is to hold, wherever it is then written."""

    slots: Slots
    guard: Guard | None
    """The template that is read back after the write must pass this check."""
    result: "Result"
    """This has no output and no plan yet."""


class Edit(Protocol):
    """What a command wants of every model that it is given."""

    @property
    def command(self) -> Command:
        """The command that it comes from, of which a refusal can advise another form."""

    def decide(self, model: Model, output: Location | None, pad: bool | None) -> Decision:
        """Work out what the model, or its copy at `output`, is to hold."""


def decision_for(
    model: Model, built: BuiltTemplate, output: Location | None, *, pad: bool
) -> Decision:
    """Decide that the model is to hold a built template. `pad` leaves room for later changes."""
    from sharp_gguf.planning.result import Result  # which `inspect` has no need to load

    warnings = list(built.warnings)
    untouched = sorted(model.templates.keys() - {DEFAULT, TOOL_USE})
    if untouched:
        warnings.append(f"other named templates are kept as they are: {', '.join(untouched)}")
    spare_bytes = None
    if pad:
        spare_bytes = 0 if built.mended is None else _OVERLAY_SPARE_BYTES
    default = built.default.encode()
    tool_use = None
    if built.tool_use is not None:
        tool_use = built.tool_use.encode()
    identity = replace(identify(default), taken_from=built.taken_from)
    warnings += model.obstacles(default, output or model.location)
    result = Result(
        str(model.location),
        "planned",
        previous=identity_of(model),
        template=identity,
        llama_cpp_parser=parser_for(built.default).name,
        warnings=tuple(warnings),
        mended=built.mended,
        unmended=dict(built.unmended),
        cured_clients=built.cured_clients,
        proven_in=built.proven_in,
    )
    return Decision(model.slots_for(default, tool_use, spare_bytes), built.guard, result)
