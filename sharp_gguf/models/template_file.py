"""A template without a model: a `.jinja` file, or a JSON file such as `tokenizer_config.json`."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from sharp_gguf.container.header import MAX_TEMPLATE_BYTES
from sharp_gguf.container.impostors import SNIFF_BYTES, refuse_impostor
from sharp_gguf.container.json_spans import template_literals
from sharp_gguf.decoding import decode, parse_json
from sharp_gguf.errors import FormatError, SharpError
from sharp_gguf.jinja.padding import unpad
from sharp_gguf.models.base import DEFAULT, Target
from sharp_gguf.models.locations import Location, Readable, Remote, read_small
from sharp_gguf.models.tokenizer_files import from_config
from sharp_gguf.models.vocabulary import Vocabulary
from sharp_gguf.models.wrappings import ends_in_printed_blanks, refuse_wrapped
from sharp_gguf.storage.undo import Slots


class TemplateFile(Target):
    """A lone template, which can be checked, rendered and embedded, but not patched."""

    form = "file"

    def __init__(self, location: Location) -> None:
        data = read_small(location, MAX_TEMPLATE_BYTES)
        self.location = location
        self.size_bytes = len(data)
        self._config: dict[str, Any] = {}
        if _is_json(location):
            self._config = _config_in(data)
        self.templates = _templates_in(location, data)
        for template in self.templates.values():
            refuse_wrapped(template.decode(errors="replace"))

    def vocabulary(self, slots: Slots | None = None) -> Vocabulary:
        """Return the special tokens that a JSON file names beside its template."""
        return from_config(self._config)

    def warnings(self) -> tuple[str, ...]:
        """Say what keeps the template from a loader, and if an editor has left blank lines."""
        warnings = super().warnings()
        if not _is_json(self.location) and ends_in_printed_blanks(self.text() or ""):
            blanks = "the file ends in blank lines or spaces, which are added to every prompt"
            return (*warnings, f"{blanks}: delete them unless the model expects them")
        return warnings

    def obstacles(self, template: bytes | None, at: Location) -> tuple[str, ...]:
        """Say why a loader would pass over this file's template."""
        rivals = ["chat_template.jinja"] if at.name == "tokenizer_config.json" else []
        preferred = [
            f"{name} beside it holds another template, which transformers prefers"
            for name in stale_neighbours(at, rivals, template)
        ]
        return (*bypasses(self._config), *preferred)


def _is_json(location: Location) -> bool:
    return location.name.lower().endswith(".json")


def _config_in(data: bytes) -> dict[str, Any]:
    """Return a JSON file's top-level object, or an empty one if it holds something else."""
    try:
        document = parse_json(data)
    except FormatError:
        refuse_wrapped(decode(data))  # which may know the cause better
        raise
    if isinstance(document, str):
        refuse_wrapped(decode(data))
    return document if isinstance(document, dict) else {}


def _templates_in(location: Location, data: bytes) -> dict[str, bytes]:
    """Return the templates in a file's content by name, as a loader would take them."""
    if _is_json(location):
        return {name: unpad(literal.value) for name, literal in template_literals(data).items()}
    template = template_in(data)
    is_named_as_one = location.name.lower().endswith((".jinja", ".jinja2", ".j2"))
    if not (is_named_as_one or b"{{" in data or b"{%" in data):
        raise FormatError("is neither a GGUF file nor a chat template")
    return {DEFAULT: unpad(template)}


@dataclass(frozen=True)
class _ServerAddress(Remote):
    """A server's URL, which stands where a target's path would, and cannot be opened."""

    url: str

    @property
    def name(self) -> str:
        return ""

    def __str__(self) -> str:
        return self.url

    def is_file(self) -> bool:
        return False

    def open(self, mode: Literal["rb"], /) -> Readable:
        raise FormatError("is a server, which has no file to read")


class ServerTemplate(Target):
    """A template that a server says it has."""

    form = "file"

    def __init__(self, url: str, text: str, tokens: Mapping[str, str]) -> None:
        self.location = _ServerAddress(url)
        self._tokens = tokens
        self.templates = {DEFAULT: unpad(text.encode(errors="replace"))}

    def vocabulary(self, slots: Slots | None = None) -> Vocabulary:
        """Return the special tokens that the server names."""
        return Vocabulary(self._tokens)


def stale_neighbours(location: Location, names: Iterable[str], template: bytes | None) -> list[str]:
    """Return those of `names` that lie beside `location` and hold another default template."""
    stale = []
    for name in names:
        if isinstance(location, Path) and os.path.isfile(location.parent / name):
            with suppress(SharpError):  # no loader takes a template from it either
                path = location.parent / name
                held = _templates_in(path, read_small(path, MAX_TEMPLATE_BYTES)).get(DEFAULT)
                if held is not None and held.strip() != (template or b"").strip():
                    stale.append(name)
    return stale


def template_in(data: bytes) -> bytes:
    """Return the template that a `.jinja` file with this content holds."""
    refuse_impostor(data[:SNIFF_BYTES])
    return decode(data).encode()


def bypasses(config: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the reasons in a `tokenizer_config.json` for a loader to ignore every template."""
    if not config.get("chat_template_type"):
        return ()
    return (
        "`chat_template_type` in tokenizer_config.json makes mlx-lm run Python code in place of "
        "the template. Remove that key for the template to count there",
    )
