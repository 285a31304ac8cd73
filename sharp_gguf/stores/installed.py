"""Every model that Ollama, LM Studio, the Hugging Face cache and llama.cpp keep on this machine."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PurePath

from sharp_gguf.container.shards import with_quant
from sharp_gguf.errors import SharpError, StorageError, UnsupportedError, concerning
from sharp_gguf.phrases import command, shell_word
from sharp_gguf.stores import lm_studio
from sharp_gguf.stores.discovery import FoundModel, models_below, pointer_in
from sharp_gguf.stores.duplicates import once_each
from sharp_gguf.stores.hub_cache.data_folder import hugging_face_caches, llama_cpp_caches
from sharp_gguf.stores.hub_cache.layout import cached_at
from sharp_gguf.stores.known import is_an_address
from sharp_gguf.stores.ollama import layout as ollama

_REPOSITORY = re.compile(r"(?!.*\.(?:gguf|jinja|json)$)(\w[\w.-]*/[\w.-]+)(?::([\w.-]+))?")
_UNFINISHED = re.compile(r"(?s).*(\.incomplete|\.downloadInProgress|\.part|-partial)")


def searched_folders() -> list[tuple[str, Path]]:
    """Return each program's folders: those under its own variables first, then its usual ones."""
    folders = {
        "Ollama": ollama.model_folders(),
        "LM Studio": list(lm_studio.model_folders()),
        "Hugging Face": hugging_face_caches(),
        "llama.cpp": llama_cpp_caches(),
    }
    pairs = [(program, folder) for program, listed in folders.items() for folder in listed]
    return list(dict.fromkeys(pairs))


def find_installed() -> list[FoundModel]:
    """Return every installed model. An unreadable folder or half a download comes with an error."""
    found = once_each(
        model._replace(searched=True, program=program)
        for program, folder in searched_folders()
        for model in _search(program, folder)
    )
    counts = Counter(model.listed_as for model in found)

    def names_it_alone(name: str | None) -> bool:
        if name is None or counts[name] + counts[f"{name}:latest"] > 1:
            return False
        return not (os.path.lexists(name) or is_an_address(name) or name.startswith("~"))

    return [model._replace(is_unique=names_it_alone(model.listed_as)) for model in found]


def _search(program: str, folder: Path) -> list[FoundModel]:
    """Return the models in one program's folder. An error is returned as one more entry."""
    search = _in_ollama if program == "Ollama" else _in_folder
    found: list[FoundModel] = []
    try:
        with concerning(folder):
            if folder.exists():
                found += search(folder)
                found += _unfinished(folder)
    except SharpError as error:
        found.append(FoundModel(folder, PurePath(folder), error=error))
    return found


def installed_at(path: Path) -> FoundModel:
    """Return the model in this file, with its installed name if that means this very file."""
    cached = cached_at(path)
    if cached is None:
        return FoundModel(path, path)
    for model in named(f"{cached.name}/{cached.inner}"):
        if os.path.abspath(str(model.location)) == os.path.abspath(path):
            return model
    return FoundModel(path, path)


def named(name: str) -> list[FoundModel]:
    """Find models by a name in `--installed`'s table, by `owner/repo`, or by `owner/repo:QUANT`."""
    models = [model._replace(searched=False) for model in find_installed() if model.listed_as]
    exact = [model for model in models if model.listed_as in (name, f"{name}:latest")]
    repository, _, quant = name.partition(":")
    if exact or "/" not in repository:
        return exact
    in_repository = [
        (str(model.listed_as)[len(repository) + 1 :], model)
        for model in models
        if f"{model.listed_as}/".lower().startswith(f"{repository.lower()}/")
    ]
    files = with_quant([inner for inner, _ in in_repository], quant)
    if not quant:
        files = [*files, ""]  # the repository itself, if it is a model folder
    return [model for inner, model in in_repository if inner in files]


def not_downloaded(name: Path) -> list[FoundModel]:
    """Return an error for a name that reads as `owner/repo[:QUANT]`, and is not meant as a path."""
    match = _REPOSITORY.fullmatch(name.as_posix())
    if not match or name.parent.exists():
        return []
    repository, quant = match.groups()
    only_the_quant = ["--include", f"*{quant}*"] if quant else []
    advice = f"To fetch it: {command('hf', 'download', repository, *only_the_quant)}"
    cached = [shell_word(model.address) for model in named(repository)]
    if cached:
        advice = "\n".join([advice, "These are cached:", *cached])
    error = StorageError("is no file, and no cached model has that name", path=name, advice=advice)
    return [FoundModel(name, name, error=error)]


def _in_ollama(store: Path) -> Iterator[FoundModel]:
    """Yield each name in one of Ollama's folders, and an error for what cannot be listed."""
    manifests, unreadable = ollama.manifests_in(store)
    for model in manifests:
        yield FoundModel(model, PurePath(model.name), listed_as=model.listed_as)
    for error in unreadable:
        folder = Path(error.filename)
        yield FoundModel(folder, folder, error=StorageError(str(error.strerror), path=folder))


def _in_folder(folder: Path) -> Iterator[FoundModel]:
    """Yield each model below a folder. Of a cached one, only the current snapshot is taken."""
    not_models = ("datasets--", "spaces--")
    found = [
        model for model in models_below(folder) if not str(model.relative).startswith(not_models)
    ]
    listed = set()
    # Within each repository, the current snapshot comes first.
    found.sort(key=lambda model: (model.relative.parts[:1], not _is_current(folder, model)))
    for model in found:
        if _UNFINISHED.fullmatch(model.location.name):
            continue
        cached = cached_at(folder / model.relative)
        name = f"{cached.name}/{cached.inner}".rstrip("/") if cached else model.relative.as_posix()
        if name not in listed:  # or else it is an older revision of one that is
            listed.add(name)
            yield model._replace(listed_as=name)


def _is_current(folder: Path, model: FoundModel) -> bool:
    """Tell whether it is in the snapshot that the repository's `main` points at."""
    parts = model.relative.parts
    main = folder.joinpath(*parts[:1], "refs", "main")
    return len(parts) > 2 and pointer_in(main) == parts[2]


def _unfinished(folder: Path) -> Iterator[FoundModel]:
    """Yield an error for each download below the folder that has not finished."""
    for parent, _, names in os.walk(folder):
        for name in sorted(filter(_UNFINISHED.fullmatch, names)):
            path = Path(parent, name)
            error = UnsupportedError("is a download that has not finished", path=path)
            yield FoundModel(path, path, error=error, listed_as=path.relative_to(folder).as_posix())
