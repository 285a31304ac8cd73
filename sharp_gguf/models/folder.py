"""A transformers, MLX or vLLM model folder, which may keep its template in several files."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from sharp_gguf.container import json_spans
from sharp_gguf.container.json_spans import Literal
from sharp_gguf.container.splices import Splice, applied
from sharp_gguf.decoding import decode, parse_json
from sharp_gguf.errors import RefusedError, concerning
from sharp_gguf.jinja.padding import unpad
from sharp_gguf.lazy import lazy
from sharp_gguf.models.base import DEFAULT, TOOL_USE, Guard, Model, Surroundings, samples_of
from sharp_gguf.models.folder_settings import MODEL, STEMS, FolderEditor, place_of
from sharp_gguf.models.locations import Location, on_disk, read_small
from sharp_gguf.models.settings import Field, Settings
from sharp_gguf.models.template_file import bypasses, template_in
from sharp_gguf.models.tokenizer_files import (
    Document,
    added_tokens,
    from_config,
    from_folder,
    read_tokenizer,
)
from sharp_gguf.models.vocabulary import Specials, Vocabulary, specials_in
from sharp_gguf.storage.plan import Action, Change, Stamp, stamp_of
from sharp_gguf.storage.undo import KEY, Record, Slots, settings_in, without_settings

JINJA, NAMED_FOLDER, TOKENIZER = (
    "chat_template.jinja",
    "additional_chat_templates",
    "tokenizer_config.json",
)
# In each group, transformers takes the first that it finds.
_FOR_TOKENIZER = (JINJA, TOKENIZER)
_FOR_PROCESSOR = ("processor_config.json", "chat_template.json")
_VLLM_RENDERS_ITSELF = re.compile(
    r"gpt_?oss|deepseek_?v(32|4)|kimi_?k3|qwen4_?moe|inkling|hy_?v4_?vl|ergo(?![a-z])|ergofor",
    re.IGNORECASE,
)
"""The start of a `model_type`, or of a class in `architectures`, by which vLLM goes."""
_IN_THE_CONFIG = f"{KEY}tokenizer_config.chat_template"
"""The slot of a template that is added to a folder which takes no new files."""
_VISION_KEYS = {"vision_config", "image_token_id", "image_token_index"}


def is_model_folder(names: set[str]) -> bool:
    """Tell a model's folder by its files. A lone config or template beside GGUFs makes none."""
    if TOKENIZER in names:
        return True
    return "config.json" in names and any(
        name in (JINJA, *_FOR_PROCESSOR) or name.endswith(".safetensors") for name in names
    )


@dataclass(frozen=True)
class TemplateCopy:
    """One copy of one template: a whole `.jinja` file, or a string in a JSON file."""

    file: str
    name: str
    literal: Literal

    @property
    def slot(self) -> str:
        """Its name in an undo record: `FILE`, or `FILE#name` for a string in a JSON file."""
        return self.file if self.file.endswith(".jinja") else f"{self.file}#{self.name}"


class FolderModel(Model):
    """A folder of weights and JSON files, whose copies of a template change together."""

    form = "folder"

    def __init__(self, location: Location, surroundings: Surroundings) -> None:
        self.location = location
        self.surroundings = surroundings
        self.name = surroundings.name or location.name or None
        self._present = {child.name for child in location.iterdir()}
        self._stamps: dict[str, Stamp | None] = {}
        config = self._document("config.json")
        if isinstance(model_type := config.get("model_type"), str):
            self.architecture = model_type

        name = self.name or ""
        self.is_for_mlx = isinstance(config.get("quantization"), dict) or "mlx" in name.lower()
        named = self._named_files()
        for_tokenizer = self._copies_in(JINJA, *named, TOKENIZER)
        for_processor = self._copies_in(*_FOR_PROCESSOR)
        self.has_vision_config = not _VISION_KEYS.isdisjoint(config)
        first, second = (
            (for_processor, for_tokenizer)
            if self.has_vision_config
            else (for_tokenizer, for_processor)
        )
        self._copies = first + second
        # Any `.jinja` file hides all the templates in the tokenizer's JSON from transformers.
        self._hides_json = JINJA in self._present or bool(named)
        self.templates = {
            copy.name: unpad(copy.literal.value)
            for copy in reversed(self._copies)
            if copy.name == DEFAULT or not (self._hides_json and copy.file == TOKENIZER)
        }
        editable = (copy for copy in self._copies if copy.name in (DEFAULT, TOOL_USE))
        self.slots = {JINJA: None} | {copy.slot: copy.literal.raw for copy in editable}

    def _named_files(self) -> list[str]:
        if NAMED_FOLDER not in self._present:
            return []
        names = sorted(child.name for child in (self.location / NAMED_FOLDER).iterdir())
        return [f"{NAMED_FOLDER}/{name}" for name in names if name.endswith(".jinja")]

    def _copies_in(self, *files: str) -> list[TemplateCopy]:
        copies = []
        for file in files:
            if file.partition("/")[0] not in self._present:
                continue
            path = self.location / file
            with concerning(path):
                data = self._read(file)
                if file.endswith(".jinja"):
                    name = DEFAULT if file == JINJA else path.name.removesuffix(".jinja")
                    literals = {name: Literal(0, data, template_in(data))}
                else:
                    literals = json_spans.template_literals(data)
            copies += [TemplateCopy(file, name, literal) for name, literal in literals.items()]
        return copies

    def _document(self, file: str) -> dict[str, Any]:
        if file not in self._present:
            return {}
        with concerning(self.location / file):
            document = parse_json(read_small(self.location / file))
        return document if isinstance(document, dict) else {}

    def copies(self) -> list[bytes]:
        """Return the template in each file that has one, in the order in which loaders look."""
        return [unpad(copy.literal.value) for copy in self._copies]

    def vocabulary(self, slots: Slots | None = None) -> Vocabulary:
        """Return its tokens, from the tokenizer's files and with the settings in `slots`."""

        def document(file: str) -> dict[str, Any]:
            new = ((place_of(name), raw) for name, raw in settings_in(slots or {}).items() if raw)
            return self._document(file) | {
                key: json.loads(raw) for (at, key), raw in new if at == file
            }

        config = document("special_tokens_map.json") | document(TOKENIZER)
        others = {name: document(name) for name in ("generation_config.json", "config.json")}
        return from_folder(config, self._tokenizer, others)

    @lazy
    def _tokenizer(self) -> Document:
        has_one = "tokenizer.json" in self._present
        return read_tokenizer(self.location / "tokenizer.json") if has_one else {}

    @lazy
    def _settings(self) -> dict[str, Document]:
        return {
            stem: self._document(f"{stem}.json")
            for stem in STEMS
            if f"{stem}.json" in self._present
        }

    @lazy
    def _editor(self) -> FolderEditor:
        return FolderEditor(
            {
                **self._settings,
                **({MODEL: config} if (config := self._document("config.json")) else {}),
            },
            added_tokens(self._document(TOKENIZER), self._tokenizer),
        )

    def specials(self) -> Specials:
        """Return its BOS and EOS tokens, without reading the large `tokenizer.json`."""
        known = from_config(self._document("special_tokens_map.json") | self._document(TOKENIZER))
        return specials_in(known)

    def metadata(self) -> dict[str, Field]:
        """Return the keys of the JSON files that `set` edits, each as `FILE.KEY`."""
        return {
            f"{stem}.{key}": Field(type(value).__name__, value)
            for stem, document in self._settings.items()
            for key, value in document.items()
            if key not in ("added_tokens_decoder", "chat_template")
        }

    def slots_with(self, settings: Settings) -> Slots:
        """Return each setting's new value, as its JSON file would spell it."""
        return self._editor.slots(settings)

    def settings_for(self, slots: Slots) -> Settings:
        """Parse the JSON values in `slots`. A key that is to be removed is left out."""
        held = settings_in(slots).items()
        return Settings({name.removeprefix(KEY): json.loads(raw) for name, raw in held if raw})

    def weights_digest(self) -> str:
        """Hash samples of its weights and of its tokenizer."""
        digest = hashlib.sha256(self.binding()[0].encode())
        for name in sorted(self._present):
            if name.endswith((".safetensors", ".bin", ".model")) or name == "tokenizer.json":
                with concerning(path := self.location / name), path.open("rb") as file:
                    digest.update(samples_of(file, 0, file.seek(0, os.SEEK_END)))
        return digest.hexdigest()

    def stopping_at(self, token: str) -> Iterator[Settings]:
        """Yield the edits of its JSON files that make `token` a stop, the best first."""
        return self._editor.stopping_at(token, self.specials().eos)

    def stopping_also_at(self, token: str, beside: Settings) -> Settings:
        """Return the edit that adds `token` to its stops, on top of `beside`."""
        return self._editor.stopping_also_at(token, beside)

    def taking(self, specials: Specials) -> Settings:
        """Return the edits of its JSON files that give it these tokens."""
        return self._editor.taking(specials)

    def held(self, names: Iterable[str]) -> Slots:
        """Return its templates' slots, and the named settings as their files spell them."""
        held = dict(self.slots)
        for name in settings_in(dict.fromkeys(names)):
            file, key = place_of(name)
            held[name] = json_spans.member(self._read(file), key) if self._document(file) else None
        return held

    def _read(self, file: str) -> bytes:
        """Read one of its files, and keep the stamp of the first reading."""
        path = self.location / file
        self._stamps.setdefault(file, stamp_of(path) if isinstance(path, Path) else None)
        return read_small(path)

    def warnings(self) -> tuple[str, ...]:
        """Add each copy of the template that differs, or that no loader sees."""
        found = [
            f"{copy.file} holds another template, which some loaders prefer"
            for copy in self._copies
            if copy.name == DEFAULT and unpad(copy.literal.value) != self.templates[DEFAULT]
        ]
        if self._hides_json and JINJA not in self._present and DEFAULT in self.templates:
            found.append(
                f"transformers never loads this template: the files in {NAMED_FOLDER} hide it, "
                f"and there is no {JINJA}"
            )
        return (*super().warnings(), *found)

    def obstacles(self, template: bytes | None, at: Location) -> tuple[str, ...]:
        """Name the loaders that use code of their own for this model, and no template."""
        found = bypasses(self._document(TOKENIZER))
        classes = self._document("config.json").get("architectures")
        names = map(str, [self.architecture, *(classes if isinstance(classes, list) else ())])
        if "tekken.json" in self._present or any(map(_VLLM_RENDERS_ITSELF.match, names)):
            found += ("vLLM renders this model's prompts with code of its own, and no template",)
        return found

    def files(self) -> list[Location]:
        """Return everything in the folder, and the named templates below it."""
        return [self.location / name for name in sorted({*self._present, *self._stamps})]

    def binding(self, names: Iterable[str] = ()) -> tuple[str, bytes]:
        """Hash its `model_type` alone, since people edit a folder's other files."""
        model_type = str(self._document("config.json").get("model_type", ""))
        return hashlib.sha256(f"folder\n{model_type}".encode(errors="replace")).hexdigest(), b""

    def slots_for(self, default: bytes, tool_use: bytes | None, spare_bytes: int | None) -> Slots:
        """Put the templates into every copy, and add one where no loader would find any."""
        wanted = {DEFAULT: default, TOOL_USE: tool_use or default}
        slots = dict(self.slots)
        for copy in self._copies:
            if copy.name in wanted and copy.literal.value != (template := wanted[copy.name]):
                slots[copy.slot] = _spelt(copy.slot, template)
        held = {copy.name for copy in self._copies if copy.file in _FOR_TOKENIZER}
        if held and DEFAULT not in held and not self._hides_json:
            raise RefusedError(f"{TOKENIZER} names its templates, and none is called `default`")
        if JINJA not in self._present and (self._hides_json or not held):
            config_can_hold_it = TOKENIZER in self._present and not self._hides_json
            if config_can_hold_it and not self.surroundings.takes_new_files:
                slots[_IN_THE_CONFIG] = json_spans.encode(default)
            else:
                slots[JINJA] = default
        return slots

    def templates_in(self, slots: Slots) -> list[tuple[str, bytes]]:
        """Return the templates in the order of `slots`, which a record keeps as they were found."""
        added = {f"{TOKENIZER}#{DEFAULT}": slots[_IN_THE_CONFIG]} if _IN_THE_CONFIG in slots else {}
        return [
            (_name_of(slot), unpad(_unspelt(slot, held)))
            for slot, held in {**without_settings(slots), **added}.items()
            if held is not None
        ]

    def carried_over(self, slots: Slots) -> Slots:
        """Follow a template that `save_pretrained` has moved from JSON into a `.jinja` file."""
        settings, slots = settings_in(slots), without_settings(slots)
        by_name = dict(reversed(self.templates_in(slots)))
        gone = {_name_of(slot) for slot in slots if slot not in self.slots}

        def now_in(slot: str) -> bytes | None:
            name, held = _name_of(slot), self.slots[slot]
            moved_here = slot not in slots or (slots[slot] is None and name in gone)
            if moved_here and name in by_name and (held is not None or name not in self.templates):
                return _spelt(slot, by_name[name])
            return slots.get(slot, held)

        return {**{slot: now_in(slot) for slot in self.slots}, **settings}

    def changes(
        self,
        slots: Slots,
        *,
        guard: Guard | None = None,
        copying: bool = False,
        back_to: Record | None = None,
    ) -> list[Change]:
        """Plan to replace each changed file whole, since half of a JSON string would not parse."""
        copies = [copy for copy in self._copies if copy.slot in self.slots]
        if self.slots[JINJA] is None:
            copies.append(TemplateCopy(JINJA, DEFAULT, Literal(0, b"", b"")))
        copies.sort(key=lambda copy: (copy.file, copy.literal.offset))
        changes = []
        for file, in_file in groupby(copies, lambda copy: copy.file):
            splices = tuple(
                Splice(copy.slot, copy.literal.offset, copy.literal.raw, slots[copy.slot] or b"")
                for copy in in_file
                if slots[copy.slot] != self.slots[copy.slot]
            )
            action: Action = "write" if splices else "keep"
            if splices and slots.get(file, b"") is None:
                action = "remove"
            path = on_disk(self.location) / file
            changes.append(Change(path, self._stamps.get(file), path.resolve(), action, splices))
        return self._with_settings({change.source: change for change in changes}, slots)

    def _with_settings(self, changes: dict[Path, Change], slots: Slots) -> list[Change]:
        """Give each file in which a setting changes one splice, of all its bytes."""
        held = self.held(slots)
        for name, raw in settings_in(slots).items():
            file, key = place_of(name)
            if raw != held[name] and file in self._present:
                old, path = self._read(file), on_disk(self.location) / file
                so_far = applied(old, changes[path].splices if path in changes else ())
                splice = Splice(file, 0, old, json_spans.with_member(so_far, key, raw))
                changes[path] = Change(path, self._stamps[file], path.resolve(), "write", (splice,))
        return list(changes.values())


def _name_of(slot: str) -> str:
    file, _, name = slot.partition("#")
    return name or (DEFAULT if file == JINJA else Path(file).stem)


def _spelt(slot: str, template: bytes) -> bytes:
    return json_spans.encode(template) if "#" in slot else template


def _unspelt(slot: str, held: bytes) -> bytes:
    text = json.loads(held) if "#" in slot else decode(held)
    return str(text).encode(errors="surrogatepass")
