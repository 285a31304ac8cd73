"""What Ollama 0.40 does to old files, by its source. No such Ollama can be run here."""

import hashlib
import json

import pytest

from sharp_gguf import RefusedError, fix, inspect, patch, restore
from tests.support.engines import sharp
from tests.support.files import lfm, ollama_model

OLD, CONVERTED = b"output_norm.weight", b"token_embd_norm.weight"


def with_tensor(name, template="think"):
    return lfm(template, "lfm2").having(tensor_names=(name,))


def convert(store, name, old, new):
    """The model's list names its old file first, and the new one gets a hidden tag too."""
    kinds = []
    for runner, gguf in (("ggml", old), ("llamacpp", new)):
        config = {"renderer": "lfm2-thinking"} if runner == "llamacpp" else {}
        manifest = ollama_model(store, f"library/{name}/latest", gguf, config)
        data = manifest.read_bytes()
        manifest.unlink()
        digest = hashlib.sha256(data).hexdigest()
        (store / "blobs" / f"sha256-{digest}").write_bytes(data)
        kinds.append({"runner": runner, "digest": f"sha256:{digest}"})
    listed = store / f"manifests-v2/ollama.com/library/{name}/latest"
    listed.parent.mkdir(parents=True)
    listed.write_text(json.dumps({"manifests": kinds}))
    ollama_model(store, f"library/llamacpp/{digest}", new)


def test_the_converted_file_is_read_and_its_hidden_tag_is_no_model(home):
    convert(home / ".ollama/models", "m", lfm("early"), lfm("think"))
    (found,) = inspect(installed=True)
    assert (found.listed_as, found.template.profile) == ("m:latest", "think")


def test_a_file_whose_conversion_would_hide_sharp_is_refused_before_the_upload(home, new):
    new.version, store = "0.40.0", home / ".ollama/models"
    ollama_model(store, "library/m/latest", with_tensor(OLD))
    with pytest.raises(RefusedError, match="converts this file") as caught:
        patch("ollama://m", "ollama://new")
    assert "ollama run m:latest" in caught.value.advice
    assert (fix("ollama://m")[0].status, new.uploads) == ("failed", 0)
    convert(store, "m", with_tensor(OLD), with_tensor(CONVERTED))
    assert patch("ollama://m", "ollama://new").status == "patched"


def test_an_earlier_ollama_takes_that_file_with_a_warning_and_a_later_one_ends_its_effect(
    new, here
):
    done = patch(with_tensor(OLD).write(here / "m.gguf"), "ollama://new")
    assert any("from 0.40" in warning for warning in done.warnings)
    assert inspect("ollama://new")[0].mend_status.name == "in effect"
    new.version = "0.40.0"
    assert inspect("ollama://new")[0].mend_status.name == "cannot be mended here"


def test_a_copy_under_any_name_is_no_model_that_restore_passes_over(home):
    ollama_model(home / ".ollama/models", "library/mine/latest", lfm(sharp().encode()))
    assert "ollama rm mine:latest" in restore(installed=True)[0].error.cause


@pytest.mark.parametrize(
    ("words", "is_preferred"),
    [
        ("content.split('</think>')", True),
        ('content.split("</think>")', True),
        ("content.split('</think>') reasoning_content", False),
        ("content.split('</think>') <SPECIAL_12>", False),
        ("</think>", False),
    ],
)
def test_a_template_that_only_splits_at_the_closing_tag_supports_thinking(
    home, words, is_preferred
):
    embedded = lfm(f"{{# {words} #}}".encode(), "qwen3")
    ollama_model(home / ".ollama/models", "library/m/latest", embedded, template="{{ .Prompt }}")
    assert (inspect("ollama://m")[0].warnings == ()) == is_preferred
