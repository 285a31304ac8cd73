"""`check` judges by rendering: stock fails the Sharp rows, and one fault fails one row."""

from pathlib import Path

import pytest

from sharp_gguf import FormatError, TemplateOptions, check, export, patch
from sharp_gguf.families.lfm25.profiles import PROFILES
from sharp_gguf.jinja import banner
from tests.support.files import KEY, lfm, small_model
from tests.support.generated import AWKWARD_TEXT
from tests.support.stock import stock, stock_path

SHARP_ROWS = ["developer", "think-mention", "opening-tag", "attachments"]
SHARP_ROWS += ["terseness", "terse-switch", "stand-down"]


def failures(report):
    return [finding.id for finding in report.findings if not finding.passed]


def edited(old, new):
    source = export().text
    assert source.count(old) == 1
    return small_model(Path("edited.gguf"), source.replace(old, new).encode())


@pytest.mark.parametrize("profile", PROFILES)
def test_stock_fails_exactly_the_sharp_rows_and_its_patched_copy_none(here, profile):
    model = small_model(here / "model.gguf", profile)
    before, after = check(model), check(patch(model, "out.gguf").output, stock=model)
    assert (before.profile, failures(before)) == (profile, SHARP_ROWS)
    assert (after.profile, failures(after)) == (profile, [])
    rows = [finding.id for finding in after.findings]
    assert rows == ["renders", *SHARP_ROWS, "wire-format", "guard", "no-drift"]


@pytest.mark.parametrize(
    ("old", "new", "row"),
    [
        ('"system" if msg.role == "developer" else msg.role', "msg.role", "developer"),
        ('["system", "developer"]', '["system"]', "developer"),
        ('pieces[1:] | join("</think>")', "pieces[-1]", "think-mention"),
        ("head == field | trim if field", "true if field", "think-mention"),
        ('"<think>" + text -%}', "text -%}", "opening-tag"),
        ('"input_file", ', "", "attachments"),
        ('"[image omitted]"', '"<image>"', "attachments"),
        ('("\\n\\n" if system', '("\\n" if system', "terseness"),
        ("terse if terse is defined and terse is not none else terse_default", "1", "terse-switch"),
        ('"[TOOL_REQUEST]" in system', "false", "stand-down"),
        ("quiet = suppress_tool_instructions", "quiet = none", "stand-down"),
        ('key + "="', 'key + ": "', "wire-format"),
        ("{{- bos_token -}}", "", "wire-format"),
        ("{#- The switches.", "{#- <|tool_list_start|> <|tool_list_end|>", "guard"),
    ],
)
def test_one_broken_behaviour_fails_its_row(here, old, new, row):
    report = check(edited(old, new))
    assert failures(report) == [row]
    (mismatch, *_) = next(one.mismatches for one in report.findings if one.id == row)
    assert mismatch.expected != mismatch.actual


@pytest.mark.parametrize(
    "options",
    [
        {"terse_prompt": AWKWARD_TEXT},
        {"terse": False},
        {"portable": True},
        {"pins": {"preserve_thinking": True}},
    ],
)
def test_a_users_choices_pass_without_our_first_line_too(here, options):
    text = banner.split(export(template=TemplateOptions(**options)).text)[1]
    assert failures(check(small_model(here / "model.gguf", text.encode()))) == []


def test_our_first_line_on_stock_earns_nothing(here):
    text = str(banner.Banner("LFM2.5 Sharp chat template v1.0.0", 2, "think", True)) + stock()
    assert failures(check(small_model(here / "model.gguf", text.encode()))) == SHARP_ROWS


def test_a_stale_tool_use_template_is_caught(here):
    entries = {KEY: export().text.encode(), f"{KEY}.tool_use": stock().encode()}
    assert "stand-down" in failures(check(lfm().having(entries).write(here / "model.gguf")))


def test_drift_from_another_stock_is_shown(model):
    assert failures(check(patch(model, "o.gguf").output, stock=stock_path("early"))) == ["no-drift"]


@pytest.mark.parametrize(("template", "architecture"), [("qwen3", "qwen3"), ("lfm2", "lfm2")])
def test_another_family_gets_the_general_checks_only(here, template, architecture):
    report = check(small_model(here / "model.gguf", template, architecture))
    assert ([finding.id for finding in report.findings], report.passed) == (["renders"], True)
    assert "only the general checks" in report.notes[-1]


def test_a_template_that_does_not_compile_is_a_finding_and_none_is_an_error(here):
    assert failures(check(small_model(here / "model.gguf", b"{% if %}"))) == ["renders"]
    with pytest.raises(FormatError, match="no chat template"):
        check(small_model(here / "model.gguf", None))
