"""Entries as `gguf`'s own writer encodes them, through its public methods alone."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from sharp_gguf.container.header import scan


def encode_entries(values: Mapping[str, tuple[int, object]], order: str) -> dict[str, bytes]:
    """Each entry without its key, from its type and its value.

    The writer only writes whole files, so it writes a small one and the entries are cut from it.
    """
    import tempfile

    import gguf  # loads numpy, which an overwrite in place does not pay for

    endianess = gguf.GGUFEndian.BIG if order == ">" else gguf.GGUFEndian.LITTLE
    with tempfile.TemporaryDirectory(prefix="sharp-gguf-") as folder:
        path = Path(folder, "entries.gguf")
        writer = gguf.GGUFWriter(path, "unused", endianess=endianess)
        try:
            for key, (kind, value) in values.items():
                writer.add_key_value(key, value, gguf.GGUFValueType(kind))
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
        finally:
            writer.close()
        with open(path, "rb") as file:
            data = file.read()
            entries = scan(file, len(data)).entries
    return {key: data[entries[key].value_offset - 4 : entries[key].end_offset] for key in values}


def usual_types(architecture: str) -> dict[str, int]:
    """The type that the writer gives each key that it knows. Each of its methods is asked."""
    import gguf

    types: dict[str, int] = {}

    class Listener(gguf.GGUFWriter):
        def add_key_value(self, key: str, val: Any, vtype: Any, *_: Any, **__: Any) -> None:
            types.setdefault(key, int(vtype))

    writer = Listener(None, architecture)
    plain = {"add_string", "add_array", "add_bool", "add_tensor", "add_key_value"}
    for name in dir(gguf.GGUFWriter):
        if name.startswith("add_") and name not in plain:
            for sample in (1, "a", ["a"], gguf.PoolingType.MEAN):
                with suppress(AssertionError, AttributeError, TypeError, ValueError):
                    getattr(writer, name)(sample)
                    break
    return types
