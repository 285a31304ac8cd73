"""`--relink` when things go wrong. The cache is filled by `huggingface_hub`."""

import itertools
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from filelock import FileLock
from huggingface_hub import scan_cache_dir
from huggingface_hub.utils import _shared_blobs

from sharp_gguf import RefusedError, SharpError, StorageError, batch, fix, inspect, patch, restore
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
@pytest.mark.sampled(every=3, each="kind")
def test_a_fault_at_each_step_leaves_a_model_that_loads_and_can_be_restored(
    request, form, kind, undoing
):
    model = request.getfixturevalue(form)
    before = tree(cache())

    def relink():
        return patch(model, relink=True)

    for count in itertools.count():
        if undoing:
            relink()
        was_struck = struck((lambda: restore(model)) if undoing else relink, kind, count)
        (found,) = inspect(model)
        assert found.error is None, count
        is_torn = form == "gguf" and kind != "error"
        assert is_torn or found.template.kind in ("stock", "sharp"), count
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


def new_commit(repositories, name):
    repositories.publish(f"{name}/README.md").write_text(str(len(repositories.downloads)))
    return repositories.download(name)


def test_the_change_follows_the_blob_and_needs_no_space(gguf, repositories):
    blob, original = gguf.resolve(), gguf.read_bytes()
    inode = blob.stat().st_ino
    assert "every snapshot" in patch("acme/m:Q8_0", relink=True).notes[0]
    newer = new_commit(repositories, "acme/m") / gguf.name
    scan_cache_dir(cache()).delete_revisions(gguf.parent.name).execute()
    assert (b"Sharp" in stored_template(newer), blob.stat().st_ino) == (True, inode)
    assert inspect("acme/m:Q8_0")[0].mend_status.name == "in effect"
    restore("acme/m:Q8_0")
    assert (newer.read_bytes(), list(cache().rglob("*sharp*"))) == (original, [])


@pytest.mark.parametrize("is_freed", [False, True])
def test_the_shared_store_is_never_changed(gguf, is_freed):
    blob, original = gguf.resolve(), gguf.read_bytes()
    _shared_blobs.publish_blob_to_shared_store(
        blob_path=str(blob), xet_hash="ab" * 32, cache_dir=cache(), expected_size=len(original)
    )
    before, store = tree(cache()), tree(cache() / "blobs")
    assert blob.is_symlink()
    patch(gguf, relink=True)
    assert (b"Sharp" in stored_template(gguf), tree(cache() / "blobs")) == (True, store)
    if is_freed:
        shutil.rmtree(cache() / "blobs" / "ab")
    restore(gguf)
    assert (gguf.read_bytes(), tree(cache()) == before) == (original, not is_freed)


def test_a_blob_with_another_hard_link_is_replaced(gguf, here):
    os.link(gguf.resolve(), here / "mine.gguf")
    patch(gguf, relink=True)
    assert [b"Sharp" in stored_template(path) for path in (gguf, here / "mine.gguf")] == [
        True,
        False,
    ]


def test_a_link_that_leads_out_of_the_repository_is_refused(gguf, here):
    gguf.unlink()
    gguf.symlink_to(small_model(here / "mine.gguf"))
    with pytest.raises(RefusedError, match="leads out of its repository"):
        patch(gguf, relink=True)


def test_an_edit_to_a_relinked_file_outlives_a_commit_and_a_restore(folder, repositories):
    patch(folder, relink=True)
    with (folder / "chat_template.jinja").open("a") as file:
        file.write("{# mine #}")
    newer = new_commit(repositories, "acme/f")
    assert [restore("acme/f")[0].status, fix("acme/f", relink=True)[0].status] == ["failed"] * 2
    assert (newer / "chat_template.jinja").read_text().endswith("{# mine #}")
    restore("acme/f", force=True)
    assert (newer / "chat_template.jinja").read_text() == stock()


def test_an_edit_to_the_template_file_is_kept(gguf):
    file = fix(gguf)[0].output
    file.write_bytes(edited := file.read_bytes() + b"{# mine #}")
    assert [fix(gguf, terse=True)[0].status, restore(gguf)[0].status] == ["failed"] * 2
    assert file.read_bytes() == edited
    restore(gguf, force=True)
    assert list(file.parent.iterdir()) == []


def test_a_template_goes_into_a_file_that_the_repository_has(repositories):
    from transformers import AutoTokenizer

    model_folder(repositories.publish("acme/f/x").parent, {})
    repositories.download("acme/f")
    before = tree(cache())
    patch("acme/f", relink=True)
    tokenizer = AutoTokenizer.from_pretrained("acme/f", cache_dir=cache(), local_files_only=True)
    assert "Sharp" in tokenizer.chat_template
    assert "chat_template.jinja" not in str(tree(cache()))
    (restored,) = restore("acme/f")
    assert tree(cache()) == before
    assert (restored.template.is_our_work, restored.warnings) == (False, ())


def test_a_model_that_was_published_with_our_template_is_restored_to_that(repositories):
    patch(small_model(Path("stock.gguf")), repositories.publish("acme/p/p.gguf"))
    repositories.download("acme/p")
    before = tree(cache())
    assert fix("acme/p", relink=True, terse=False)[0].status == "patched"
    (restored,) = restore("acme/p")
    assert (restored.status, tree(cache())) == ("restored", before)


def test_a_name_that_is_not_downloaded_lists_those_that_are(gguf):
    with pytest.raises(StorageError) as caught:
        patch("acme/m:Q4_K_M", relink=True)
    assert "acme/m/m-Q8_0.gguf" in caught.value.advice
    assert "hf download acme/m --include '*Q4_K_M*'" in caught.value.advice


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
