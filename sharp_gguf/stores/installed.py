"""Every model that Ollama, LM Studio, the Hugging Face cache and llama.cpp keep on this machine."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path, PurePath

from sharp_gguf.container.shards import with_quant
from sharp_gguf.decoding import decode, parse_json
from sharp_gguf.errors import SharpError, StorageError, UnsupportedError, concerning
from sharp_gguf.models.locations import read_small
from sharp_gguf.phrases import command, shell_word
from sharp_gguf.stores.discovery import Found, models_below, once_each
from sharp_gguf.stores.hub_cache.data_folder import llama_cpp_caches, variable
from sharp_gguf.stores.hub_cache.layout import cached_at
from sharp_gguf.stores.ollama import layout as ollama

_REPOSITORY = re.compile(r"(?!.*\.(?:gguf|jinja|json)$)(\w[\w.-]*/[\w.-]+)(?::([\w.-]+))?")
_UNFINISHED = re.compile(r"(?s).*(\.incomplete|\.downloadInProgress|\.part|-partial)")


def stores() -> list[tuple[str, Path]]:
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
        dict.fromkeys((name, folder) for name, listed in folders.items() for folder in listed)
    )


def find_installed() -> list[Found]:
    """A folder that cannot be read, or a download that is half done, comes with an error."""
    found: list[Found] = []
    for program, folder in stores():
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
        found += [model._replace(searched=True, program=program) for model in own]
    found = once_each(found)
    counts = Counter(model.listed_as for model in found)
    return [
        model._replace(
            is_unique=counts[model.listed_as] == 1 and not os.path.lexists(model.listed_as or "")
        )
        for model in found
    ]


def named(name: str) -> list[Found]:
    """By a name in `--installed`'s table, by `owner/repo`, or by `owner/repo:QUANT`."""
    models = [model._replace(searched=False) for model in find_installed() if model.listed_as]
    if exact := [model for model in models if model.listed_as in (name, f"{name}:latest")]:
        return exact
    repository, _, quant = name.partition(":")
    below = [
        (str(model.listed_as)[len(repository) + 1 :], model)
        for model in models
        if "/" in repository and f"{model.listed_as}/".lower().startswith(f"{repository.lower()}/")
    ]
    files = with_quant([inner for inner, _ in below], quant)
    return [model for inner, model in below if inner in files or not (inner or quant)]


def not_downloaded(name: Path) -> list[Found]:
    """For what reads as `owner/repo[:QUANT]`, and is neither installed nor meant as a path."""
    if not (found := _REPOSITORY.fullmatch(name.as_posix())) or name.parent.exists():
        return []
    repository, quant = found.groups()
    fetch = command("hf", "download", repository, *(["--include", f"*{quant}*"] if quant else []))
    advice = f"To fetch it: {fetch}"
    if cached := [shell_word(model.address) for model in named(repository)]:
        advice = "\n".join([advice, "These are cached:", *cached])
    error = StorageError("is no file, and no cached model has that name", path=name, advice=advice)
    return [Found(name, name, error=error)]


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
    for model in manifests:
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
        cached = cached_at(folder / model.relative)
        name = f"{cached.name}/{cached.inner}".rstrip("/") if cached else model.relative.as_posix()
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
