"""`--thinking` in the real runtimes: it has its way, and puts no reasoning into the answer."""

import json
import shlex
from pathlib import Path

import pytest

from sharp_gguf import (
    RefusedError,
    TemplateOptions,
    check,
    export,
    fix,
    inspect,
    patch,
    read_template,
)
from sharp_gguf.jinja.chats import user
from tests.support import caching, engines
from tests.support.files import model_folder, small_model, snapshot
from tests.support.programs import BUILDS, llama_server
from tests.support.stock import stock, stock_path

THINK = ("<think>", "</think>")
OFF = {"enable_thinking": False}
SAYING = {
    "nothing": {},
    "off": {"chat_template_kwargs": OFF},
    "no effort": {"reasoning_effort": "none"},
    "on": {"chat_template_kwargs": {"enable_thinking": True}},
}


def pinned(name, level):
    return export(template=TemplateOptions(source=stock_path(name), thinking=level)).text


def prompt(text, **kwargs):
    return engines.as_transformers(text, **kwargs)({"messages": [user()]})


def parsed(text, parser, request, tags=THINK):
    scene = {"parser": parser, "tags": tags, "request": {"messages": [user()], **request}}
    answer = engines.ask_runtimes("vllm's parser", text, scene)
    assert answer["value"], answer
    return answer["value"]


def folder_with(here, name, model_type):
    return model_folder(
        here / "m", {"chat_template.jinja": stock(name)}, {"model_type": model_type}
    )


@pytest.mark.parametrize(
    ("name", "level", "parser", "tags"),
    [
        ("qwen3_5_think", "on", "qwen3", THINK),
        ("qwen3_5_nothink", "on", "qwen3", THINK),
        ("qwen3_8", "low", "qwen3", THINK),
        ("glm4_7", "on", "glm45", THINK),
        ("nemotron_3_super", "low", "nemotron_v3", THINK),
        ("gemma4_v7", "on", "gemma4", ("<|channel>thought\n", "<channel|>")),
    ],
)
def test_vllm_keeps_the_reasoning_out_of_the_answer(name, level, parser, tags):
    for says, request in SAYING.items():
        reply = parsed(pinned(name, level), parser, request, tags)
        assert (reply["answer"], reply["thinks"]) == ("Answer.", says in ("nothing", "on")), says


def test_a_pin_that_overrules_the_request_would_spoil_the_answer():
    options = TemplateOptions(source=stock_path("qwen3_5_think"), pins={"enable_thinking": True})
    assert "Pondering" in parsed(export(template=options).text, "qwen3", SAYING["off"])["answer"]


def test_a_folder_whose_server_would_disagree_is_refused_with_the_servers_option(here):
    folder = folder_with(here, "deepseekv3_v5", "deepseek_v3")
    before = snapshot(here)
    with pytest.raises(RefusedError, match="reasoning in the answer") as refusal:
        patch(folder, in_place=True, template=TemplateOptions(thinking="on"))
    assert snapshot(here) == before
    assert "Pondering" in parsed(pinned("deepseekv3_v5", "on"), "deepseek_v3", {})["answer"]
    words = shlex.split(refusal.value.advice.splitlines()[0])
    kwargs = json.loads(words[words.index("--default-chat-template-kwargs") + 1])
    reply = parsed(stock("deepseekv3_v5"), "deepseek_v3", {"chat_template_kwargs": kwargs})
    assert reply == {"thinks": True, "reasoning": "Pondering.", "answer": "Answer."}


def test_a_folder_is_told_what_sglang_needs_for_off(here):
    folder = folder_with(here, "qwen3_5_nothink", "qwen3_5")
    assert patch(folder, in_place=True, template=TemplateOptions(thinking="on")).warnings == ()
    (warning,) = patch(folder, in_place=True, template=TemplateOptions(thinking="off")).warnings
    assert "SGLang" in warning
    assert shlex.split(warning.partition("Start it with")[2]) == [
        "--default-chat-template-kwargs",
        '{"enable_thinking": false}',
    ]


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize(
    ("name", "key"), [("qwen3_5_nothink", "enable_thinking"), ("deepseekv3_v5", "thinking")]
)
def test_on_gives_way_in_llama_cpp_only_to_a_request(here, build, name, key):
    model = caching.parrot(here / "m.gguf", pinned(name, "on"))
    with llama_server(model, build=build) as server:
        prompts = [
            server.ask("/apply-template", {"messages": [user()], **said})["prompt"]
            for said in ({}, {"chat_template_kwargs": {key: False}})
        ]
    assert [text.rstrip().rpartition("<")[2] for text in prompts] == ["think>", "/think>"]


@pytest.mark.parametrize(
    ("name", "level", "contrary", "shown"),
    [
        ("qwen3_5_think", "off", {"enable_thinking": True}, "<think>\n\n</think>"),
        ("gptoss", "low", {"reasoning_effort": "high"}, "Reasoning: low"),
        ("nemotron_3_super", "low", {"low_effort": False}, "effort: low"),
    ],
)
def test_any_other_request_is_overruled(name, level, contrary, shown):
    assert shown not in prompt(stock(name), **contrary)
    assert shown in prompt(pinned(name, level), **contrary)


def test_check_names_the_pin_and_auto_takes_it_back(here):
    model = small_model(here / "m.gguf", "nemotron_3_super", "llama")
    original = read_template(model)
    patch(model, in_place=True, template=TemplateOptions(thinking="off"))
    (note,) = (note for note in check(model).notes if "--thinking" in note)
    assert note.startswith('thinking is pinned to off by {"enable_thinking": false}')
    patch(model, in_place=True, template=TemplateOptions(thinking="auto"))
    assert read_template(model) == original


def test_a_default_effort_can_be_overridden(here):
    model = small_model(here / "m.gguf", "gptoss", "llama")
    patch(model, in_place=True, template=TemplateOptions(thinking="high"))
    patch(model, in_place=True, template=TemplateOptions(defaults={"reasoning_effort": "low"}))
    text = read_template(model).decode()
    assert "Reasoning: low" in prompt(text)
    assert "Reasoning: medium" in prompt(text, reasoning_effort="medium")


def test_fix_renews_the_pin_of_release_0_5_0(here):
    """That release wrote a plain pin above its overlay."""
    overlay = '{# sharp-gguf overlay 1: {"mends": [], "terse": false, "revision": 3} #}{%set a=1%}'
    pin = '{# sharp-gguf kwargs: {"defaults": {}, "pins": {"enable_thinking": true}} #}'
    text = f"{pin}{{% set enable_thinking = true %}}\n{overlay}\n{stock('qwen3')}"
    model = small_model(here / "m.gguf", text.encode(), "qwen3")
    assert "thinking on" in str(fix(model)[0].template)
    assert prompt(read_template(model).decode(), **OFF).endswith("</think>\n\n")


def test_a_folder_with_a_plain_pin_is_told_what_gives_way(here):
    """Release 0.5.0's `patch --thinking on` wrote the very line that this `--pin` writes."""
    folder = folder_with(here, "qwen3", "qwen3")
    pin = TemplateOptions(source=folder, pins={"enable_thinking": True})
    patch(folder, in_place=True, template=pin)
    (warning,) = patch(folder, in_place=True).warnings
    assert "--thinking on gives way" in warning
    assert patch(folder, in_place=True, template=TemplateOptions(thinking="on")).warnings == ()
    assert prompt(read_template(folder).decode(), **OFF).endswith("</think>\n\n")


def test_the_stored_record_of_a_level_still_opens():
    """`data/kwargs-thinking` stands for users' files. Never write it again."""
    (found,) = inspect(Path(__file__).parent / "data/kwargs-thinking/template.bin")
    assert str(found.template) == "the vendor's; thinking on; pinned mood=1"
