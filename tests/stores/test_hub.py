"""`hf://`, against a small hub on loopback."""

import shutil

import pytest

from scripts.sample_model import make_model
from tests.support.files import model_folder, small_model, split_set, stored_template
from tests.support.program import run
from tests.support.programs import free_port
from tests.support.stock import stock

MIB = 1 << 20


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("large") / "m.gguf", stock(), vocabulary=128_000)


def test_only_the_header_is_fetched(hub, large):
    shutil.copy(large, hub.folder)
    (found,) = run("inspect", "hf://acme/model/m.gguf", "--json").files
    assert (found["template"]["kind"], found["size_bytes"]) == ("stock", large.stat().st_size)
    assert hub.sent_bytes < 16 * MIB < large.stat().st_size / 4


def test_a_server_that_ignores_ranges_causes_no_download(hub, large):
    shutil.copy(large, hub.folder)
    hub.ranges = False
    assert "ignores range requests" in run("inspect", "hf://acme/model/m.gguf", code=1).err
    assert hub.sent_bytes < large.stat().st_size / 3  # what the sockets' buffers took


def test_a_repository_gives_the_table_of_its_quants(hub):
    small_model(hub.folder / "q4.gguf")
    small_model(hub.folder / "q5.gguf", "standard")
    split_set(hub.folder / "f16")
    files = run("inspect", "hf://acme/model", "--json").files
    assert [(one["path"], one["shards"], one["differs_from_siblings"]) for one in files] == [
        ("hf://acme/model/f16/model-00001-of-00003.gguf", 3, False),
        ("hf://acme/model/q4.gguf", 1, False),
        ("hf://acme/model/q5.gguf", 1, True),
    ]


@pytest.mark.parametrize("source", ["hf://acme/model", "hf://acme/model/tokenizer_config.json"])
@pytest.mark.parametrize("ranges", [True, False])
def test_a_template_is_taken_from_the_hub(hub, model, source, ranges):
    model_folder(hub.folder, {"tokenizer_config.json": {"chat_template": stock("early")}})
    hub.ranges = ranges
    run("patch", model, "out.gguf", "--template", source)
    assert stored_template("out.gguf").decode() == stock("early")


def test_the_hub_is_only_read(hub, model):
    shutil.copy(model, hub.folder / "m.gguf")
    small_model(hub.folder / "m.gguf")
    assert "not on this machine" in run("patch", "hf://acme/model/m.gguf", "--in-place", code=1).err
    assert "cannot be written" in run("patch", model, "hf://acme/model/m.gguf", code=2).err


@pytest.mark.parametrize(
    ("address", "file"),
    [
        ("hf://acme/model:q4_k_m", "m-Q4_K_M.gguf"),
        ("hf://acme/model:F16", "f16/m-F16-00001-of-00003.gguf"),
        ("hf.co/acme/model:BF16", "m-BF16.gguf"),
        ("https://huggingface.co/acme/model/blob/main/m-BF16.gguf", "m-BF16.gguf"),
        ("https://hf.co/acme/model/resolve/main/m-BF16.gguf?download=true", "m-BF16.gguf"),
        ("huggingface.co/acme/model/tree/main/f16", "f16/m-F16-00001-of-00003.gguf"),
    ],
)
def test_a_quants_name_or_a_browsers_address(hub, address, file):
    for name in ("m-Q4_K_M.gguf", "m-BF16.gguf", "mmproj-Q4_K_M.gguf"):
        small_model(hub.folder / name)
    split_set(hub.folder / "f16", "m-F16")
    (found,) = run("inspect", address, "--json").files
    assert found["path"].replace("@main", "") == f"hf://acme/model/{file}"


@pytest.mark.parametrize(
    ("quant", "cause"), [(":Q8_0", "2 files match"), (":Q2", "no file has"), ("", "2 files match")]
)
def test_with_no_match_or_several_the_choices_are_listed(hub, quant, cause):
    for name in ("a-Q8_0.gguf", "b-Q8_0.gguf"):
        small_model(hub.folder / name)
    said = run("patch", f"hf://acme/model{quant}", "o.gguf", code=1).err
    assert all(
        text in said
        for text in (cause, "hf://acme/model/a-Q8_0.gguf", "hf://acme/model/b-Q8_0.gguf")
    )


@pytest.mark.parametrize(
    ("address", "variables", "message"),
    [
        ("hf://acme/gated/m.gguf", {}, "is gated"),
        ("hf://acme/absent", {}, "repository not found"),
        ("hf://acme/model/absent.gguf", {}, "no such file"),
        ("hf://acme/model/m.gguf", {"HF_HUB_OFFLINE": "1"}, "offline mode is on"),
    ],
)
def test_each_trouble_has_its_message(hub, address, variables, message):
    assert message in run("inspect", address, code=1, **variables).err


def test_a_hub_that_cannot_be_reached(hub):
    closed = f"http://127.0.0.1:{free_port()}"
    assert "cannot reach" in run("inspect", "hf://acme/model/m", code=1, HF_ENDPOINT=closed).err


def test_without_the_extra(hub, here):
    (here / "huggingface_hub.py").write_text("raise ImportError")
    assert "`hub` extra" in run("inspect", "hf://acme/model", code=1, PYTHONPATH=str(here)).err


@pytest.mark.parametrize("busy", [[429], [None, None, 503]])
@pytest.mark.parametrize("address", ["hf://acme/model", "hf://acme/model/m.gguf"])
def test_a_busy_hub_is_asked_again(hub, address, busy):
    small_model(hub.folder / "m.gguf")
    hub.busy = busy[:]
    assert run("inspect", address, "--json").files[0]["template"]["kind"] == "stock"
    assert not hub.busy


def test_the_hubs_other_spellings_of_an_address(hub):
    small_model(hub.folder / "m.gguf")
    hub.revision = "refs/pr/1"
    (found,) = run("inspect", "hf://models/acme/model@refs/pr/1/m.gguf", "--json").files
    assert (found["path"], found["error"]) == ("hf://acme/model@refs/pr/1/m.gguf", None)


def test_the_vocabularys_rules_need_only_the_header(hub, large):
    shutil.copy(large, hub.folder)
    (found,) = run("check", "hf://acme/model/m.gguf", "--json", code=1).files
    assert {"bos", "turn-end", "control-tokens", "tokenizer"} <= {
        one["id"] for one in found["checks"]
    }
    assert hub.sent_bytes < 16 * MIB
