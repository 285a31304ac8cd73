"""A GGUF file, or the split set that it belongs to."""

import hashlib
import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sharp_gguf.container.constants import QUANT_NAMES, TEMPLATE_KEY, TOOL_USE_KEY, Keys
from sharp_gguf.container.header import (
    ENTRY_COUNT_OFFSET,
    MAX_TEMPLATE_BYTES,
    Header,
    scan,
)
from sharp_gguf.container.shards import shard_names
from sharp_gguf.container.splices import Splice, entry_overhead_bytes, gguf_splices, read_span
from sharp_gguf.errors import FormatError, RefusedError, StorageError, concerning
from sharp_gguf.jinja import padding
from sharp_gguf.phrases import size
from sharp_gguf.storage.plan import BLOCK_BYTES, Change, Stamp, in_place_action, stamp_of
from sharp_gguf.storage.undo import Slots
from sharp_gguf.targets.base import DEFAULT, TOOL_USE, Guard, Model
from sharp_gguf.targets.locations import Location, on_disk
from sharp_gguf.targets.vocabulary import Vocabulary

_ACCESSORIES = {
    "mmproj": "a multimodal projector (mmproj)",
    "projector": "a multimodal projector (mmproj)",
    "adapter": "a LoRA adapter",
    "imatrix": "an importance matrix (imatrix)",
}


@dataclass(frozen=True)
class Shard:
    location: Location
    stamp: Stamp | None
    header: Header


class GgufModel(Model):
    form = "gguf"

    def __init__(self, location: Location) -> None:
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
        self.slots = {key: header.string(key) for key in (TEMPLATE_KEY, TOOL_USE_KEY)}
        self.templates = {
            key[len(TEMPLATE_KEY) + 1 :] or DEFAULT: padding.unpad(stored)
            for key in sorted(header.entries, reverse=True)  # so the plain key is `default`
            if f"{key}.".startswith(f"{TEMPLATE_KEY}.")
            and (stored := header.string(key)) is not None
        }

    def vocabulary(self) -> Vocabulary:
        from sharp_gguf.targets.gguf_vocabulary import read_vocabulary

        with concerning(self.location), self.location.open("rb") as file:
            return read_vocabulary(file, self.header)

    def obstacles(self, template: bytes | None, at: Location) -> tuple[str, ...]:
        if not isinstance(at, Path):
            return at.obstacles(self.architecture)
        names = ("chat_template.jinja", "tokenizer_config.json")
        if not any(os.path.lexists(at.parent / name) for name in names):
            return ()
        from sharp_gguf.targets.template_file import stale_neighbours

        return tuple(
            f"{name} beside it holds another template. A loader that takes its tokenizer from "
            "that folder, such as vLLM with --tokenizer, uses that one"
            for name in stale_neighbours(at, names, template)
        )

    def files(self) -> list[Location]:
        return [shard.location for shard in self.shards]

    def templates_in(self, slots: Slots) -> list[tuple[str, bytes]]:
        names = {DEFAULT: slots.get(TEMPLATE_KEY), TOOL_USE: slots.get(TOOL_USE_KEY)}
        return [(name, padding.unpad(held)) for name, held in names.items() if held is not None]

    def binding(self) -> tuple[str, bytes]:
        header = self.header
        held = (entry for key, entry in header.entries.items() if key in self.slots)
        edges = [0, ENTRY_COUNT_OFFSET, ENTRY_COUNT_OFFSET + 8]
        edges += [edge for entry in held for edge in (entry.offset, entry.end_offset)]
        edges.append(header.end_offset)
        digest = hashlib.sha256(b"%d\n" % (header.size_bytes - header.data_offset))
        with self.location.open("rb") as file:
            for start, end in zip(edges[::2], edges[1::2], strict=True):
                for offset in range(start, end, 1 << 20):
                    digest.update(read_span(file, offset, min(offset + (1 << 20), end)))
            return digest.hexdigest(), read_span(file, header.end_offset, header.data_offset)

    def slots_for(self, default: bytes, tool_use: bytes | None, spare_bytes: int | None) -> Slots:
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
        self, slots: Slots, *, copying: bool, gap: bytes | None = None
    ) -> tuple[Splice, ...]:
        with self.location.open("rb") as file:
            return gguf_splices(file, self.header, slots, copying=copying, gap=gap)

    def changes(
        self,
        slots: Slots,
        *,
        guard: Guard | None = None,
        copying: bool = False,
        gap: bytes | None = None,
    ) -> list[Change]:
        splices = self.splices(slots, copying=copying, gap=gap)
        check = partial(_check_written, slots=slots, guard=guard)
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


def _check_written(path: Path, slots: Slots, guard: Guard | None) -> None:
    header = _read_shard(path).header
    for key, wanted in slots.items():
        if header.string(key) != wanted:
            raise StorageError(f"the written file does not hold the wanted `{key}`")
        if guard and wanted and (problem := guard(header.text(key) or "")):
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
