"""`patch hf://... OUT`, against a hub on loopback."""

import hashlib
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

from sharp_gguf import inspect, restore
from tests.support.files import lfm, snapshot, split_set
from tests.support.program import COMMAND, run

MIB = 1 << 20
ADDRESS = "hf://acme/model:Q4_K_M"


@pytest.fixture
def published(hub, here):
    (here / "out").mkdir()
    return (
        lfm()
        .having(trailer=random.Random(3).randbytes(8 * MIB))
        .write(hub.folder / "m-Q4_K_M.gguf")
    )


def patching_with(meddling, *arguments):
    """Runs `patch` in a process of its own, after some Python."""
    program = f"import os, shutil, sys\n{meddling}\nfrom sharp_gguf.__main__ import main\nmain()"
    return subprocess.run(
        [sys.executable, "-c", program, "patch", *arguments], capture_output=True, text=True
    )


@pytest.mark.parametrize("options", [[], ["--no-pad"]])
def test_one_copy_that_restores_to_the_publishers_file(hub, published, options):
    (done,) = run("patch", ADDRESS, "out", "--verify", "--json", *options).files
    assert (done["status"], Path(done["output"])) == ("patched", Path("out", published.name))
    assert sorted(os.listdir("out")) == [published.name, f"{published.name}.sharp-undo"]
    assert inspect("out")[0].template.kind == "sharp"
    assert hub.sent_bytes < 11 * MIB
    assert "--force" in run("patch", ADDRESS, "out", code=1).err
    restore("out")
    assert snapshot(Path("out")) == snapshot(hub.folder)


def test_a_split_set_comes_whole(hub, here):
    split_set(hub.folder, "m-Q4_K_M")
    (here / "out").mkdir()
    run("patch", ADDRESS, "out")
    assert (inspect("out")[0].shards, inspect("out")[0].template.kind) == (3, "sharp")
    restore("out")
    assert snapshot(Path("out")) == snapshot(hub.folder)


def test_a_refusal_or_a_dry_run_costs_no_download(hub, published):
    assert "Would patch" in run("patch", ADDRESS, "out", "--dry-run").out
    full = "shutil.disk_usage = lambda _: type('Usage', (), {'free': 100})"
    assert "not enough free space" in patching_with(full, ADDRESS, "out").stderr
    lfm("qwen3", "qwen3").having(trailer=bytes(8 * MIB)).write(published)
    assert "--overlay --no-terse" in run("patch", ADDRESS, "out", code=1).err
    assert (os.listdir("out"), hub.sent_bytes < 4 * MIB) == ([], True)


def test_a_wrong_hash_leaves_nothing(hub, published):
    hub.digest = "0" * 64
    assert "does not have the hash" in run("patch", ADDRESS, "out/m.gguf", code=1).err
    assert snapshot(Path("out")) == {}


def test_a_dropped_connection_is_resumed_by_the_next_run(hub, published):
    hub.cut_at = 6 * MIB
    assert "next run goes on" in run("patch", ADDRESS, "out/m.gguf", code=1).err
    assert not Path("out/m.gguf").exists()
    hub.cut_at, hub.sent_bytes = None, 0
    run("patch", ADDRESS, "out/m.gguf")
    assert hub.sent_bytes < 4 * MIB
    restore("out")
    assert snapshot(Path("out")) == {"m.gguf": published.read_bytes()}


@pytest.mark.parametrize(
    "step",
    ["fetching.FileDownload.is_in", "downloading.execute", "downloading.ModelDownload._move_out"],
)
def test_ctrl_c_at_any_step_loses_no_download(hub, published, step):
    stop = "from sharp_gguf.stores.hub import downloading, fetching\n"
    stop += f"def stop(*_, **__): raise KeyboardInterrupt\n{step} = stop"
    assert patching_with(stop, ADDRESS, "out/m.gguf").returncode == 130
    assert not Path("out/m.gguf").exists()
    hub.sent_bytes = 0
    run("patch", ADDRESS, "out/m.gguf", "--no-terse")
    assert hub.sent_bytes < 2 * MIB
    restore("out")
    assert snapshot(Path("out")) == {"m.gguf": published.read_bytes()}


@pytest.mark.parametrize("damaged", [False, True])
def test_a_sound_copy_in_the_cache_is_used_and_never_changed(hub, published, here, damaged):
    data = published.read_bytes()
    blob = here / "home/hub/models--acme--model/blobs" / hashlib.sha256(data).hexdigest()
    blob.parent.mkdir(parents=True)
    blob.write_bytes(cached := data[:-1] + b"?" if damaged else data)
    run("patch", ADDRESS, "out/m.gguf")
    assert (hub.sent_bytes > 8 * MIB, blob.read_bytes()) == (damaged, cached)
    restore("out")
    assert Path("out/m.gguf").read_bytes() == data


def test_a_lone_later_shard_is_not_replaced_unasked(hub, here):
    split_set(hub.folder, "m-Q4_K_M")
    (mine := here / "o-00002-of-00003.gguf").write_bytes(b"mine")
    assert "--force" in run("patch", ADDRESS, "o.gguf", code=1).err
    assert mine.read_bytes() == b"mine"


def test_an_old_undo_record_is_set_aside_and_the_new_one_reported(hub, published):
    Path("out/m.gguf.sharp-undo").write_bytes(b"an only original")
    (done,) = run("patch", ADDRESS, "out/m.gguf", "--json").files
    assert Path(done["plan"]["undo_record"]).name == "m.gguf.sharp-undo"
    assert b"an only original" in snapshot(Path("out")).values()


def test_a_file_that_changes_on_the_hub_meanwhile_is_not_patched(hub, published):
    swap = "from sharp_gguf.stores.hub import downloading as d\nreal = d.LocalStore\n"
    swap += "def swapped(path):\n"
    swap += "    path.write_bytes(path.read_bytes().replace(b'Sample', b'Edited'))\n"
    swap += "    return real(path)\nd.LocalStore = swapped"
    assert "changed on the hub" in patching_with(swap, ADDRESS, "out/m.gguf").stderr
    assert not Path("out/m.gguf").exists()


def test_growth_needs_a_second_copy_and_what_is_there_already_counts(hub, published):
    free = "shutil.disk_usage = lambda _: type('Usage', (), {{'free': {} << 20}})"
    said = patching_with(free.format(12), ADDRESS, "out/m.gguf", "--no-pad").stderr
    assert ("not enough free space" in said, "--in-place" in said, os.listdir("out")) == (
        True,
        False,
        [],
    )
    hub.cut_at = 7 * MIB
    run("patch", ADDRESS, "out/m.gguf", code=1)
    hub.cut_at = None
    assert patching_with(free.format(3), ADDRESS, "out/m.gguf").returncode == 0


def test_odd_names_a_projector_and_a_bad_token(hub, here):
    for name in ("M-IQ4_XS-imatrix.gguf", "a:b.gguf", "mmproj-F16.gguf"):
        lfm().write(hub.folder / name)
    assert "mmproj-F16.gguf" in run("patch", "hf://acme/model:IQ4_XS", "o.gguf").err
    assert (
        "Traceback"
        not in subprocess.run(
            [*COMMAND, "inspect", "hf://acme/model"], capture_output=True, text=True
        ).stderr
    )
    assert (
        "SECRET" not in run("inspect", "hf://acme/model:IQ4_XS", code=1, HF_TOKEN="hf_SECRETé").err
    )
