"""`set` for arrays and enumerations, judged by `GGUFReader` and by `llama-server`."""

import enum
import json
import random
import typing

import gguf
import pytest
from gguf import GGUFReader, GGUFValueType

from scripts.sample_model import make_model
from sharp_gguf import RefusedError, patch, restore, set_metadata
from sharp_gguf.planning.earlier import lost_settings
from sharp_gguf.stores.opening import open_model
from tests.support.files import ARRAY, GROWN, INT32, STRING, lfm, model_folder, nested, snapshot
from tests.support.program import run
from tests.support.programs import llama_server
from tests.support.stock import stock

SECTIONS = "lfm2moe.rope.dimension_sections"
ITEMS = {
    "uint8": [0, 255], "int8": [-128, 127], "uint16": [0, 65535], "int16": [-32768, 1],
    "uint32": [0, 2**32 - 1], "int32": [-(2**31), 1], "uint64": [0, 2**64 - 1],
    "int64": [-(2**63), 1], "float32": [0.5, -3], "float64": [0.1, 1e300],
    "bool": [True, False], "string": ["", "é=語", '["a"]', "7"],
}  # fmt: skip
SAMPLE = lfm().having(
    {
        SECTIONS: (ARRAY, (INT32, [11, 11, 10])),
        "general.tags": (ARRAY, (STRING, [b"a"])),
        "deep": (ARRAY, nested(2)),
        "long": (ARRAY, (INT32, [0] * 4097)),
    }
)


def read(path, key):
    field = GGUFReader(path).fields[key]
    return [kind.name.lower() for kind in field.types], field.contents()


@pytest.mark.parametrize("seed", range(12))
def test_any_mix_of_edits_keeps_the_items_types_and_is_restored(here, seed):
    rng = random.Random(seed)
    old = {
        f"old.{name}": (
            ARRAY,
            (int(GGUFValueType[name.upper()]), [b"x" if name == "string" else 1]),
        )
        for name in ITEMS
    }
    path = lfm().having(old, order=rng.choice("<>")).write(here / "m.gguf")
    original, present = snapshot(here), set(old)
    for name in rng.choices(sorted(ITEMS), k=3) * 3 + [sorted(ITEMS)[seed]]:
        key = f"{rng.choice(['old', 'old', 'new'])}.{name}"
        if rng.random() < 0.15:
            patch(path, in_place=True, template=rng.choice([None, GROWN]))
        if key in present and rng.random() < 0.2:
            set_metadata(path, remove=key, in_place=True)
            present.remove(key)
            assert key not in GGUFReader(path).fields
            continue
        items = rng.choices(ITEMS[name], k=rng.choice([1, 1, 2, 40]))
        set_metadata(path, {key if key in present else f"{key}:{name}[]": items}, in_place=True)
        present.add(key)
        assert read(path, key) == (["array", name], items)
        assert bytes(GGUFReader(path).data[-32:]) == b"weights!" * 4
    assert restore(path)[0].status == "restored"
    assert snapshot(here) == original


@pytest.mark.parametrize(
    ("key", "value", "types"),
    [
        (SECTIONS, [1, 2], ["array", "int32"]),
        ("lfm2moe.swiglu_clamp_exp", [7, 7], ["array", "float32"]),
        ("general.languages", ["en"], ["array", "string"]),
        ("lfm2moe.attention.sliding_window_pattern", [True, False], ["array", "bool"]),
        ("lfm2moe.attention.sliding_window_pattern", 4, ["uint32"]),
        ("mine:array", [1, 0.5], ["array", "float32"]),
        ("general.author", '["me"]', ["string"]),
    ],
)
def test_a_new_key_gets_the_type_that_llama_cpp_reads(model, key, value, types):
    set_metadata(model, {key: value}, in_place=True)
    assert read(model, key.partition(":")[0]) == (types, value)


@pytest.mark.parametrize(
    ("key", "text", "cause"),
    [
        (SECTIONS, "11,11,10,0", "no JSON list"),
        (SECTIONS, "4", "no JSON list"),
        (SECTIONS, "[[1]]", "no JSON list"),
        (SECTIONS, "[null]", "no JSON list"),
        (SECTIONS, "[]", "--remove"),
        (SECTIONS, "[1, 1.5]", "cannot hold item 2"),
        (SECTIONS, "[true]", "cannot hold item 1"),
        (SECTIONS, '["1"]', "cannot hold item 1"),
        (SECTIONS, "[2147483648]", "cannot hold item 1"),
        pytest.param(SECTIONS, str([1] * 4097), "limit of 4096", id="too long"),
        (f"{SECTIONS}:uint8[]", "[1]", "keeps its type, which is int32[]"),
        ("general.tags", "[1]", "cannot hold item 1"),
        ("general.tags", r'["\u0000"]', "cannot hold item 1"),
        ("general.tags", r'["\ud800"]', "cannot hold item 1"),
        ("a:float32[]", "[NaN]", "no JSON list"),
        ("a:float32[]", "[1e60]", "cannot hold item 1"),
        ("a", "[1]", "a:array=[1,2]"),
        ("deep", "[1]", "array of arrays"),
        ("long", "[1]", "has 4097 items"),
        *(
            (f"tokenizer.ggml.{name}", "[1]", "vocabulary")
            for name in ("tokens", "merges", "scores", "token_type", "precompiled_charsmap")
        ),
        ("lfm2moe.rope.scaling.type", "YaRN", "none, linear, yarn, longrope"),
        ("lfm2moe.pooling_type", "77", "1 (MEAN)"),
    ],
)
def test_a_bad_value_is_refused_with_its_cause(here, key, text, cause):
    path = SAMPLE.write(here / "m.gguf")
    with pytest.raises(RefusedError) as caught:
        set_metadata(path, {"general.name": "Other", key: text}, in_place=True)
    assert cause in str(caught.value)
    assert snapshot(here) == {"m.gguf": bytes(SAMPLE)}


def test_every_key_that_the_writer_fills_from_an_enumeration_takes_only_its_values(model):
    enumerations = {"general.file_type": gguf.LlamaFileType}
    for name, method in vars(gguf.GGUFWriter).items():
        if name.startswith("add_") and len(method.__annotations__) == 2:
            declared = next(iter(typing.get_type_hints(method).values()))
            if isinstance(declared, enum.EnumMeta):
                writer = gguf.GGUFWriter(None, "lfm2moe")
                method(writer, next(iter(declared)))
                enumerations[list(writer.kv_data[0])[-1]] = declared
    assert len(enumerations) >= 4
    for key, enumeration in enumerations.items():
        with pytest.raises(RefusedError, match="It takes"):
            set_metadata(model, {key: "999"}, in_place=True)
        last = list(enumeration)[-1].value
        set_metadata(model, {key: last}, in_place=True)
        assert read(model, key)[1] == last


def test_an_array_is_listed_in_full_and_is_known_once_it_is_lost(here):
    path = SAMPLE.write(here / "m.gguf")
    set_metadata(path, {SECTIONS: list(range(40)), "my.key:int8": 7}, in_place=True)
    listed = run("inspect", path, "--metadata", "--json").files[0]["metadata"]
    assert listed[SECTIONS]["value"] == list(range(40))
    SAMPLE.write(path)  # downloaded again
    set_metadata(path, lost_settings(open_model(path)).values, in_place=True)
    assert read(path, SECTIONS) == (["array", "int32"], list(range(40)))
    assert read(path, "my.key") == (["int8"], 7)


def test_a_model_that_lacks_one_number_loads_once_it_is_set(here):
    path, key = make_model(here / "m.gguf", stock()), "lfm2.attention.head_count_kv"
    types, whole = read(path, key)
    set_metadata(path, {key: whole[:1]}, output="short.gguf")
    with pytest.raises((AssertionError, RuntimeError)), llama_server(here / "short.gguf"):
        pass
    assert any("wrong array length" in log.read_text() for log in here.glob("server-*.log"))
    run("set", "short.gguf", f"{key}={whole}", "lfm2.rope.scaling.type=yarn", "--in-place")
    with llama_server(here / "short.gguf") as server:
        assert server.ask("/completion", {"prompt": "a", "n_predict": 1})["tokens_predicted"] == 1
    assert read("short.gguf", key) == (types, whole)


def test_a_folders_list_is_set_and_restored(here):
    files = {
        "chat_template.jinja": stock(),
        "generation_config.json": {"suppress_tokens": [1], "bad_words_ids": [[1]]},
    }
    folder = model_folder(here / "f", files)
    before = snapshot(here)
    for key, text, cause in [
        ("generation_config.suppress_tokens", '["a"]', "cannot hold item 1"),
        ("generation_config.suppress_tokens", "3", "no JSON list"),
        ("generation_config.bad_words_ids", "[1]", "holds lists"),
        ("tokenizer_config.additional_special_tokens", '["a"]', "vocabulary"),
    ]:
        with pytest.raises(RefusedError, match=cause):
            set_metadata(folder, {key: text}, in_place=True)
    set_metadata(folder, {"generation_config.suppress_tokens": "[2, 3]"}, in_place=True)
    assert json.loads((folder / "generation_config.json").read_bytes())["suppress_tokens"] == [2, 3]
    restore(folder)
    assert snapshot(here) == before
