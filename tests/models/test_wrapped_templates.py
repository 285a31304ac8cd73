"""A template that was saved with what it was copied out of is refused, with that as the cause."""

import json
from pathlib import Path

import jinja2
import pytest

from sharp_gguf import FormatError, TemplateOptions, export, inspect, patch, restore
from tests.support.files import model_folder, snapshot
from tests.support.stock import ALL_NAMES, stock

TEXT = stock("qwen3")
STRING = json.dumps(TEXT)
CONFIG = json.dumps({"chat_template": TEXT})
WRAPPED = {
    "string.jinja": (STRING, "JSON string"),
    "string.json": (STRING, "JSON string"),
    "with-key.jinja": (f'  "chat_template": {STRING},', "JSON string"),
    "unquoted.jinja": (STRING[1:-1], "JSON string"),
    "twice.json": (json.dumps({"chat_template": STRING}), "JSON string"),
    "config.txt": (CONFIG, "ends in .json"),
    "fence.jinja": (f"```jinja\n{TEXT}\n```", "code fence"),
    "tildes.jinja": (f"~~~\n{TEXT}\n~~~", "code fence"),
    "unclosed.jinja": (f"```\n{TEXT}", "code fence"),
    "answer.md": (f"Here it is:\n\n````\n{TEXT}\n````\nGood luck.", "code fence"),
    "fence.json": (f"```json\n{CONFIG}\n```", "code fence"),
}


@pytest.mark.parametrize("on_windows", [False, True])
@pytest.mark.parametrize("name", WRAPPED)
def test_the_cause_is_named(model, name, on_windows):
    text, cause = WRAPPED[name]
    text = "\ufeff" + f"{text}\n\n".replace("\n", "\r\n") if on_windows else text
    Path(name).write_bytes(text.encode())
    with pytest.raises(FormatError, match=cause):
        patch(model, "out.gguf", template=TemplateOptions(source=name, skip_checks=True))


def test_no_real_template_is_taken_for_a_wrapped_one(here):
    printing_a_fence = "Answer like this:\n```\n{{ example }}\n```\n{{ messages }}"
    for text in (*map(stock, ALL_NAMES), printing_a_fence, r"{{ 'a\n' }}{{ '\"' }}"):
        Path("t.jinja").write_bytes(text.encode())
        assert inspect("t.jinja")[0].error is None


def test_a_folder_that_holds_one_can_still_be_patched_and_restored(here):
    folder = model_folder(here / "f", {"chat_template.jinja": f"```\n{stock()}\n```"})
    before = snapshot(here)
    export("sharp.jinja")
    patch(folder, in_place=True, template=TemplateOptions(source="sharp.jinja"))
    restore(folder)
    assert before.items() <= snapshot(here).items()


@pytest.mark.parametrize("tag_end", ["%}", "-%}"])
@pytest.mark.parametrize("ending", ["", "\n", "\n\n", "\n\n\n", " \n", "\n  \n"])
def test_blank_lines_at_the_end_are_named_if_jinja_prints_them(here, tag_end, ending):
    text = "{% if true %}a{% endif " + tag_end + ending
    Path("t.jinja").write_bytes(text.encode())
    is_printed = jinja2.Template(text, trim_blocks=True, lstrip_blocks=True).render() != "a"
    assert ("blank lines" in " ".join(inspect("t.jinja")[0].warnings)) == is_printed
