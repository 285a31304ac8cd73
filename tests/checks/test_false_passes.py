"""What could not be judged has not passed, and each fault is laid at the right door."""

import json
import re

import pytest

from sharp_gguf import check, fix, render
from sharp_gguf.checks.judging import judge
from sharp_gguf.checks.request_fields import ignored_effort
from sharp_gguf.checks.template import TemplateCache
from sharp_gguf.jinja.chats import assistant, call, result, say, user
from sharp_gguf.jinja.portable import for_llama_cpp
from sharp_gguf.runtimes.known import named
from sharp_gguf.runtimes.openai_requests import request_in
from tests.support.engines import (
    as_llama_server,
    as_transformers,
    in_javascript,
    in_minijinja,
    in_transformers,
    runnable,
)
from tests.support.files import CASES, case, model_folder, small_model, stored_template
from tests.support.planted import Model
from tests.support.programs import BUILDS, llama_server, llama_tool
from tests.support.stock import chatlint_path, stock, stock_path
from tests.support.traffic import PLAIN_TOOLS

LOOP = [user(), assistant("", call("weather", {"city": "Oslo"})), result("4")]
SOUND = """{% if tools %}{{ tools | tojson }}{% endif %}{% for m in messages %}<|im_start|>{{ m.role }}
{{ m.content }}{% for c in m.tool_calls or [] %}{{ c | tojson }}{% endfor %}{{ m.tool_call_id }}<|im_end|>
{% endfor %}{{ '<|im_start|>assistant\\n' if add_generation_prompt }}"""  # noqa: E501


def rows(report):
    return {finding.id: finding for finding in report.findings}


def fitness(report):
    return {verdict.runtime: (verdict.chat, verdict.agents) for verdict in report.verdicts}


def folder_with(here, text):
    return model_folder(here / "model", {"chat_template.jinja": text}, {"model_type": "llama"})


def template_of(folder):
    return (folder / "chat_template.jinja").read_text("utf-8")


def test_the_request_that_other_rules_rest_on_is_a_finding():
    report = check(CASES / "garbled-with-tools.jinja", runtime="llama.cpp")
    (mismatch,) = rows(report)["simple-requests"].mismatches
    assert mismatch.probe == "a chat of a user message (with tools)"
    assert fitness(report) == {"llama.cpp": (True, False)}


@pytest.mark.parametrize(
    "condition",
    [
        "tools and messages | length == 1",
        "tools and messages | length == 3 and messages[1].content == 'Answer-one'",
        "messages | length == 3 and messages[1].reasoning_content == 'Hm.'",
        "messages | length == 5 and messages[0].role == 'system' and messages[-1].role == 'user'",
    ],
)
def test_no_failing_request_hides_a_rule_unreported(condition):
    """Each template loses everything in one kind of request, which only other probes rest on."""
    (runtime,) = named("transformers")
    text = f"{{% if not ({condition}) %}}{SOUND}{{% endif %}}"
    sound, broken = (judge([TemplateCache().load(each).trial(runtime)]) for each in (SOUND, text))
    assert "simple-requests" not in sound.failed
    assert broken.failed["simple-requests"].spoils_requests


def test_one_cause_still_gets_one_finding():
    report = check(stock_path("phi3"), runtime="transformers")
    assert not rows(report)["tool-turns"].passed
    assert "simple-requests" in report.skipped


@pytest.mark.parametrize("spelling", ["tools", "tools | list"])
@pytest.mark.sampled(every=2)
def test_a_template_that_needs_a_list_of_tools_fails_and_is_cured(here, spelling):
    text = (CASES / "loops-over-tools.jinja").read_text().replace("in tools", f"in {spelling}")
    folder, question = folder_with(here, text), {"messages": [user()]}
    assert as_transformers(text)(question) is None
    report = check(folder)
    assert (report.passed, fitness(report)["transformers"]) == (False, (False, False))
    assert rows(report)["renders"].mendable
    fix(folder)
    mended = as_transformers(template_of(folder))
    assert mended(question) == as_transformers(text)(question | {"tools": []})
    assert mended(PLAIN_TOOLS) == as_transformers(text)(PLAIN_TOOLS)
    assert fitness(check(folder))["transformers"][0]


@pytest.mark.parametrize(
    ("addition", "fit_for_chat"),
    [
        ("{% if tools %}{{ [1] | select('equalto', 1) | list | length }}{% endif %}", True),
        ("{{ [1] | select('equalto', 1) | list | length }}", False),
        ("{% if unset %}{{ 2 is eq(2) }}{% endif %}", False),
    ],
)
def test_a_rejected_construct_counts_against_its_host_alone(here, addition, fit_for_chat):
    (here / "t.jinja").write_text(addition + SOUND)
    verdicts = {verdict.runtime: verdict for verdict in check("t.jinja").verdicts}
    assert "engines" in verdicts["other hosts"].reasons
    assert verdicts["other hosts"].chat == fit_for_chat
    assert "engines" not in verdicts["transformers"].reasons + verdicts["llama.cpp"].reasons


def test_min_and_max_are_respelt_for_every_engine():
    text = "{{ [3, 1, 2]|min }} {{ [4, 9, 2] | max() + 1 }} "
    text += "{{ ['b', 'c', 'a'] | max | upper }} {{ min }}"
    respelt, values = for_llama_cpp(text), {"min": "x"}
    with as_llama_server(respelt + "{{ messages[0].content }}") as served:
        prompts = [served({"messages": [user("")], "chat_template_kwargs": values})]
    prompts += in_javascript(respelt, [values]) + in_minijinja(respelt, [values])
    assert [*prompts, in_transformers(respelt, values)] == ["1 10 C x"] * 4


def test_minicpm5_is_mended(here):
    model = small_model(here / "m.gguf", chatlint_path("openbmb-MiniCPM5-1B").read_bytes(), "llama")
    report = check(model)
    assert "engines" in report.verdicts[-1].reasons
    assert rows(report)["engines"].mendable
    fix(model)
    assert rows(check(model))["engines"].passed
    assert not re.search(rb"\| *min\b", stored_template(model))


def test_a_second_think_block_is_found_and_cured_at_no_cost(here):
    folder, request = folder_with(here, stock("qwen3_8")), case("inline-reasoning")
    report = check(folder, requests=request, runtime="transformers")
    (mismatch,) = rows(report)["request"].mismatches
    assert (mismatch.rule, mismatch.cured) == ("inline-reasoning", True)
    fix(folder)
    bare, mended = as_transformers(stock("qwen3_8")), as_transformers(template_of(folder))
    assert "assistant\n<think>\nSeven will do.\n</think>\n\nPicked.<|im_end|>" in mended(request)
    # With this the template drops a past turn's field, and prints its text as it came.
    dropping = request | {"chat_template_kwargs": {"preserve_thinking": False}}
    assert mended(dropping) == bare(dropping)


def test_an_effort_becomes_the_nearest_level_and_not_the_highest(here):
    folder = folder_with(here, stock("glm5_3"))
    report = check(folder, requests=case("effort-medium"), runtime="transformers")
    (mismatch,) = rows(report)["request"].mismatches
    assert (mismatch.rule, mismatch.cured) == ("effort", True)
    fix(folder)
    mended = as_transformers(template_of(folder))
    wanted = {"none": "Low", "minimal": "Low", "low": "Low", "medium": "High", "high": "High"}
    for level, shown in (wanted | {"xhigh": "Max", "max": "Max"}).items():
        prompt = mended({"messages": [user()], "chat_template_kwargs": {"reasoning_effort": level}})
        assert f"Reasoning Effort: {shown}<" in prompt
    assert rows(check(folder))["effort"].passed


def test_a_fallback_without_a_name_is_not_guessed_at(here):
    (here / "t.jinja").write_text("{{ 'Be brief.' if reasoning_effort == 'low' }}" + SOUND)
    assert rows(check("t.jinja", runtime="transformers"))["effort"].passed


def test_an_effort_that_one_build_ignores_fails_there_with_what_to_send(here):
    request, text = case("effort-none"), stock("qwen3_5_think")
    model = small_model(here / "m.gguf", "qwen3_5_think", "qwen35")
    (mismatch,) = rows(check(model, requests=request))["request"].mismatches
    assert (mismatch.builds, mismatch.blame) == ((9222,), "server")
    advised = request | json.loads("{" + mismatch.advice.removeprefix("Send ").rstrip(".") + "}")
    assert rows(check(model, requests=advised))["request"].passed
    thinks = []
    for build in BUILDS:
        with as_llama_server(text, build) as served:
            thinks += [served(body).endswith("<think>\n") for body in (request, advised)]
    assert thinks == [True, False, False, False]


def test_a_real_server_is_asked_whether_it_ignores_an_effort():
    path, program = stock_path("qwen3_5_think"), llama_tool("llama-server")
    template = TemplateCache().load(path.read_text("utf-8"))

    with template.served_by(str(program)) as trial:
        assert ignored_effort(request_in(case("effort-none"), {}), trial).blame == "server"


def test_the_billing_header_is_a_miss_only_where_the_server_keeps_its_stamp(here):
    anthropic = case("billing-header")
    as_chat = [
        {"messages": [say("system", body["system"]), *body["messages"]]} for body in anthropic
    ]
    path = runnable(Model(stock("qwen2_5"), "", "<|im_end|>"), here / "m.gguf")

    def misses(bodies):
        (here / "r.json").write_text(json.dumps(bodies))
        return [found for found in check(path, requests="r.json").rereads if found.request]

    assert misses(anthropic) == []
    (miss,) = misses(as_chat)
    assert (miss.blame, "CLAUDE_CODE_ATTRIBUTION_HEADER=0" in miss.advice) == ("client", True)
    with llama_server(path, "-c", 2048) as server:
        for body in anthropic:
            usage = server.ask("/v1/messages", body | {"max_tokens": 1, "temperature": 0})["usage"]
    assert usage["cache_read_input_tokens"] > usage["input_tokens"]
    assert "cch=fffff;" in render(path, anthropic[0], runtime="llama.cpp").text


def test_text_that_llama_cpp_drops_is_not_the_templates_fault(here):
    calling = LOOP[1] | {"content": "One moment.", "reasoning_content": "Look it up."}
    request = PLAIN_TOOLS | {"messages": [LOOP[0], calling, LOOP[2]]}
    with as_llama_server(stock("gptoss")) as served:
        assert "One moment." not in served(request)
    report = check(stock_path("gptoss"), requests=request, runtime="llama.cpp")
    assert [mismatch.blame for mismatch in rows(report)["request"].mismatches] == ["server"]
    assert rows(report)["reasoning-field"].passed
    assert rows(report)["server-drops"].mismatches[0].blame == "server"
    assert fitness(report) == {"llama.cpp": (True, False)}


@pytest.mark.parametrize(
    ("name", "kind"), [("qwen3", "text"), ("deepseekv4_1_flash_1017", "input_text")]
)
def test_a_question_that_the_mends_must_leave_lost_is_reported(here, name, kind):
    folder = folder_with(here, stock(name))
    (done,) = fix(folder, runtime="transformers")
    question = user([{"type": kind, "text": "And tomorrow?"}])
    messages = [user(), assistant("Cold.", reasoning_content="My plan"), question]
    prompt = as_transformers(template_of(folder))({"messages": messages})
    assert ("My plan" in prompt, "And tomorrow?" in prompt) == (True, False)
    assert "would lose text or reasoning" in done.unmended["text-parts"]
    found = rows(check(folder))["text-parts"]
    assert found.runtimes == ("transformers",)
    assert "follows an answer with reasoning" in found.symptom


def test_the_lost_fields_of_an_array_of_objects_are_reported(here):
    folder = folder_with(here, stock("gptoss"))
    (done,) = fix(folder, runtime="transformers")
    fields = {name: {"type": "string"} for name in ("file", "short_summary", "severity")}
    findings = {"type": "array", "items": {"type": "object", "properties": fields}}
    schema = {"type": "object", "properties": {"findings": findings}}
    function = {"name": "report", "description": "Report.", "parameters": schema}
    request = {"messages": [user()], "tools": [{"type": "function", "function": function}]}
    prompt = as_transformers(template_of(folder))(request)
    assert ("findings?: any[]" in prompt, "severity" in prompt) == (True, False)
    assert "an array of objects with several fields" in done.unmended["tool-schemas"]
    assert not rows(check(folder, runtime="transformers"))["tool-schemas"].passed
