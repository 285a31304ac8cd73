"""The command that would patch a target, ready to paste."""

from pathlib import Path

from sharp_gguf.container.shards import stem_of
from sharp_gguf.phrases import shell_word
from sharp_gguf.storage.shared_files import store_holding, why_shared
from sharp_gguf.targets.base import Target


def patch_command(target: Target, *options: str) -> str:
    location, source = target.location, shell_word(target.location)
    if target.form == "file" or (target.form == "folder" and not isinstance(location, Path)):
        words = f"export --template {source} -o mended.jinja"
    elif isinstance(location, Path) and not (
        why_shared if target.form == "gguf" else store_holding
    )(location):
        words = f"patch {source} --in-place"
    else:
        return " ".join([copy_command(target), *options])
    return " ".join(["sharp-gguf", words, *options])


def copy_command(target: Target) -> str:
    """For a model that must not be changed where it is."""
    location, source = target.location, shell_word(target.location)
    if target.form == "folder":
        return f"cp -RL {source} sharp-model && sharp-gguf patch sharp-model --in-place"
    if not isinstance(location, Path) and (output := location.suggested_output()):
        return f"sharp-gguf patch {source} {shell_word(output)}"
    name = stem_of(location.name) if location.name.endswith(".gguf") else "model"
    return f"sharp-gguf patch {source} {shell_word(f'{name}-sharp.gguf')}"
