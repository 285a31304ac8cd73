"""Any shard stands for its set."""

import hashlib

import pytest

from sharp_gguf import FormatError, RefusedError, batch, inspect, patch, restore
from tests.support.files import GROWN, snapshot, split_set


@pytest.fixture
def shards(here):
    return split_set(here / "in")


@pytest.mark.parametrize("given", range(3))
def test_patch_writes_the_complete_set(shards, here, given):
    patch(shards[given], "out.gguf", verify=True)
    written = sorted(here.glob("*.gguf"))
    assert [path.name for path in written] == [f"out-0000{n}-of-00003.gguf" for n in "123"]
    assert [path.read_bytes() for path in written[1:]] == [one.read_bytes() for one in shards[1:]]
    (found,) = inspect(written[given])
    assert (found.shards, found.template.kind) == (3, "sharp")
    assert found.size_bytes == sum(path.stat().st_size for path in written)


@pytest.mark.parametrize("template", [None, GROWN])
def test_in_place_touches_the_first_shard_only(shards, here, template):
    original = snapshot(here)
    patch(shards[2], in_place=True, template=template)
    changed = {name for name, data in snapshot(here).items() if original.get(name) != data}
    assert changed == {f"in/{shards[0].name}", f"in/{shards[0].name}.sharp-undo"}
    restore(shards[1])
    assert snapshot(here) == original


def test_a_set_is_one_model_in_a_batch(shards, here):
    assert [result.status for result in batch([*shards, "in"], "out")] == ["patched"]
    assert snapshot(here / "out").keys() == snapshot(here / "in").keys()


def test_an_output_whose_shards_are_the_inputs_is_refused(shards):
    with pytest.raises(RefusedError, match="same file"):
        patch(shards[0], "in/model.gguf", force=True)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda shards: shards[2].unlink(), "shard 3 of 3 is missing: model-00003"),
        (lambda shards: shards[0].unlink(), "shard 1 of 3 is missing"),
        (lambda shards: shards[2].write_bytes(shards[2].read_bytes()[:-4]), "00003.gguf: is cut"),
        (lambda shards: shards[2].write_bytes(shards[1].read_bytes()), "is not shard 3 of 3"),
    ],
)
def test_an_incomplete_set_is_refused(shards, spoil, cause):
    spoil(shards)
    with pytest.raises(FormatError, match=cause):
        patch(shards[1], "out.gguf")


def test_a_renamed_shard_is_refused(shards):
    with pytest.raises(FormatError, match="names back"):
        patch(shards[0].rename("lone.gguf"), "out.gguf")


@pytest.mark.parametrize("output", ["out.gguf", None])
def test_verify_gives_one_hash_of_all_the_shards_tensor_data(shards, output):
    done = patch(shards[0], output, in_place=not output, verify=True)
    assert done.tensor_sha256 == hashlib.sha256(b"weights!" * 8).hexdigest()
