"""Several names for the same bytes in the Hugging Face cache."""

import os
import sys

import pytest
from huggingface_hub.utils import _shared_blobs

from scripts.sample_model import make_model
from sharp_gguf import batch, fix, inspect, patch, restore
from sharp_gguf.jinja.chats import user
from tests.support.files import lfm, ollama_model, small_model
from tests.support.hub_cache import by_name, cache, tree
from tests.support.program import run
from tests.support.stock import stock

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it makes links")


def share(file):
    """Move a downloaded file into the shared blobs, as `hf download` does with a Xet file."""
    blob = file.parent / os.readlink(file)
    _shared_blobs.publish_blob_to_shared_store(
        blob_path=os.path.abspath(blob),
        xet_hash="ab" * 32,
        cache_dir=cache(),
        expected_size=file.stat().st_size,
    )
    assert blob.is_symlink()


def without_locks():
    return {name: held for name, held in tree(cache()).items() if not name.startswith(".locks")}


@pytest.mark.parametrize("second", ["other/m/a.gguf", "acme/m/b.gguf"])
def test_each_of_two_names_for_one_blob_can_be_named_fixed_and_restored(repositories, second):
    names = ["acme/m/a.gguf", second]
    for name in names:
        small_model(repositories.publish(name))
    files = [repositories.download(name[:-7]) / name[-6:] for name in names]
    if second.startswith("other"):
        share(files[0])
        share(files[1])
    assert files[0].samefile(files[1])
    before = without_locks()
    assert [inspect(name)[0].path for name in names] == list(map(str, files))
    done = fix(installed=True, relink=True)
    assert [(result.address, result.status) for result in done] == [(n, "patched") for n in names]
    assert [result.mend_status.name for result in done] == ["in effect"] * 2
    assert ("b.gguf" in done[0].notes[0]) == second.endswith("b.gguf")
    assert [result.status for result in restore(installed=True)] == ["restored"] * 2
    assert without_locks() == before


def test_the_quants_of_one_repository_do_not_lock_each_other_out(repositories):
    for index in range(6):
        lfm().having({"general.name": b"%d" % index}).write(
            repositories.publish(f"a/m/{index}.gguf")
        )
    repositories.download("a/m")
    assert [done.status for done in batch("a/m", relink=True, jobs=6)] == ["patched"] * 6


@pytest.mark.parametrize("has_its_blob", [True, False])
def test_the_link_that_llama_server_makes_into_the_shared_blobs(repositories, has_its_blob):
    name = "LiquidAI/Sample-GGUF:Q4_K_M"
    make_model(repositories.publish("LiquidAI/Sample-GGUF/Sample-Q4_K_M.gguf"), stock())
    older = repositories.download("LiquidAI/Sample-GGUF") / "Sample-Q4_K_M.gguf"
    share(older)
    repositories.publish("LiquidAI/Sample-GGUF/README.md").write_text("News.")

    def is_terse():
        with by_name("-hf", name) as server:
            return "answer first" in server.ask("/apply-template", {"messages": [user()]})["prompt"]

    assert not is_terse()
    (newer,) = set(older.parents[1].glob("*/*.gguf")) - {older}
    assert os.readlink(newer).endswith("ab" * 32)
    if not has_its_blob:
        (older.parent / os.readlink(older)).unlink()
        older.unlink()
    original, shared = newer.read_bytes(), tree(cache() / "blobs")
    patch(name, relink=True)
    assert (is_terse(), tree(cache() / "blobs")) == (True, shared)
    assert repositories.downloads == ["Sample-Q4_K_M.gguf"]
    assert restore(name)[0].status == "restored"
    assert (newer.read_bytes(), newer.resolve().name) == (original, "ab" * 32)
    assert not list(cache().rglob("*sharp*"))


def test_an_address_names_its_model_and_nothing_else(repositories, home, here):
    for name in ("acme/m/a.gguf", "acme/n/b.gguf", "acme/o/c.gguf"):
        lfm().having({"general.name": name.encode()}).write(repositories.publish(name))
        repositories.download(name[:6])
    in_the_way = small_model(here / "acme/m/a.gguf")
    small_model(home / ".lmstudio/models/acme/n/b.gguf")
    manifest = ollama_model(home / ".ollama/models", "acme/m/q8", lfm())
    manifest.parents[2].rename(manifest.parents[3] / "hf.co")
    results = inspect(installed=True)
    assert len(results) == 5
    for result in results:
        assert [found.path for found in inspect(result.address)] == [result.path]
    assert "acme/o/c.gguf" in [result.address for result in results]
    (line,) = [
        line for line in run("inspect", "--installed").out.splitlines() if "c.gguf --" in line
    ]
    assert " acme/m/a.gguf" not in line
    assert str(in_the_way) not in line
