"""Relinked caches as releases left them. The files in `data` stand for users' own: never write
them again."""

import shutil
import sys

import pytest

from sharp_gguf import fix, inspect, patch, restore
from tests.support.files import small_model
from tests.support.hub_cache import cache, tree, unpacked

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it makes links")


def blobs(name):
    return sorted((cache() / f"models--acme--{name}" / "blobs").iterdir())


@pytest.mark.parametrize("release", ["0.4.0", "0.5.0"])
def test_it_is_restored_whole(home, here, release):
    unpacked(release, "relinked", cache())
    assert [found.template.kind for found in inspect(installed=True)] == ["sharp"] * 2
    assert [done.status for done in restore(installed=True)] == ["restored"] * 2
    assert tree(cache()) == unpacked(release, "published", here / "published")


def test_a_blob_that_was_pruned_comes_back_from_the_record(home, here):
    unpacked("0.4.0", "relinked", cache())
    blobs("m")[0].unlink()
    restore(installed=True)
    assert tree(cache()) == unpacked("0.4.0", "published", here / "published")


def test_the_next_relink_moves_it_over(home, here):
    unpacked("0.4.0", "relinked", cache())
    assert {found.mend_status.name for found in inspect(installed=True)} == {"outdated"}
    before = tree(cache())
    assert (fix(installed=True, relink=True, dry_run=True)[0].status, tree(cache())) == (
        "planned",
        before,
    )
    for done in fix(installed=True, relink=True):
        assert (done.mend_status.name, done.template.terse_default) == ("in effect", False)
    assert [len(blobs("m")), len(blobs("f"))] == [1, 2]
    restore(installed=True)
    assert tree(cache()) == unpacked("0.4.0", "published", here / "published")


def test_a_blob_that_was_orphaned_is_freed_and_no_other(home):
    unpacked("0.4.0", "relinked", cache())
    repository = cache() / "models--acme--m"
    shutil.rmtree(repository / "snapshots")  # new weights, and then `hf cache prune`
    blobs("m")[1].unlink()
    (link := repository / "snapshots/b/m-Q8_0.gguf").parent.mkdir(parents=True)
    link.symlink_to(small_model(repository / "blobs" / ("b" * 64)))
    small_model(repository / "blobs" / ("c" * 64), "early")
    patch("acme/m", relink=True)
    assert [blob.name[0] for blob in blobs("m")] == ["b", "c"]
