"""A result for each client: the captured requests, the judgement, and what `fix` says of it."""

import json
import re

import pytest

from scripts.clients import reducing, table
from sharp_gguf import check, fix
from sharp_gguf.checks.client_results import ClientResult
from sharp_gguf.checks.clients.judging import with_clients
from sharp_gguf.checks.findings import Verdict
from tests.support.files import model_folder
from tests.support.planted import Model
from tests.support.program import run
from tests.support.programs import BUILDS, llama_build
from tests.support.real_clients import BEST_FIRST, NAMES, RECORDS, grades_in
from tests.support.stock import stock, stock_path

SOUND = (
    "{{ tools | tojson if tools else '' }}{% for m in messages %}TRAP<|{{ m.role }}|>"
    "{{ m.content or '' }}{{ m.tool_calls | tojson if m.tool_calls else '' }}"
    "{{ m.tool_call_id or '' }}<|end|>{% endfor %}<|assistant|>"
)


def results(report):
    return {client.name: client.result for client in report.clients}


def trapped(folder, condition):
    """A template that prints everything, but raises at a message `m` that meets the condition."""
    trap = f"{{% if {condition} %}}{{{{ raise_exception('No.') }}}}{{% endif %}}"
    (folder / "t.jinja").write_text(SOUND.replace("TRAP", trap))
    return folder / "t.jinja"


def strings_in(value, key=""):
    if isinstance(value, dict):
        for name, held in value.items():
            yield "a key", name
            yield from strings_in(json.loads(held) if name == "arguments" else held, name)
    elif isinstance(value, list):
        for item in value:
            yield from strings_in(item, key)
    elif isinstance(value, str):
        yield key, value


def test_no_text_of_a_client_is_kept():
    found = [pair for record in RECORDS for pair in strings_in(record["body"])]
    assert [text for _, text in found if re.search(r"\s", text) or len(text) > 50] == []
    prose = {"content", "text", "thinking", "reasoning_content", "output", "description", "title"}
    assert {re.sub(r"\d", "", text) for key, text in found if key in prose} == {"mark", ""}


def test_reducing_replaces_a_text_under_any_key_and_leaves_out_what_names_a_machine():
    field = {"type": "string", "description": "Their words.", "examples": ["Their words."]}
    schema = {"properties": {"name": field, "same": field}, "required": ["same"]}
    body = {
        "messages": [{"role": "user", "content": "Their words.", "novel": {"a": "Their words."}}],
        "tools": [{"name": "do", "input_schema": schema}],
        "metadata": {"user_id": "0123"},
    }
    marked = {"type": "string", "description": "mark003", "examples": ["mark004"]}
    assert reducing.reduced(body, [], shows_tools=True) == {
        "messages": [{"role": "user", "content": "mark001", "novel": {"a": "mark002"}}],
        "tools": [{"name": "do", "input_schema": {"properties": {"name": marked}, "required": []}}],
    }


@pytest.mark.parametrize("name", NAMES)
def test_each_client_was_captured_in_each_stage(name):
    bodies = {record["stage"]: record["body"] for record in RECORDS if record["client"] == name}
    calls = {stage: len(set(re.findall(r"Xk\d+", str(body)))) for stage, body in bodies.items()}
    assert (calls["tool loop"], calls["follow-up question"], calls["shortened chat"]) == (3, 3, 0)


@pytest.mark.parametrize("template", table.TEMPLATES)
@pytest.mark.sampled(every=7)
def test_the_results_are_those_of_both_real_builds(template, tmp_path):
    model = table.sample_model(template, tmp_path)

    def compared():
        real = {build: grades_in(build, model) for build in BUILDS}
        expected = {}
        for name in NAMES:
            worst = max((real[build][name] for build in BUILDS), key=BEST_FIRST.index)
            builds = tuple(build for build in BUILDS if real[build][name] == worst)
            expected[name] = worst, () if builds == BUILDS else builds
        ours = {client.name: (client.result, client.builds) for client in check(model).clients}
        assert ours == expected
        return [worst for worst, _ in expected.values()]

    before = compared()
    (fixed,) = fix(model)
    after = compared()
    changes = list(zip(NAMES, before, after, strict=True))
    assert list(fixed.cured_clients) == [name for name, old, new in changes if old != new == "ok"]
    assert all(BEST_FIRST.index(new) <= BEST_FIRST.index(old) for _, old, new in changes)
    page = table.PAGE.read_text("utf-8")
    assert table.row(template, before, after) in page, "run `python -m scripts.clients.table`"


@pytest.mark.parametrize(
    ("condition", "rule", "failing"),
    [
        ("false", None, []),
        ("m.role == 'system' and loop.index == 2", "two-systems", ["Codex"]),
        (
            "m.role == 'system' and loop.index > 1 and loop.previtem.role != 'system'",
            "late-system",
            ["Claude Code", "Codex"],
        ),
        (
            "m.role == 'user' and loop.index > 1 and loop.previtem.role == 'user'",
            "repeated-role",
            ["Codex", "LangChain"],
        ),
        (
            "m.role == 'assistant' and loop.index == 2 and loop.previtem.role == 'system'",
            "role-order",
            ["pydantic-ai", "OpenAI Agents SDK"],
        ),
        ("m.tool_calls and m.tool_calls | length > 1", "tool-loop", NAMES),
        ("m.role == 'tool' and m.tool_call_id | length > 9", "call-ids", NAMES),
        ("m.tool_calls and m.content", "call-text", NAMES),
    ],
)
def test_a_planted_fault_stops_the_clients_with_that_habit(tmp_path, condition, rule, failing):
    report = check(trapped(tmp_path, condition), runtime="llama.cpp")
    assert {client.name: (client.result, client.rules) for client in report.clients} == {
        name: ("error", (rule,)) if name in failing else ("ok", ()) for name in NAMES
    }


def test_an_error_that_no_rule_finds_makes_a_model_unfit_for_agents(tmp_path):
    template = trapped(tmp_path, "tools and tools[0].function.name == 'exec_command'")
    report = check(template, runtime="llama.cpp")
    assert [(one.name, one.rules) for one in report.clients if one.result != "ok"] == [
        ("Codex", ("request",))
    ]
    assert report.passed
    assert [(one.agents, "request" in one.reasons) for one in report.verdicts] == [(False, True)]


def test_only_an_error_in_its_own_runtime_and_build_changes_a_verdict():
    def is_fit(verdict, result="error"):
        place = {"runtimes": ("llama.cpp",), "builds": (9222,)}
        client = ClientResult(name="A", version="1", result=result, rules=("request",), **place)
        return with_clients(verdict, [client]).agents

    fit = {"chat": True, "agents": True}
    assert not is_fit(Verdict("llama.cpp", **fit))
    assert not is_fit(Verdict("llama.cpp", **fit, builds=(9222,)))
    assert is_fit(Verdict("llama.cpp", **fit, builds=(11549,)))
    assert is_fit(Verdict("vllm", **fit))
    assert is_fit(Verdict("llama.cpp", **fit), "degraded")


def test_a_template_that_does_not_compile_fails_every_client(tmp_path):
    report = check(trapped(tmp_path, "(("))
    assert results(report) == dict.fromkeys(NAMES, "error")
    assert {client.rules for client in report.clients} == {("renders",)}


def test_a_model_that_is_never_told_of_its_tools_is_degraded(tmp_path):
    (path := tmp_path / "t.jinja").write_text(SOUND.partition("}}")[2].replace("TRAP", ""))
    report = check(path, runtime="llama.cpp")
    assert {(one.result, one.rules) for one in report.clients} == {("degraded", ("no-tools",))}


def test_the_report_opens_with_the_clients_and_keeps_its_exit_code(here):
    model = Model(stock("qwen3_5_think"), "", "<|im_end|>").write(here / "qwen.gguf")
    assert run("check", model.name, code=0).out.splitlines()[:3] == [
        "qwen.gguf holds the vendor's template. "
        "In llama.cpp, chat works, but 2 of 6 clients get an HTTP error.",
        "  error     Claude Code, Codex",
        "  ok        OpenCode, pydantic-ai, OpenAI Agents SDK, LangChain",
    ]
    (report,) = json.loads(run("check", model, "--json").raw)["files"]
    assert report["clients"][1] == {
        "name": "Codex",
        "version": "0.177.3",
        "result": "error",
        "rules": ["two-systems", "late-system"],
    }
    assert any("Codex" in note and "`namespace`" in note for note in report["notes"])


def test_a_client_whose_format_is_not_imitated_gets_no_result(here):
    folder = model_folder(here / "model", {"chat_template.jinja": stock("qwen3")}, {"a": 1})
    assert list(results(check(folder))) == NAMES
    assert list(results(check(folder, runtime="mlx-lm"))) == NAMES[2:]
    said = run("check", folder, "--runtime", "mlx-lm", code=None).out
    assert "  unknown   Claude Code, Codex (" in said


def test_a_users_own_server_gives_the_results_too():
    report = check(stock_path("qwen3_5_think"), llama_server=llama_build(BUILDS[0]))
    assert list(results(report).values()) == ["error"] * 2 + ["ok"] * 4


def test_fix_claims_no_client_whose_fault_it_was_told_to_leave(here):
    model = table.sample_model("qwen3_5_think", here)
    (planned,) = fix(model, dry_run=True)
    assert planned.cured_clients == ("Claude Code", "Codex")
    (fixed,) = fix(model, ignore="result-pairing")
    assert fixed.cured_clients == ("Codex",)
    assert results(check(model))["Claude Code"] == "degraded"
    assert fix(model, ignore="result-pairing")[0].cured_clients == ()
