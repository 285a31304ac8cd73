"""Each of the executor's precautions, by the one thing that goes wrong without it."""

import os
import stat
import sys
import threading
from pathlib import Path

import pytest

from sharp_gguf import FormatError, RefusedError, StorageError, batch, export, patch, restore
from sharp_gguf.commands.workers import Workers
from sharp_gguf.storage import locking
from sharp_gguf.storage.executor import execute
from sharp_gguf.stores.opening import open_model
from sharp_gguf.stores.outputs import plan_copy
from tests.support.faults import watching_disk
from tests.support.files import GROWN, lfm, model_folder, snapshot, split_set
from tests.support.stock import stock

posix_only = pytest.mark.skipif(os.name == "nt", reason="Windows has no such thing")
RECORD = Path("model.gguf.sharp-undo")


def once_planned(meddle):
    """Meddles just before the lock is taken, which is after the plan was made."""
    waiting = [meddle]

    def act(name, real, *arguments, **keywords):
        if name == "open" and str(arguments[0]).endswith("-lock") and waiting:
            waiting.pop()()
        return real(*arguments, **keywords)

    return watching_disk(act)


def after_writing(meddle):
    """Meddles with the temporary model once it is synced, before it is read back."""

    def act(name, real, *arguments, **keywords):
        if name == "fsync" and (written := Path(".out.gguf.sharp-tmp")).exists():
            with open(written, "r+b") as file:
                meddle(file)
        return real(*arguments, **keywords)

    return watching_disk(act)


def test_a_record_that_appears_after_planning_is_not_overwritten(model):
    with once_planned(lambda: RECORD.write_text("newer")), pytest.raises(RefusedError):
        patch(model, in_place=True)
    assert RECORD.read_text() == "newer"


def test_an_edit_that_keeps_the_size_and_the_time_is_not_overwritten(model):
    status, edited = model.stat(), model.read_bytes().replace(b"tools", b"TOOLS", 1)

    def edit():
        with open(model, "r+b") as file:
            file.write(edited)
        os.utime(model, ns=(status.st_atime_ns, status.st_mtime_ns))

    with once_planned(edit), pytest.raises(RefusedError, match="changed during"):
        patch(model, in_place=True)
    assert model.read_bytes() == edited


@pytest.mark.parametrize(
    ("meddle", "error", "cause"),
    [
        (lambda file: (file.seek(0, os.SEEK_END), file.write(b"x")), StorageError, "wrong size"),
        (lambda file: file.write(b"FUGG"), FormatError, "not a GGUF file"),
    ],
)
def test_a_copy_that_is_damaged_outside_the_template_is_not_kept(model, meddle, error, cause):
    with after_writing(meddle), pytest.raises(error, match=cause):
        patch(model, "out.gguf")
    assert os.listdir() == ["model.gguf"]


def test_a_record_that_does_not_read_back_stops_the_patch(model, here):
    def corrupt(name, real, *arguments, **keywords):
        if name == "write" and b"undo record" in bytes(arguments[1]):
            arguments = arguments[0], bytes(arguments[1]).replace(b"binding", b"bending")
        return real(*arguments, **keywords)

    with watching_disk(corrupt), pytest.raises(StorageError, match="did not read back"):
        patch(model, in_place=True)
    assert snapshot(here) == {"model.gguf": bytes(lfm())}


def durable_steps(action):
    steps = []

    def note(name, real, *arguments, **keywords):
        result = real(*arguments, **keywords)
        if name == "fsync":
            steps.append("sync folder" if stat.S_ISDIR(os.fstat(arguments[0]).st_mode) else "sync")
        elif name in ("replace", "unlink") and not str(arguments[-1]).endswith(
            ("-tmp", "-lock", "entry.gguf")
        ):
            steps.append(f"{name} {Path(arguments[-1]).name}")
        return result

    with watching_disk(note):
        action()
    return ", ".join(steps)


@posix_only
def test_every_file_is_synced_before_its_rename_and_its_folder_after(model):
    assert durable_steps(lambda: patch(model, "o")) == "sync, replace o, sync folder"
    assert durable_steps(lambda: export("t")) == "sync, replace t, sync folder"
    assert durable_steps(lambda: patch(model, in_place=True, template=GROWN)) == (
        f"sync, sync, replace {RECORD}, sync folder, replace model.gguf, sync folder"
    )
    assert durable_steps(lambda: restore(model)) == (
        f"sync, replace model.gguf, sync folder, unlink {RECORD}, sync folder"
    )


@posix_only
def test_a_restore_that_finds_the_original_syncs_it_before_the_record_goes(model):
    patch(model, in_place=True)
    lfm().write(model)
    assert durable_steps(lambda: restore(model)) == f"sync, unlink {RECORD}, sync folder"


def test_an_overwrite_that_fails_is_rolled_back(model):
    def fail_once_written(name, real, *arguments, **keywords):
        if name == "fsync" and b"edition" in original_open().read():
            raise OSError("the disk failed")
        return real(*arguments, **keywords)

    with open(model, "rb", buffering=0) as file:

        def original_open():
            file.seek(0)
            return file

        with watching_disk(fail_once_written), pytest.raises(StorageError, match="disk failed"):
            patch(model, in_place=True)
    assert model.read_bytes() == bytes(lfm())


def test_a_rollback_is_synced(model):
    """The first sync of the model fails, so the one that is seen belongs to the rollback."""
    syncs = []

    def fail_the_first(name, real, *arguments, **keywords):
        if name == "fsync" and os.path.samestat(os.fstat(arguments[0]), model.stat()):
            syncs.append(name)
            if len(syncs) == 1:
                raise OSError("the disk failed")
        return real(*arguments, **keywords)

    with watching_disk(fail_the_first), pytest.raises(StorageError):
        patch(model, in_place=True)
    assert len(syncs) == 2


@pytest.mark.parametrize("replacing", [True, False])
def test_a_set_that_cannot_be_renamed_whole_does_not_load(here, replacing):
    first = split_set(here / "in")[0]
    if replacing:
        patch(first, "out.gguf", template=GROWN)

    def fail_the_second(name, real, *arguments, **keywords):
        if name == "replace" and "00002" in str(arguments[1]):
            raise OSError("the disk failed")
        return real(*arguments, **keywords)

    with watching_disk(fail_the_second), pytest.raises(StorageError):
        patch(first, "out.gguf", force=True)
    assert [path.name[4:9] for path in sorted(here.glob("*.gguf"))] == [
        "00002",
        "00003",
    ] * replacing


def test_an_input_that_changed_after_planning_is_not_even_copied(model):
    copied = []
    with once_planned(lambda: lfm("early").write(model)), pytest.raises(RefusedError):
        patch(model, "out.gguf", progress=lambda *_: copied.append(True))
    assert copied == []


@pytest.mark.parametrize(
    ("operation", "nothing", "cause"),
    [("write", 0, "accepted no bytes"), ("read", b"", "became shorter")],
)
def test_a_disk_that_makes_no_progress_ends_the_run(model, monkeypatch, operation, nothing, cause):
    monkeypatch.delattr(os, "copy_file_range", raising=False)
    patience = iter(range(100))

    def idle(name, real, *arguments, **keywords):
        if name != operation:
            return real(*arguments, **keywords)
        next(patience)
        return nothing

    with watching_disk(idle), pytest.raises(StorageError, match=cause):
        patch(model, "out.gguf", pad=False)


def test_verify_reads_back_all_of_a_folders_file(here):
    model_folder(here, {"tokenizer_config.json": {"chat_template": stock()}})

    def corrupt(name, real, *arguments, **keywords):
        if name == "fsync" and (written := Path(".tokenizer_config.json.sharp-tmp")).exists():
            with open(written, "r+b") as file:
                file.write(b" ")
        return real(*arguments, **keywords)

    with watching_disk(corrupt), pytest.raises(StorageError, match="read back differs"):
        patch(here, in_place=True, verify=True)


def test_the_written_header_must_hold_the_template_and_pass_the_guard(model):
    renamed = model.read_bytes().index(b"chat_template")
    with (
        after_writing(lambda file: (file.seek(renamed), file.write(b"CHAT"))),
        pytest.raises(StorageError, match="does not hold the wanted"),
    ):
        patch(model, "out.gguf")
    opened = open_model(model)
    plan = plan_copy(opened, opened.slots, lambda _: "it is wrong", Path("out.gguf"))
    with pytest.raises(StorageError, match="failed its last check: it is wrong"):
        execute(plan)


def test_a_batch_commits_nothing_without_leave(model, monkeypatch):
    def refused(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Workers, "wait_for_go_ahead", refused)
    with pytest.raises(KeyboardInterrupt):
        batch(model, in_place=True)
    assert model.read_bytes() == bytes(lfm())


@posix_only
def test_a_replaced_file_keeps_a_mode_that_a_new_one_would_not_get(model):
    model.chmod(0o666)
    patch(model, in_place=True, template=GROWN)
    assert stat.S_IMODE(model.stat().st_mode) == 0o666


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="needs root on Linux")
@pytest.mark.parametrize("may_give_away", [True, False])
def test_a_replaced_file_keeps_its_owner_group_and_attributes(model, monkeypatch, may_give_away):
    os.chown(model, 1234, 5678)
    os.setxattr(model, "user.origin", b"a download")
    real_chown = os.chown

    def chown(path, owner, group):
        if owner != -1 and not may_give_away:
            raise PermissionError
        real_chown(path, owner, group)

    monkeypatch.setattr(os, "chown", chown)
    for step in (lambda: patch(model, in_place=True, template=GROWN), lambda: restore(model)):
        step()
        assert (model.stat().st_uid, model.stat().st_gid) == (1234 * may_give_away, 5678)
        assert os.getxattr(model, "user.origin") == b"a download"


@posix_only
def test_a_lock_on_a_file_that_was_replaced_meanwhile_is_no_lock(model, monkeypatch):
    real_lockf, lock = os.lockf, Path(".model.gguf.sharp-lock")

    def lockf(*arguments):
        lock.unlink()  # its holder ends, and a third run starts
        lock.write_text("a third run's")
        real_lockf(*arguments)

    monkeypatch.setattr(os, "lockf", lockf)
    with pytest.raises(RefusedError, match="another sharp-gguf run"):
        patch(model, in_place=True)
    assert lock.read_text() == "a third run's"


@posix_only
def test_a_link_under_the_locks_name_is_not_followed(model):
    os.symlink("elsewhere", ".model.gguf.sharp-lock")
    with pytest.raises(StorageError):
        patch(model, in_place=True)
    assert not os.path.exists("elsewhere")


def test_two_threads_do_not_share_a_lock(model):
    with locking.locked(model), pytest.raises(RefusedError, match="another sharp-gguf run"):
        patch(model, in_place=True)


@posix_only
@pytest.mark.parametrize(
    "name", ["model.gguf.sharp-undo", ".model.gguf.sharp-lock", "f/tokenizer_config.json"]
)
def test_a_named_pipe_is_refused_and_not_waited_for(model, here, name):
    model_folder(here / "f", {"chat_template.jinja": stock()})
    Path(name).unlink(missing_ok=True)
    os.mkfifo(name)
    with pytest.raises((FormatError, StorageError), match=Path(name).name):
        patch("f" if "/" in name else model, in_place=True)


def test_no_worker_gets_leave_from_a_main_thread_that_is_interrupted():
    """The main thread is held up, as on a busy machine, until after the worker has asked."""
    workers, asking, committed = Workers(1), threading.Event(), []

    def work(item):
        asking.set()
        workers.wait_for_go_ahead()
        committed.append(item)

    def interrupted():
        yield "a"
        asking.wait()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        workers.map(work, interrupted())
    assert committed == []
