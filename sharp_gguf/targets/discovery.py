"""Finding each model, once, among files, folders and wildcards."""

import glob
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import NamedTuple, TypeVar

from sharp_gguf.container.shards import first_shard_name
from sharp_gguf.errors import SharpError, StorageError, UsageError, concerning
from sharp_gguf.storage import undo
from sharp_gguf.storage.names import folded, same_file
from sharp_gguf.targets.locations import Address, Location, Remote, locate
from sharp_gguf.targets.opening import looks_like_gguf

Value = TypeVar("Value")


class Found(NamedTuple):
    location: Location
    relative: PurePath
    """Its path below the folder that was given, or its name if it was given itself."""
    searched: bool = False
    """Whether it was found in a folder, and not named."""
    error: SharpError | None = None
    """Why the folder at `location` could not be searched."""
    program: str | None = None
    """The program that keeps it, for an installed model."""
    listed_as: str | None = None
    """The name that this program shows."""
    is_unique: bool = False
    """Whether that name means this model alone."""

    @property
    def address(self) -> str:
        """The shortest thing to type for it."""
        return self.listed_as if self.listed_as and self.is_unique else str(self.location)


def find_models(
    addresses: Address | Iterable[Address], *, avoid: Path | None = None, or_cached: bool = False
) -> list[Found]:
    """What is named is returned even if it is missing or no model: opening it will say so."""
    if isinstance(addresses, str | os.PathLike):
        addresses = [addresses]
    found, has_places = [], False
    for address in addresses:
        if named := installed_as(address, or_cached):
            found += named
            continue
        for place in _expand(address):
            found += _given(place, {_key(avoid)} if avoid else set())
            has_places = True
    if not found:
        advice = (
            "Name the model, not its undo record."
            if has_places
            else "`inspect --installed` lists those on this machine."
        )
        raise UsageError("no model was given", advice=advice)
    return once_each(found)


def select(addresses: Sequence[Address], installed: bool, or_cached: bool = False) -> list[Found]:
    """The models that a command is asked about."""
    if not installed:
        return find_models(addresses, or_cached=or_cached)
    from sharp_gguf.targets.installed import find_installed

    named = find_models(addresses, or_cached=or_cached) if addresses else ()
    return once_each([*named, *find_installed()])


def installed_as(address: Address, or_cached: bool) -> list[Found]:
    """What a name means where no such path exists. With `or_cached`, `hf://` is such a name."""
    location = locate(address)
    if isinstance(location, Remote):
        if not (or_cached and str(location).startswith("hf://")):
            return []
    elif location.is_absolute() or os.path.lexists(location):
        return []
    from sharp_gguf.targets.installed import named

    return named(
        location.as_posix() if isinstance(location, Path) else str(location)[len("hf://") :]
    )


def for_each(
    models: Sequence[Found],
    step: Callable[[Found], Value],
    failed: Callable[[Found, SharpError], Value],
    progress: Callable[[int, int], None] | None = None,
) -> list[Value]:
    """The one loop over many models. An error ends that model alone, and `failed` reports it."""
    values = []
    for found in models:
        try:
            with concerning(found.location):
                if found.error:
                    raise found.error
                values.append(step(found))
        except SharpError as error:
            values.append(failed(found, error))
        if progress:
            progress(len(values), len(models))
    return values


def once_each(found: Iterable[Found]) -> list[Found]:
    kept: dict[Hashable, Found] = {}
    spellings: dict[Hashable, Path] = {}
    for finding in found:
        if isinstance(path := finding.location, Path):
            first = spellings.setdefault(folded(path.absolute()), path)
            if first is not path and same_file(first, path):
                continue
        kept.setdefault(_key(finding.location), finding)
    return list(kept.values())


def models_below(folder: Path) -> list[Found]:
    return list(_below(folder, PurePath(), set()))


def _expand(address: Address) -> list[Location]:
    """Wildcards work as in a shell, for the shells that leave them alone."""
    location = locate(address)
    if not isinstance(location, Path) or os.path.lexists(location):
        return [location]
    return [*map(Path, sorted(glob.glob(str(location), recursive=True)))] or [location]


def _given(location: Location, visited: set[Hashable]) -> list[Found]:
    name = PurePath(location.name)
    try:
        with concerning(location):
            if not isinstance(location, Path):
                location = location.resolve()
            if not location.is_dir():
                named = Found(location, PurePath(location.name))
                return [] if undo.SUFFIX in location.name else [named]
            if below := list(_below(location, PurePath(), visited)):
                return below
            if (location / "chat_template.jinja").is_file():
                return [Found(location, name)]
            raise StorageError("holds no GGUF file and no model folder")
    except SharpError as error:
        return [Found(location, name, error=error)]


def _below(folder: Location, relative: PurePath, visited: set[Hashable]) -> Iterator[Found]:
    from sharp_gguf.targets.folder import is_model_folder

    visited.add(_key(folder))
    children = [folder / name for name in sorted(child.name for child in folder.iterdir())]
    if is_model_folder({child.name for child in children}):
        yield Found(folder, relative, searched=bool(relative.parts))
    # The hub's cache names its blobs by hash; its snapshots link to them by their real names.
    in_hub_cache = any(place.name.startswith("models--") for place in (folder, *children))
    for child in children:
        if child.name.startswith(".") or (child.name == "blobs" and in_hub_cache):
            continue
        path = relative / child.name
        try:
            with concerning(child):
                if child.is_dir():
                    if _key(child) not in visited:
                        yield from _below(child, path, visited)
                elif child.name.lower().endswith(".gguf") or _has_magic(child):
                    yield Found(child, path, searched=True)
        except SharpError as error:
            yield Found(child, path, searched=True, error=error)


def _has_magic(file: Location) -> bool:
    """On the hub only names count, since a look at each file would cost a request."""
    with suppress(OSError):
        return isinstance(file, Path) and file.is_file() and looks_like_gguf(file)
    return False


def _key(location: Location) -> Hashable:
    """Equal for all the shards of a set, and for all the ways to reach one file."""
    if location.parent != location and (first := first_shard_name(location.name)) != location.name:
        location = location.parent / first
    if isinstance(location, Path):
        with suppress(OSError):
            status = location.stat()
            return (status.st_dev, status.st_ino or os.path.realpath(location))
    return str(location)
