"""Our copy of the format's constants agrees with the installed `gguf` package."""

import gguf
import pytest

from sharp_gguf.container import constants


def test_the_keys_and_the_types_are_those_of_the_package():
    groups = [group for group in vars(constants.Keys).values() if isinstance(group, type)]
    assert groups
    for group in groups:
        ours = {name: key for name, key in vars(group).items() if name.isupper()}
        assert ours == {name: getattr(getattr(gguf.Keys, group.__name__), name) for name in ours}
    assert constants.ValueType.__members__ == gguf.GGUFValueType.__members__
    assert constants.TokenType.__members__ == gguf.TokenType.__members__
    assert int.from_bytes(constants.MAGIC, "little") == gguf.GGUF_MAGIC
    assert constants.DEFAULT_ALIGNMENT == gguf.GGUF_DEFAULT_ALIGNMENT


@pytest.mark.parametrize("is_newer_than_our_tables", [False, True])
def test_each_type_that_the_package_knows_is_known(monkeypatch, is_newer_than_our_tables):
    if is_newer_than_our_tables:
        monkeypatch.setattr(constants, "_BLOCK_SIZES", {})
        monkeypatch.setattr(constants, "_QUANT_NAMES", {})
    for tensor_type, size in gguf.GGML_QUANT_SIZES.items():
        assert constants.block_size(int(tensor_type)) == size
    for file_type in gguf.LlamaFileType:
        assert constants.quant_name(int(file_type)) == file_type.name.partition("_")[2]
    assert (constants.block_size(999), constants.quant_name(999)) == (None, "type 999")
