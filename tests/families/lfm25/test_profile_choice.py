"""Which profile a model gets, and which models are refused."""

import pytest

from sharp_gguf import RefusedError, TemplateOptions, UnsupportedError, patch
from tests.support.engines import sharp
from tests.support.files import small_model
from tests.support.stock import PROFILES, stock


def planned(here, template, architecture="lfm2", **options):
    model = small_model(here / "model.gguf", template, architecture)
    return patch(model, "out.gguf", template=TemplateOptions(**options), dry_run=True)


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize(
    "make",
    [stock, sharp, lambda profile: "{# edited -#}" + stock(profile)],
    ids=["by its hash", "by our header", "by rendering"],
)
def test_each_profile_is_detected(here, profile, make):
    result = planned(here, make(profile).encode())
    assert (result.template.profile, result.warnings) == (profile, ())


def test_a_near_match_says_how_it_differs(here):
    result = planned(here, stock("standard").replace("List of tools", "Tools").encode())
    assert result.template.profile == "standard"
    assert "differs from it on: tools, tools and system text" in result.warnings[0]


def test_a_template_without_images_is_never_taken_for_vision(here):
    plain = b"{% for m in messages %}{{ m.role + ': ' + m.content }}{% endfor %}"
    assert planned(here, plain).template.profile == "early"


@pytest.mark.parametrize("template", [None, b"", b"{% if %}", b"{{ raise_exception('No.') }}"])
def test_without_a_working_template_think_is_assumed(here, template):
    result = planned(here, template)
    assert result.template.profile == "think"
    assert "--profile" in result.warnings[0]


@pytest.mark.parametrize(
    ("template", "architecture", "reason"),
    [
        ("think", "qwen3", "architecture is qwen3"),
        ("lfm2", "lfm2", "an LFM2 template"),
        ("lfm2_v2", "lfm2moe", "an LFM2 template"),
        ("lfm2_2_5_vl_v2", "lfm2", "VL-450M"),
    ],
)
def test_other_models_are_refused_unless_a_profile_is_given(here, template, architecture, reason):
    with pytest.raises(UnsupportedError, match=reason):
        planned(here, template, architecture)
    assert planned(here, template, architecture, profile="early").template.profile == "early"


@pytest.mark.parametrize("wording", ["Never say <|tool_list_start|>.", "Mind the <|channel|>."])
def test_a_wording_that_would_change_the_parser_is_refused(here, wording):
    with pytest.raises(RefusedError, match="would misread replies"):
        planned(here, "think", terse_prompt=wording, skip_checks=True)
