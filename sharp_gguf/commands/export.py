"""`export`: the wanted template as readable text, for `--chat-template-file` and the like."""

import os
from pathlib import Path

from sharp_gguf.commands.editing import open_source
from sharp_gguf.container.constants import MAGIC
from sharp_gguf.errors import RefusedError, StorageError, concerning
from sharp_gguf.jinja.text import Text
from sharp_gguf.models.locations import Address, first_bytes, plain_path
from sharp_gguf.planning.advice import Command
from sharp_gguf.planning.options import Template, as_options
from sharp_gguf.planning.template_edit import TemplateEdit
from sharp_gguf.storage import disk
from sharp_gguf.storage.executor import UNCHANGED
from sharp_gguf.storage.locking import locked
from sharp_gguf.stores.known import locate
from sharp_gguf.stores.outputs import refuse_to_replace, replaces


def export(
    output: Address | None = None, *, template: Template = None, force: bool = False
) -> Text:
    """Return the template, and write it to `output` if that is given."""
    options = as_options(template)
    edit = TemplateEdit(Command("export", template=options), open_source(options))
    built = edit.built(edit.choices_for(None), None)
    warnings = list(built.warnings)
    if built.tool_use not in (None, built.default):
        warnings.append(
            "the source has another template, `tool_use`, for requests with tools. One file holds "
            "one template, so that one is left out; `patch --template` carries both over"
        )
    warnings += [f"`{rule}` is not mended: {why}" for rule, why in built.unmended.items()]
    if output is not None:
        path = plain_path(locate(output))
        inputs = []
        if edit.source:
            inputs = [file for file in edit.source.files() if isinstance(file, Path)]
        with concerning(path, UNCHANGED):
            _write(path, built.default.encode(), inputs, force=force)
    return Text(built.default, tuple(warnings))


def _write(path: Path, data: bytes, inputs: list[Path], *, force: bool) -> None:
    """Write the template, unless that would replace an input, a model, or unasked any file."""
    another = "Choose another output."
    if replaces(path, inputs):
        raise RefusedError("is the same file as the input", advice=another)
    existing = None
    if path.is_file():
        existing = first_bytes(path, len(data) + 1)
    if existing == data:
        return
    if existing and (existing.startswith(MAGIC) or path.suffix == ".safetensors"):
        advice = f"{another} To change a model's template, use `patch`."
        raise RefusedError("is a model, which would be replaced by text", advice=advice)
    if os.path.lexists(path):
        refuse_to_replace(path, force)
    if not path.parent.is_dir():
        raise StorageError("no such folder for the output", advice="Create it first.")
    with locked(path):
        disk.write_whole(path, data)
