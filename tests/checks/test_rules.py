"""The general rules find the faults that are there, and invent none."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

from scripts.findings import SNAPSHOT, findings_in
from sharp_gguf import TemplateError, check, render
from sharp_gguf.checks.rules import RULES
from tests.support.files import model_folder
from tests.support.planted import CONTROL, FAULTS, NORMAL, Model, planted, vendors
from tests.support.stock import VENDORS, stock, stock_path

CHATML = vendors()["qwen3"]


def failed(report, severity=None):
    return [
        one.id for one in report.findings if not one.passed and severity in (None, one.severity)
    ]


def finding(report, rule):
    return next(one for one in report.findings if one.id == rule)


def lone(here, text):
    (here / "t.jinja").write_text(text, "utf-8")
    return check("t.jinja")


@cache
def as_sold(name):
    return check(vendors()[name].write(Path("a.gguf")))


def test_every_rule_has_a_planted_fault():
    assert list(FAULTS) == [rule.id for rule in RULES]


@pytest.mark.parametrize("name", vendors())
@pytest.mark.sampled(every=3)
def test_a_sound_model_has_no_error_and_nothing_wrong_with_its_tokens(here, name):
    report = as_sold(name)
    assert failed(report, "error") == []
    assert all(
        finding(report, one).passed for one in ("bos", "turn-end", "control-tokens", "tokenizer")
    )


@pytest.mark.parametrize(
    ("rule", "name", "model"), list(planted()), ids=lambda one: one if isinstance(one, str) else ""
)
@pytest.mark.sampled(every=7, each="rule")
def test_a_planted_fault_is_found_under_its_id(here, rule, name, model):
    runtime = "transformers" if rule == "string-arguments" else None  # no server meets that
    after = check(model.write(here / "b.gguf"), runtime=runtime)
    assert rule not in failed(as_sold(name))
    assert rule in failed(after)
    assert set(failed(after, "error")) <= {rule}
    assert finding(after, rule).advice


@pytest.mark.parametrize("start", range(4))
@pytest.mark.sampled(every=12)
def test_the_findings_over_the_vendors_templates(start):
    """`python -m scripts.findings` writes the snapshot. Read what changes before you commit it."""
    expected = json.loads(SNAPSHOT.read_bytes())
    assert list(expected) == VENDORS
    for name in VENDORS[start::4]:
        assert findings_in(name) == expected[name], name


def test_the_smallest_request_comes_first():
    sizes = [
        len(json.dumps(one.request))
        for one in finding(
            check(stock_path("gemma3"), runtime="transformers"), "late-system"
        ).mismatches
    ]
    assert sizes == sorted(sizes) != sizes[::-1]


def test_tools_that_raise_are_an_error_and_tools_that_are_left_out_a_warning(here):
    raising = finding(check(FAULTS["tools"](CHATML).write(here / "m")), "tools")
    silent = finding(lone(here, "{% set tools = (tools or [])[:1] %}" + stock("qwen3")), "tools")
    assert (raising.severity, silent.severity) == ("error", "warning")
    assert [one.probe for one in silent.mismatches] == ["two tools"]


@pytest.mark.parametrize(
    ("source", "construct"),
    [
        ("{{ {1: 2}[1] }}", "a key that is not a string"),
        ("{{ tools[0] | string if tools }}", "`| string` on a mapping"),
        (
            "{{ tools[0].function.parameters.properties.items() | list | length if tools }}",
            "`.items()`",
        ),
    ],
)
def test_what_only_javascript_rejects(here, source, construct):
    found = finding(lone(here, stock("qwen3") + source), "engines")
    assert (found.runtimes, found.mismatches[0].probe.startswith(construct)) == (
        ("other hosts",),
        True,
    )


@pytest.mark.parametrize(
    ("name", "rule", "probe"),
    [
        ("qwen3_5_think", "late-system", "between turns"),
        ("gptoss", "null-content", "content"),
        ("llama3_1", "tool-loop", "an empty list of calls"),
        ("glm5", "tool-loop", "a result as a list"),
        ("lfm2", "tool-loop", "one call"),
    ],
)
def test_a_known_fault_comes_with_a_request_that_meets_it(name, rule, probe):
    found = finding(check(stock_path(name)), rule)
    mismatch = next(one for one in found.mismatches if probe in one.probe)
    tokens = {"bos_token": "<|bos|>", "eos_token": "<|eos|>"}
    try:
        gives = render(stock_path(name), mismatch.request, tokens).text
    except TemplateError as error:
        gives = f"(error: {error.cause.partition(': ')[2]})"
    assert (found.severity, gives) == ("warning", mismatch.actual)


def test_a_later_template_has_a_fault_only_where_llama_cpp_leaves_parts_as_a_list():
    assert finding(check(stock_path("glm5_1")), "tool-loop").runtimes == ("llama.cpp",)


@pytest.mark.parametrize(
    ("old", "new", "rule"),
    [
        (
            "{%- if add_generation_prompt %}\n    {{- '<|im_start|>assistant",
            "{%- if add_generation_prompt %}{{- '<|im_start|>user",
            "generation-prompt",
        ),
        (
            "{%- if add_generation_prompt %}\n    {{- '<|im_start|>",
            "{%- if add_generation_prompt %}{{- '",
            "generation-prompt",
        ),
        ("{%- for message in messages %}", "{%- for message in messages[::-1] %}", "history"),
        (
            "message.role + '\\n' + content + '<|im_end|>'",
            "message.role + content + content + '<|im_end|>'",
            "history",
        ),
    ],
)
def test_other_shapes_of_a_fault(here, old, new, rule):
    assert stock("qwen3").count(old) == 1
    assert failed(lone(here, stock("qwen3").replace(old, new)), "error") == [rule]


def test_losing_the_system_text_is_worse_than_refusing_it(here):
    assert finding(check(stock_path("gemma")), "system").severity == "warning"
    assert failed(check(FAULTS["system"](CHATML).write(here / "m")), "error") == ["system"]


def test_a_rule_that_does_not_apply_is_never_passed():
    report = check(stock_path("phi3"))
    assert set(report.skipped) == {
        "bos",
        "stop-ids",
        "turn-end",
        "control-tokens",
        "tokenizer",
        "tools",
        "tool-loop",
        *("pre-tokenizer", "tool-schemas", "effort", "call-ids", "call-text"),
        *("reasoning-field", "string-arguments", "result-pairing", "odd-arguments"),
        *("server-drops", "simple-requests"),
    }
    assert not {one.id for one in report.findings} & set(report.skipped)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("{% if %}", "syntax error"),
        ("{{ 'a' * 10 ** 10 }}", "too much memory"),
        ("{{ text }}<|speech|>", "not for chat"),
        ("{{ raise_exception('Give a source_lang_code.') if messages }}", "for translation"),
    ],
)
def test_one_clear_row(here, text, problem):
    (only,) = lone(here, text).findings
    assert (only.id, only.severity) == ("renders", "error")
    assert problem in only.mismatches[0].problem


ZEPHYR = Model(
    "{% for m in messages %}{{ '<|' + m.role + '|>\n' + m.content + eos_token }}{% endfor %}"
    "{{ '<|' + 'assistant|>\n' if add_generation_prompt }}",
    "",
    "</s>",
)


@pytest.mark.parametrize(
    ("model", "errors"),
    [
        (replace(CHATML, changed={"<|im_start|>": None}), ["control-tokens"]),
        (replace(CHATML, changed={"<|im_end|>": NORMAL}), []),
        (replace(CHATML, changed={"<think>": None, "</think>": None}), []),
        (
            replace(
                CHATML.after("<|im_start|>Never say <|foo|> aloud. Be kind.<|im_end|>"),
                changed={"<|foo|>": None},
            ),
            [],
        ),
        (
            replace(
                ZEPHYR, text=ZEPHYR.text.replace("m.content", "m.content + ' Use <my_tag> here.'")
            ),
            [],
        ),
        (ZEPHYR, []),
        (replace(ZEPHYR, changed={"<|user|>": CONTROL}), ["control-tokens"]),
        (Model(stock("mistral_v3"), "", "</s>", changed={"[INST]": None, "[/INST]": None}), []),
        (Model(stock("gptoss"), "", "<|return|>"), []),
        (
            Model(stock("gptoss").replace('+ "<|return|>"', '+ "<|end|>"'), "", "<|return|>"),
            ["turn-end"],
        ),
        (Model(stock("glm4moe"), "", "<|user|>"), []),
        (Model(stock("glm4moe"), "", "<|endoftext|>"), ["turn-end"]),
        (Model(stock("phi3").replace("<|end|>", "<|over|>"), "", "<|endoftext|>"), ["turn-end"]),
    ],
    ids=range(13),
)
@pytest.mark.sampled(every=2)
def test_what_the_vocabulary_shows(here, model, errors):
    assert failed(check(model.write(here / "m.gguf")), "error") == errors


def test_a_printed_bos_needs_add_bos_token(here):
    llama = replace(vendors()["llama3_2"], adds_bos=None)
    assert (
        "add_bos_token"
        in finding(check(llama.write(here / "m")), "tokenizer").mismatches[0].problem
    )
    assert finding(check(replace(CHATML, adds_bos=None).write(here / "m")), "tokenizer").passed


@pytest.mark.parametrize(
    ("generation", "rules"), [({"eos_token_id": [0, 2]}, []), ({}, ["tokenizer"])]
)
def test_a_folders_vocabulary_and_stop_ids(here, generation, rules):
    files = {
        "chat_template.jinja": stock("phi4").replace("<|im_sep|>", "\n"),
        "generation_config.json": generation,
    }
    report = check(model_folder(here, files, {"model_type": "phi3"}))
    about_tokens = {"turn-end", "control-tokens", "tokenizer"}
    assert about_tokens <= {one.id for one in report.findings}
    assert [one for one in failed(report) if one in about_tokens] == rules
    (here / "chat_template.jinja").write_text(stock("phi4"))
    assert failed(check(here), "error") == ["control-tokens"]
