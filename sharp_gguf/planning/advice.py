"""The commands that we advise. A change is one value, which is carried out or spelt."""

from pathlib import Path
from typing import NamedTuple

from sharp_gguf.container.shards import copy_name, stem_of
from sharp_gguf.phrases import command, our_command
from sharp_gguf.planning.builder import TemplateBuilder
from sharp_gguf.planning.edits import Edit
from sharp_gguf.planning.options import Run, TemplateOptions
from sharp_gguf.storage.hub_cache import cached_at
from sharp_gguf.storage.shared_files import store_holding, why_shared
from sharp_gguf.targets.base import Model, Target
from sharp_gguf.targets.caches import template_file_for
from sharp_gguf.targets.locations import Location, Remote


class EditCommand(NamedTuple):
    target: Location
    destination: Location | None
    """None changes the target itself."""
    edit: Edit
    run: Run = Run()

    def on_a_copy(self) -> "EditCommand":
        """For a model that must not be changed where it is."""
        return self._replace(destination=copy_at(self.target))

    def __str__(self) -> str:
        target, destination, first = self.target, self.destination, ""
        if destination and isinstance(target, Path) and target.is_dir():  # only changed in place
            first = command("cp", "-RL", target, destination) + " && "
            target, destination = destination, None
        words = self.edit.words(target, destination)
        if self.run.relink:
            words = [word for word in words if word != "--in-place"]
        return first + our_command(*words, *self.run.words(in_place=not destination))


def fix_command(target: Target, profile: str | None, address: str | None = None) -> str:
    """The command that mends it and adds no prompt. `profile` is for a lone template."""
    location = target.location
    if target.form != "file" and template_file_for(location):
        return our_command("fix", address or location, "--relink")
    if target.form != "file" and is_changeable(location):
        return our_command("fix", address or location)
    if profile and _is_only_a_template(target):
        return patch_command(target, TemplateOptions(profile=profile, terse=False))
    return patch_command(target, TemplateOptions(overlay=True, terse=False))


def patch_command(target: Target, options: TemplateOptions) -> str:
    """In place, if the target allows that. A template without a model is exported."""
    source = target.location
    if isinstance(target, Model) and target.cached:
        return str(EditCommand(source, None, TemplateBuilder(options), Run(relink=True)))
    if not _is_only_a_template(target):
        return str(where_allowed(EditCommand(source, None, TemplateBuilder(options))))
    output = Path(f"{source.name.rpartition('.')[0] or source.name}-mended.jinja")
    if isinstance(source, Remote):
        output = Path(f"{source.copy_at().name}.jinja")
    elif not store_holding(source):
        output = source.with_name(output.name)
    given = [] if options.profile else ["--template", source]
    return our_command("export", *given, *options.words(), "-o", output)


def _is_only_a_template(target: Target) -> bool:
    return target.form == "file" or (
        target.form == "folder" and isinstance(target.location, Remote)
    )


def where_allowed(in_place: EditCommand) -> EditCommand:
    return in_place if is_changeable(in_place.target) else in_place.on_a_copy()


def is_changeable(location: Location) -> bool:
    if isinstance(location, Remote):
        return False
    return not (store_holding if location.is_dir() else why_shared)(location)


def copy_at(location: Location) -> Location:
    """Where a patched copy would go, apart from that of any other model."""
    if isinstance(location, Remote):
        return location.copy_at()
    if cached := cached_at(location):
        return Path(copy_name(cached.name, cached.inner))
    name = f"{stem_of(location.name)}-sharp{'' if location.is_dir() else '.gguf'}"
    return Path(name) if store_holding(location) else location.parent / name
