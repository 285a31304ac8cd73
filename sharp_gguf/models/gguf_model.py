"""A GGUF file, or the split set that it belongs to."""

import hashlib
import os
import re
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from sharp_gguf.container.arrays import token_at, token_type_offset
from sharp_gguf.container.constants import TEMPLATE_KEY, TOOL_USE_KEY, Keys, ValueType, quant_name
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
from sharp_gguf.models.base import (
    DEFAULT,
    TOOL_USE,
    Binding,
    Guard,
    Model,
    Surroundings,
    samples_of,
)
from sharp_gguf.models.locations import Location, Readable, on_disk
from sharp_gguf.models.settings import Field, Settings
from sharp_gguf.models.vocabulary import Specials, Vocabulary
from sharp_gguf.phrases import size
from sharp_gguf.storage.plan import BLOCK_BYTES, Change, Stamp, in_place_action, stamp_of
from sharp_gguf.storage.undo import KEY, TOKEN_TYPE, Record, Slots, is_setting, without_settings

_ACCESSORIES = {
    "mmproj": "a multimodal projector (mmproj)",
    "projector": "a multimodal projector (mmproj)",
    "adapter": "a LoRA adapter",
    "imatrix": "an importance matrix (imatrix)",
}
_HUB_PAGE = re.compile(r"https://huggingface\.co/([\w.-]+/[\w.-]+)/?")
_ENTRY_COUNT_BYTES = 8
_TOKEN_TYPE_BYTES = 4
_HASHED_AT_ONCE_BYTES = 1 << 20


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
        self.location = self.shards[0].location
        self.header = header = self.shards[0].header
        self.size_bytes = sum(shard.header.size_bytes for shard in self.shards)
        self.parameters = sum(shard.header.parameter_count for shard in self.shards)
        self.architecture = header.text(Keys.General.ARCHITECTURE)
        self.name = header.text(Keys.General.NAME)
        file_type = header.integer(Keys.General.FILE_TYPE)
        if file_type is not None:
            self.quant = quant_name(file_type)
        kind = "mmproj" if self.architecture == "clip" else header.text(Keys.General.TYPE)
        self.accessory = _ACCESSORIES.get(kind or "")
        self.is_an_embedder = _is_an_embedder(header, self.architecture)
        self.slots = {key: header.string(key) for key in (TEMPLATE_KEY, TOOL_USE_KEY)}
        self.templates = _templates_in_header(header)
        base_model_url = header.text(Keys.General.BASE_MODEL_REPO_URL.format(id=0))
        hub_page = _HUB_PAGE.fullmatch(base_model_url or "")
        if hub_page:
            self.base_model = f"hf://{hub_page[1]}"

    @contextmanager
    def _opened(self) -> Iterator[Readable]:
        """Open the first shard, and name it in any error."""
        with concerning(self.location), self.location.open("rb") as file:
            yield file

    def vocabulary(self, slots: Slots | None = None) -> Vocabulary:
        """Read all its tokens from the header, with the settings in `slots`."""
        from sharp_gguf.models.gguf_vocabulary import read_vocabulary

        with self._opened() as file:
            return read_vocabulary(file, self.header, slots or {})

    def specials(self) -> Specials:
        """Look up its BOS and EOS tokens, without reading the whole vocabulary."""
        header = self.header
        with self._opened() as file:
            bos = token_at(file, header, header.integer(Keys.Tokenizer.BOS_ID))
            eos = token_at(file, header, header.integer(Keys.Tokenizer.EOS_ID))
        adds_bos = header.integer(Keys.Tokenizer.ADD_BOS)
        return Specials(bos, eos, None if adds_bos is None else bool(adds_bos))

    def metadata(self) -> dict[str, Field]:
        """Read every key of the header, with its type."""
        from sharp_gguf.models.gguf_settings import fields_in

        with self._opened() as file:
            return dict(fields_in(file, self.header))

    def slots_with(self, settings: Settings) -> Slots:
        """Encode each setting as the header would store it."""
        from sharp_gguf.models.gguf_settings import GgufEditor

        with self._opened() as file:
            return GgufEditor(file, self.header).slots(settings)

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
        values: dict[str, object] = {}
        for key, token in tokens.items():
            if token:
                values[key] = by_id.index(token) if token in by_id else token
        if specials.adds_bos is not None:
            values[Keys.Tokenizer.ADD_BOS] = specials.adds_bos
        return Settings(values)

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
        with concerning(shard.location), shard.location.open("rb") as file:
            samples = samples_of(file, shard.header.data_offset, shard.header.size_bytes)
        return hashlib.sha256(samples).hexdigest()

    def binding(self, names: Iterable[str] = ()) -> Binding:
        """Hash the header without the templates and these slots, and return its gap too."""
        with self._opened() as file:
            return binding_of(file, self.header, names)

    def slots_for(self, default: bytes, tool_use: bytes | None, spare_bytes: int | None) -> Slots:
        """Pad the templates to fill their slots. One that is over the limit is refused."""
        if tool_use is None and self.slots[TOOL_USE_KEY] is not None:
            tool_use = default
        slots = {TEMPLATE_KEY: default, TOOL_USE_KEY: tool_use}
        for key, template in slots.items():
            if template is None:
                continue
            stored = template if spare_bytes is None else self._padded(key, template, spare_bytes)
            if len(stored) > MAX_TEMPLATE_BYTES:
                limit = size(MAX_TEMPLATE_BYTES)
                raise RefusedError(f"the template would be over the limit of {limit}")
            slots[key] = stored
        return slots

    def _padded(self, key: str, template: bytes, spare_bytes: int) -> bytes:
        """Pad a template to the old one's size, plus whole blocks if it does not fit there."""
        old = self.slots[key]
        if old is not None and padding.unpad(old) == template:
            return old
        block_bytes = max(BLOCK_BYTES, self.header.alignment)
        # A new entry's key and type count too, so that the header grows by whole blocks.
        size_bytes = -entry_overhead_bytes(key) if old is None else len(old)
        least_bytes = len(template)
        if len(template) > size_bytes:
            least_bytes += spare_bytes
        while size_bytes <= MAX_TEMPLATE_BYTES:
            if size_bytes >= least_bytes:
                padded = padding.pad(template, size_bytes)
                if padded:
                    return padded
            size_bytes += block_bytes
        return template

    def splices(
        self, slots: Slots, *, copying: bool, back_to: Record | None = None
    ) -> tuple[Splice, ...]:
        """Return the edits of the first shard's header that give it these slots."""
        entries = self._template_entries(without_settings(slots), copying=copying)
        for name, typed in slots.items():
            if name.startswith(KEY):
                entries[name.removeprefix(KEY)] = typed
        gap = back_to.gap if back_to else None
        order = back_to.order if back_to else ()
        with self._opened() as file:
            of_token_types = _token_type_splices(file, self.header, slots)
            of_entries = gguf_splices(file, self.header, entries, gap=gap, order=order)
            return in_order([*of_entries, *of_token_types])

    def _template_entries(self, templates: Slots, *, copying: bool) -> dict[str, bytes | None]:
        """Return each template's type and value as the header stores them, by key."""
        entries: dict[str, bytes | None] = {}
        changed: dict[str, bytes] = {}
        for key, template in templates.items():
            entries[key] = None if template is None else typed_string(template, self.header.order)
            if template is not None and template != self.slots[key]:
                changed[key] = template
        keeps_sizes = all(len(new) == len(self.slots[key] or b"") for key, new in changed.items())
        # An overwrite changes no structure. Whatever goes into a new file comes from the writer.
        if changed and (copying or not keeps_sizes):
            typed = {key: (ValueType.STRING, template) for key, template in changed.items()}
            entries |= encode_entries(typed, self.header.order)
        return entries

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
        first, *others = (_unchanged(shard) for shard in self.shards)
        check = partial(check_written, slots=slots, guard=guard)
        first = replace(first, action=in_place_action(splices), splices=splices, check=check)
        return [first, *others]


def _unchanged(shard: Shard) -> Change:
    """Return the change that keeps a shard. A copy of it is checked by reading its header."""
    path = on_disk(shard.location)
    return Change(
        source=path,
        stamp=shard.stamp,
        target=path.resolve(),
        action="keep",
        data_offset=shard.header.data_offset,
        check=_read_shard,
    )


def _is_an_embedder(header: Header, architecture: str | None) -> bool:
    """Tell whether the model is a BERT, or has a key that only encoders have."""
    if "bert" in (architecture or ""):
        return True
    encoder_keys = (Keys.LLM.POOLING_TYPE, Keys.Attention.CAUSAL)
    return any(key.format(arch=architecture) in header.entries for key in encoder_keys)


def _templates_in_header(header: Header) -> dict[str, bytes]:
    """Return each template by its name, without our padding."""
    templates = {}
    for key in sorted(header.entries, reverse=True):  # so the plain key wins over `….default`
        if key != TEMPLATE_KEY and not key.startswith(f"{TEMPLATE_KEY}."):
            continue
        stored = header.string(key)
        if stored is not None:
            name = key.removeprefix(TEMPLATE_KEY).removeprefix(".")
            templates[name or DEFAULT] = padding.unpad(stored)
    return templates


def binding_of(file: Stream, header: Header, names: Iterable[str]) -> Binding:
    """Hash the size of the data, and the header without its templates and the named settings."""
    left_out = _spans(file, header, [KEY + TEMPLATE_KEY, KEY + TOOL_USE_KEY, *names])
    # Sorted, these are in turn the start and the end of a part that is hashed.
    edges = [0, ENTRY_COUNT_OFFSET, ENTRY_COUNT_OFFSET + _ENTRY_COUNT_BYTES, header.end_offset]
    for span in left_out.values():
        edges += [span.start, span.stop]
    edges.sort()
    digest = hashlib.sha256(b"%d\n" % (header.size_bytes - header.data_offset))
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        for offset in range(start, end, _HASHED_AT_ONCE_BYTES):
            digest.update(read_span(file, offset, min(offset + _HASHED_AT_ONCE_BYTES, end)))
    return Binding(digest.hexdigest(), gap=read_span(file, header.end_offset, header.data_offset))


def _spans(file: Stream, header: Header, names: Iterable[str]) -> dict[str, range]:
    """Return where each named setting lies, if the file has it: an entry, or a token's type."""
    spans = {}
    for name in names:
        if name.startswith(KEY):
            entry = header.entries.get(name.removeprefix(KEY))
            if entry:
                spans[name] = range(entry.offset, entry.end_offset)
        elif name.startswith(TOKEN_TYPE):
            offset = token_type_offset(file, header, int(name.removeprefix(TOKEN_TYPE)))
            if offset:
                spans[name] = range(offset, offset + _TOKEN_TYPE_BYTES)
    return spans


def _token_type_splices(file: Stream, header: Header, slots: Slots) -> list[Splice]:
    """Return a splice for each token whose type in `slots` is not the one in the file."""
    splices = []
    for name, span in _spans(file, header, slots).items():
        if name.startswith(TOKEN_TYPE):
            old = read_span(file, span.start, span.stop)
            if old != slots[name]:
                splices.append(Splice(name, span.start, old, slots[name] or b""))
    return splices


def _settings_held(file: Stream, header: Header, names: Iterable[str]) -> Slots:
    """Return the stored bytes of each setting among `names`, or None for one that is absent."""
    held: dict[str, bytes | None] = dict.fromkeys(filter(is_setting, names))
    for name, span in _spans(file, header, held).items():
        if name.startswith(KEY):
            held[name] = typed_value(file, header, name.removeprefix(KEY))
        else:
            held[name] = read_span(file, span.start, span.stop)
    return held


def check_written(path: Path, slots: Slots, guard: Guard | None) -> None:
    """Read a written file's header back, and raise unless it holds `slots` and passes the guard."""
    header = _read_shard(path).header
    with path.open("rb") as file:
        settings = _settings_held(file, header, slots)
    for key, wanted in slots.items():
        is_a_template = key not in settings
        held = header.string(key) if is_a_template else settings[key]
        if held != wanted:
            raise StorageError(f"the written file does not hold the wanted `{key}`")
        if guard and wanted and is_a_template:
            fault = guard(header.text(key) or "")
            if fault:
                raise StorageError(f"the written template failed its last check: {fault}")


def _read_shard(location: Location) -> Shard:
    """Scan one file's header. The stamp is taken first, so a change in between is noticed."""
    with concerning(location):
        path = location if isinstance(location, Path) else location.on_disk()
        stamp = stamp_of(path) if path else None
        with location.open("rb") as file:
            return Shard(location, stamp, scan(file, file.seek(0, os.SEEK_END)))


def _index_and_count(shard: Shard) -> tuple[int, int]:
    """Return which shard a file says that it is, from 0, and of how many."""
    index = shard.header.integer(Keys.Split.LLM_KV_SPLIT_NO) or 0
    count = shard.header.integer(Keys.Split.LLM_KV_SPLIT_COUNT) or 1
    return index, count


def _whole_set(opened: Shard) -> list[Shard]:
    """Return all the shards of a set in order, given any one. A broken set is an error."""
    index, count = _index_and_count(opened)
    if count <= 1:
        return [opened]
    if not 0 <= index < count <= 0xFFFF:
        raise FormatError(f"is damaged: it calls itself shard {index + 1} of {count}")
    location = opened.location
    if location.name != shard_names(location.name, count)[index] and isinstance(location, Path):
        location = location.resolve()  # a link of another name, perhaps
    names = shard_names(location.name, count)
    if location.name != names[index]:
        cause = f"is shard {index + 1} of {count}, but its name does not lead to the others"
        raise FormatError(cause, advice=f"Give the shards their names back: {names[index]}")

    shards = []
    for number, name in enumerate(names):
        sibling = location.parent / name
        if not sibling.is_file():
            cause = f"shard {number + 1} of {count} is missing: {name}"
            raise FormatError(cause, advice="Put all the shards in one folder.")
        shard = opened if sibling == opened.location else _read_shard(sibling)
        if _index_and_count(shard) != (number, count):
            raise FormatError(f"is not shard {number + 1} of {count} of this set", path=sibling)
        shards.append(shard)
    expected = shards[0].header.integer(Keys.Split.LLM_KV_SPLIT_TENSORS_COUNT)
    found = sum(shard.header.tensor_count for shard in shards)
    if expected not in (None, found):
        raise FormatError(f"the shards are of different sets: {found} tensors, not {expected}")
    return shards
