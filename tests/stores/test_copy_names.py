"""The names under which a patched copy is looked for."""

import os

from sharp_gguf import inspect
from sharp_gguf.stores.copy_names import possible_copies
from tests.support.files import small_model


def test_only_related_names_of_the_same_quant_are_tried(tmp_path):
    related = ["m-00001-of-00002.gguf", "m.gguf", "m.orig copy.gguf", "m.orig-sharp.gguf"]
    others = ["m.orig.gguf", "m.original.gguf", "m.orig-Q8_0.gguf", "m.orig-a.txt", "m-a.gguf"]
    for name in related + others:
        (tmp_path / name).touch()
    assert [path.name for path in possible_copies(tmp_path / "m.orig.gguf")] == related


def test_a_copy_that_is_made_later_is_found(tmp_path):
    os.utime(tmp_path, (0, 0))
    assert possible_copies(tmp_path / "m.gguf") == []
    (tmp_path / "m-sharp.gguf").touch()
    assert possible_copies(tmp_path / "m.gguf") == [tmp_path / "m-sharp.gguf"]


def test_a_folder_is_not_listed_again_for_each_model(tmp_path, monkeypatch):
    for number in range(8):
        small_model(tmp_path / f"m{number}.gguf")
    os.utime(tmp_path, (0, 0))
    listed, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: listed.append(path) or listdir(path))
    monkeypatch.setattr("time.monotonic", lambda: 0)
    assert len(inspect(tmp_path)) == 8
    assert listed.count(tmp_path) <= 2
