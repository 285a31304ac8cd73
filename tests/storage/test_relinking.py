"""`--relink` when things go wrong. The cache is filled by `huggingface_hub`."""

import itertools
import os
import shutil
import sys
from contextlib import suppress

import pytest
from filelock import FileLock
from huggingface_hub import scan_cache_dir

from sharp_gguf import RefusedError, SharpError, StorageError, batch, inspect, patch, restore
from tests.support.faults import Fault, watching_disk
from tests.support.files import model_folder, small_model, snapshot, stored_template
from tests.support.hub_cache import cache, tree
from tests.support.stock import stock

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it forks, and makes links")


@pytest.fixture
def gguf(repositories):
    small_model(repositories.publish("acme/m/m-Q8_0.gguf"))
    return repositories.download("acme/m") / "m-Q8_0.gguf"


@pytest.fixture
def folder(repositories):
    files = {"chat_template.jinja": stock(), "tokenizer_config.json": {"chat_template": stock()}}
    model_folder(
        repositories.publish("acme/f/x").parent, files | {"model.safetensors": "w" * 99_000}
    )
    return repositories.download("acme/f")


def publishers():
    return {
        name: data
        for name, data in snapshot(cache()).items()
        if "/blobs/" in name and "sharp" not in name
    }


def struck(action, kind, count):
    """It runs in a child, so that a kill is real."""
    if not (child := os.fork()):
        try:
            with (
                watching_disk(fault := Fault(kind, count)),
                suppress(SharpError, KeyboardInterrupt),
            ):
                action()
            os._exit(9 if fault.struck else 0)
        finally:
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, 9)
    return bool(code)


@pytest.mark.filterwarnings("ignore:.*fork.*")
@pytest.mark.parametrize("kind", ["error", "kill", "full disk"])
@pytest.mark.parametrize("form", ["gguf", "folder"])
@pytest.mark.parametrize("undoing", [False, True])
@pytest.mark.sampled(every=5)
def test_a_fault_at_each_step_leaves_a_model_that_loads_and_can_be_restored(
    request, form, kind, undoing
):
    model = request.getfixturevalue(form)
    before, blobs = tree(cache()), publishers()

    def relink():
        return patch(model, relink=True)

    for count in itertools.count():
        if undoing:
            relink()
        was_struck = struck((lambda: restore(model)) if undoing else relink, kind, count)
        (found,) = inspect(model)
        assert (found.error, found.template.kind in ("stock", "sharp")) == (None, True), count
        assert publishers().items() >= blobs.items(), count
        if not undoing:
            assert relink().template.kind == inspect(model)[0].template.kind == "sharp", count
        assert restore(model)[0].status != "failed", count
        left = {name: held for name, held in tree(cache()).items() if not name.startswith(".locks")}
        assert left == {
            name: held for name, held in before.items() if not name.startswith(".locks")
        }, count
        if not was_struck:
            break
    assert count > 5


def test_a_folder_writes_only_its_small_files_and_the_cache_stays_sound(folder):
    (done,) = batch("acme/f", relink=True)
    assert 0 < sum(change.written_bytes for change in done.plan.work) < 20_000
    assert sorted(os.listdir(folder)) == sorted(snapshot(cache().parents[3] / "published/acme/f"))
    assert not scan_cache_dir(cache()).warnings


def test_a_blob_that_two_snapshots_share_is_changed_for_one(gguf, repositories):
    repositories.publish("acme/m/README.md").write_text("News.")
    newer = repositories.download("acme/m") / gguf.name
    patch("acme/m:Q8_0", relink=True)
    assert [b"Sharp" in stored_template(path) for path in (gguf, newer)] == [False, True]


def test_a_pruned_blob_comes_back_from_the_undo_record(gguf):
    before, blob = tree(cache()), gguf.resolve()
    patch(gguf, relink=True)
    blob.unlink()
    assert restore(gguf)[0].status == "restored"
    assert tree(cache()) == before


def test_a_download_that_holds_the_lock_is_not_disturbed(gguf):
    with FileLock(cache() / ".locks/models--acme--m" / f"{gguf.resolve().name}.lock"):
        before = tree(cache())
        with pytest.raises(RefusedError, match="another program is downloading it"):
            patch(gguf, relink=True)
        assert tree(cache()) == before


def test_a_read_only_cache_gets_a_clear_error(gguf):
    def read_only(name, real, *arguments, **keywords):
        writes = name in ("replace", "unlink") or (
            name == "open" and arguments[1] & (os.O_WRONLY | os.O_RDWR)
        )
        if writes or (name == "Path.open" and set(str(arguments[1:2])) & set("wax+")):
            raise OSError(30, os.strerror(30))
        return real(*arguments, **keywords)

    before = tree(cache())
    with watching_disk(read_only), pytest.raises(StorageError, match="Read-only file system"):
        patch(gguf, relink=True)
    assert tree(cache()) == before


def test_a_cache_without_links_gets_the_same_result(gguf):
    blob = gguf.resolve()
    gguf.unlink()
    shutil.move(blob, gguf)
    before = tree(cache())
    patch("acme/m", relink=True)
    assert (b"Sharp" in stored_template(gguf), os.listdir(gguf.parent)) == (True, [gguf.name])
    restore("acme/m")
    assert tree(cache()) == before
