"""Model folders, proven with transformers' own loader."""

import json
from pathlib import Path

import pytest
from transformers import AutoTokenizer

from sharp_gguf import (
    RefusedError,
    TemplateOptions,
    UnsupportedError,
    inspect,
    patch,
    render,
    restore,
)
from sharp_gguf.jinja.chats import WEATHER_TOOL, assistant, say, user
from tests.support.engines import sharp
from tests.support.files import model_folder, snapshot
from tests.support.stock import stock, stock_path

STANDARD = stock("standard")
HELD = {"chat_template": STANDARD}
NAMED = [{"name": name, "template": STANDARD} for name in ("rag", "tool_use", "default")]
LAYOUTS = {
    "a .jinja file": {"chat_template.jinja": STANDARD},
    "a .jinja file from Windows": {"chat_template.jinja": STANDARD.replace("\n", "\r\n")},
    "a string": {"tokenizer_config.json": HELD},
    "named templates": {"tokenizer_config.json": {"chat_template": NAMED}},
    "named files": {
        "chat_template.jinja": STANDARD,
        "additional_chat_templates/tool_use.jinja": STANDARD,
    },
    "only the processor's": {"chat_template.json": HELD},
    "everywhere": {
        "chat_template.jinja": STANDARD,
        "tokenizer_config.json": {"chat_template": "stale"},
        "chat_template.json": HELD,
        "processor_config.json": HELD,
    },
}
VISION = {"model_type": "lfm2_vl", "vision_config": {}}


def prompt(folder, messages, **kwargs):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    return tokenizer.apply_chat_template(messages, tokenize=False, **kwargs)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_stale_copy_wins_and_restore_is_exact(tmp_path, layout):
    folder = model_folder(tmp_path, LAYOUTS[layout])
    original = snapshot(folder)
    assert patch(folder, in_place=True).template.profile == "standard"

    messages = [say("developer", "Be kind."), user()]
    assert prompt(folder, messages, terse=False) == (
        "<|startoftext|><|im_start|>system\nBe kind.<|im_end|>\n<|im_start|>user\nHi<|im_end|>\n"
    )
    assert "Put the answer first" in prompt(folder, messages, tools=[WEATHER_TOOL])
    (found,) = inspect(folder)
    assert (found.template.kind, found.undo_record, found.warnings) == ("sharp", True, ())
    assert patch(folder, in_place=True).status == "unchanged"

    patch(folder, in_place=True, template=TemplateOptions(terse=False))
    restore(folder)
    assert snapshot(folder) == original


def test_keep_past_thinking_on_the_standard_profile(tmp_path):
    folder = model_folder(tmp_path, {"chat_template.jinja": stock("lfm2_v3")})
    messages = [user(), assistant("<think>Hm.</think>a"), user(), assistant("b")]
    before = [prompt(folder, messages, keep_past_thinking=keep) for keep in (True, False)]
    patch(folder, in_place=True)
    after = [prompt(folder, messages, keep_past_thinking=k, terse=False) for k in (True, False)]
    assert after == before
    assert ["Hm." in one for one in after] == [True, False]


def test_the_rest_of_a_json_file_stays_byte_for_byte(tmp_path):
    shape = '\ufeff{\r\n\t"z" : {"chat_template": "é\\u00e9"},"chat_template":%s , "n": 1.50e3}\r\n'
    folder = model_folder(tmp_path, {"tokenizer_config.json": shape % json.dumps(STANDARD)})
    patch(folder, in_place=True)
    expected = shape % json.dumps(sharp("standard"))
    assert (folder / "tokenizer_config.json").read_bytes() == expected.encode()


def test_a_vision_model_keeps_its_images(tmp_path):
    folder = model_folder(tmp_path, {"chat_template.jinja": "{# a -#}" + stock("vision")}, VISION)
    text_only = tmp_path / "text-only.txt"
    text_only.write_text(sharp("standard"), "utf-8")
    for options in (TemplateOptions(profile="think"), TemplateOptions(source=text_only)):
        with pytest.raises(RefusedError, match="take images away"):
            patch(folder, in_place=True, template=options)
    patch(folder, in_place=True)
    assert "<image>" in prompt(folder, [user([{"type": "image"}])])


def test_another_family_takes_only_a_given_template(tmp_path):
    folder = model_folder(tmp_path, {"tokenizer_config.json": HELD}, {"model_type": "qwen3"})
    with pytest.raises(UnsupportedError, match="qwen3"):
        patch(folder, in_place=True)
    patch(folder, in_place=True, template=TemplateOptions(source=stock_path("qwen3")))
    assert AutoTokenizer.from_pretrained(folder).chat_template == stock("qwen3")


def test_inspect_warns_of_a_stale_copy(tmp_path):
    (found,) = inspect(model_folder(tmp_path, LAYOUTS["everywhere"]))
    assert "tokenizer_config.json holds another template" in found.warnings[0]


def test_a_users_later_edit_to_the_json_survives_restore(tmp_path):
    config = model_folder(tmp_path, {"tokenizer_config.json": HELD}) / "tokenizer_config.json"
    patch(tmp_path, in_place=True)
    config.write_text(json.dumps({"mine": 1} | json.loads(config.read_bytes())))
    assert restore(tmp_path)[0].status == "restored"
    assert json.loads(config.read_bytes()).items() >= (HELD | {"mine": 1}).items()


def test_a_folder_in_the_cache_or_with_an_output_is_refused(here):
    folder = model_folder(Path("models--a--b/snapshots/c"), {"tokenizer_config.json": HELD})
    with pytest.raises(RefusedError, match="Hugging Face cache"):
        patch(folder, in_place=True)
    with pytest.raises(UnsupportedError, match="only patched in place"):
        patch(folder, "out")


@pytest.mark.parametrize("held", [STANDARD, NAMED[1:]], ids=["one", "named"])
@pytest.mark.parametrize("patch_again", [False, True])
def test_the_original_comes_back_after_save_pretrained_has_moved_it(tmp_path, held, patch_again):
    folder = model_folder(tmp_path, {"tokenizer_config.json": {"chat_template": held}})
    original = AutoTokenizer.from_pretrained(folder).chat_template
    patch(folder, in_place=True)
    AutoTokenizer.from_pretrained(folder).save_pretrained(folder)
    assert "chat_template" not in json.loads((folder / "tokenizer_config.json").read_bytes())
    if patch_again:
        patch(folder, in_place=True, template=TemplateOptions(terse=False))
    assert restore(folder)[0].template.kind == "stock"
    assert AutoTokenizer.from_pretrained(folder).chat_template == original
    assert not list(folder.glob(".sharp-undo*"))


def test_a_record_is_kept_while_one_of_its_originals_is_nowhere_else(tmp_path):
    folder = model_folder(tmp_path, LAYOUTS["everywhere"])
    patch(folder, in_place=True)
    record = (folder / ".sharp-undo").read_bytes()
    (folder / "tokenizer_config.json").write_text("{}")
    assert "was not put back" in restore(folder)[0].warnings[0]
    assert [path.read_bytes() for path in folder.glob(".sharp-undo*")] == [record]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_verify_passes_a_good_patch(tmp_path, layout):
    assert patch(model_folder(tmp_path, LAYOUTS[layout]), in_place=True, verify=True).verified


def test_any_jinja_file_hides_the_templates_in_the_json(tmp_path):
    files = {"tokenizer_config.json": HELD, "additional_chat_templates/rag.jinja": "rag"}
    original = snapshot(model_folder(tmp_path, files))
    assert "never loads" in inspect(tmp_path)[0].warnings[0]
    patch(tmp_path, in_place=True)
    assert "Put the answer first" in prompt(tmp_path, [user()])
    restore(tmp_path)
    assert snapshot(tmp_path) == original


def test_one_marker_does_not_make_a_family(tmp_path):
    text = stock("qwen3") + "{# List of tools: [ #}"
    (model_folder(tmp_path, {"chat_template.jinja": text}) / "config.json").unlink()
    with pytest.raises(UnsupportedError):
        patch(tmp_path, in_place=True)
    (tmp_path / "chat_template.jinja").write_text("{# edited -#}" + STANDARD, "utf-8")
    assert patch(tmp_path, in_place=True).template.profile == "standard"


def test_every_special_token_is_a_variable(tmp_path):
    tokens = {"pad_token": "<|im_end|>", "extra_special_tokens": {"image_token": "<|im_start|>"}}
    files = {
        "chat_template.jinja": "{{ pad_token }}{{ image_token }}",
        "tokenizer_config.json": tokens,
    }
    folder = model_folder(tmp_path, files)
    assert render(folder, [user()]).text == prompt(folder, [user()]) == "<|im_end|><|im_start|>"


def test_what_keeps_a_loader_from_our_template_is_said(here, model):
    bypassed = {"tokenizer_config.json": HELD | {"chat_template_type": "custom"}}
    assert "mlx-lm" in patch(model_folder(here / "mlx", bypassed), in_place=True).warnings[0]
    assert "mlx-lm" in inspect("mlx")[0].warnings[0]

    Path("chat_template.jinja").write_text(stock(), "utf-8")
    assert inspect(model)[0].warnings == ()
    assert "chat_template.jinja beside it" in patch(model, in_place=True).warnings[0]
    Path("tokenizer_config.json").write_text(json.dumps(HELD))
    assert "transformers prefers" in inspect("tokenizer_config.json")[0].warnings[0]


def test_a_template_that_vllm_ignores_gets_a_warning(here):
    model_folder(here, {"chat_template.jinja": stock(), "tekken.json": "{}"})
    assert (
        "vLLM renders this model's prompts with code of its own"
        in patch(here, in_place=True).warnings[0]
    )
