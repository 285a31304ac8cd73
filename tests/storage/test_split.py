"""`--split` changes the only copy of a model, so every state on the way must lead back."""

import hashlib
import itertools
import json
import os
import random
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from gguf import GGUFReader

from sharp_gguf import RefusedError, batch, inspect, patch, restore, set_metadata
from tests.storage.test_faults import Way, ok, suffer, visible
from tests.support.faults import Fault
from tests.support.files import GROWN, KEY, UINT16, UINT32, Gguf, lfm, snapshot, split_set
from tests.support.program import COMMAND, run

WHOLE, FIRST, SECOND = "m.gguf", "m-00001-of-00002.gguf", "m-00002-of-00002.gguf"
KINDS = ["error", "short write", "full disk", "Ctrl-C", "kill"]


def split():
    return patch(WHOLE, in_place=True, template=GROWN, split=True)


def fresh(folder, patched=False):
    for child in folder.iterdir():
        child.unlink()
    lfm().write(folder / WHOLE)
    if patched:
        patch(WHOLE, in_place=True)
    return {WHOLE: bytes(lfm())}


@pytest.mark.parametrize("order", "<>")
def test_only_the_first_512_bytes_change(here, order):
    source = Gguf({"general.alignment": (UINT32, 64)} | lfm().entries, order=order)
    old, inode = bytes(source), source.write(here / WHOLE).stat().st_ino
    assert FIRST in run("set", WHOLE, "general.author=me", "--in-place", "--split").out
    new = Path(SECOND).read_bytes()
    assert (new[512:], Path(SECOND).stat().st_ino) == (old[512:], inode)
    first, second = GGUFReader(FIRST), GGUFReader(SECOND)
    assert (len(first.tensors), bytes(second.tensors[0].data)) == (0, b"weights!" * 4)
    for number, shard in enumerate((first, second)):
        keys = (
            "split.no",
            "split.count",
            "split.tensors.count",
            "general.alignment",
            "general.architecture",
        )
        assert [shard.fields[key].contents() for key in keys] == [number, 2, 1, 64, "lfm2moe"]
    del first, second, shard  # Windows renames no file that is mapped
    assert patch(SECOND, in_place=True, template=GROWN, split=True).template.kind == "sharp"
    assert Path(SECOND).read_bytes() == new
    restore(SECOND)
    assert snapshot(here) == {WHOLE: old}


def test_it_does_nothing_where_the_change_fits(here):
    fresh(here)
    assert batch(here, in_place=True, split=True)[0].output.name == WHOLE
    first = split_set(here / "set")[0]
    assert patch(first, in_place=True, template=GROWN, split=True).output == first


def test_what_cannot_be_split_is_refused(here):
    place = {"split.no": (UINT16, 0), "split.count": (UINT16, 2)}
    Gguf(place | {"split.no": (UINT16, 1)}).write(here / "s-00002-of-00002.gguf")
    Path(SECOND).write_bytes(b"mine")
    for name, source, cause in [
        (WHOLE, lfm(), f"{SECOND} is taken"),
        ("a.bin", lfm(), "does not end in .gguf"),
        ("b.gguf", Gguf({KEY: lfm().entries[KEY]} | lfm().entries), "no room"),
        ("c.gguf", lfm().having({"split.count": (UINT16, 0)}), "from an earlier set"),
        ("s-00001-of-00002.gguf", lfm().having(place), "split already"),
    ]:
        source.write(here / name)
        before = snapshot(here)
        with pytest.raises(RefusedError, match=cause):
            patch(name, in_place=True, template=GROWN, split=True)
        assert snapshot(here) == before
        assert (
            "--split" not in patch(name, in_place=True, template=GROWN, dry_run=True).plan.if_full
        )
    run("patch", WHOLE, "o.gguf", "--split", code=2)


def test_restore_replaces_no_file_and_discards_no_edit_unasked(here):
    original = fresh(here)
    split()
    Path(WHOLE).write_bytes(b"mine")
    assert "old name is taken" in restore(FIRST)[0].error.cause
    os.remove(WHOLE)
    Path(FIRST).write_bytes(Path(FIRST).read_bytes().replace(b"Sample", b"Edited"))
    assert "--force" in restore(WHOLE)[0].error.advice
    set_metadata(FIRST, {"general.author": "me"}, in_place=True)
    ok(restore(WHOLE, force=True))
    assert snapshot(here) == original


def test_too_little_space_offers_it(here, monkeypatch):
    lfm().having(trailer=bytes(1 << 20)).write(here / WHOLE)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: type("Usage", (), {"free": 1 << 19}))
    monkeypatch.setattr("sharp_gguf.storage.copying._would_share", lambda *_: False)
    with pytest.raises(Exception, match=r"not enough free space(?s:.*)--in-place.* --split"):
        patch(WHOLE, in_place=True, template=GROWN)
    assert split().status == "patched"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("step", ["split", "restore"])
@pytest.mark.sampled(every=7)
def test_each_operation_of_a_split_in_turn(here, step, kind):
    if kind == "kill" and not hasattr(os, "fork"):
        pytest.skip("this system cannot fork")
    act = split if step == "split" else lambda: ok(restore(FIRST))
    original = fresh(here, patched=True)
    split()
    finished = snapshot(here)
    for count in itertools.count():
        for way_on in (WHOLE, FIRST, SECOND, "again")[:: 1 if os.name != "nt" else 3]:
            fresh(here, patched=True)
            if step == "restore":
                split()
            succeeded = suffer(Way(act), fault := Fault(kind, count))
            if not fault.struck:
                assert count > 15
                return
            if succeeded:
                assert visible(snapshot(here)) == (finished if step == "split" else original), count
            elif step == "split" and kind in ("error", "Ctrl-C"):  # it is whole or split, and loads
                assert [one.error for one in inspect(here)] == [None], count
            if way_on == "again" and step == "split":
                split()
                assert visible(snapshot(here)) == finished, count
            ok(restore(WHOLE if way_on == "again" else way_on))
            assert visible(snapshot(here)) == original, (count, way_on)


def test_a_torn_first_sector_is_put_right(here):
    original = fresh(here)
    split()
    os.remove(FIRST)
    with open(SECOND, "r+b") as file:
        file.write(bytes(100))
    ok(restore(WHOLE))
    assert snapshot(here) == original


def test_a_real_process_is_killed_at_random_moments(here):
    rng, command = (
        random.Random(5),
        [*COMMAND, "set", WHOLE, "general.author=me", "--in-place", "--split"],
    )
    for _ in range(12):
        original = fresh(here)
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
            while child.poll() is None and os.listdir() == [WHOLE]:
                pass
            time.sleep(rng.uniform(0, 0.02))
            child.kill()
        ok(restore(rng.choice([WHOLE, FIRST, SECOND])))
        assert visible(snapshot(here)) == original


def test_the_frozen_records_of_version_2_are_restored(here):
    """The files in `data/v2` stand for users' models. Never write them again."""
    frozen = Path(__file__).parent / "data" / "v2"
    shutil.copytree(frozen, here, dirs_exist_ok=True, copy_function=shutil.copyfile)  # for Wine
    for path in list(here.rglob("*.bin*")):  # git would not keep a .gguf
        path.rename(path.with_name(path.name.replace(".bin", ".gguf")))
    expected = json.loads(Path("originals.json").read_bytes())
    os.remove("originals.json")
    ok(restore("."))
    assert {
        name: hashlib.sha256(data).hexdigest() for name, data in snapshot(here).items()
    } == expected
