"""Template entries as `gguf`'s own writer encodes them, through its public methods alone."""

from collections.abc import Mapping
from pathlib import Path

from sharp_gguf.container.header import scan


def encode_entries(values: Mapping[str, bytes], order: str) -> dict[str, bytes]:
    """Each whole string entry, by key.

    The writer only writes whole files, so it writes a small one and the entries are cut from it.
    """
    import tempfile

    import gguf  # loads numpy, which an overwrite in place does not pay for

    endianess = gguf.GGUFEndian.BIG if order == ">" else gguf.GGUFEndian.LITTLE
    with tempfile.TemporaryDirectory(prefix="sharp-gguf-") as folder:
        path = Path(folder, "entries.gguf")
        writer = gguf.GGUFWriter(path, "unused", endianess=endianess)
        try:
            for key, value in values.items():
                writer.add_key_value(key, value, gguf.GGUFValueType.STRING)
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
        finally:
            writer.close()
        with open(path, "rb") as file:
            data = file.read()
            entries = scan(file, len(data)).entries
    return {key: data[entries[key].offset : entries[key].end_offset] for key in values}
