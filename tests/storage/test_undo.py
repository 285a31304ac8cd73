"""In-place patches, their undo records, and `restore`."""

import json
import os
import random
import shutil
import stat
from pathlib import Path

import pytest

from sharp_gguf import FormatError, inspect, patch, read_template, restore
from tests.support.faults import watching_disk
from tests.support.files import GROWN, KEY, lfm, snapshot, stored_template
from tests.support.program import run
from tests.support.stock import stock

RECORD = Path("model.gguf.sharp-undo")
_LATER = {"tokenizer.ggml.eos_token_id": None, "tokenizer.ggml.add_bos_token": None}
V1_ORIGINAL = bytes(lfm(None).having(_LATER | {KEY: b"{{ messages }}"}))


def operations_of(action):
    log = []

    def note(name, real, *arguments, **keywords):
        result = real(*arguments, **keywords)
        log.append((name, arguments, result))
        return result

    with watching_disk(note):
        action()
    return log


def test_a_template_that_fits_costs_one_write_after_a_durable_record(model):
    inode = model.stat().st_ino
    log = operations_of(lambda: patch(model, in_place=True))
    steps = [name for name, _, _ in log if name in ("write", "fsync", "replace", "copy_file_range")]
    folder_sync = [] if os.name == "nt" else ["fsync"]
    assert steps == ["write", "fsync", "replace", *folder_sync, "write", "fsync"]
    assert [written for name, _, written in log if name == "write"][1] == 5443
    assert model.stat().st_ino == inode


def test_patching_again_writes_nothing(model):
    patch(model, in_place=True)
    results = []
    log = operations_of(lambda: results.append(patch(model, in_place=True)))
    assert results[0].status == "unchanged"
    assert {name for name, _, _ in log} == {"Path.open"}


def test_restore_gives_the_first_original_after_any_number_of_patches(model, here):
    model.chmod(0o640)
    mode, original = stat.S_IMODE(model.stat().st_mode), snapshot(here)
    for options, pad in [(None, None), (GROWN, None), (None, False), (GROWN, False), (None, None)]:
        patch(model, in_place=True, template=options, pad=pad)
        assert stat.S_IMODE(model.stat().st_mode) == mode
    assert inspect(model)[0].undo_record
    assert [result.status for result in restore(model)] == ["restored"]
    assert snapshot(here) == original
    assert stat.S_IMODE(model.stat().st_mode) == mode
    assert [result.status for result in restore(model)] == ["unchanged"]


@pytest.mark.parametrize("filler", ["old", "zeros", "garbage"])
@pytest.mark.parametrize("patch_again", [False, True])
def test_a_torn_template_is_restored(model, here, filler, patch_again):
    original = model.read_bytes()
    patch(model, in_place=True)
    data, torn = bytearray(model.read_bytes()), slice(1024, 4096)
    data[torn] = {"old": original[torn], "zeros": bytes(3072), "garbage": b"\xa5" * 3072}[filler]
    model.write_bytes(data)
    if patch_again:
        patch(model, in_place=True)
    restore(model)
    assert snapshot(here) == {"model.gguf": original}


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-200],
        lambda data: data[:400] + bytes([data[400] ^ 1]) + data[401:],
        lambda data: b"[]",
    ],
)
def test_a_damaged_record_is_neither_used_nor_overwritten(model, here, damage):
    patch(model, in_place=True)
    RECORD.write_bytes(damage(RECORD.read_bytes()))
    before = snapshot(here)
    assert "record is damaged" in restore(model)[0].error.cause
    with pytest.raises(FormatError, match="record is damaged"):
        patch(model, in_place=True, template=GROWN)
    assert snapshot(here) == before


def test_a_record_from_a_later_release_asks_for_an_upgrade(model):
    patch(model, in_place=True)
    RECORD.write_text(json.dumps(json.loads(RECORD.read_text()) | {"version": 5}))
    assert "Upgrade" in str(restore(model)[0].error)


@pytest.mark.parametrize(
    ("download", "cause"),
    [
        (lfm().having({"general.name": b"Newer!"}), "belongs to another file"),
        (lfm().having(trailer=b"x"), "belongs to another file"),
        (lfm("standard"), "replaced by something else"),
        (lfm(stock().replace("tools", "TOOLS", 1).encode()), "replaced by something else"),
    ],
)
def test_a_record_left_beside_a_new_download(model, here, download, cause):
    patch(model, in_place=True)
    old_record = RECORD.read_bytes()
    download.write(model)
    assert cause in restore(model)[0].error.cause

    assert "earlier download" in " ".join(patch(model, in_place=True).warnings)
    restore(model)
    assert sorted(snapshot(here).values()) == [bytes(download), old_record]


def test_a_record_left_beside_the_same_download_is_removed(model, here):
    patch(model, in_place=True)
    lfm().write(model)
    restore(model)
    assert snapshot(here) == {"model.gguf": bytes(lfm())}


def test_force_restores_over_another_programs_template(model):
    patch(model, in_place=True)
    lfm("standard").write(model)
    restore(model, force=True)
    assert model.read_bytes() == bytes(lfm())


def test_a_patched_model_without_a_record_says_so(model):
    (result,) = restore(patch(model, "out.gguf").output)
    assert result.status == "failed"
    assert "no undo record" in result.error.cause


def test_a_model_and_its_record_can_be_moved_together(model, here):
    patch(model, in_place=True)
    model.rename("moved.gguf")
    RECORD.rename("moved.gguf.sharp-undo")
    restore("moved.gguf")
    assert snapshot(here) == {"moved.gguf": bytes(lfm())}


def test_files_written_with_record_version_1_still_open(here):
    """The files in `data/v1` stand for users' files. Never write them again."""
    shutil.copytree(
        Path(__file__).parent / "data" / "v1",
        here,
        dirs_exist_ok=True,
        copy_function=shutil.copyfile,
    )
    found = {Path(one.path).name: one.template for one in inspect(here)}
    assert {(one.kind, one.edition, one.profile) for one in found.values()} == {
        ("sharp", 1, "think")
    }
    assert found["model.bin"].baked.pins == {"preserve_thinking": True}
    assert len(read_template("model.bin")) < len(stored_template("model.bin"))

    assert [result.status for result in restore(here)] == ["restored"] * 2
    assert snapshot(here) == {
        "model.bin": V1_ORIGINAL,
        "folder/tokenizer_config.json": b'{"chat_template": "{{ messages }}"}\n',
    }


def test_edition_1_is_patched_over_and_still_restored(here):
    shutil.copytree(
        Path(__file__).parent / "data" / "v1",
        here,
        dirs_exist_ok=True,
        copy_function=shutil.copyfile,
    )
    assert "to renew it: sharp-gguf fix" in inspect("model.bin")[0].next_step
    for target in ("model.bin", "folder"):
        # Its kwargs are kept, and so tried in a child process. Wine takes that child's processor
        # time for its parent's, so the parent must be new.
        (result,) = run("patch", target, "--in-place", "--json").files
        assert result["previous_template"]["edition"] == 1
        assert result["template"]["edition"] == 4
    restore(here)
    assert snapshot(here) == {
        "model.bin": V1_ORIGINAL,
        "folder/tokenizer_config.json": b'{"chat_template": "{{ messages }}"}\n',
    }


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"filler", b"waffle"),
        (b"Brevity", b"brevity"),
        (b"prose", b"pros\xe9"),
        (b"{#- L", b"{#  L"),
    ],
)
def test_an_edit_of_the_same_length_is_not_taken_for_a_torn_write(model, old, new):
    patch(model, in_place=True)
    edited = model.read_bytes().replace(old, new)
    assert edited != model.read_bytes()
    model.write_bytes(edited)
    assert "--force" in restore(model)[0].error.advice
    assert model.read_bytes() == edited
    restore(model, force=True)
    assert model.read_bytes() == bytes(lfm())


def test_a_write_torn_at_any_byte_or_in_any_sectors_is_restored(model):
    rng, old = random.Random(9), model.read_bytes()
    patch(model, in_place=True)
    new, record = model.read_bytes(), RECORD.read_bytes()
    cuts = [new[:at] + old[at:] for at in range(300, len(new), 97)]
    mixes = [
        old[:512] + b"".join(rng.choice([old, new])[at : at + 512] for at in range(512, 8192, 512))
        for _ in range(40)
    ]
    for torn in cuts + mixes:
        model.write_bytes(torn)
        RECORD.write_bytes(record)
        assert restore(model)[0].status == "restored"
        assert model.read_bytes() == old


@pytest.mark.parametrize("name", [b"Edited", b"A name of another length"])
@pytest.mark.parametrize("pad", [True, False])
@pytest.mark.parametrize("patch_again", [False, True])
def test_an_edit_to_another_key_is_kept(model, here, name, pad, patch_again):
    patch(model, in_place=True, pad=pad)
    lfm(stored_template(model)).having({"general.name": name}).write(model)
    assert "--force" in restore(model)[0].error.advice
    if patch_again:
        patch(model, in_place=True, template=GROWN)
    assert restore(model, force=not patch_again)[0].status == "restored"
    assert snapshot(here) == {"model.gguf": bytes(lfm().having({"general.name": name}))}


def test_force_never_takes_the_record_of_an_unrelated_model(model):
    patch(model, in_place=True)
    other = lfm("qwen3", "qwen3")
    other.write(model)
    assert restore(model, force=True)[0].status == "failed"
    assert model.read_bytes() == bytes(other)


def test_restore_says_what_the_model_now_holds(model):
    patch(model, in_place=True)
    patch(model.rename("moved.gguf"), in_place=True, template=GROWN)
    (result,) = restore("moved.gguf")
    assert (result.status, result.template.kind) == ("restored", "sharp")
    assert "still holds a template written by sharp-gguf" in result.warnings[0]


@pytest.mark.skipif(os.name == "nt", reason="Windows limits the whole path too")
@pytest.mark.parametrize("stem", ["a" * 228, "a" * 229, "a" * 240, "a" * 250, "é" * 125])
def test_any_name_that_the_disk_takes(here, stem):
    model = lfm().write(here / f"{stem}.gguf")
    twin = lfm("standard").write(here / f"{stem[:-1]}b.gguf")
    original = snapshot(here)
    for path in (model, twin):
        patch(path, in_place=True, template=GROWN)
    assert os.path.exists(f"{model}.sharp-undo") == (len(os.fsencode(model.name)) <= 244)
    assert [one.status for one in restore(here)] == ["restored"] * 2
    assert snapshot(here) == original


@pytest.mark.parametrize("edition", [2, 3, 4])
def test_each_edition_still_opens(here, edition):
    """The files in `data/edition-N` stand for users' files. Never write them again."""
    for path in (Path(__file__).parent / "data" / f"edition-{edition}").iterdir():
        shutil.copyfile(path, path.name)
    found = inspect("model.bin")[0].template
    assert (found.kind, found.edition, found.profile) == ("sharp", edition, "standard")
    restore("model.bin")
    assert snapshot(here) == {"model.bin": bytes(lfm(b"{{ messages }}"))}


def test_version_3_still_opens(here):
    """`data/v3` holds a model that was changed and then split."""
    shutil.copytree(
        Path(__file__).parent / "data" / "v3",
        here,
        dirs_exist_ok=True,
        copy_function=shutil.copyfile,
    )
    for path in list(here.glob("*.bin*")):
        path.rename(path.name.replace(".bin", ".gguf"))
    assert json.loads(Path("m-00001-of-00002.gguf.sharp-undo").read_bytes())["earlier"]
    restore("m-00001-of-00002.gguf")
    assert [path.name for path in here.glob("m*.gguf*")] == ["m.gguf"]
    assert Path("m.gguf").read_bytes() == bytes(
        lfm(b"{{ messages }}").having({"general.description": b"d" * 600})
    )
