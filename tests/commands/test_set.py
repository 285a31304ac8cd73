"""`set` and `inspect --metadata`, with `GGUFReader` as the second opinion."""

import json
import random
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from gguf import GGUFReader, GGUFValueType
from transformers import AutoTokenizer

from sharp_gguf import RefusedError, check, fix, inspect, patch, render, restore, set_metadata
from sharp_gguf.jinja.chats import user
from tests.support.engines import runnable
from tests.support.files import (
    ARRAY,
    GROWN,
    INT32,
    KEY,
    SCALARS,
    STRING,
    TOKENS,
    lfm,
    model_folder,
    snapshot,
    split_set,
)  # fmt: skip
from tests.support.planted import FAULTS, NORMAL, Model, vendors
from tests.support.program import run
from tests.support.programs import llama_server
from tests.support.stock import stock

EOS, ADD_BOS, TYPES = (
    f"tokenizer.ggml.{one}" for one in ("eos_token_id", "add_bos_token", "token_type")
)
TYPED = lfm().having({TYPES: (ARRAY, (INT32, [1] * len(TOKENS)))})
EXTREMES = {
    "uint8": 255, "int8": -128, "uint16": 65535, "int16": -32768, "uint32": 2**32 - 1,
    "int32": -(2**31), "float32": 0.5, "bool": True, "string": "é=語", "uint64": 2**64 - 1,
    "int64": -(2**63), "float64": 0.1,
}  # fmt: skip
CHATML = vendors()["qwen3"]


def read(path, key):
    field = GGUFReader(path).fields.get(key)
    return field and (field.types[0].name.lower(), field.contents())


def failed(path, **options):
    about_tokens = ("turn-end", "control-tokens", "tokenizer", "pre-tokenizer", "base")
    return {
        one.id: one
        for one in check(path, **options).findings
        if not one.passed and one.id in about_tokens
    }


def paste(advice):
    run(*shlex.split(advice[advice.index("sharp-gguf ") :])[1:])


@pytest.mark.parametrize("order", "<>")
def test_every_type_is_changed_added_listed_and_removed(here, order):
    kinds = {name: int(GGUFValueType[name.upper()]) for name in EXTREMES}
    old = {f"old.{name}": (kind, 0) if kind in SCALARS else b"" for name, kind in kinds.items()}
    path = TYPED.having(old, order=order).write(here / "m.gguf")
    original = snapshot(here)
    values = {
        f"{age}.{name}{f':{name}' * (age == 'new')}": value
        for age in ("old", "new")
        for name, value in EXTREMES.items()
    }
    set_metadata(path, values, remove="general.name", in_place=True)
    listed = run("inspect", path, "--metadata", "--json").files[0]["metadata"]
    for key, (name, value) in (
        (f"{age}.{one[0]}", one) for age in ("old", "new") for one in EXTREMES.items()
    ):
        assert read(path, key) == (name, value) == (listed[key]["type"], listed[key]["value"])
    assert (read(path, "general.name"), listed[EOS]["token"]) == (None, "<|im_end|>")
    assert listed[TYPES] == {"type": "array of int32", "value": [1] * 6, "length": 6}
    assert bytes(GGUFReader(path).data[-32:]) == b"weights!" * 4
    restore(path)
    assert snapshot(here) == original


def test_a_value_of_the_same_size_is_overwritten_and_a_new_key_has_the_writers_type(here):
    path = TYPED.write(here / "m.gguf")
    done = set_metadata(
        path, {EOS: "<|im_start|>"}, token_types={"<|im_end|>": "control"}, in_place=True
    )
    assert ([one.action for one in done.plan.work], done.plan.work[0].written_bytes) == (
        ["overwrite"],
        8,
    )
    assert (read(path, EOS), read(path, TYPES)[1][:4]) == (("uint32", 1), [1, 1, 3, 1])
    assert "already has these values" in run("set", path, f"{EOS}=1", "--in-place").out
    run("set", path, "lfm2moe.rope.freq_base=5", "tokenizer.ggml.eot_token_id=2", "-o", "o.gguf")
    assert (
        read("o.gguf", "lfm2moe.rope.freq_base"),
        read("o.gguf", "tokenizer.ggml.eot_token_id"),
    ) == (("float32", 5), ("uint32", 2))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["general.file_type=-1"], "uint32, which cannot hold"),
        (["general.file_type=1.5"], "cannot hold"),
        ([f"{ADD_BOS}=maybe"], "cannot hold"),
        (["a:float32=1e60"], "cannot hold"),
        (["a:float32=nan"], "cannot hold"),
        ([f"{EOS}=6"], "outside the vocabulary of 6"),
        ([f"{EOS}=<|im_ned|>"], "no token `<|im_ned|>`"),
        (["tokenizer.ggml.eos_tokn_id=1"], f"Did you mean `{EOS}`"),
        (["eos_token_id=1"], f"Did you mean `{EOS}`"),
        (["mine=1"], "mine:string=VALUE"),
        ([f"{EOS}:string=a"], "keeps its type"),
        (["a:text=1"], "no type `text`"),
        (["tokenizer.ggml.tokens=a"], "is an array"),
        (["--remove", "tokenizer.ggml.tokens"], "is an array"),
        (["--remove", "general.nmae"], "Did you mean `general.name`"),
        (["--remove", "general.name"], "given twice"),
        ([f"{KEY}=a"], "`patch --template`"),
        (["general.alignment=64"], "layout"),
        (["split.count:uint16=2"], "layout"),
        (["--token-type", "<|im_end|>=special"], "no token type"),
    ],
    ids=range(20),
)
def test_one_bad_edit_writes_none(here, words, cause):
    TYPED.write(here / "m.gguf")
    before = snapshot(here)
    assert cause in run("set", "m.gguf", "general.name=Other", *words, "--in-place", code=1).err
    assert snapshot(here) == before


@pytest.mark.parametrize("seed", range(25))
def test_any_mix_of_patch_and_set_is_restored(here, seed):
    rng = random.Random(seed)
    layout = rng.choice(
        [{}, {"order": ">"}, {"tensors": ()}, {"tensors": (), "padded_header": False}]
    )
    path = TYPED.having(**layout).write(here / "m.gguf")
    original = snapshot(here)
    keys = {
        "general.name": "x",
        "general.file_type": 1,
        ADD_BOS: False,
        "general.author": "y",
        EOS: 3,
    }
    for _ in range(7):
        key, *others = rng.sample(sorted(keys), 3)
        value = keys[key] * rng.randrange(40) if isinstance(keys[key], str) else keys[key]
        if rng.random() < 0.3:
            patch(path, in_place=True, template=rng.choice([None, GROWN]), pad=rng.random() < 0.5)
        else:
            types = {str(rng.randrange(6)): "control"} if rng.random() < 0.3 else {}
            set_metadata(
                path,
                {key: value},
                remove=others[: rng.randrange(3)],
                token_types=types,
                in_place=True,
            )
            assert read(path, key)[1] == value
    assert restore(path)[0].status == "restored"
    assert snapshot(here) == original


def test_a_record_of_version_1_is_carried_on(here):
    for folder in "ab":
        shutil.copytree(Path(__file__).parents[1] / "storage/data/v1", folder)
    set_metadata("a/model.bin", {"general.author": "me"}, in_place=True)
    patch("a/model.bin", in_place=True, template=GROWN)
    assert [one.status for one in restore("a/model.bin", "b/model.bin")] == ["restored"] * 2
    assert snapshot(here / "a") == snapshot(here / "b")


def test_someone_elses_value_is_not_undone_unasked(model):
    set_metadata(model, {EOS: 1}, in_place=True)
    lfm().having({EOS: (4, 3)}).write(model)
    assert "a setting was edited" in restore(model)[0].error.cause
    restore(model, force=True)
    assert model.read_bytes() == bytes(lfm())


def test_a_set_of_shards_and_the_hub(hub, here):
    split_set(hub.folder, "m-Q4_K_M")
    (here / "out").mkdir()
    run("set", "hf://acme/model:Q4_K_M", f"{EOS}=<|im_start|>", "-o", "out")
    run("set", "out/m-Q4_K_M-00002-of-00003.gguf", "general.author=me", "--in-place")
    assert inspect("out")[0].specials.eos == "<|im_start|>"
    restore("out")
    assert snapshot(here / "out") == snapshot(hub.folder)


def test_inspect_finds_a_token_far_into_the_vocabulary_and_the_odd_quant(here):
    many = lfm().having(
        {"tokenizer.ggml.tokens": (ARRAY, (STRING, [b"t%d" % n for n in range(5000)]))}
    )
    for name, eos in (("a", 4500), ("b", 4500), ("c", 2048)):
        many.having({EOS: (4, eos)}).write(here / f"{name}.gguf")
    found = [(one.specials, one.tokens_differ_from_siblings) for one in inspect(here)]
    assert found == [(("t0", "t4500", True), False)] * 2 + [(("t0", "t2048", True), True)]


def test_a_model_that_never_stops_is_mended_by_the_printed_command(here):
    model = FAULTS["turn-end"](CHATML)
    path = runnable(model, here / "m.gguf")
    original = snapshot(here)

    def stops_at(token):
        with llama_server(path) as server:
            body = {
                "prompt": "a",
                "n_predict": 5,
                "logit_bias": [[list(model.tokens()).index(token), 99]],
            }
            stopped = server.ask("/completion", body)["stop_type"] == "eos"
        server.log.unlink()
        return stopped

    assert not stops_at("<|done|>")
    paste(failed(path)["turn-end"].advice)
    assert (stops_at("<|done|>"), failed(path)) == (True, {})
    assert read(path, "tokenizer.ggml.eot_token_id")[1] == list(model.tokens()).index(
        "<|endoftext|>"
    )
    restore(path)
    assert snapshot(here) == original


def test_a_marker_becomes_one_token_and_there_is_one_bos(here):
    model = replace(vendors()["llama3_2"], changed={"<|start_header_id|>": NORMAL})
    path = runnable(model, here / "m.gguf")
    set_metadata(path, remove=ADD_BOS, in_place=True)
    found = failed(path)
    assert list(found) == ["control-tokens", "tokenizer"]
    for row in found.values():
        paste(row.advice)
    with llama_server(path) as server:
        prompt = server.ask("/apply-template", {"messages": [user()]})["prompt"]
        tokens = server.ask("/tokenize", {"content": prompt, "add_special": True})["tokens"]
    assert (tokens[:2], tokens.count(0)) == (
        [0, list(model.tokens()).index("<|start_header_id|>")],
        1,
    )
    assert failed(path) == {}


def test_eos_stays_if_the_template_prints_it(here):
    model = FAULTS["tokenizer"](CHATML).after("{{ eos_token }}")
    path = model.write(here / "m.gguf")
    before = render(path, [user()]).text
    advice = failed(path)["tokenizer"].advice
    assert "eos_token_id" not in advice
    paste(advice)
    assert (render(path, [user()]).text, failed(path)) == (before, {})


def test_no_command_is_offered_for_a_template_of_another_vocabulary(here):
    foreign = Model(stock("qwen3"), "", "</s>", changed={"<|im_end|>": None})
    found = failed(foreign.write(here / "m.gguf"))
    assert [(one.mendable, "sharp-gguf set m" in one.advice) for one in found.values()] == [
        (False, False)
    ] * 2


def test_the_base_gives_its_pre_tokenizer_and_its_tokens(here):
    base = CHATML.write(here / "base.gguf")
    path = replace(CHATML, pre=None, adds_bos=None).write(here / "m.gguf")
    assert "--base" in failed(path)["pre-tokenizer"].advice
    for row in failed(path, base=base).values():
        paste(row.advice)
    assert (failed(path, base=base), read(path, "tokenizer.ggml.pre")[1]) == ({}, "lfm2")
    with pytest.raises(RefusedError, match="vocabulary is not that of the base"):
        raise fix(path, base=vendors()["gemma3"].write(here / "other.gguf"))[0].error


def test_a_header_that_names_its_base_gets_the_flag_to_paste(here):
    url = {"general.base_model.0.repo_url": b"https://huggingface.co/acme/base"}
    assert any(
        one.endswith("--base hf://acme/base")
        for one in check(lfm().having(url).write(here / "m")).notes
    )


@pytest.mark.parametrize(
    ("eos", "ids", "after"), [("<|startoftext|>", 2, [2, 0]), ("<|im_end|>", 0, [0, 2])]
)
@pytest.mark.sampled(every=2)
def test_each_of_a_folders_two_files_is_judged_and_mended(here, eos, ids, after):
    files = {
        "tokenizer_config.json": {"chat_template": stock("qwen3"), "eos_token": eos},
        "generation_config.json": {"eos_token_id": ids},
    }
    folder = model_folder(here / "f", files, {"model_type": "qwen3"})
    original = snapshot(here)
    (mismatch,) = (row := failed(folder)["tokenizer"]).mismatches
    assert ("generation_config" in mismatch.problem) == (ids == 0)
    paste(row.advice)
    run("set", folder, "tokenizer_config.add_bos_token=false", "--in-place")
    assert "role-order" not in fix(folder)[0].unmended
    assert (AutoTokenizer.from_pretrained(folder).eos_token, failed(folder)) == ("<|im_end|>", {})
    assert json.loads((folder / "generation_config.json").read_bytes()) == {"eos_token_id": after}
    restore(folder)
    assert snapshot(here) == original


def test_a_folder_takes_a_new_key_but_not_a_typing_error(here):
    files = {
        "chat_template.jinja": stock(),
        "generation_config.json": {"top_p": 0.9, "temperature": 1},
    }
    folder = model_folder(here / "f", files)
    before = snapshot(here)
    run(
        "set",
        folder,
        "generation_config.top_k=20",
        "generation_config.do_sample=true",
        "--in-place",
    )
    held = json.loads((folder / "generation_config.json").read_bytes())
    assert held == {"top_k": 20, "do_sample": True, "top_p": 0.9, "temperature": 1}
    ran = run("set", folder, "generation_config.temprature=2", "--in-place", code=1)
    assert "generation_config.temperature" in ran.err
    restore(folder)
    assert snapshot(here) == before
