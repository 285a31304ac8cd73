"""A change is one value, which is carried out, or spelt as the command that we advise."""

from pathlib import Path
from typing import NamedTuple

from sharp_gguf.models.locations import Location
from sharp_gguf.phrases import command, our_command
from sharp_gguf.planning.edits import Edit
from sharp_gguf.planning.options import Run


class EditCommand(NamedTuple):
    target: Location
    destination: Location | None
    """None changes the target itself."""
    edit: Edit
    run: Run = Run()

    def __str__(self) -> str:
        target, destination, first = self.target, self.destination, ""
        if destination and isinstance(target, Path) and target.is_dir():  # only changed in place
            first = command("cp", "-RL", target, destination) + " && "
            target, destination = destination, None
        words = self.edit.words(target, destination)
        if self.run.relink:
            words = [word for word in words if word != "--in-place"]
        return first + our_command(*words, *self.run.words(in_place=not destination))
