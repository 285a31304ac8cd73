"""Real XFS, Btrfs and ext4 disks, and what other operating systems lack."""

import errno
import os
import random
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from scripts.loop_disk import CannotMountError, loop_disk, used_bytes
from sharp_gguf import RefusedError, StorageError, batch, inspect, patch, restore
from tests.support.faults import watching_disk
from tests.support.files import GROWN, lfm, snapshot

MIB = 1 << 20
each_slot = pytest.mark.parametrize("template", [None, GROWN], ids=["kept", "grown"])


@pytest.fixture
def mount(tmp_path):
    with ExitStack() as stack:

        def mounted(kind, size_mib=320):
            try:
                return stack.enter_context(loop_disk(kind, size_mib * MIB, tmp_path))
            except CannotMountError as error:
                pytest.skip(str(error))

        yield mounted


def heavy(path, size_mib):
    return lfm().having(trailer=random.Random(8).randbytes(size_mib * MIB)).write(path)


@each_slot
@pytest.mark.parametrize("kind", ["xfs", "btrfs"])
def test_a_copy_shares_its_data_even_where_a_second_would_not_fit(here, mount, kind, template):
    disk = mount(kind)
    model = heavy(disk / "model.gguf", 150)
    original, before = model.read_bytes(), used_bytes(disk)
    assert shutil.disk_usage(disk).free < len(original)

    patch(model, disk / "out.gguf", template=template, verify=True)
    patch(model, in_place=True, template=template)
    assert used_bytes(disk) - before < 2 * MIB
    # The same bytes as a real copy, on another filesystem, gives.
    restore(model)
    patch(model, "out.gguf", template=template)
    assert snapshot(disk) == {"model.gguf": original, "out.gguf": Path("out.gguf").read_bytes()}


def test_a_disk_that_is_really_too_small(mount):
    disk = mount("ext4", 16)
    model = heavy(disk / "model.gguf", 9)
    with pytest.raises(StorageError, match="not enough free space"):
        patch(model, disk / "out.gguf")
    with pytest.raises(StorageError, match="not enough free space"):
        batch([model], disk / "out")
    assert list(snapshot(disk)) == ["model.gguf"]
    assert patch(model, in_place=True).status == "patched"


@pytest.mark.skipif(os.name == "nt", reason="a file is not sparse there unless it is told to be")
def test_a_sparse_file_past_4_gib(here):
    elements = (1 << 30) + 8
    model = lfm().having(tensors=((0, elements, b""),)).write(here / "model.gguf")
    with model.open("r+b") as file:
        file.seek(4 * elements - 4, os.SEEK_END)
        file.write(b"last")
    size_bytes = model.stat().st_size
    patch(model, in_place=True)
    if shutil.disk_usage(here).free < 2 * size_bytes:
        pytest.skip("there is no room for a copy")
    out = patch(model, "out.gguf", template=GROWN).output
    try:
        assert inspect(out)[0].size_bytes == size_bytes + 4096 > 1 << 32
        with out.open("rb") as file:
            file.seek(-8, os.SEEK_END)
            assert file.read() == b"\0\0\0\0last"
    finally:
        out.unlink()
    assert restore(model)[0].status == "restored"


@each_slot
@pytest.mark.parametrize("answer", [errno.EXDEV, errno.ENOSYS, None])
def test_a_kernel_copy_that_does_not_work(here, monkeypatch, template, answer):
    model = heavy(here / "model.gguf", 3)
    expected = patch(model, "expected.gguf", template=template).output.read_bytes()

    def refuse(*_):
        if answer:
            raise OSError(answer, os.strerror(answer))
        return 0

    monkeypatch.setattr(os, "copy_file_range", refuse, raising=False)
    assert patch(model, "out.gguf", template=template).output.read_bytes() == expected


def test_a_system_without_the_posix_calls(here):
    model = heavy(here / "model.gguf", 3)
    expected = patch(model, "out.gguf", pad=False).output.read_bytes()
    original = model.read_bytes()
    program = """if True:
        import os, sys
        sys.modules["fcntl"] = sys.modules["resource"] = None
        for name in ("copy_file_range", "lockf", "posix_fadvise", "chown", "O_NOFOLLOW"):
            vars(os).pop(name, None)
        from sharp_gguf.cli.app import main
        main()
    """
    for command in (
        "patch model.gguf out.gguf --force --no-pad --verify",
        "patch model.gguf --in-place",
        "patch model.gguf --in-place --no-pad",
        "restore model.gguf",
    ):
        subprocess.run([sys.executable, "-c", program, *command.split()], check=True)
    assert snapshot(here) == {"model.gguf": original, "out.gguf": expected}


def test_no_file_is_open_when_it_is_renamed_or_replaced(model):
    renamed = []

    def as_windows(name, real, *arguments, **keywords):
        if name == "replace":
            renamed.append(arguments)
            held = {file.path for file in psutil.Process().open_files()}
            assert held.isdisjoint(map(os.path.realpath, arguments))
        return real(*arguments, **keywords)

    with watching_disk(as_windows):
        patch(model, "out.gguf")
        patch(model, in_place=True, template=GROWN)
        restore(model)
    assert len(renamed) == 4


def test_without_lockf_a_lock_that_cannot_be_deleted_has_a_holder(model, here, monkeypatch):
    lock = here / ".model.gguf.sharp-lock"
    lock.touch()
    monkeypatch.delattr(os, "lockf", raising=False)

    def held_open(name, real, *arguments, **keywords):
        if name == "unlink" and Path(arguments[0]).name == lock.name:
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(*arguments, **keywords)

    with pytest.raises(RefusedError, match="another sharp-gguf run"), watching_disk(held_open):
        patch(model, in_place=True)
    assert patch(model, in_place=True).status == "patched"
    assert not lock.exists()


def test_windows_file_in_use_is_explained(model, here):
    def in_use(name, real, *arguments, **keywords):
        if "r+b" in arguments:
            error = PermissionError(errno.EACCES, "Permission denied")
            error.winerror = 32
            raise error
        return real(*arguments, **keywords)

    expected = r"(?s)in use by another program.*Nothing was changed.*Unload the model"
    with pytest.raises(StorageError, match=expected), watching_disk(in_use):
        patch(model, in_place=True)
    assert snapshot(here) == {"model.gguf": bytes(lfm())}


def test_on_exfat_another_spelling_is_the_same_file(mount):
    disk = mount("exfat", 32)
    model = lfm().write(disk / "sub" / "m.gguf")
    for output in (disk / "sub" / "M.GGUF", disk / "SUB" / "m.gguf"):
        with pytest.raises(RefusedError, match="same file"):
            patch(model, output, force=True)
    results = batch([model, disk / "sub" / "M.GGUF"], in_place=True, template=GROWN)
    assert [result.status for result in results + restore(model)] == ["patched", "restored"]
    assert snapshot(disk) == {"sub/m.gguf": bytes(lfm())}


@pytest.mark.skipif(sys.platform != "linux", reason="the disk may ignore case")
def test_where_case_counts_another_spelling_is_another_file(model):
    Path("MODEL.gguf").touch()
    assert patch(model, "MODEL.gguf", force=True).status == "patched"


def test_a_clone_of_a_read_only_model_can_be_written(mount):
    model = lfm().write(mount("xfs") / "model.gguf")
    model.chmod(0o444)
    assert patch(model, model.with_name("out.gguf")).output.stat().st_mode & 0o200
