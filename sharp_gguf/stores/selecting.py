"""The models that a user means by paths, wildcards and names."""

import glob
import os
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath

from sharp_gguf.errors import SharpError, StorageError, UsageError, concerning
from sharp_gguf.models.locations import Address, Location, Remote
from sharp_gguf.phrases import shell_word
from sharp_gguf.storage import undo
from sharp_gguf.stores.discovery import FoundModel, models_below
from sharp_gguf.stores.duplicates import once_each
from sharp_gguf.stores.known import locate


def find_models(
    addresses: Address | Iterable[Address], *, avoid: Path | None = None, hub_as_cache: bool = False
) -> list[FoundModel]:
    """Return the models at paths, wildcards and names, but none below the folder `avoid`.

    A path at which there is nothing is returned too, and gives its error when it is opened.
    """
    if isinstance(addresses, str | os.PathLike):
        addresses = [addresses]
    found = []
    has_paths = False
    for address in addresses:
        named = installed_as(address, hub_as_cache)
        if named:
            found += named
            continue
        for location in _expand(address):
            found += _models_at(location, avoid)
            has_paths = True
    if not found:
        advice = "`inspect --installed` lists those on this machine."
        if has_paths:
            advice = "Name the model, not its undo record."
        raise UsageError("no model was given", advice=advice)
    return once_each(found)


def select(
    addresses: Sequence[Address], installed: bool, hub_as_cache: bool = False
) -> list[FoundModel]:
    """Return the models that were named, and with `installed` all installed ones too."""
    if not installed:
        return find_models(addresses, hub_as_cache=hub_as_cache)
    from sharp_gguf.stores.installed import find_installed

    named = find_models(addresses, hub_as_cache=hub_as_cache) if addresses else ()
    return once_each([*named, *find_installed()])


def installed_as(address: Address, hub_as_cache: bool) -> list[FoundModel]:
    """Return the installed models that a name stands for, or none if it is a path.

    With `hub_as_cache`, `hf://owner/repo` means what has been downloaded of that repository.
    """
    location = locate(address)
    if isinstance(location, Remote):
        if not (hub_as_cache and str(location).startswith("hf://")):
            return []
    elif location.is_absolute() or os.path.lexists(location):
        return []
    from sharp_gguf.stores.installed import named, not_downloaded

    if isinstance(location, Remote):
        return named(str(location).removeprefix("hf://"))
    return named(location.as_posix()) or not_downloaded(location)


def find_one(address: Address, hub_as_cache: bool = False) -> FoundModel:
    """Return the one model at a path or an address, or the one installed model of that name."""
    first, *others = installed_as(address, hub_as_cache) or [
        FoundModel(locate(address), PurePath())
    ]
    if others:
        choices = (shell_word(model.address) for model in (first, *others))
        advice = "\n".join(["Name one of these:", *choices])
        raise StorageError(f"{len(others) + 1} installed models match", path=address, advice=advice)
    if first.error:
        raise first.error
    return first


def find_served(reported: str) -> FoundModel | None:
    """Return the one model on this machine that a server means by a path or a name."""
    location = locate(reported)
    if isinstance(location, Path) and location.is_file():
        from sharp_gguf.stores.installed import installed_at

        return installed_at(location)
    named = installed_as(reported, hub_as_cache=False)
    return named[0] if len(named) == 1 else None


def find(address: Address) -> Location:
    """Return the location of the one model that `address` means."""
    return find_one(address).location


def _expand(address: Address) -> list[Location]:
    """Return the paths that a wildcard matches, since Windows' shells leave that to us."""
    location = locate(address)
    if not isinstance(location, Path) or os.path.lexists(location):
        return [location]
    return [*map(Path, sorted(glob.glob(str(location), recursive=True)))] or [location]


def _models_at(location: Location, avoid: Path | None) -> list[FoundModel]:
    """Return the file at a location, or the models below it, or an entry with the error."""
    name = PurePath(location.name)
    try:
        with concerning(location):
            if not isinstance(location, Path):
                location = location.resolve()
            if not location.is_dir():
                named = FoundModel(location, PurePath(location.name))
                return [] if undo.SUFFIX in location.name else [named]
            below = models_below(location, avoid)
            if below:
                return below
            if (location / "chat_template.jinja").is_file():
                return [FoundModel(location, name)]
            raise StorageError("holds no GGUF file and no model folder")
    except SharpError as error:
        return [FoundModel(location, name, error=error)]
