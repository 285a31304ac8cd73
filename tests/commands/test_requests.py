"""From a failing request, or a server's log, to the cause. The right results are the server's."""

import json
import re
import subprocess
import sys

import pytest

from scripts.sample_model import make_model
from sharp_gguf import check, fix, patch, render
from sharp_gguf.jinja.chats import WEATHER_TOOL, user
from tests.support.engines import as_llama_server, in_javascript, runnable
from tests.support.files import CASES, case, overlaid
from tests.support.planted import Model, vendors
from tests.support.program import COMMAND, run
from tests.support.programs import BUILDS, llama_build, llama_server
from tests.support.stock import stock, stock_path

CHAT, NO_CURE = "/v1/chat/completions", "No template can cure this."


def causes(name, request, **options):
    found = check(stock_path(name), requests=[case(request)], **options).findings[0]
    return [mismatch for mismatch in found.mismatches if "llama.cpp" in mismatch.runtimes]


@pytest.mark.parametrize(
    ("request_name", "name", "rule", "texts"),
    [
        ("results-swapped", "qwen3_8", "result-pairing", "90.*7 crates"),
        ("result-without-call", "gptoss", "result-pairing", "Result: "),
        ("arguments-list", "qwen3_8", "odd-arguments", "<parameter=arguments>"),
    ],
)
@pytest.mark.sampled(every=3)
def test_what_a_mend_cures(request_name, name, rule, texts):
    (found,) = causes(name, request_name)
    assert (found.rule, found.cured, found.blame) == (rule, True, "template")
    assert "Change the client" not in found.advice
    with (
        as_llama_server(stock(name)) as before,
        as_llama_server(overlaid(name, terse=False)) as after,
    ):
        prompts = [served(case(request_name)) or "" for served in (before, after)]
    assert [bool(re.search(texts, prompt, re.S)) for prompt in prompts] == [False, True]


def test_sharp_gives_each_result_to_its_call(model):
    patch(model, in_place=True)
    swapped = case("results-swapped")
    assert re.search("90.*7 crates", render(model, swapped).text, re.S)
    del swapped["messages"][-1]
    assert re.search(r"\[no result\].*7 crates", render(model, swapped).text, re.S)


@pytest.mark.parametrize(
    ("request_name", "name", "route", "status", "words"),
    [
        ("arguments-empty", "qwen3_8", CHAT, 500, "`{}`"),
        ("unanchored-pattern", "qwen3", CHAT, 400, "the parameter `.*` of the tool `"),
        ("namespace-tools", "qwen3_8", "/v1/responses", 200, "tool"),
        ("custom-tool", "qwen3_8", "/v1/responses", 400, "custom_tool_call"),
        ("two-assistants-last", "qwen3_8", CHAT, 400, "--no-prefill-assistant"),
    ],
)
@pytest.mark.sampled(every=6)
def test_what_no_template_can_cure(here, request_name, name, route, status, words):
    for program in [None, *([llama_build(9222)] if request_name == "arguments-empty" else [])]:
        found = causes(name, request_name, llama_server=program)
        assert re.search(words, " ".join(f"{cause.problem} {cause.advice}" for cause in found))
        assert all(
            cause.advice.startswith(NO_CURE) and cause.blame != "template" for cause in found
        )
    with llama_server(
        make_model(here / "m.gguf", stock(name), architecture="llama"), "-n", 1
    ) as server:
        assert server.send(route, case(request_name) | {"temperature": 0})[0] == status


def test_a_fault_of_the_newer_build_alone_says_so():
    (found,) = causes("qwen3_8", "effort-top-level")
    assert (found.builds, found.cured) == ((11549,), True)
    for build in BUILDS:
        with as_llama_server(stock("qwen3_8"), build) as served:
            assert (served(case("effort-top-level")) is None) == (build == 11549)


def test_a_null_default_is_mended_for_lm_studios_engine():
    name, context = "nemotron_3_nano", case("schema-null-default") | {"eos_token": "</s>"}
    (found,) = (finding for finding in check(stock_path(name)).findings if finding.id == "engines")
    assert any("null" in mismatch.problem for mismatch in found.mismatches)
    with pytest.raises(AssertionError):
        in_javascript(stock(name), [context])
    assert "None" in in_javascript(overlaid(name, terse=False), [context])[0]


def test_each_runtimes_cause_is_given_under_its_own_rule():
    found = check(
        stock_path("qwen3_5_think"), requests=CASES / "clients/codex-perm.responses.json"
    ).findings[0]
    assert {(cause.runtimes, cause.cured) for cause in found.mismatches} >= {
        (("transformers",), True)
    }
    assert any("llama.cpp" in cause.runtimes for cause in found.mismatches)
    found = check(
        stock_path("gemma4_v10"), requests=CASES / "clients/codex.responses.json"
    ).findings[0]
    assert "call-text" in [cause.rule for cause in found.mismatches]


def test_a_model_stops_after_a_call_too(here):
    glm = Model(stock("glm5"), "<|user|>", "<|endoftext|>")
    path = runnable(glm, here / "m.gguf")

    def stops():
        with llama_server(path) as server:
            biases = (
                [[list(glm.tokens()).index(token), 99]] for token in ("<|user|>", "<|observation|>")
            )
            bodies = ({"prompt": "a", "n_predict": 3, "logit_bias": bias} for bias in biases)
            return [server.ask("/completion", body)["stop_type"] == "eos" for body in bodies]

    assert stops() == [False, False]
    assert "eom_token_id" in " ".join(fix(path)[0].settings)
    assert stops() == [True, True]


def test_a_model_that_is_never_told_of_the_tools_is_not_fit_for_agents(here):
    fix(path := vendors()["gemma3"].write(here / "m.gguf"))
    report = check(path, requests=[{"messages": [user()], "tools": [WEATHER_TOOL]}])
    assert not report.passed
    assert "never told of the tools" in report.findings[0].summary
    assert {(verdict.agents, "no-tools" in verdict.reasons) for verdict in report.verdicts} == {
        (False, True)
    }


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """What each build logs of two good requests, and of two faults that come twice."""
    model = make_model(
        tmp_path_factory.mktemp("logs") / "m.gguf", stock("qwen3_8"), architecture="llama"
    )
    good, found = {"messages": [user("Private words")]}, {}
    late = {"messages": [user("Private words"), {"role": "system", "content": "Private too"}]}
    for build in BUILDS:
        with llama_server(model, "-n", 1, build=build) as server:
            for body in (good, late, case("arguments-empty"), late, case("arguments-empty"), good):
                server.send(CHAT, body)
            server.wait_for("got exception", 4)
        found[build] = server.log
    return model, found


@pytest.mark.parametrize("build", BUILDS)
def test_each_failure_in_a_log_is_given_once_without_the_users_text(logs, build):
    model, found = logs
    ran = run("check", model, "--request", found[build], "--runtime", "llama.cpp", "--json", code=1)
    reported = ran.files[0]["checks"][0]["mismatches"]
    assert sorted(bool(cause["cured"]) for cause in reported) == [False, True]
    # Two rules share that error, and the newer build logs no body to tell them apart.
    assert {"late-system" if build == 9222 else "two-systems", None} == {
        cause["rule"] for cause in reported
    }
    assert "Private" not in ran.out


@pytest.mark.skipif(sys.platform != "linux", reason="the unit of peak memory differs elsewhere")
def test_a_log_is_read_as_a_stream(logs):
    model, found = logs
    feed = (
        "import os, subprocess, sys; data = open(sys.argv[1], 'rb').read()\n"
        "child = subprocess.Popen(sys.argv[2:], stdin=-1, stdout=-3)\n"
        "child.stdin.writelines([data] * ((120 << 20) // len(data))); child.stdin.close()\n"
        "_, status, usage = os.wait4(child.pid, 0); print(status >> 8, usage.ru_maxrss >> 10)"
    )
    command = [sys.executable, "-c", feed, found[9222], *COMMAND, "check", model, "--request", "-"]
    code, peak_mib = map(
        int, subprocess.run(command, capture_output=True, check=True).stdout.split()
    )
    assert (code, peak_mib < 100) == (1, True)


def test_what_is_no_request_says_what_to_give(here):
    model = make_model(here / "m.gguf", stock("qwen3_8"), architecture="llama")
    with llama_server(model, "-n", 1, "-lv", 3) as server:
        server.send(CHAT, {"messages": [user()]})
    assert "with -v" in run("check", model, "--request", server.log, code=1).err
    (here / "curl.txt").write_text(f"curl {server.url} -d '{json.dumps(case('late-system'))}'")
    assert "only what follows -d" in run("check", model, "--request", "curl.txt", code=1).err
