"""Opening what is at a location, together with what its store knows about it."""

from sharp_gguf.errors import FormatError
from sharp_gguf.models.base import DEFAULT, Model, Target
from sharp_gguf.models.locations import Location
from sharp_gguf.stores.known import store_of


def open_target(location: Location) -> Target:
    """Open a GGUF, a model folder or a lone template, whichever is there."""
    return store_of(location).open_target()


def open_template(location: Location) -> Target:
    """Open a target, and refuse one that holds no default template."""
    target = open_target(location)
    if DEFAULT not in target.templates:
        names = ", ".join(sorted(target.templates))
        cause = f"has no default chat template, only: {names}" if names else "has no chat template"
        raise FormatError(cause, path=location)
    return target


def open_model(location: Location) -> Model:
    """Open a language model, which is what can be patched, and refuse anything else."""
    return store_of(location).open_model()
