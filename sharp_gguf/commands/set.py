"""`set`: change the settings in a model's header, in a new file or in place."""

from collections.abc import Iterable, Mapping
from typing import Any

from sharp_gguf.commands.apply import change_one
from sharp_gguf.errors import UsageError
from sharp_gguf.models.locations import Address
from sharp_gguf.models.settings import Settings
from sharp_gguf.planning.advice import Command
from sharp_gguf.planning.options import Run
from sharp_gguf.planning.result import Result
from sharp_gguf.planning.setting import SettingsEdit
from sharp_gguf.storage.plan import Progress


def set_metadata(
    model: Address,
    values: Mapping[str, Any] | None = None,
    *,
    remove: str | Iterable[str] = (),
    token_types: Mapping[str, str] | None = None,
    output: Address | None = None,
    in_place: bool = False,
    force: bool = False,
    dry_run: bool = False,
    split: bool = False,
    progress: Progress | None = None,
) -> Result:
    """Change a model's settings. If any one edit is bad, raise `SharpError` and write nothing.

    `values` are by `KEY`, or by `KEY:TYPE` for a key that `gguf` does not know. A key that holds a
    token id also takes the token's text. `token_types` gives tokens a type, such as `control`.
    An array is given as a list.
    """
    if isinstance(remove, str):
        remove = [remove]
    removed = tuple(remove)
    settings = Settings(
        values=dict(values or {}), removed=removed, token_types=dict(token_types or {})
    )
    if not settings:
        raise UsageError("nothing to set: give KEY=VALUE, --remove or --token-type")
    has_text_keys = all(isinstance(key, str) for key in (*settings.values, *removed))
    if not has_text_keys or any(value is None for value in settings.values.values()):
        raise UsageError("a key must be a string, and a value cannot be None")
    run = Run(force=force, dry_run=dry_run, progress=progress, split=split)
    edit = SettingsEdit(Command("set", settings=settings, run=run))
    return change_one(model, output, edit, in_place=in_place)
