"""Telling what a path is, and opening it as that."""

from pathlib import Path

from sharp_gguf.container.impostors import SNIFF_BYTES, refuse_impostor
from sharp_gguf.errors import FormatError, StorageError, UnsupportedError, concerning
from sharp_gguf.models.base import Model, Surroundings, Target
from sharp_gguf.models.gguf_model import GgufModel
from sharp_gguf.models.locations import Location, first_bytes, looks_like_gguf


def read_target(location: Location, surroundings: Surroundings) -> Target:
    """Open a GGUF, a model folder or a lone template, whichever is there."""
    with concerning(location):
        if not isinstance(location, Path):
            location = location.resolve()
        if location.is_file():
            if looks_like_gguf(location):
                return GgufModel(location, surroundings)
            from sharp_gguf.models.template_file import TemplateFile

            refuse_impostor(first_bytes(location, SNIFF_BYTES))
            return TemplateFile(location)
        if location.is_dir():
            from sharp_gguf.models.folder import FolderModel, opens_as_a_model

            names = {child.name for child in location.iterdir()}
            if opens_as_a_model(names):
                return FolderModel(location, surroundings)
            raise FormatError(
                "is a folder, but not a model folder: it has no tokenizer_config.json",
                advice="Name one file in it. `inspect` and `batch` take a folder of models.",
            )
        if isinstance(location, Path) and location.exists():
            raise StorageError("is not a regular file", advice="Save it to a file first.")
        raise StorageError("no such file or folder")


def read_model(location: Location, surroundings: Surroundings) -> Model:
    """Open a language model, which is what can be patched, and refuse anything else."""
    target = read_target(location, surroundings)
    if not isinstance(target, Model):
        advice = "Give a GGUF or a model folder. A template goes after --template."
        raise UnsupportedError("is not a model", path=location, advice=advice)
    if target.accessory:
        cause = f"is {target.accessory}, which holds no chat template"
        raise UnsupportedError(cause, path=location, advice="Patch the model that it goes with.")
    return target
