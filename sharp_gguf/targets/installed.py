"""Every model that Ollama, LM Studio, the Hugging Face cache and llama.cpp keep on this machine."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path, PurePath

from sharp_gguf.errors import SharpError, StorageError, UnsupportedError, concerning
from sharp_gguf.targets import ollama
from sharp_gguf.targets.discovery import Found, models_below, once_each

_UNFINISHED = re.compile(r"(?s).*(\.incomplete|\.downloadInProgress|\.part|-partial)")


def places() -> list[tuple[str, Path]]:
    """Each program's folders: under its own variables first, then where it has them by default."""
    home = Path.home()
    cache = _variable("XDG_CACHE_HOME") or [home / ".cache"]
    by_system = {"darwin": [home / "Library" / "Caches"], "win32": _variable("LOCALAPPDATA")}
    folders = {
        "Ollama": ollama.stores(),
        "LM Studio": [home / ".lmstudio" / "models", home / ".cache" / "lm-studio" / "models"],
        "Hugging Face": [
            *_variable("HF_HUB_CACHE"),
            *(one / "hub" for one in _variable("HF_HOME")),
            *(one / "huggingface" / "hub" for one in cache),
        ],
        "llama.cpp": [
            *_variable("LLAMA_CACHE"),
            *(one / "llama.cpp" for one in by_system.get(sys.platform, cache)),
        ],
    }
    return list(dict.fromkeys((name, one) for name, listed in folders.items() for one in listed))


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
        found += [replace(one, searched=True, program=program) for one in own]
    return once_each(found)


def _variable(name: str) -> list[Path]:
    return [Path(value).expanduser()] if (value := os.environ.get(name)) else []


def _in_ollama(store: Path) -> Iterator[Found]:
    unreadable: list[OSError] = []
    for _ in os.walk(store / "manifests", onerror=unreadable.append):
        pass
    for path in ollama.manifests_in(store):
        model = ollama.OllamaModel(path.parts[-4:])
        yield Found(model, PurePath(model.name), listed_as=model.listed_as)
    for error in unreadable:
        if not isinstance(error, FileNotFoundError):
            folder = Path(error.filename)
            yield Found(folder, folder, error=StorageError(str(error.strerror), path=folder))


def _in_folder(folder: Path) -> Iterator[Found]:
    """Newer builds of llama.cpp lay their cache out as Hugging Face does."""
    others = ("datasets--", "spaces--")
    found = [one for one in models_below(folder) if not str(one.relative).startswith(others)]
    listed = set()
    for one in sorted(
        found, key=lambda one: (one.relative.parts[:1], not _is_current(folder, one))
    ):
        if _UNFINISHED.fullmatch(one.location.name):
            continue
        match one.relative.parts:
            case (repo, "snapshots", _, *inside) if repo.startswith("models--"):
                name = "/".join([repo.removeprefix("models--").replace("--", "/"), *inside])
            case _:
                name = one.relative.as_posix()
        if name not in listed:  # an older revision of the same thing
            listed.add(name)
            yield replace(one, listed_as=name)


def _is_current(folder: Path, one: Found) -> bool:
    """Whether it is in the snapshot that the repository's `main` points at."""
    parts = one.relative.parts
    main = folder.joinpath(*parts[:1], "refs", "main")
    return len(parts) > 2 and os.path.isfile(main) and main.read_text().strip() == parts[2]


def _unfinished(folder: Path) -> Iterator[Found]:
    for parent, _, names in os.walk(folder):
        for name in sorted(filter(_UNFINISHED.fullmatch, names)):
            path = Path(parent, name)
            error = UnsupportedError("is a download that has not finished", path=path)
            yield Found(path, path, error=error, listed_as=path.relative_to(folder).as_posix())
