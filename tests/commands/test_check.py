"""`check` judges by rendering: stock fails the Sharp rows, and one fault fails one row."""

import json
import re
from pathlib import Path

import pytest

from sharp_gguf import FormatError, TemplateOptions, UsageError, check, check_all, export, patch
from sharp_gguf.jinja import banner, bundled, sandbox
from tests.support.files import KEY, lfm, model_folder, small_model
from tests.support.generated import AWKWARD_TEXT
from tests.support.planted import FAULTS, vendors
from tests.support.program import run
from tests.support.stock import PROFILES, stock, stock_path

SHARP_ROWS = ["developer", "think-mention", "opening-tag", "attachments"]
SHARP_ROWS += ["terseness", "terse-switch", "stand-down"]


def failures(report):
    return [
        finding.id
        for finding in report.findings
        if not finding.passed and finding.severity == "error"
    ]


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
    assert rows[:10] == ["renders", *SHARP_ROWS, "wire-format", "guard"]
    assert (rows[-1], len(rows)) == ("no-drift", len(set(rows)))
    assert check("out.gguf", strict=True).passed
    assert before.next_step == f"sharp-gguf patch {model} --in-place"


@pytest.mark.parametrize(
    ("old", "new", "row"),
    [
        ('"system" if msg.role == "developer" else msg.role', "msg.role", "developer"),
        ('["system", "developer"]', '["system"]', "developer"),
        ('pieces[1:] | join("</think>")', "pieces[-1]", "think-mention"),
        ("head == field | trim if field", "true if field", "think-mention"),
        ('"<think>" + said -%}', "said -%}", "opening-tag"),
        ('"file", ', "", "attachments"),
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
@pytest.mark.sampled(every=3)
def test_one_broken_behaviour_fails_its_row(here, monkeypatch, old, new, row):
    """The bundled source has the same fault, so a check that leant on it would pass."""
    model, broken = edited(old, new), export().text.replace(old, new)
    monkeypatch.setattr(bundled, "source", lambda _: broken)
    report = check(model)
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
    assert report.profile is None
    assert not {"terseness", "guard"} & {finding.id for finding in report.findings}


def test_a_template_that_does_not_compile_is_a_finding_and_none_is_an_error(here):
    assert failures(check(small_model(here / "model.gguf", b"{% if %}"))) == ["renders"]
    with pytest.raises(FormatError, match="no chat template"):
        check(small_model(here / "model.gguf", None))


def test_strict_and_ignore():
    late = stock_path("qwen3_5_think")
    assert check(late).passed
    strict = check(late, strict=True)
    warned = [one.id for one in strict.findings if not one.passed]
    assert (strict.passed, "late-system" in warned) == (False, True)
    assert check(late, strict=True, ignore=warned).passed
    assert check(late, ignore="late-system").skipped["late-system"] == "it is ignored"
    with pytest.raises(UsageError, match="no rule `late`"):
        check(late, ignore="late")


def test_a_folder_of_mixed_models_gives_one_table(here):
    small_model(here / "a-lfm.gguf")
    vendors()["qwen3"].write(here / "b-qwen.gguf")
    FAULTS["turn-end"](vendors()["qwen3"]).write(here / "c-endless.gguf")
    small_model(here / "d-broken.gguf", b"{{ 'a' * 10 ** 10 }}", "llama")
    small_model(here / "e-mmproj.gguf", None, "clip")
    (here / "f-cut.gguf").write_bytes(bytes(lfm())[:-1])
    # These tiny models have one shape, and would pass for quants of one model.
    ran = run("check", ".", "--ignore", "siblings", code=1)
    lines = ran.out.splitlines()[1:7]
    rows = [[*line.split()[:2], *re.findall(r"\(([a-z-]+)\)", line)] for line in lines]
    assert rows == [
        ["a-lfm.gguf", "failed", "think-mention"],
        ["b-qwen.gguf", "warned", "result-pairing"],
        ["c-endless.gguf", "failed", "turn-end"],
        ["d-broken.gguf", "failed", "renders"],
        ["e-mmproj.gguf", "skipped", "mmproj"],
        ["f-cut.gguf", "not"],
    ]
    assert (
        "patch a-lfm.gguf --in-place\n  sharp-gguf fix b-qwen.gguf c-endless.gguf --yes\n"
        in ran.out
    )
    assert "f-cut.gguf: is cut off" in ran.err
    run("check", "b-qwen.gguf", "e-mmproj.gguf")
    run("check", "b-qwen.gguf", "--strict", code=1)
    (one, _) = run("check", "b-qwen.gguf", "a-lfm.gguf", "--json", code=1).files
    row = next(row for row in one["checks"] if row["id"] == "developer")
    assert (one["passed"], row["passed"], row["severity"]) == (True, False, "warning")
    assert row["advice"]


def test_quants_with_one_template_are_rendered_once(here, monkeypatch):
    asked, real = [], sandbox.Worker.ask
    monkeypatch.setattr(sandbox.Worker, "ask", lambda *a: asked.append(1) or real(*a))
    models = [vendors()["qwen3"].write(here / f"{index}.gguf") for index in range(5)]
    check_all(models[0])
    for_one = len(asked)
    assert len(check_all(*models)) == 5
    assert len(asked) <= 2.1 * for_one


def test_a_quant_that_has_fallen_behind_its_base(here):
    base = model_folder(
        here / "base", {"chat_template.jinja": stock("glm5_1")}, {"model_type": "glm"}
    )
    old, new = (small_model(here / name, name, "glm") for name in ("glm5", "glm5_1"))
    assert check(new, base=base).findings[-1].passed
    row = check(old, base=base).findings[-1]
    sizes = [len(json.dumps(one.request)) for one in row.mismatches]
    assert (row.id, row.severity, sizes[0]) == ("base", "warning", min(sizes))
    assert "«" in run("check", old, "--base", base, code=1, PYTHONUTF8="1").out


def test_what_the_first_release_passed_still_passes(here):
    report = check(Path(__file__).parents[1] / "storage/data/v1/model.bin")
    assert (report.passed, report.mend_status.name) == (True, "outdated")
    (here / "chat_template.jinja").write_text(export().text, "utf-8")
    run("check", here)
