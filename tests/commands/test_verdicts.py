"""`check` and `render` for one runtime, for a user's own request, and in a user's own build."""

import json
import os
import re
import shlex
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from scripts.overlay_survey import survey
from sharp_gguf import (
    FormatError,
    StorageError,
    TemplateError,
    TemplateOptions,
    UsageError,
    check,
    patch,
    render,
)
from sharp_gguf.checks.marks import tool
from sharp_gguf.jinja.chats import assistant, call, result, say, user
from tests.support.engines import runnable
from tests.support.files import CASES, CLIENTS, case, small_model
from tests.support.planted import Model
from tests.support.program import COMMAND, run
from tests.support.programs import llama_server, llama_tool
from tests.support.stock import stock, stock_path

QWEN, CODEX = stock_path("qwen3_5_think"), CASES / "clients" / "codex.responses.json"
ROUTES = {"responses": "/v1/responses", "messages": "/v1/messages"}


def rows(report):
    return {one.id: one for one in report.findings}


def failed(report):
    return {one.id: one.runtimes for one in report.findings if not one.passed}


def test_each_finding_says_who_meets_it_and_a_runtime_skips_the_rest():
    both = failed(check(QWEN))
    assert (both["developer"], both["late-system"]) == (
        ("transformers", "mlx-lm", "other hosts"),
        ("llama.cpp", "transformers", "mlx-lm", "vllm", "other hosts"),
    )
    llama = check(QWEN, runtime="llama.cpp")
    assert failed(llama) == {rule: ("llama.cpp",) for rule in both if "llama.cpp" in both[rule]}
    assert llama.skipped["attachments"] == "this fault cannot occur in llama.cpp"
    with pytest.raises(UsageError, match="there are: llama"):
        check(QWEN, runtime="ollama")


def test_what_llama_cpp_alone_meets_fails_only_a_check_for_it():
    olmo = stock_path("olmo3_instruct")
    assert failed(check(olmo))["renders"] == ("llama.cpp",)
    assert [check(olmo, runtime=one).passed for one in (None, "transformers", "llama.cpp")] == [
        True,
        True,
        False,
    ]


def test_the_report_starts_with_the_answer_and_folds_the_passes():
    short, long = (run("check", QWEN, *more).out for more in ([], ["--verbose"]))
    opening = " ".join(short.partition("\n  error")[0].split())  # a long path folds it
    assert opening.endswith("2 of 6 clients get an HTTP error.")
    assert short.splitlines()[-1].startswith("To mend all ")
    assert ("history" in short, "history" in long) == (False, True)


def test_a_stock_lfm_report_tells_faults_from_additions(model, here):
    said = run("check", model, code=1).out
    assert re.search(r"FAIL .*\(think-mention\)", said)
    assert "terse" not in said
    assert re.search(r"absent +terseness", run("check", model, "--verbose", code=1).out)
    without = small_model(here / "m.gguf", stock().replace("<think>", "<t>").encode())
    guard = rows(check(without))["guard"]
    assert "parser" not in guard.title + guard.mismatches[0].problem
    assert "leave reasoning in the answer" in guard.mismatches[0].problem


def test_a_failing_codex_request_gets_its_cause_and_a_cure_that_works(here):
    small_model(here / "qwen.gguf", "qwen3_5_think", "qwen35")
    (report,) = run(
        "check", "qwen.gguf", "--request", CODEX, "--runtime", "llama.cpp", "--json", code=1
    ).files
    lost, mismatch = report["checks"][0]["mismatches"]
    assert ("`namespace`" in lost["problem"], lost["cured"]) == (True, False)
    assert "System message must be at the beginning" in mismatch["actual"]
    assert (mismatch["rule"], mismatch["cured"]) == ("two-systems", True)
    assert [one["role"] for one in mismatch["request"]["messages"]] == [
        "developer",
        "developer",
        "user",
    ]
    assert "Mark" not in json.dumps(mismatch)
    run(*shlex.split(report["next_step"])[1:])
    body = json.loads(CODEX.read_bytes())
    body["tools"] = [listed for listed in body["tools"] if listed["type"] == "function"]
    said = run("check", "qwen.gguf", "--request", "-", stdin=json.dumps(body).encode()).out
    assert "The template gets all of your request to the model." in said


@pytest.mark.parametrize(
    ("request_name", "name", "rule"),
    [
        ("no-user-message", "qwen3_8_v2", "role-order"),
        ("tool-role-gemma3", "gemma3", "tool-turns"),
        ("effort-high", "qwen3_8_v2", "effort"),
        ("schema-anyof-ref", "gemma4_v10", "tool-schemas"),
        ("text-before-call-moved", "gemma4_v10", "call-text"),
        ("image-in-tool-result", "gemma4_v8", "attachments"),
    ],
)
@pytest.mark.sampled(every=4)
def test_a_case_is_named_by_its_rule(request_name, name, rule):
    request = case(request_name) | ({"tools": None} if name == "gemma3" else {})
    report = check(stock_path(name), requests=request, runtime="transformers")
    (mismatch,) = rows(report)["request"].mismatches
    assert (mismatch.rule, mismatch.cured) == (rule, True)
    assert not re.search("high tide|Westport|06:40|iVBOR|latitude", json.dumps(mismatch.request))


def test_transformers_hands_reasoning_over_under_the_name_that_the_template_reads():
    report = check(
        stock_path("qwen3_6"), requests=case("reasoning-field-name"), runtime="transformers"
    )
    assert (rows(report)["request"].passed, rows(report)["reasoning-field"].passed) == (True, True)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"input": [user(), {"type": "web_search_call"}]}, "`web_search_call`"),
        ({"input": [user(), {"type": "function_call"}]}, "malformed item"),
        ({"input": "a", "previous_response_id": "r"}, "previous_response_id"),
        ({"system": "a", "messages": [user([{"type": "document"}]), user()]}, "`document`"),
    ],
)
def test_a_request_that_the_server_refuses_or_cuts_is_a_finding(body, words):
    first, *_ = rows(check(QWEN, requests=[body], runtime="llama.cpp"))["request"].mismatches
    assert (words in first.problem, first.cured) == (True, False)


def test_a_long_request_is_shrunk_and_a_fault_without_a_cure_is_called_so():
    rounds = [
        [
            user(f"Question {n}"),
            assistant(None, call(number=n)),
            result("4", number=n),
            assistant("Yes"),
        ]
        for n in range(250)
    ]
    rounds[140][3] = assistant("Write a</think>b", reasoning_content="Hm.")
    messages = [*(one for each in rounds for one in each), user()]
    report = check(stock_path("laguna"), requests={"messages": messages}, runtime="transformers")
    (mismatch,) = rows(report)["request"].mismatches
    assert (
        len(mismatch.request["messages"]),
        mismatch.cured,
        rows(report)["request"].mendable,
    ) == (3, False, False)


def test_reasoning_that_is_dropped_and_text_that_is_trimmed_are_no_loss():
    past = [assistant("<think>Hm.</think> a "), user(), assistant("b", reasoning_content="Hm.")]
    assert rows(check(QWEN, requests={"messages": [user("  Hi\n"), *past, user()]}))[
        "request"
    ].passed


def test_request_files_as_people_save_them(here):
    bad, good = json.dumps(case("late-system")), json.dumps([user()])
    Path("r.jsonl").write_bytes(f"\ufeff{good}\r\n\r\n{bad}\r\n\r\n".encode())
    assert [one.probe for one in rows(check(QWEN, requests="r.jsonl"))["request"].mismatches] == [
        "r.jsonl, line 3"
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("{", "not valid JSON"),
        ('{"prompt": "Hi"}', "neither a list of messages"),
        ('{"messages": []}', "no messages"),
        ('{"input": [5]}', "wrong type"),
        (" " * (17 << 20), "over the limit of 16.0 MiB"),
    ],
    ids=range(6),
)
def test_a_bad_request_file_is_refused_with_the_cause(here, text, cause):
    Path("r.json").write_text(text)
    with pytest.raises(FormatError, match=re.escape(cause)):
        check(QWEN, requests=["r.json"])


def test_each_clients_prompt_is_the_one_that_the_real_server_builds(tmp_path):
    path = runnable(Model(stock("qwen3_5_think"), "", "<|im_end|>"), tmp_path / "m.gguf")
    patch(path, in_place=True, template=TemplateOptions(overlay=True, terse=False))
    more = {
        "instructions": "Be kind.",
        "input": [say("user", "a"), say("assistant", "b") | {"type": "message"}, say("user", "c")],
    }
    bodies = [(one.name.split(".")[1], json.loads(one.read_bytes())) for one in CLIENTS] + [
        ("responses", more)
    ]
    with llama_server(path, "-c", 16384) as server:
        for kind, body in bodies:
            # A sampled token may be no valid UTF-8, and the server would fail to parse that reply.
            sent = body | {"stream": False, "temperature": 0}
            sent |= {"max_tokens": 1, "max_output_tokens": 1}
            if "input_image" in json.dumps(body):
                with pytest.raises(ConnectionError, match="Output of tool call"):
                    server.ask(ROUTES[kind], sent)
                with pytest.raises(TemplateError, match="refuses a part of type `input_image`"):
                    render(path, body, runtime="llama.cpp")
                assert "Mark014" in render(path, body).text
                continue
            as_chat = body
            if kind != "chat":
                server.ask(ROUTES[kind], sent)
                lines = server.log.read_text(errors="replace").split("converted request: ")
                as_chat = json.JSONDecoder().raw_decode(lines[-1])[0]
            assert (
                render(path, body, runtime="llama.cpp").text
                == server.ask("/apply-template", as_chat)["prompt"]
            )


def test_what_the_real_server_turns_away_before_any_template_is_not_passed(tmp_path):
    named = {"name": "do", "arguments": "{}"}
    sound = {"id": "a", "type": "function", "function": named}
    calls = [sound, named, {"function": named}, sound | {"type": "custom"}, sound | {"id": None}]
    calls += [sound | {"function": {key: named[key]}} for key in named]
    tools = [{"name": "do"}, {"type": "web_search"}, {"function": {"name": "do"}}]
    functions = [{}, *({"name": "do", key: None} for key in ("description", "parameters"))]
    tools += [{"type": "function", "function": one} for one in functions]
    fields = ("name", "tool_call_id", "tool_calls", "reasoning_content")
    bodies = [
        *({"messages": [user(), assistant("", one), result("4")]} for one in calls),
        *({"messages": [user()], "tools": [one]} for one in tools),
        *({"messages": [user() | {key: None}]} for key in fields),
    ]
    path = runnable(Model(stock("qwen3_5_think"), "", "<|im_end|>"), tmp_path / "m.gguf")
    turned_away = set()
    with llama_server(path) as server:
        for number, body in enumerate(bodies, 1):
            try:
                server.ask("/apply-template", body)
            except ConnectionError:
                turned_away.add(f"request {number}")
    row = rows(check(path, requests=bodies, runtime="llama.cpp"))["request"]
    assert len(turned_away) == len(bodies) - 3
    assert {one.probe for one in row.mismatches if not one.cured} == turned_away


def test_a_json_array_of_bodies_is_read_as_several_requests(here):
    Path("r.json").write_text(
        json.dumps([{"messages": [user()]}, {"messages": [say("system", "a")]}])
    )
    (only,) = rows(check(QWEN, requests=["r.json"]))["request"].mismatches
    assert only.probe == "r.json, item 2"


def test_an_enum_of_numbers_that_is_lost_fails_the_request():
    request = {"messages": [user()], "tools": [tool(size={"type": "integer", "enum": [1, 2]})]}
    (only,) = rows(check(stock_path("gemma4"), requests=[request]))["request"].mismatches
    assert (only.problem, only.rule, only.cured) == (
        "the numbers of an enum never reach the model",
        "tool-schemas",
        True,
    )
    assert rows(check(QWEN, requests=[request]))["request"].passed


def test_a_report_for_llama_cpp_shows_no_probe_that_it_turns_away():
    def probes(**options):
        row = rows(check(stock_path("lfm2_v3"), **options))["wire-format"]
        return [one.probe for one in row.mismatches]

    assert "reasoning" in probes()  # which comes in a field that llama.cpp drops
    assert "reasoning" not in probes(runtime="llama.cpp")


@pytest.mark.parametrize("name", ["glm5_1", "muse_glimmer", "gemma4", "smolvlm"])
def test_parts_and_the_order_of_fields_are_as_in_the_real_server(name):
    parts = [{"type": "text", "text": text} for text in ("One", "Two")]
    fields = {key: {"type": "string", "description": ""} for key in ("area", "Zone")}
    request = {"messages": [say("system", "Be kind."), user(parts)], "tools": [tool(**fields)]}
    imitated, real = (
        render(stock_path(name), request, **options).text
        for options in ({"runtime": "llama.cpp"}, {"llama_server": llama_tool("llama-server")})
    )
    assert imitated == real


@pytest.mark.parametrize("name", ["qwen3_5_think", "gemma4_v2", "gptoss"])
@pytest.mark.sampled(every=3)
def test_the_verdicts_agree_with_the_real_server(name):
    counts = survey(stock_path(name), 12, seed="quick", verdicts=True, runtimes=["llama.cpp 9222"])
    found = {what: count for (_, what), count in counts.items() if " with --" in what}
    assert {what.partition(": ")[2] for what in found} == {"agree", "reproduced"}


def test_the_users_own_build_shows_what_only_it_knows(here, monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_CHAT_TEMPLATE", "chatml")
    Path("t.jinja").write_text("{% with a = 1 %}{% endwith %}" + stock("qwen3"))
    report = check("t.jinja", llama_server=llama_tool("llama-server"))
    assert "does not start with this template" in report.findings[0].mismatches[0].actual
    request = [say("developer", "Be kind."), user(), assistant("So")]
    real = render(stock_path("qwen3"), request, llama_server=llama_tool("llama-server")).text
    assert real == render(stock_path("qwen3"), request, runtime="llama.cpp").text
    assert (
        real == "<|im_start|>system\nBe kind.<|im_end|>\n<|im_start|>user\nHi<|im_end|>\n"
        "<|im_start|>assistant\nSo"
    )


@pytest.mark.parametrize(
    ("program", "cause"), [("no-such-thing", "no such program"), ("false", "not a llama-server")]
)
def test_a_program_that_is_no_server(program, cause):
    with pytest.raises(StorageError, match=cause):
        check(QWEN, llama_server=program)


@pytest.mark.parametrize("how", ["SIGKILL", "SIGINT"])
def test_the_server_is_private_and_never_outlives_the_command(here, how):
    command = [*COMMAND, "check", QWEN, "--llama-server", llama_tool("llama-server")]
    with subprocess.Popen(
        command, env=os.environ | {"TMPDIR": str(here)}, stderr=subprocess.DEVNULL
    ) as child:
        servers = []
        while not servers:
            assert child.poll() is None
            time.sleep(0.05)
            servers = [
                one
                for one in psutil.Process(child.pid).children(True)
                if one.name() == "llama-server"
            ]
        assert "127.0.0.1" in servers[0].cmdline()
        assert len(servers[0].environ()["LLAMA_API_KEY"]) == 32
        keeper = servers[0].parent()
        child.send_signal(getattr(signal, how))
    assert psutil.wait_procs(servers, 30)[1] == []
    while keeper.is_running() and keeper.status() != psutil.STATUS_ZOMBIE:
        time.sleep(0.05)
    assert os.listdir() == []


def test_a_server_alone_is_checked_by_the_template_that_it_reports(tmp_path):
    with llama_server(
        runnable(Model(stock("qwen3_5_think"), "", "<|im_end|>"), tmp_path / "m.gguf")
    ) as server:
        (report,) = run("check", "--server", server.url, "--json").files
    passed = {one["id"]: one["passed"] for one in report["checks"]}
    assert (report["path"], passed["late-system"], passed["server-rendering"]) == (
        server.url,
        False,
        True,
    )


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8", "utf-8-sig"])
@pytest.mark.sampled(every=3)
def test_a_request_from_powershell_or_a_pipe(here, encoding):
    bad, good = (
        json.dumps(case("late-system"), indent=1),
        json.dumps([user("é")], ensure_ascii=False),
    )
    Path("r.json").write_bytes(f"{good}\r\n".encode(encoding))
    assert "é" in run("render", QWEN, "r.json").out
    for text in (bad, f"{good}\r\n{json.dumps(case('late-system'))}\r\n"):
        ran = run("check", QWEN, "--request", "-", "--json", code=1, stdin=text.encode(encoding))
        assert ran.files[0]["checks"][0]["mismatches"][0]["rule"] == "late-system"


def test_a_template_that_needs_a_system_message_is_judged_with_one(here):
    guard = "{{ raise_exception('No.') if messages[0].role != 'system' }}"
    Path("t.jinja").write_text(guard + stock("qwen3"))
    first, *_ = check("t.jinja").findings
    assert first.summary.endswith("works only if the request has a system message")
    patch(small_model(here / "m.gguf", "qwen3", "qwen3"), "o.gguf", template="t.jinja")
