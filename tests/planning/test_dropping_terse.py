"""`--drop terse` takes back all that the variable did."""

import pytest

import sharp_gguf
from sharp_gguf.families.choices import Choices
from sharp_gguf.jinja.baking import Baked
from sharp_gguf.planning.merging import PATCH, merge_choices
from sharp_gguf.planning.options import TemplateOptions
from tests.support.files import small_model

DROP = TemplateOptions(drop=["terse"], skip_checks=True)


def test_sharp_gets_its_default_again():
    held = Choices(terse=False, kwargs=Baked({}, {"terse": False}))
    assert merge_choices(held, DROP, PATCH, None, None).terse is True


def test_no_terse_is_not_taken_back():
    assert merge_choices(Choices(terse=False), DROP, PATCH, None, None).terse is False


@pytest.mark.parametrize("kind", ["pins", "defaults"])
def test_an_overlay_is_no_longer_terse(tmp_path, kind):
    path, template = tmp_path / "m.gguf", tmp_path / "t.jinja"
    small_model(path)
    template.write_text(
        "{% for m in messages %}<{{ m.role }}>{{ m.content }}</s>{% endfor %}"
        "{% if add_generation_prompt %}<assistant>{% endif %}"
    )
    first = TemplateOptions(
        source=template, overlay=True, skip_checks=True, **{kind: {"terse": True}}
    )
    assert "terse on" in str(sharp_gguf.patch(path, in_place=True, template=first).template)
    assert "terse on" not in str(sharp_gguf.patch(path, in_place=True, template=DROP).template)
