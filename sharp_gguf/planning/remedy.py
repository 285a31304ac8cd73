"""A change to a model as one value, which is either carried out or spelt as a command."""

from pathlib import Path
from typing import NamedTuple

from sharp_gguf.container.shards import copy_name, stem_of
from sharp_gguf.phrases import command
from sharp_gguf.planning.options import Run, TemplateOptions
from sharp_gguf.planning.patching import Wish
from sharp_gguf.planning.recipe import Recipe
from sharp_gguf.storage.shared_files import cached_as, store_holding, why_shared
from sharp_gguf.targets.base import Target
from sharp_gguf.targets.caches import template_file_for
from sharp_gguf.targets.locations import Address, Location, Remote, locate


class Remedy(NamedTuple):
    target: Location
    destination: Location | None
    """None changes the target itself."""
    wish: Wish
    run: Run = Run()

    def on_a_copy(self) -> "Remedy":
        """For a model that must not be changed where it is."""
        return self._replace(destination=copy_at(self.target))

    def __str__(self) -> str:
        target, destination, first = self.target, self.destination, ""
        if destination and isinstance(target, Path) and target.is_dir():  # only changed in place
            first = command("cp", "-RL", target, destination) + " && "
            target, destination = destination, None
        words = self.wish.words(target, destination)
        return first + command("sharp-gguf", *words, *self.run.words(in_place=not destination))


class Export(NamedTuple):
    """The remedy for a template without a model."""

    source: Location
    options: TemplateOptions

    def __str__(self) -> str:
        given = [] if self.options.profile else ["--template", self.source]
        name = self.source.name.rpartition(".")[0] or self.source.name
        output = Path(f"{name}-mended.jinja")
        if isinstance(self.source, Remote):
            output = Path(f"{self.source.copy_at().name}.jinja")
        elif not store_holding(self.source):
            output = self.source.with_name(output.name)
        return command("sharp-gguf", "export", *given, *self.options.words(), "-o", output)


class FixCommand(NamedTuple):
    """`fix` finds its own destination."""

    terse: bool = False
    base: Address | None = None

    def words(self, target: Location, destination: Location | None) -> list[object]:
        base = [] if self.base is None else ["--base", locate(self.base)]
        return ["fix", target, *["--terse"] * self.terse, *base]


def mending(target: Target, profile: str | None) -> str:
    """The command that mends it and adds no prompt. `profile` is for a lone template."""
    location = target.location
    if isinstance(location, Remote):
        is_for_fix = location.on_disk() is not None and not location.obstacles(target.architecture)
    else:
        is_for_fix = is_changeable(location) or template_file_for(location) is not None
    if is_for_fix and target.form != "file":
        return command("sharp-gguf", *FixCommand().words(location, None))
    if (
        profile
        and target.form != "gguf"
        and (target.form == "file" or isinstance(location, Remote))
    ):
        return str(Export(location, TemplateOptions(profile=profile, terse=False)))
    return str(remedy_for(target, TemplateOptions(overlay=True, terse=False)))


def remedy_for(target: Target, options: TemplateOptions) -> Remedy | Export:
    """In place, if the target allows that."""
    location = target.location
    if target.form == "file" or (target.form == "folder" and isinstance(location, Remote)):
        return Export(location, options)
    return where_allowed(Remedy(location, None, Recipe(options)))


def where_allowed(in_place: Remedy) -> Remedy:
    return in_place if is_changeable(in_place.target) else in_place.on_a_copy()


def is_changeable(location: Location) -> bool:
    if isinstance(location, Remote):
        return False
    return not (store_holding if location.is_dir() else why_shared)(location)


def copy_at(location: Location) -> Location:
    """Where a patched copy would go, apart from that of any other model."""
    if isinstance(location, Remote):
        return location.copy_at()
    if cached := cached_as(location):
        return Path(copy_name(*cached))
    name = f"{stem_of(location.name)}-sharp{'' if location.is_dir() else '.gguf'}"
    return Path(name) if store_holding(location) else location.parent / name
