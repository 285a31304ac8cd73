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
from sharp_gguf.storage.undo import Slots


class TemplateFile(Target):
    form = "file"

    def __init__(self, location: Location) -> None:
        data = read_small(location, MAX_TEMPLATE_BYTES)
        self.location, self.size_bytes = location, len(data)
        self._config: dict[str, Any] = {}
        if location.name.lower().endswith(".json"):
            document = parse_json(data)
            self._config = document if isinstance(document, dict) else {}
            found = {name: literal.value for name, literal in template_literals(data).items()}
        else:
            found = {DEFAULT: template_in(data)}
            named_as_one = location.name.lower().endswith((".jinja", ".jinja2", ".j2"))
            if not (named_as_one or b"{{" in data or b"{%" in data):
                raise FormatError("is neither a GGUF file nor a chat template")
        self.templates = {name: unpad(template) for name, template in found.items()}

    def vocabulary(self, slots: Slots | None = None) -> Vocabulary:
        return from_config(self._config)

    def obstacles(self, template: bytes | None, at: Location) -> tuple[str, ...]:
        rivals = ["chat_template.jinja"] if at.name == "tokenizer_config.json" else []
        return bypasses(self._config) + tuple(
            f"{name} beside it holds another template, which transformers prefers"
            for name in stale_neighbours(at, rivals, template)
        )


@dataclass(frozen=True)
class _Served(Remote):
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


class Reported(Target):
    """A template that a server says it has."""

    form = "file"

    def __init__(self, url: str, text: str, tokens: Mapping[str, str]) -> None:
        self.location, self._tokens = _Served(url), tokens
        self.templates = {DEFAULT: unpad(text.encode(errors="replace"))}

    def vocabulary(self, slots: Slots | None = None) -> Vocabulary:
        return Vocabulary(self._tokens)


def stale_neighbours(location: Location, names: Iterable[str], template: bytes | None) -> list[str]:
    """Those of `names` that lie beside `location` and hold another default template."""
    stale = []
    for name in names:
        if isinstance(location, Path) and os.path.isfile(location.parent / name):
            with suppress(SharpError):  # no loader takes a template from it either
                held = TemplateFile(location.parent / name).templates.get(DEFAULT)
                if held is not None and held.strip() != (template or b"").strip():
                    stale.append(name)
    return stale


def template_in(data: bytes) -> bytes:
    """The template that a `.jinja` file with this content holds."""
    refuse_impostor(data[:SNIFF_BYTES])
    return decode(data).encode()


def bypasses(config: Mapping[str, Any]) -> tuple[str, ...]:
    """What in a `tokenizer_config.json` makes a loader ignore every template."""
    if not config.get("chat_template_type"):
        return ()
    return (
        "`chat_template_type` in tokenizer_config.json makes mlx-lm run Python code in place of "
        "the template. Remove that key for the template to count there",
    )
