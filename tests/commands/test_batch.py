"""`batch`, and `inspect` on a folder."""

import os
import random
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from sharp_gguf import RefusedError, StorageError, TemplateOptions, batch, inspect, restore
from sharp_gguf.models.siblings import Sibling, standing_out
from tests.support.files import GROWN, lfm, model_folder, small_model, snapshot, split_set
from tests.support.program import run
from tests.support.stock import stock


@pytest.fixture
def models(here):
    folder = here / "models"
    small_model(folder / "a.gguf")
    small_model(folder / "sub" / "b.gguf", "standard")
    small_model(folder / "sub" / "no-suffix", "vision")
    split_set(folder / "split")
    small_model(folder / "qwen.gguf", "qwen3", "qwen3")
    small_model(folder / "mmproj.gguf", None, "clip")
    lfm(None).having({"general.type": b"adapter"}).write(folder / "lora.gguf")
    (folder / "README.md").write_text("Not a model.")
    return folder


def statuses(results):
    return {Path(result.path).name: result.status for result in results}


@pytest.mark.parametrize("jobs", [1, 4])
def test_each_model_gets_its_own_profile_under_its_own_name(models, here, jobs):
    original = snapshot(models)
    results = batch(["models"], "out", jobs=jobs)
    profiles = {one.path: one.template.profile for one in inspect("out")}
    assert {Path(path).as_posix(): profile for path, profile in profiles.items()} == {
        "out/a.gguf": "think",
        "out/split/model-00001-of-00003.gguf": "think",
        "out/sub/b.gguf": "standard",
        "out/sub/no-suffix": "vision",
    }
    reasons = " | ".join(one.error.cause for one in results if one.status == "skipped")
    assert all(reason in reasons for reason in ("LoRA", "projector", "architecture is qwen3"))
    assert snapshot(models) == original


def test_in_place_and_back_with_a_model_folder_among_them(models):
    model_folder(models / "mlx", {"chat_template.jinja": stock()})
    original = snapshot(models)
    assert [one.status for one in batch([models], in_place=True)].count("patched") == 5
    assert [one.status for one in batch([models], in_place=True)].count("unchanged") == 5
    assert [one.status for one in restore(models)].count("restored") == 5
    assert snapshot(models) == original


def test_wildcards_and_files_reached_twice(models):
    os.link("models/a.gguf", "twin.gguf")
    results = batch(["models/**/[ab].gguf", "models/sub/../a.gguf", "twin.gguf"], "out")
    assert statuses(results) == {"a.gguf": "patched", "b.gguf": "patched"}


def test_a_rerun_leaves_what_is_right_and_needs_force_for_the_rest(models):
    batch(["models"], "models/out")
    inode = os.stat("models/out/a.gguf").st_ino
    assert set(statuses(batch(["models"], "models/out")).values()) == {"unchanged", "skipped"}

    spoilt = Path("models/out/sub/b.gguf")
    right = spoilt.read_bytes()
    spoilt.write_bytes(right.replace(b"Sample", b"Simple"))
    (failed,) = (one for one in batch(["models"], "models/out") if one.status == "failed")
    assert "differs" in failed.error.cause
    assert statuses(batch(["models"], "models/out", force=True))["b.gguf"] == "patched"
    assert spoilt.read_bytes() == right
    assert os.stat("models/out/a.gguf").st_ino == inode


def test_one_bad_file_fails_alone(models):
    (models / "cut.gguf").write_bytes(bytes(lfm())[:-1])
    ran = run("batch", "models", "absent.gguf", "--out-dir", "out", code=1)
    assert ran.out.endswith("4 patched, 2 failed, 3 skipped\n")
    assert "cut.gguf: is cut off" in ran.err
    assert len(inspect("out")) == 4


def test_name_clashes_are_reported_before_anything_is_written(models):
    small_model(Path("more/A.gguf"))
    with pytest.raises(RefusedError, match="names clash"):
        batch(["models", "more"], "out", force=True)
    assert not Path("out").exists()
    with pytest.raises(RefusedError, match="which is an input"):
        batch(["models/a.gguf", small_model(Path("out/b.gguf")), "models/sub"], "out", force=True)


def test_the_space_for_all_is_checked_before_anything_is_written(models, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=15_000))
    with pytest.raises(StorageError, match="not enough free space"):
        batch(["models"], "out", pad=False)
    assert not Path("out").exists()


def test_a_dry_run_writes_nothing(models, here):
    before = sorted(here.rglob("*"))
    for where in ({"out_dir": "out"}, {"in_place": True}):
        assert statuses(batch(["models"], dry_run=True, **where))["a.gguf"] == "planned"
    assert sorted(here.rglob("*")) == before


def test_progress_reaches_its_totals(models):
    files, overall = {}, []
    batch(
        ["models"],
        "out",
        template=GROWN,
        progress=lambda path, done, total: files.update({path: done == total}),
        overall=lambda done, total: overall.append((done, total)),
    )
    assert list(files.values()) == [True] * 4
    assert sorted(overall) == [(done, 7) for done in range(8)]


def test_a_given_template_goes_into_every_family(models):
    options = TemplateOptions(source="models/a.gguf")
    assert statuses(batch(["models"], in_place=True, template=options))["qwen.gguf"] == "patched"


def test_inspect_points_out_the_quant_that_differs(here):
    for name, template in {"q4": "think", "q5": "standard", "q8": "think"}.items():
        small_model(here / f"{name}.gguf", template)
    small_model(here / "qwen.gguf", "qwen3", "qwen3")
    small_model(here / "mmproj.gguf", None, "clip")
    (row,) = (line for line in run("inspect", ".").out.splitlines() if "differs from its" in line)
    assert row.startswith("q5.gguf")


def test_a_string_or_a_path_is_one_input(here):
    for name in ("a", "b", "ab"):
        small_model(here / name)
    assert statuses(batch("ab", in_place=True)) == {"ab": "patched"}
    assert statuses(batch(Path("a"), in_place=True, template="ab")) == {"a": "patched"}
    assert Path("b").read_bytes() == bytes(lfm())


@pytest.mark.parametrize("held", [False, True, 0, 1.5, [1], [{"name": "a"}], {"default": None}])
def test_a_folder_with_a_template_of_the_wrong_type_fails_alone(here, held):
    model_folder(here / "bad", {"tokenizer_config.json": {"chat_template": held}})
    small_model(here / "good.gguf")
    assert statuses(batch(here, in_place=True)) == {"bad": "failed", "good.gguf": "patched"}


def test_standing_out_agrees_with_comparing_every_pair():
    rng = random.Random(11)
    for _ in range(300):
        models = [
            Sibling(*rng.choices("abc", k=2), rng.choice("wxyz")) for _ in range(rng.randint(1, 14))
        ]
        expected = set()
        for one in models:
            held = [o.trait for o in models if o[0] == one[0] or o[1] == one[1]]
            if any(held.count(t) >= held.count(one.trait) for t in set(held) - {one.trait}):
                expected.add(one)
        assert standing_out(models) == expected


def test_patch_in_place_takes_many_models_as_batch_does(here):
    names = [small_model(here / "models" / f"{name}.gguf") for name in "abc"]
    for given in (names, names[:2], ["models/*.gguf"]):
        found = run("patch", *given, "--in-place", "--json").files
        assert [entry["status"] for entry in found] == ["patched"] * (2 if len(given) == 2 else 3)
        restore(here)
    before = snapshot(here)
    run("patch", names[0], "meant-as-the-output.gguf", "--in-place", code=2)
    assert "--out-dir" in run("patch", *names, code=2).err
    assert snapshot(here) == before
