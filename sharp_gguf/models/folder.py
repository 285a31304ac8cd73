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
from sharp_gguf.container.json_spans import JsonString
from sharp_gguf.container.splices import Splice, applied
from sharp_gguf.decoding import decode, parse_json
from sharp_gguf.errors import RefusedError, concerning
from sharp_gguf.jinja.padding import unpad
from sharp_gguf.lazy import lazy
from sharp_gguf.models.base import (
    DEFAULT,
    TOOL_USE,
    Binding,
    Guard,
    Model,
    Surroundings,
    samples_of,
)
from sharp_gguf.models.folder_settings import MODEL, STEMS, FolderEditor, file_and_key_of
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
from sharp_gguf.storage.undo import KEY, Record, Slots, is_setting, settings_in, without_settings

JINJA = "chat_template.jinja"
NAMED_FOLDER = "additional_chat_templates"
TOKENIZER = "tokenizer_config.json"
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
_RENDERED_BY_VLLM = "vLLM renders this model's prompts with code of its own, and no template"
_HIDDEN = (
    f"transformers never loads this template: the files in {NAMED_FOLDER} hide it, "
    f"and there is no {JINJA}"
)


def is_model_folder(names: set[str]) -> bool:
    """Tell a model's folder by its files. A lone config or template beside GGUFs makes none."""
    if TOKENIZER in names:
        return True
    if "config.json" not in names:
        return False
    return any(name in (JINJA, *_FOR_PROCESSOR) or name.endswith(".safetensors") for name in names)


def opens_as_a_model(names: set[str]) -> bool:
    """Tell whether a folder that a user names is read as one model. Its template is enough."""
    return is_model_folder(names) or JINJA in names


@dataclass(frozen=True)
class TemplateCopy:
    """One copy of one template: a whole `.jinja` file, or a string in a JSON file."""

    file: str
    name: str
    literal: JsonString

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
        if isinstance(config.get("model_type"), str):
            self.architecture = config["model_type"]
        is_named_for_mlx = "mlx" in (self.name or "").lower()
        self.is_for_mlx = isinstance(config.get("quantization"), dict) or is_named_for_mlx
        self.has_vision_config = not _VISION_KEYS.isdisjoint(config)

        named_files = self._named_files()
        for_tokenizer = self._copies_in(JINJA, *named_files, TOKENIZER)
        for_processor = self._copies_in(*_FOR_PROCESSOR)
        if self.has_vision_config:
            self._copies = for_processor + for_tokenizer
        else:
            self._copies = for_tokenizer + for_processor
        # Any `.jinja` file hides all the templates in the tokenizer's JSON from transformers.
        self._hides_json = JINJA in self._present or bool(named_files)

        self.templates = {}
        for copy in reversed(self._copies):  # so that the loaders' first choice wins
            is_hidden = self._hides_json and copy.file == TOKENIZER
            if copy.name == DEFAULT or not is_hidden:
                self.templates[copy.name] = unpad(copy.literal.value)
        editable = (copy for copy in self._copies if copy.name in (DEFAULT, TOOL_USE))
        self.slots = {JINJA: None} | {copy.slot: copy.literal.raw for copy in editable}

    def _named_files(self) -> list[str]:
        """Return the paths of the `.jinja` files that hold templates with names of their own."""
        if NAMED_FOLDER not in self._present:
            return []
        names = sorted(child.name for child in (self.location / NAMED_FOLDER).iterdir())
        return [f"{NAMED_FOLDER}/{name}" for name in names if name.endswith(".jinja")]

    def _copies_in(self, *files: str) -> list[TemplateCopy]:
        """Return every template in those of `files` that the folder has, in their order."""
        copies = []
        for file in files:
            if file.partition("/")[0] not in self._present:
                continue
            path = self.location / file
            with concerning(path):
                data = self._read(file)
                if file.endswith(".jinja"):
                    name = DEFAULT if file == JINJA else path.name.removesuffix(".jinja")
                    literals = {name: JsonString(0, data, template_in(data))}
                else:
                    literals = json_spans.template_literals(data)
            copies += [TemplateCopy(file, name, literal) for name, literal in literals.items()]
        return copies

    def _document(self, file: str) -> dict[str, Any]:
        """Parse one of its JSON files. One that is missing, or holds no object, counts as empty."""
        if file not in self._present:
            return {}
        with concerning(self.location / file):
            document = parse_json(read_small(self.location / file))
        return document if isinstance(document, dict) else {}

    def _document_with(self, file: str, slots: Slots) -> dict[str, Any]:
        """Parse one of its JSON files, as that would be with the settings in `slots`."""
        document = self._document(file)
        for name, value_json in settings_in(slots).items():
            setting_file, key = file_and_key_of(name)
            if value_json and setting_file == file:
                document[key] = json.loads(value_json)
        return document

    def copies(self) -> list[bytes]:
        """Return the template in each file that has one, in the order in which loaders look."""
        return [unpad(copy.literal.value) for copy in self._copies]

    def vocabulary(self, slots: Slots | None = None) -> Vocabulary:
        """Return its tokens, from the tokenizer's files and with the settings in `slots`."""
        slots = slots or {}
        config = self._document_with("special_tokens_map.json", slots)
        config |= self._document_with(TOKENIZER, slots)
        stop_files = {
            file: self._document_with(file, slots)
            for file in ("generation_config.json", "config.json")
        }
        return from_folder(config, self._tokenizer, stop_files)

    @lazy
    def _tokenizer(self) -> Document:
        """Its `tokenizer.json` without the large `model`, or nothing if it has no such file."""
        if "tokenizer.json" not in self._present:
            return {}
        return read_tokenizer(self.location / "tokenizer.json")

    @lazy
    def _settings(self) -> dict[str, Document]:
        """Parse the JSON files that `set` edits, each by its name without `.json`."""
        return {
            stem: self._document(f"{stem}.json")
            for stem in STEMS
            if f"{stem}.json" in self._present
        }

    @lazy
    def _editor(self) -> FolderEditor:
        documents = dict(self._settings)
        config = self._document("config.json")
        if config:
            documents[MODEL] = config
        return FolderEditor(documents, added_tokens(self._document(TOKENIZER), self._tokenizer))

    def specials(self) -> Specials:
        """Return its BOS and EOS tokens, without reading the large `tokenizer.json`."""
        config = self._document("special_tokens_map.json") | self._document(TOKENIZER)
        return specials_in(from_config(config))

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
        values = {
            name.removeprefix(KEY): json.loads(value_json)
            for name, value_json in settings_in(slots).items()
            if value_json
        }
        return Settings(values)

    def weights_digest(self) -> str:
        """Hash samples of its weights and of its tokenizer."""
        digest = hashlib.sha256(self.binding().digest.encode())
        for name in sorted(self._present):
            if name.endswith((".safetensors", ".bin", ".model")) or name == "tokenizer.json":
                path = self.location / name
                with concerning(path), path.open("rb") as file:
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
        for name in filter(is_setting, names):
            file, key = file_and_key_of(name)
            held[name] = json_spans.member(self._read(file), key) if self._document(file) else None
        return held

    def _read(self, file: str) -> bytes:
        """Read one of its files, and keep the stamp of the first reading."""
        path = self.location / file
        self._stamps.setdefault(file, stamp_of(path) if isinstance(path, Path) else None)
        return read_small(path)

    def warnings(self) -> tuple[str, ...]:
        """Return the usual warnings, and each copy of the template that differs or is hidden."""
        warnings = [
            f"{copy.file} holds another template, which some loaders prefer"
            for copy in self._copies
            if copy.name == DEFAULT and unpad(copy.literal.value) != self.templates[DEFAULT]
        ]
        if self._is_hidden_from_transformers():
            warnings.append(_HIDDEN)
        return (*super().warnings(), *warnings)

    def obstacles(self, template: bytes | None, at: Location) -> tuple[str, ...]:
        """Name the loaders that use code of their own for this model, and no template."""
        reasons = bypasses(self._document(TOKENIZER))
        if self._is_rendered_by_vllm_itself():
            reasons += (_RENDERED_BY_VLLM,)
        return reasons

    def why_bypassed(self) -> str | None:
        """Return why mlx-lm, vLLM or transformers would not use its template, if one would not."""
        reasons = list(bypasses(self._document(TOKENIZER)))
        if self._is_rendered_by_vllm_itself() and not self.is_for_mlx:  # which vLLM cannot load
            reasons.append(_RENDERED_BY_VLLM)
        if self._is_hidden_from_transformers():
            reasons.append(_HIDDEN)
        return reasons[0] if reasons else None

    def _is_hidden_from_transformers(self) -> bool:
        return self._hides_json and JINJA not in self._present and DEFAULT in self.templates

    def _is_rendered_by_vllm_itself(self) -> bool:
        names: list[object] = [self.architecture]
        classes = self._document("config.json").get("architectures")
        if isinstance(classes, list):
            names += classes
        has_such_a_name = any(_VLLM_RENDERS_ITSELF.match(str(name)) for name in names)
        return has_such_a_name or "tekken.json" in self._present

    def files(self) -> list[Location]:
        """Return everything in the folder, and the named templates below it."""
        return [self.location / name for name in sorted({*self._present, *self._stamps})]

    def binding(self, names: Iterable[str] = ()) -> Binding:
        """Hash its `model_type` alone, since people edit a folder's other files."""
        model_type = str(self._document("config.json").get("model_type", ""))
        digest = hashlib.sha256(f"folder\n{model_type}".encode(errors="replace"))
        return Binding(digest.hexdigest(), gap=b"")

    def slots_for(self, default: bytes, tool_use: bytes | None, spare_bytes: int | None) -> Slots:
        """Put the templates into every copy, and add one where no loader would find any."""
        wanted = {DEFAULT: default, TOOL_USE: tool_use or default}
        slots = dict(self.slots)
        for copy in self._copies:
            if copy.name in wanted and copy.literal.value != wanted[copy.name]:
                slots[copy.slot] = _as_stored(copy.slot, wanted[copy.name])
        tokenizer_names = {copy.name for copy in self._copies if copy.file in _FOR_TOKENIZER}
        if tokenizer_names and DEFAULT not in tokenizer_names and not self._hides_json:
            raise RefusedError(f"{TOKENIZER} names its templates, and none is called `default`")
        if JINJA not in self._present and (self._hides_json or not tokenizer_names):
            config_can_hold_it = TOKENIZER in self._present and not self._hides_json
            if config_can_hold_it and not self.surroundings.takes_new_files:
                slots[_IN_THE_CONFIG] = json_spans.encode(default)
            else:
                slots[JINJA] = default
        return slots

    def templates_in(self, slots: Slots) -> list[tuple[str, bytes]]:
        """Return the templates in the order of `slots`, which a record keeps as they were found."""
        template_slots = dict(without_settings(slots))
        if _IN_THE_CONFIG in slots:
            template_slots[f"{TOKENIZER}#{DEFAULT}"] = slots[_IN_THE_CONFIG]
        return [
            (_template_name_of(slot), unpad(_template_from_stored(slot, stored)))
            for slot, stored in template_slots.items()
            if stored is not None
        ]

    def carried_over(self, slots: Slots) -> Slots:
        """Follow a template that `save_pretrained` has moved from JSON into a `.jinja` file."""
        recorded = without_settings(slots)
        recorded_templates = self.templates_by_name(recorded)
        moved_names = {_template_name_of(slot) for slot in recorded if slot not in self.slots}
        carried: dict[str, bytes | None] = {}
        for slot, held in self.slots.items():
            name = _template_name_of(slot)
            is_new = slot not in recorded or (recorded[slot] is None and name in moved_names)
            # An empty slot takes a template only if the folder has that nowhere else.
            can_take_it = held is not None or name not in self.templates
            if is_new and can_take_it and name in recorded_templates:
                carried[slot] = _as_stored(slot, recorded_templates[name])
            else:
                carried[slot] = recorded.get(slot, held)
        return {**carried, **settings_in(slots)}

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
            copies.append(TemplateCopy(JINJA, DEFAULT, JsonString(0, b"", b"")))
        copies.sort(key=lambda copy: (copy.file, copy.literal.offset))
        changes = []
        for file, in_file in groupby(copies, lambda copy: copy.file):
            splices = tuple(
                Splice(copy.slot, copy.literal.offset, copy.literal.raw, slots[copy.slot] or b"")
                for copy in in_file
                if slots[copy.slot] != self.slots[copy.slot]
            )
            action: Action = "write" if splices else "keep"
            if splices and file in slots and slots[file] is None:
                action = "remove"
            path = on_disk(self.location) / file
            changes.append(Change(path, self._stamps.get(file), path.resolve(), action, splices))
        return self._with_settings({change.source: change for change in changes}, slots)

    def _with_settings(self, changes: dict[Path, Change], slots: Slots) -> list[Change]:
        """Give each file in which a setting changes one splice, of all its bytes."""
        held = self.held(slots)
        for name, value_json in settings_in(slots).items():
            file, key = file_and_key_of(name)
            if value_json == held[name] or file not in self._present:
                continue
            old = self._read(file)
            path = on_disk(self.location) / file
            earlier_splices = changes[path].splices if path in changes else ()
            new = json_spans.with_member(applied(old, earlier_splices), key, value_json)
            splice = Splice(file, 0, old, new)
            changes[path] = Change(path, self._stamps[file], path.resolve(), "write", (splice,))
        return list(changes.values())


def _template_name_of(slot: str) -> str:
    """Return the name of the template that a slot holds, such as `default` or `tool_use`."""
    file, _, name = slot.partition("#")
    if name:
        return name
    return DEFAULT if file == JINJA else Path(file).stem


def _as_stored(slot: str, template: bytes) -> bytes:
    """Return a template as its slot stores it: as a JSON string, or as a file's content."""
    return json_spans.encode(template) if "#" in slot else template


def _template_from_stored(slot: str, stored: bytes) -> bytes:
    """Return the template, in UTF-8, that a JSON string or a file's content stands for."""
    text = json.loads(stored) if "#" in slot else decode(stored)
    return str(text).encode(errors="surrogatepass")
