"""Where LM Studio keeps models, which are changed as one's own, and the templates that it saves."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from sharp_gguf.decoding import parse_json
from sharp_gguf.errors import SharpError
from sharp_gguf.jinja.padding import unpad
from sharp_gguf.models.locations import read_small
from sharp_gguf.stores.discovery import pointer_in

_SAVED_SETTINGS = Path(".internal", "user-concrete-model-default-config")
_TEMPLATE_KEYS = ("llm.prediction.promptTemplate", "llm.load.promptTemplate")


def model_folders() -> Iterator[Path]:
    """Yield every folder in which LM Studio may keep models."""
    for home in _homes():
        yield from _model_folders_of(home)


def why_overridden(model: Path, template: bytes) -> str | None:
    """Say so if LM Studio has saved another template for the model, which it uses instead."""
    for file in _settings_files(model):
        if any(saved != template.strip() for saved in _templates_saved_in(file)):
            return (
                "LM Studio uses the prompt template that it has saved for this model, and not the "
                f"model's own. Reset that in the model's settings in LM Studio. It is in {file}"
            )
    return None


def _homes() -> list[Path]:
    """Return the folders that may be LM Studio's home, first the one that its pointer names."""
    user = Path.home()
    usual = [user / ".lmstudio", user / ".cache" / "lm-studio"]
    moved = pointer_in(user / ".lmstudio-home-pointer")
    return [Path(moved), *usual] if moved else usual


def _model_folders_of(home: Path) -> Iterator[Path]:
    """Yield the folder that its settings name for models, and then the usual one."""
    with suppress(SharpError, LookupError, TypeError):
        moved = parse_json(read_small(home / "settings.json"))["downloadsFolder"]
        if moved:
            yield Path(os.path.expanduser(moved))
    yield home / "models"


def _settings_files(model: Path) -> Iterator[Path]:
    """Yield where the model's settings would be saved, by its path below the folder of models."""
    for home in _homes():
        if not os.path.isdir(home / _SAVED_SETTINGS):
            continue
        for folder in _model_folders_of(home):
            for spelling in (os.path.abspath, os.path.realpath):
                with suppress(ValueError):  # the model is not below that folder
                    inner = Path(spelling(model)).relative_to(spelling(folder))
                    yield home / _SAVED_SETTINGS / f"{inner}.json"


def _templates_saved_in(file: Path) -> Iterator[bytes | None]:
    """Yield each saved template, or None for one that is not Jinja. A damaged file has none."""
    with suppress(SharpError, AttributeError, TypeError):
        settings = parse_json(read_small(file))
        for section in ("operation", "load"):
            for field in settings.get(section, {}).get("fields", []):
                if field.get("key") in _TEMPLATE_KEYS:
                    yield _jinja_in(field.get("value"))


def _jinja_in(value: Any) -> bytes | None:
    """Return the template in a saved setting, or None if that is not a Jinja template."""
    match value:
        case {"type": "jinja", "jinjaPromptTemplate": {"template": str(text)}}:
            return unpad(text.encode(errors="replace")).strip()
    return None
