"""Finding each model below a folder, once, and going through many."""

import os
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import NamedTuple, TypeVar

from sharp_gguf.container.shards import first_shard_name
from sharp_gguf.decoding import decode
from sharp_gguf.errors import SharpError, concerning
from sharp_gguf.models.locations import Location, looks_like_gguf, read_small

Value = TypeVar("Value")


class FoundModel(NamedTuple):
    """A model that was named, or met in a search. It has not been opened yet."""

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
        """The shortest thing to type that names this model and nothing else."""
        return self.listed_as if self.listed_as and self.is_unique else str(self.location)


def for_each(
    models: Sequence[FoundModel],
    step: Callable[[FoundModel], Value],
    failed: Callable[[FoundModel, SharpError], Value],
    progress: Callable[[int, int], None] | None = None,
    *,
    in_two_threads: bool = False,
) -> list[Value]:
    """Take each model through `step`. An error ends that model alone, and `failed` reports it.

    With `in_two_threads`, the second one works from the far end of the list. Neighbours often
    share a template, which both threads would otherwise work on at once.
    """
    values: dict[int, Value] = {}
    waiting = deque(enumerate(models))

    def work(take: Callable[[], tuple[int, FoundModel]], *, tell: bool) -> None:
        while True:
            try:
                index, found = take()
            except IndexError:
                return
            try:
                with concerning(found.location):
                    if found.error:
                        raise found.error
                    values[index] = step(found)
            except SharpError as error:
                values[index] = failed(found, error)
            if progress and tell:
                progress(len(values), len(models))

    if in_two_threads and len(models) > 1:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(1) as pool:
            helper = pool.submit(work, waiting.pop, tell=False)
            try:
                work(waiting.popleft, tell=True)
            finally:
                waiting.clear()
            helper.result()
        if progress:
            progress(len(models), len(models))
    work(waiting.popleft, tell=True)
    return [values[index] for index in range(len(models))]


def pointer_in(path: Path) -> str:
    """Return the text of a small file that only points the way, or "" if it cannot be read."""
    if os.path.exists(path):
        with suppress(SharpError):
            return decode(read_small(path)).strip()
    return ""


def models_below(folder: Location, avoid: Path | None = None) -> list[FoundModel]:
    """Return each GGUF and each model folder at any depth, but none below `avoid`."""
    return list(_below(folder, PurePath(), {file_key(avoid)} if avoid else set()))


def _below(folder: Location, relative: PurePath, visited: set[Hashable]) -> Iterator[FoundModel]:
    """Yield the models below a folder. `visited` keeps a link from leading in a circle."""
    from sharp_gguf.models.folder import is_model_folder

    visited.add(file_key(folder))
    children = [folder / name for name in sorted(child.name for child in folder.iterdir())]
    if is_model_folder({child.name for child in children}):
        yield FoundModel(folder, relative, searched=bool(relative.parts))
    # The hub's cache names its blobs by hash; its snapshots link to them by their real names.
    in_hub_cache = any(path.name.startswith("models--") for path in (folder, *children))
    for child in children:
        if child.name.startswith(".") or (child.name == "blobs" and in_hub_cache):
            continue
        path = relative / child.name
        try:
            with concerning(child):
                if child.is_dir():
                    if file_key(child) not in visited:
                        yield from _below(child, path, visited)
                elif child.name.lower().endswith(".gguf") or _has_magic(child):
                    yield FoundModel(child, path, searched=True)
        except SharpError as error:
            yield FoundModel(child, path, searched=True, error=error)


def _has_magic(file: Location) -> bool:
    """Tell whether a local file starts as a GGUF does. On the hub, that would cost a request."""
    with suppress(OSError):
        return isinstance(file, Path) and file.is_file() and looks_like_gguf(file)
    return False


def file_key(location: Location) -> Hashable:
    """Return what all the shards of a set, and all the ways to reach one file, have in common."""
    if location.parent != location:
        first_shard = first_shard_name(location.name)
        if first_shard != location.name:
            location = location.parent / first_shard
    if isinstance(location, Path):
        with suppress(OSError):
            status = location.stat()
            return (status.st_dev, status.st_ino or os.path.realpath(location))
    return str(location)
