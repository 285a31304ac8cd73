"""A GGUF file, or the split set that it belongs to."""

import hashlib
import os
import re
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from sharp_gguf.container.arrays import token_at, token_type_offset
from sharp_gguf.container.constants import QUANT_NAMES, TEMPLATE_KEY, TOOL_USE_KEY, Keys, ValueType
from sharp_gguf.container.cursor import Stream
from sharp_gguf.container.header import ENTRY_COUNT_OFFSET, MAX_TEMPLATE_BYTES, Header, scan
from sharp_gguf.container.shards import shard_names
from sharp_gguf.container.splices import (
    Splice,
    entry_overhead_bytes,
    gguf_splices,
    in_order,
    read_span,
    typed_string,
    typed_value,
)
from sharp_gguf.container.writer import encode_entries
from sharp_gguf.errors import FormatError, RefusedError, StorageError, concerning
from sharp_gguf.jinja import padding
from sharp_gguf.models.base import DEFAULT, TOOL_USE, Guard, Model, Surroundings, samples_of
from sharp_gguf.models.locations import Location, Readable, on_disk
from sharp_gguf.models.settings import Field, Settings
from sharp_gguf.models.vocabulary import Specials, Vocabulary
from sharp_gguf.phrases import size
from sharp_gguf.storage.plan import BLOCK_BYTES, Change, Stamp, in_place_action, stamp_of
from sharp_gguf.storage.undo import KEY, TOKEN_TYPE, Record, Slots, settings_in, without_settings

_ACCESSORIES = {
    "mmproj": "a multimodal projector (mmproj)",
    "projector": "a multimodal projector (mmproj)",
    "adapter": "a LoRA adapter",
    "imatrix": "an importance matrix (imatrix)",
}


class Shard(NamedTuple):
    """One file of a model, with its header and its stamp from before that was read."""

    location: Location
    stamp: Stamp | None
    header: Header


class GgufModel(Model):
    """A GGUF, or a whole split set. Its templates and settings are in the first shard's header."""

    form = "gguf"
    is_overwritten = True

    def __init__(self, location: Location, surroundings: Surroundings) -> None:
        self.surroundings = surroundings
        self.shards = _whole_set(_read_shard(location))
        self.location, self.header = self.shards[0].location, self.shards[0].header
        header = self.header
        self.size_bytes = sum(shard.header.size_bytes for shard in self.shards)
        self.parameters = sum(shard.header.parameter_count for shard in self.shards)
        self.architecture = header.text(Keys.General.ARCHITECTURE)
        self.name = header.text(Keys.General.NAME)
        if (file_type := header.integer(Keys.General.FILE_TYPE)) is not None:
            self.quant = QUANT_NAMES.get(file_type, f"type {file_type}")
        kind = "mmproj" if self.architecture == "clip" else header.text(Keys.General.TYPE)
        self.accessory = _ACCESSORIES.get(kind or "")
        encoder_keys = (Keys.LLM.POOLING_TYPE, Keys.Attention.CAUSAL)
        self.is_an_embedder = "bert" in (self.architecture or "") or any(
            key.format(arch=self.architecture) in header.entries for key in encoder_keys
        )
        self.slots = {key: header.string(key) for key in (TEMPLATE_KEY, TOOL_USE_KEY)}
        self.templates = {
            key[len(TEMPLATE_KEY) + 1 :] or DEFAULT: padding.unpad(stored)
            for key in sorted(header.entries, reverse=True)  # so the plain key is `default`
            if f"{key}.".startswith(f"{TEMPLATE_KEY}.")
            and (stored := header.string(key)) is not None
        }
        url = header.text(Keys.General.BASE_MODEL_REPO_URL.format(id=0)) or ""
        if found := re.fullmatch(r"https://huggingface\.co/([\w.-]+/[\w.-]+)/?", url):
            self.base_model = f"hf://{found[1]}"

    @contextmanager
    def _opened(self) -> Iterator[Readable]:
        with concerning(self.location), self.location.open("rb") as file:
            yield file

    def vocabulary(self, slots: Slots | None = None) -> Vocabulary:
        """Read all its tokens from the header, with the settings in `slots`."""
        from sharp_gguf.models.gguf_vocabulary import read_vocabulary

        with self._opened() as file:
            return read_vocabulary(file, self.header, slots or {})

    def specials(self) -> Specials:
        """Look up its BOS and EOS tokens, without reading the whole vocabulary."""
        header, keys = self.header, (Keys.Tokenizer.BOS_ID, Keys.Tokenizer.EOS_ID)
        with self._opened() as file:
            bos, eos = (token_at(file, header, header.integer(key)) for key in keys)
        adds_bos = header.integer(Keys.Tokenizer.ADD_BOS)
        return Specials(bos, eos, None if adds_bos is None else bool(adds_bos))

    def metadata(self) -> dict[str, Field]:
        """Read every key of the header, with its type."""
        from sharp_gguf.models.gguf_settings import fields_in

        with self._opened() as file:
            return dict(fields_in(file, self.header))

    def slots_with(self, settings: Settings) -> Slots:
        """Encode each setting as the header would store it."""
        from sharp_gguf.models.gguf_settings import Editor

        with self._opened() as file:
            return Editor(file, self.header).slots(settings)

    def settings_for(self, slots: Slots) -> Settings:
        """Decode the header's values and token types in `slots`."""
        from sharp_gguf.models.gguf_settings import settings_of

        return settings_of(slots, self.header.order, self.vocabulary().by_id)

    def stopping_at(self, token: str) -> Iterator[Settings]:
        """Yield the changes to its stop keys that make `token` a stop, the best first."""
        from sharp_gguf.models.gguf_settings import ways_to_stop

        return ways_to_stop(self.header, self.vocabulary().by_id.index(token))

    def stopping_also_at(self, token: str, beside: Settings) -> Settings:
        """Return the setting that gives `token` a stop key which `beside` leaves free."""
        from sharp_gguf.models.gguf_settings import spare_stop

        return spare_stop(self.header, self.vocabulary().by_id.index(token), beside)

    def taking(self, specials: Specials) -> Settings:
        """Return the header's keys for these tokens, by id where the vocabulary has them."""
        by_id = self.vocabulary().by_id
        tokens = {Keys.Tokenizer.BOS_ID: specials.bos, Keys.Tokenizer.EOS_ID: specials.eos}
        values = {
            key: by_id.index(value) if value in by_id else value
            for key, value in tokens.items()
            if value
        }
        return Settings(
            values
            | ({} if specials.adds_bos is None else {Keys.Tokenizer.ADD_BOS: specials.adds_bos})
        )

    def has_tensor(self, name: str) -> bool:
        """Tell whether its first shard describes a tensor of this name."""
        header = self.header
        with self._opened() as file:
            descriptions = read_span(file, header.entries_end_offset, header.end_offset)
        return struct.pack(f"{header.order}Q", len(name)) + name.encode() in descriptions

    def key_order(self) -> tuple[str, ...]:
        """Return the header's keys, so that a removed one can go back to where it stood."""
        return tuple(self.header.entries)

    def held(self, names: Iterable[str]) -> Slots:
        """Return its templates' slots, and the named settings as the header stores them."""
        with self._opened() as file:
            return {**self.slots, **_settings_held(file, self.header, names)}

    def obstacles(self, template: bytes | None, at: Location) -> tuple[str, ...]:
        """Name the files beside `at` that hold another template, which some loaders prefer."""
        if not isinstance(at, Path):
            return ()
        names = ("chat_template.jinja", "tokenizer_config.json")
        if not any(os.path.lexists(at.parent / name) for name in names):
            return ()
        from sharp_gguf.models.template_file import stale_neighbours

        return tuple(
            f"{name} beside it holds another template. A loader that takes its tokenizer from "
            "that folder, such as vLLM with --tokenizer, uses that one"
            for name in stale_neighbours(at, names, template)
        )

    def files(self) -> list[Location]:
        """Return its shards, in order."""
        return [shard.location for shard in self.shards]

    def templates_in(self, slots: Slots) -> list[tuple[str, bytes]]:
        """Return the default template and the one for tools, without our padding."""
        names = {DEFAULT: slots.get(TEMPLATE_KEY), TOOL_USE: slots.get(TOOL_USE_KEY)}
        return [(name, padding.unpad(held)) for name, held in names.items() if held is not None]

    def weights_digest(self) -> str:
        """Hash samples of the first shard that holds tensors."""
        shard = next((shard for shard in self.shards if shard.header.tensor_count), self.shards[0])
        start, end = shard.header.data_offset, shard.header.size_bytes
        with concerning(shard.location), shard.location.open("rb") as file:
            return hashlib.sha256(samples_of(file, start, end)).hexdigest()

    def binding(self, names: Iterable[str] = ()) -> tuple[str, bytes]:
        """Hash the header without the templates and these slots, and return its gap too."""
        with self._opened() as file:
            return binding_of(file, self.header, names)

    def slots_for(self, default: bytes, tool_use: bytes | None, spare_bytes: int | None) -> Slots:
        """Pad the templates to fill their slots. One that is over the limit is refused."""
        if tool_use is None and self.slots[TOOL_USE_KEY] is not None:
            tool_use = default
        slots = {TEMPLATE_KEY: default, TOOL_USE_KEY: tool_use}
        for key, template in slots.items():
            if template is not None:
                stored = slots[key] = (
                    template if spare_bytes is None else self._padded(key, template, spare_bytes)
                )
                if len(stored) > MAX_TEMPLATE_BYTES:
                    limit = size(MAX_TEMPLATE_BYTES)
                    raise RefusedError(f"the template would be over the limit of {limit}")
        return slots

    def _padded(self, key: str, template: bytes, spare_bytes: int) -> bytes:
        """In the old slot's size if it fits there, else in that size plus whole blocks."""
        old = self.slots[key]
        if old is not None and padding.unpad(old) == template:
            return old
        block_bytes = max(BLOCK_BYTES, self.header.alignment)
        size_bytes = -entry_overhead_bytes(key) if old is None else len(old)
        least_bytes = len(template) + (spare_bytes if len(template) > size_bytes else 0)
        while size_bytes <= MAX_TEMPLATE_BYTES:
            if size_bytes >= least_bytes and (padded := padding.pad(template, size_bytes)):
                return padded
            size_bytes += block_bytes
        return template

    def splices(
        self, slots: Slots, *, copying: bool, back_to: Record | None = None
    ) -> tuple[Splice, ...]:
        """Return the edits of the first shard's header that give it these slots."""
        header = self.header
        templates = without_settings(slots)
        new = {
            key: value for key, value in templates.items() if value not in (None, self.slots[key])
        }
        # An overwrite changes no structure. Whatever goes into a new file comes from the writer.
        fits = not copying and all(
            len(value or b"") == len(self.slots[key] or b"") for key, value in new.items()
        )
        wanted = {
            key: None if value is None else typed_string(value, header.order)
            for key, value in templates.items()
        }
        if new and not fits:
            wanted |= encode_entries(
                {key: (ValueType.STRING, value) for key, value in new.items()}, header.order
            )
        wanted |= {
            name.removeprefix(KEY): value for name, value in slots.items() if name.startswith(KEY)
        }
        gap, order = (back_to.gap, back_to.order) if back_to else (None, ())
        with self._opened() as file:
            retyped = [
                Splice(name, span.start, old, slots[name] or b"")
                for name, span in _spans(file, header, slots).items()
                if name.startswith(TOKEN_TYPE)
                and (old := read_span(file, span.start, span.stop)) != slots[name]
            ]
            return in_order([*gguf_splices(file, header, wanted, gap=gap, order=order), *retyped])

    def changes(
        self,
        slots: Slots,
        *,
        guard: Guard | None = None,
        copying: bool = False,
        back_to: Record | None = None,
    ) -> list[Change]:
        """Plan one change for each shard. Only the first is ever written."""
        splices = self.splices(slots, copying=copying, back_to=back_to)
        check = partial(check_written, slots=slots, guard=guard)
        return [
            Change(
                source=on_disk(shard.location),
                stamp=shard.stamp,
                target=on_disk(shard.location).resolve(),
                action="keep" if index else in_place_action(splices),
                splices=() if index else splices,
                data_offset=shard.header.data_offset,
                check=_read_shard if index else check,
            )
            for index, shard in enumerate(self.shards)
        ]


def binding_of(file: Stream, header: Header, names: Iterable[str]) -> tuple[str, bytes]:
    """Return the hash that ties an undo record to this header, and the header's gap."""
    left_out = _spans(file, header, [KEY + TEMPLATE_KEY, KEY + TOOL_USE_KEY, *names]).values()
    edges = [0, ENTRY_COUNT_OFFSET, ENTRY_COUNT_OFFSET + 8, header.end_offset]
    edges = sorted(edges + [edge for span in left_out for edge in (span.start, span.stop)])
    digest = hashlib.sha256(b"%d\n" % (header.size_bytes - header.data_offset))
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        for offset in range(start, end, 1 << 20):
            digest.update(read_span(file, offset, min(offset + (1 << 20), end)))
    return digest.hexdigest(), read_span(file, header.end_offset, header.data_offset)


def _spans(file: Stream, header: Header, names: Iterable[str]) -> dict[str, range]:
    """Where each setting lies that the file has: a whole entry, or one token's type."""
    spans = {}
    for name in names:
        if name.startswith(KEY) and (entry := header.entries.get(name.removeprefix(KEY))):
            spans[name] = range(entry.offset, entry.end_offset)
        elif name.startswith(TOKEN_TYPE) and (
            at := token_type_offset(file, header, int(name.removeprefix(TOKEN_TYPE)))
        ):
            spans[name] = range(at, at + 4)
    return spans


def _settings_held(file: Stream, header: Header, names: Iterable[str]) -> Slots:
    held = dict(settings_in(dict.fromkeys(names)))
    for name, span in _spans(file, header, held).items():
        is_key = name.startswith(KEY)
        held[name] = (
            typed_value(file, header, name.removeprefix(KEY))
            if is_key
            else read_span(file, span.start, span.stop)
        )
    return held


def check_written(path: Path, slots: Slots, guard: Guard | None) -> None:
    """Read a written file's header back, and raise unless it holds `slots` and passes the guard."""
    header = _read_shard(path).header
    with path.open("rb") as file:
        held = _settings_held(file, header, slots)
    for key, wanted in slots.items():
        if (held[key] if key in held else header.string(key)) != wanted:
            raise StorageError(f"the written file does not hold the wanted `{key}`")
        if guard and wanted and key not in held and (problem := guard(header.text(key) or "")):
            raise StorageError(f"the written template fails the guard: {problem}")


def _read_shard(location: Location) -> Shard:
    with concerning(location):
        path = location if isinstance(location, Path) else location.on_disk()
        stamp = stamp_of(path) if path else None
        with location.open("rb") as file:
            return Shard(location, stamp, scan(file, file.seek(0, os.SEEK_END)))


def _whole_set(given: Shard) -> list[Shard]:
    def place(shard: Shard) -> tuple[int, int]:
        keys = Keys.Split.LLM_KV_SPLIT_NO, Keys.Split.LLM_KV_SPLIT_COUNT
        return shard.header.integer(keys[0]) or 0, shard.header.integer(keys[1]) or 1

    index, count = place(given)
    if count <= 1:
        return [given]
    if not 0 <= index < count <= 0xFFFF:
        raise FormatError(f"is damaged: it calls itself shard {index + 1} of {count}")
    here = given.location
    if here.name != shard_names(here.name, count)[index] and isinstance(here, Path):
        here = here.resolve()  # a link of another name, perhaps
    names = shard_names(here.name, count)
    if here.name != names[index]:
        cause = f"is shard {index + 1} of {count}, but its name does not lead to the others"
        raise FormatError(cause, advice=f"Give the shards their names back: {names[index]}")

    shards = []
    for number, name in enumerate(names):
        sibling = here.parent / name
        if not sibling.is_file():
            cause = f"shard {number + 1} of {count} is missing: {name}"
            raise FormatError(cause, advice="Put all the shards in one folder.")
        shard = given if sibling == given.location else _read_shard(sibling)
        if place(shard) != (number, count):
            raise FormatError(f"is not shard {number + 1} of {count} of this set", path=sibling)
        shards.append(shard)
    expected = shards[0].header.integer(Keys.Split.LLM_KV_SPLIT_TENSORS_COUNT)
    if expected not in (None, found := sum(shard.header.tensor_count for shard in shards)):
        raise FormatError(f"the shards are of different sets: {found} tensors, not {expected}")
    return shards
