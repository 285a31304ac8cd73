"""One model never takes the place of another, however the two became input and output."""

import random
from pathlib import Path

import pytest

from sharp_gguf import RefusedError, inspect, patch, restore
from tests.support.files import Gguf, lfm, snapshot, split_set
from tests.support.program import run

MIB = 1 << 20


def with_weights(data, kind=0):
    return lfm().having(tensors=((kind, len(data) // 4, data),))


OTHERS = {
    "another quant": bytes(with_weights(b"weights!" * 4, kind=1)),
    "a fine-tune": bytes(with_weights(b"weights!" * 3 + b"weights?")),
    "a projector": bytes(Gguf({"general.architecture": b"clip"}, ((0, 4, bytes(16)),))),
    "an unfinished download": bytes(lfm())[:-5],
}


@pytest.mark.parametrize("force", [[], ["--force"]])
@pytest.mark.parametrize("other", OTHERS)
@pytest.mark.parametrize(
    "words",
    [
        "patch model.gguf out/model.gguf",
        "patch model.gguf out",
        "set model.gguf general.name=x -o out/model.gguf",
        "batch model.gguf --out-dir out",
    ],
)
def test_another_model_is_never_replaced(model, here, words, other, force):
    Path("out").mkdir()
    Path("out/model.gguf").write_bytes(OTHERS[other])
    before = snapshot(here)
    said = run(*words.split(), *force, code=1).err
    assert "another model" in said
    assert "--force" not in said
    assert snapshot(here) == before


def test_the_advice_for_two_quants_patches_both(model, here):
    Path("q8.gguf").write_bytes(OTHERS["another quant"])
    before = snapshot(here)
    assert "--in-place" in run("patch", "model.gguf", "q8.gguf", code=1).err
    run("patch", "model.gguf", "q8.gguf", "--in-place")
    assert [found.template.kind for found in inspect(here)] == ["sharp", "sharp"]
    restore(here)
    assert snapshot(here) == before


def test_force_finds_one_other_byte_anywhere_in_a_large_model(here):
    rng, original = random.Random(5), bytes(with_weights(bytes(96 * MIB)))
    for name in ("a.gguf", "b.gguf"):
        Path(name).write_bytes(original)
    for from_the_end in (1, *rng.sample(range(2, 96 * MIB), 4)):
        with open("b.gguf", "r+b") as file:
            file.seek(-from_the_end, 2)
            file.write(b"\1")
            file.flush()
            with pytest.raises(RefusedError, match="is another model"):
                patch("a.gguf", "b.gguf", force=True)
            file.seek(-from_the_end, 2)
            file.write(b"\0")


def test_a_set_is_judged_by_all_of_its_shards(model, here):
    first, *_ = split_set(here, "a")
    other_first, _, other_last = split_set(here, "b")
    other_last.write_bytes(other_last.read_bytes()[:-1] + b"?")
    before = snapshot(here)
    for source in (first, model, lfm().having(tensors=()).write(here / "vocabulary.gguf")):
        assert "is another model" in run("patch", source, other_first, code=1).err
        assert "is another model" in run("patch", source, other_first, "--force", code=1).err
    assert before.items() <= snapshot(here).items()


@pytest.mark.parametrize("force", [[], ["--force"]])
def test_a_download_replaces_no_other_model(hub, model, force):
    (hub.folder / "m-Q4_K_M.gguf").write_bytes(OTHERS["a fine-tune"])
    said = run("patch", "hf://acme/model:Q4_K_M", model, *force, code=1).err
    assert ("is another model" in said, "--in-place" in said) == (True, False)
    assert model.read_bytes() == bytes(lfm())


def test_a_download_is_compared_byte_for_byte_before_it_replaces_a_file(hub, here):
    with_weights(bytes(8 * MIB)).write(hub.folder / "m-Q4_K_M.gguf")
    mine = with_weights(bytes(8 * MIB - 1) + b"\1")
    path = mine.write(here / "mine.gguf")
    assert "is another model" in run("patch", "hf://acme/model", path, "--force", code=1).err
    assert path.read_bytes() == bytes(mine)


@pytest.mark.parametrize("force", [[], ["--force"]])
def test_a_name_in_ollama_keeps_its_model(new, home, model, force):
    Path("tuned.gguf").write_bytes(OTHERS["a fine-tune"])
    patch("tuned.gguf", "ollama://mine")
    assert "is another model" in run("patch", model, "ollama://mine", *force, code=1).err
    assert new.uploads == 1


def test_force_says_what_would_be_lost(new, model):
    patch(model, "model-sharp.gguf")
    patch(model, "ollama://mine")
    Path("notes.txt").write_text("mine")
    Path("mine.jinja").write_text("mine")
    for words, lost in [
        (
            ["patch", "model-sharp.gguf", model],
            "the template and settings that it has now are lost",
        ),
        (["patch", model, "notes.txt"], "all that it holds (4 bytes) is lost"),
        (["export", "-o", "mine.jinja"], "all that it holds (4 bytes) is lost"),
        (["patch", model, "ollama://mine"], "parameters that it has now are lost"),
    ]:
        assert lost in run(*words, code=1).err
        run(*words, "--force")


def test_force_does_not_replace_a_file_that_appears_during_the_run(model):
    other = OTHERS["another quant"]
    with pytest.raises(RefusedError, match="appeared"):
        patch(
            model, "out.gguf", force=True, progress=lambda *_: Path("out.gguf").write_bytes(other)
        )
    assert Path("out.gguf").read_bytes() == other
