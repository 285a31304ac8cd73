"""A user's first commands. `test_wine.py` runs these on Windows too."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support.files import lfm, model_folder, small_model, snapshot
from tests.support.program import run
from tests.support.stock import stock


def test_inspect_patch_check_render_and_restore(here):
    small_model(here / "my modèle.gguf")
    model_folder(here / "folder", {"tokenizer_config.json": {"chat_template": stock()}})
    original = snapshot(here)
    assert run("inspect", "*.gguf", "--json").files[0]["template"]["kind"] == "stock"
    run("patch", "my modèle.gguf", "out.gguf", "--verify")
    run("check", "out.gguf", "--stock", "my modèle.gguf")
    request = '[{"role": "user", "content": "é\\n"}]'.encode()
    assert run("render", "out.gguf", "-", "--set", "terse=false", stdin=request).raw.decode() == (
        "<|startoftext|><|im_start|>user\né\n<|im_end|>\n<|im_start|>assistant\n<think>"
    )
    assert b"\r" not in run("export").raw
    os.remove("out.gguf")
    assert "2 patched" in run("batch", ".", "--in-place").out
    assert "2 restored" in run("restore", ".").out
    assert snapshot(here) == original


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "6 s"),
        (
            "{% set n = namespace(s='a') %}{% for _ in range(99) %}{% set n.s = n.s * 2 %}"
            "{% endfor %}",
            "memory",
        ),
    ],
    ids=["time", "memory"],
)
def test_a_runaway_template_is_stopped(here, text, cause):
    Path("t.jinja").write_text(text)
    assert cause in run("render", "t.jinja", "-", stdin=b"[]", code=1).err


@pytest.mark.skipif(os.name != "nt", reason="only Windows refuses")
def test_a_model_that_is_open_elsewhere_is_not_replaced(model, here):
    shutil.copy(model, "out.gguf")
    with open(model, "rb"), open("out.gguf", "rb"):
        assert "Unload the model" in run("patch", model, "--in-place", "--no-pad", code=1).err
        run("patch", model, "OUT.gguf", "--force", code=1)
    assert "same file" in run("patch", model, "MODEL.GGUF", "--force", code=1).err
    run("restore", model)
    assert snapshot(here) == dict.fromkeys(["model.gguf", "out.gguf"], bytes(lfm()))
