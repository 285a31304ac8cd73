"""`export -o` has the guards of any other output."""

from pathlib import Path

import pytest

from sharp_gguf import RefusedError, export
from tests.support.files import KEY, lfm, model_folder, small_model, snapshot
from tests.support.stock import stock


@pytest.mark.parametrize(
    ("output", "source", "cause"),
    [
        ("model.gguf", "model.gguf", "same file as the input"),
        ("f/tokenizer_config.json", "f", "same file as the input"),
        ("model.gguf", None, "is a model"),
        ("models--a--b/blobs/01", None, "Hugging Face cache"),
        ("model.gguf.sharp-undo", None, "is an undo record"),
        ("f", None, "not a regular file"),
    ],
)
def test_what_force_does_not_replace(model, here, output, source, cause):
    model_folder(here / "f", {"chat_template.jinja": stock()})
    Path("models--a--b/blobs").mkdir(parents=True)
    for name in ("models--a--b/blobs/01", "model.gguf.sharp-undo"):
        Path(name).write_text("precious")
    before = snapshot(here)
    with pytest.raises(RefusedError, match=cause):
        export(output, template=source, force=True)
    assert snapshot(here) == before


def test_a_tool_use_template_is_not_dropped_without_a_word(here):
    source = lfm().having({f"{KEY}.tool_use": stock("qwen3").encode()}).write(here / "m")
    assert "`tool_use`" in export(template=source).warnings[0]
    assert export(template=small_model(here / "n")).warnings == ()
