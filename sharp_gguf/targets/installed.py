"""Every model that Ollama, LM Studio, the Hugging Face cache and llama.cpp keep on this machine."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path, PurePath

from sharp_gguf.decoding import decode, parse_json
from sharp_gguf.errors import SharpError, StorageError, UnsupportedError, concerning
from sharp_gguf.storage.shared_files import cached_as
from sharp_gguf.targets import ollama
from sharp_gguf.targets.caches import llama_cpp_caches, variable
from sharp_gguf.targets.discovery import Found, models_below, once_each
from sharp_gguf.targets.locations import read_small

_UNFINISHED = re.compile(r"(?s).*(\.incomplete|\.downloadInProgress|\.part|-partial)")


def places() -> list[tuple[str, Path]]:
    """Each program's folders: under its own variables first, then where it has them by default."""
    home = Path.home()
    cache = variable("XDG_CACHE_HOME") or [home / ".cache"]
    folders = {
        "Ollama": ollama.stores(),
        "LM Studio": _lm_studio(home),
        "Hugging Face": [
            *variable("HF_HUB_CACHE"),
            *variable("HUGGINGFACE_HUB_CACHE"),
            *(folder / "hub" for folder in variable("HF_HOME")),
            *(folder / "huggingface" / "hub" for folder in cache),
        ],
        "llama.cpp": llama_cpp_caches(),
    }
    return list(
        dict.fromkeys((name, function) for name, listed in folders.items() for function in listed)
    )


def find_installed() -> list[Found]:
    """A folder that cannot be read, or a download that is half done, comes with an error."""
    found: list[Found] = []
    for program, folder in places():
        search: Callable[[Path], Iterator[Found]] = (
            _in_ollama if program == "Ollama" else _in_folder
        )
        own: list[Found] = []
        try:
            with concerning(folder):
                if folder.exists():
                    own += search(folder)
                    own += _unfinished(folder)
        except SharpError as error:
            own.append(Found(folder, PurePath(folder), error=error))
        found += [timing._replace(searched=True, program=program) for timing in own]
    return once_each(found)


def address_of(name: str) -> str | None:
    """Of the model that `--installed` lists under this name."""
    named = (found for found in find_installed() if found.listed_as in (name, f"{name}:latest"))
    return next((str(found.location) for found in named), None)


def _hint(path: Path) -> str:
    """The text of a small file that only points the way. One that is unreadable hides nothing."""
    with suppress(SharpError):
        return decode(read_small(path)).strip()
    return ""


def _lm_studio(home: Path) -> Iterator[Path]:
    """A pointer can move its home, and its settings can move its models."""
    pointed = [Path(text)] if (text := _hint(home / ".lmstudio-home-pointer")) else []
    for own in (*pointed, home / ".lmstudio", home / ".cache" / "lm-studio"):
        with suppress(SharpError, LookupError, TypeError):
            if moved := parse_json(read_small(own / "settings.json"))["downloadsFolder"]:
                yield Path(os.path.expanduser(moved))
        yield own / "models"


def _in_ollama(store: Path) -> Iterator[Found]:
    manifests, unreadable = ollama.manifests_in(store)
    for path in manifests:
        model = ollama.OllamaModel(path.parts[-4:])
        yield Found(model, PurePath(model.name), listed_as=model.listed_as)
    for error in unreadable:
        folder = Path(error.filename)
        yield Found(folder, folder, error=StorageError(str(error.strerror), path=folder))


def _in_folder(folder: Path) -> Iterator[Found]:
    """Newer builds of llama.cpp lay their cache out as Hugging Face does."""
    others = ("datasets--", "spaces--")
    found = [model for model in models_below(folder) if not str(model.relative).startswith(others)]
    listed = set()
    for model in sorted(
        found, key=lambda model: (model.relative.parts[:1], not _is_current(folder, model))
    ):
        if _UNFINISHED.fullmatch(model.location.name):
            continue
        name = (
            "/".join(cached_as(folder / model.relative) or model.relative.parts).rstrip("/") or "."
        )
        if name not in listed:  # an older revision of the same thing
            listed.add(name)
            yield model._replace(listed_as=name)


def _is_current(folder: Path, model: Found) -> bool:
    """Whether it is in the snapshot that the repository's `main` points at."""
    parts = model.relative.parts
    main = folder.joinpath(*parts[:1], "refs", "main")
    return len(parts) > 2 and _hint(main) == parts[2]


def _unfinished(folder: Path) -> Iterator[Found]:
    for parent, _, names in os.walk(folder):
        for name in sorted(filter(_UNFINISHED.fullmatch, names)):
            path = Path(parent, name)
            error = UnsupportedError("is a download that has not finished", path=path)
            yield Found(path, path, error=error, listed_as=path.relative_to(folder).as_posix())
