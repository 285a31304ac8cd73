"""Entries as `gguf`'s own writer encodes them, through its public methods alone."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from sharp_gguf.container.constants import ValueType
from sharp_gguf.container.header import scan
from sharp_gguf.container.splices import typed_value

ITEM_TYPES = {
    "bool": ValueType.BOOL,
    "int": ValueType.INT32,
    "float": ValueType.FLOAT32,
    "str": ValueType.STRING,
}
"""The type that the writer gives an array's items, by the name of their type in Python."""
_TAKE_ANY_KEY = {"add_string", "add_array", "add_bool", "add_tensor", "add_key_value"}


class EntryType(NamedTuple):
    """The type of an entry's value, and for an array that of its items."""

    value_type: int
    item_type: int | None = None
    """For an array, None leaves it to the items' own values."""


def encode_entries(values: Mapping[str, tuple[int, object]], order: str) -> dict[str, bytes]:
    """Return each entry's bytes without its key, given its type and its value."""
    return {
        key: encode_entry(EntryType(value_type), value, order)
        for key, (value_type, value) in values.items()
    }


def encode_entry(entry_type: EntryType, value: object, order: str) -> bytes:
    """Return the bytes of an entry's type and value.

    The writer only writes whole files, so it writes a small one and the entry is cut from it.
    """
    import tempfile

    import gguf  # loads numpy, which an overwrite in place does not pay for

    endianess = gguf.GGUFEndian.BIG if order == ">" else gguf.GGUFEndian.LITTLE
    value_type = gguf.GGUFValueType(entry_type.value_type)
    item_type = None if entry_type.item_type is None else gguf.GGUFValueType(entry_type.item_type)
    with tempfile.TemporaryDirectory(prefix="sharp-gguf-") as folder:
        path = Path(folder, "entry.gguf")
        writer = gguf.GGUFWriter(path, "unused", endianess=endianess)
        try:
            writer.add_key_value("entry", value, value_type, item_type)
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
        finally:
            writer.close()
        with open(path, "rb") as file:
            encoded = typed_value(file, scan(file, path.stat().st_size), "entry")
    assert encoded is not None
    return encoded


def usual_types(architecture: str) -> dict[str, list[EntryType]]:
    """Return the types that the writer gives each key that it knows.

    Some keys have two: one value for the whole model, or an array with one for each layer. The
    writer has no table of them, so each of its methods is called with samples.
    """
    import gguf

    added: list[tuple[str, int]] = []

    class Listener(gguf.GGUFWriter):
        def add_key_value(self, key: str, val: Any, vtype: Any, *_: Any, **__: Any) -> None:
            added.append((key, int(vtype)))

    writer = Listener(None, architecture)
    types: dict[str, list[EntryType]] = {}
    for name in dir(gguf.GGUFWriter):
        if not name.startswith("add_") or name in _TAKE_ANY_KEY:
            continue
        method = getattr(writer, name)
        for sample in (1, "a", ["a"], gguf.PoolingType.MEAN):
            with suppress(AssertionError, AttributeError, TypeError, ValueError):
                method(sample)
        for key, value_type in dict.fromkeys(added):
            item_type = _item_type_of(method) if value_type == ValueType.ARRAY else None
            types.setdefault(key, []).append(EntryType(value_type, item_type))
        added.clear()
    return types


def _item_type_of(method: Callable[..., object]) -> int | None:
    """Return the type of the items that one of the writer's methods is declared to take."""
    declared = re.search(r"Sequence\[(\w+)\]", str(method.__annotations__))
    return ITEM_TYPES.get(declared[1]) if declared else None
