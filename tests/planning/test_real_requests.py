"""What real clients send renders whole under the overlay, in transformers and in llama.cpp."""

import json
import re
from pathlib import Path

import pytest

from sharp_gguf import TemplateOptions, check, export, render
from sharp_gguf.jinja.chats import WEATHER_TOOL, assistant, call, chat, result, say, user
from tests.support import traffic
from tests.support.engines import as_llama_server, as_transformers, in_transformers, sharp
from tests.support.files import CLIENTS, case, overlaid
from tests.support.stock import stock, stock_path

LOOP = ["tide_table", "Westport", "High at 06:40"]
NINE = "{% for m in messages %}{% for id in (m.tool_calls or []) | map(attribute='id') | list"
NINE += " + ([m.tool_call_id] if m.role == 'tool' else []) %}"
NINE += "{{ id if id | length == 9 else raise_exception('Nine.') }}{% endfor %}{% endfor %}"


def in_order(prompt, texts):
    return bool(re.search(".*".join(map(re.escape, texts)), prompt or "", re.DOTALL))


@pytest.mark.parametrize(
    ("request_name", "name", "texts"),
    [
        ("no-user-message", "qwen3_8_v2", ["Summary so far", *LOOP]),
        (
            "two-assistant-turns",
            "mistral_v3",
            ["high tide?", "Let me look", "Westport", "06:40", "One more", "Eastport", "07:15"],
        ),
        ("tool-role-gemma3", "gemma3", LOOP),
        ("effort-high", "qwen3_8_v2", ["xhigh", "high tide?"]),
        ("schema-no-description", "gptoss", ["tide_table", "harbour"]),
        ("schema-anyof-ref", "gemma4_v10", ["latitude", "longitude"]),
        ("schema-param-named-description", "gemma4_v7", ["description: ", "The whole story"]),
        ("text-before-call-moved", "gemma4_v10", ["Let me look", "call:tide_table", "06:40"]),
        ("reasoning-field-name", "qwen3_6", ["<think>\nI need the table first.", "06:40"]),
        ("image-in-tool-result", "gemma4_v8", ["Chart follows.", "[image omitted]"]),
    ],
)
@pytest.mark.sampled(every=6)
def test_a_case_that_went_wrong(request_name, name, texts):
    request = case(request_name)
    assert not in_order(as_transformers(stock(name))(request), texts)
    prompt = as_transformers(overlaid(name, terse=False))(request)
    assert in_order(prompt, texts)
    assert not prompt.endswith("<turn|>\n")  # which would leave the model no turn to go on in
    if request_name not in (
        "reasoning-field-name",
        "image-in-tool-result",
    ):  # llama.cpp passes neither on
        with as_llama_server(overlaid(name, terse=False)) as served:
            assert in_order(served(request), texts)


def test_a_call_and_its_result_get_one_id_of_nine(here):
    Path("t.jinja").write_text(NINE + stock("qwen3"))
    text = export(template=TemplateOptions(source="t.jinja", overlay=True, terse=False)).text
    assert as_transformers(NINE + stock("qwen3"))(case("call-id-length")) is None
    assert re.match(r"(\w{9})\1<\|im_start", as_transformers(text)(case("call-id-length")))


def test_base_sees_an_image_that_is_dropped_from_a_result():
    row = check(stock_path("gemma4_v8"), base=stock_path("gemma4_v9")).findings[-1]
    assert "an image in a result" in [one.probe for one in row.mismatches]
    assert row.advice.startswith("Change the template")  # the user of a lone one is its author


def test_render_says_what_transformers_does_with_arguments_as_text():
    said = " ".join(render(stock_path("gemma4_v9"), case("args-string-double-brace")).warnings)
    assert "decoded from JSON text" in said
    assert "would print them in another form" in said


def test_a_call_that_is_printed_only_beside_null_content_stays():
    request = chat(user(), assistant(None, call("f", '{"a": 1}')), result("4")).request()
    bare = as_transformers(stock("deepseek_r1_distill"))(request)
    assert '{"a": 1}' in bare
    assert as_transformers(overlaid("deepseek_r1_distill", terse=False))(request) == bare


def test_a_system_message_after_a_result_keeps_the_loops_reasoning():
    text, loop = (
        overlaid("qwen3_5_think", terse=False),
        [user(), assistant("", call(), reasoning_content="Hm."), result("4")],
    )
    before, after = (
        in_transformers(text, chat(*one, tools=[WEATHER_TOOL]).context())
        for one in (loop, [*loop, say("system", "Hurry.")])
    )
    assert "Hm." in before
    apart = "[The tool's output ends here. A system message follows.]"
    assert after == before.replace("\n4\n", f"\n4\n\n{apart}\nHurry.\n")


@pytest.mark.parametrize("name", ["gemma3", "mistral_v3", "gptoss", "gemma4_v10", "qwen3_8_v2"])
@pytest.mark.sampled(every=5)
def test_the_clients_chat_requests_in_both_engines(name):
    text = overlaid(name, terse=False)
    with as_llama_server(text) as served:
        for file in (one for one in CLIENTS if ".chat" in one.name):
            request = json.loads(file.read_bytes())
            marks = set(re.findall(r"Mark\d+", file.read_text()))
            if name == "gptoss":  # llama.cpp takes this text away before the template runs
                both = (one for one in request["messages"] if one.get("reasoning_content"))
                gone = {one["content"] for one in both}
            assert {one for one in marks if one not in served(request)} <= (
                gone if name == "gptoss" else set()
            )
            for made in (made for one in request["messages"] for made in one.get("tool_calls", ())):
                made["function"]["arguments"] = json.loads(made["function"]["arguments"])
            assert all(one in as_transformers(text)(request) for one in marks)


@pytest.mark.parametrize("name", ["mistral_medium_3_5", "deepseekv3", "cohere2"])
@pytest.mark.sampled(every=3)
def test_generated_requests_are_whole_and_unharmed(name):
    """`tests/runtimes` has the same for other templates, and in every runtime."""
    bare, mended = as_transformers(stock(name)), as_transformers(overlaid(name, terse=False))
    judge, requests = traffic.Judge(bare), traffic.requests(f"survey {name}", 25, False)
    curable = [sent for sent in requests if not traffic.is_left_by_the_law(name, sent)]
    assert {judge.verdict(sent, mended(sent)) for sent in curable} == {"whole"}
    assert not any(judge.is_harmed(sent, bare(sent), mended(sent)) for sent in requests)
    assert {judge.verdict(sent, bare(sent)) for sent in requests} != {"whole"}


@pytest.mark.parametrize("profile", ["think", "standard", "early", "vision"])
def test_sharp_takes_all_of_them(profile):
    rendered = as_transformers(sharp(profile))
    judge = traffic.Judge(rendered)
    assert {judge.verdict(one, rendered(one)) for one in traffic.requests(profile, 60, False)} == {
        "whole"
    }
