"""Somebody's edit of a setting that we changed is not taken for a write that was cut short."""

import json

import pytest

from sharp_gguf import restore, set_metadata
from tests.support.files import ARRAY, INT32, UINT32, lfm, model_folder

SECTIONS, LENGTH = "lfm2moe.rope.dimension_sections", "lfm2moe.context_length"


def holding(key, value):
    return lfm().having({key: (ARRAY, (INT32, value)) if key == SECTIONS else (UINT32, value)})


@pytest.mark.parametrize(
    ("key", "original", "ours", "found", "status"),
    [
        (SECTIONS, [11, 11, 10, 9], [12, 12, 8, 7], [12, 12, 0, 0], "failed"),
        (SECTIONS, [-1] * 8, [0x01010101] * 8, [0] * 8, "failed"),
        (LENGTH, 4096, 8192, 0, "failed"),
        (SECTIONS, [11, 11, 10, 9], [12, 12, 8, 7], [12, 12, 10, 9], "restored"),
    ],
)
def test_in_a_gguf(here, key, original, ours, found, status):
    set_metadata(path := holding(key, original).write(here / "m.gguf"), {key: ours}, in_place=True)
    holding(key, found).write(path)
    assert restore(path)[0].status == status
    assert path.read_bytes() == bytes(holding(key, found if status == "failed" else original))


def test_in_a_folder(here):
    folder = model_folder(here / "f", {"generation_config.json": {"top_k": 10}})
    set_metadata(folder, {"generation_config.top_k": 25}, in_place=True)
    (folder / "generation_config.json").write_text('{"top_k": 20}')
    assert restore(folder)[0].status == "failed"
    assert json.loads((folder / "generation_config.json").read_bytes()) == {"top_k": 20}
