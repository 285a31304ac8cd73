"""The compact form: its first line, its size, and the guard."""

import random

import pytest

from scripts.environment import ROOT
from sharp_gguf.families.family import TemplateSwitches
from sharp_gguf.families.known import identify
from sharp_gguf.families.lfm25.building import build
from sharp_gguf.families.lfm25.guard import parser_faults
from sharp_gguf.jinja.padding import pad
from sharp_gguf.runtimes.llama_parsers import llama_cpp_parser
from tests.support.engines import in_transformers, sharp
from tests.support.generated import conversation
from tests.support.stock import PROFILES, stock

each_profile = pytest.mark.parametrize("profile", PROFILES)
SOUND = "List of tools: [ <think> "


def guard_problems(text):
    return tuple(fault.text for fault in parser_faults(text))


@each_profile
def test_it_renders_as_the_source_does(profile):
    rng, source = random.Random(2), build(TemplateSwitches(profile))
    for _ in range(100):
        context = conversation(rng, odd=True).context()
        assert in_transformers(sharp(profile), context) == in_transformers(source, context)


def test_the_file_in_templates_is_the_think_profile():
    assert build(TemplateSwitches("think")) == (ROOT / "templates" / "sharp.jinja").read_text(
        "utf-8"
    )


@each_profile
@pytest.mark.parametrize("terse", [True, False])
def test_the_first_line_names_it(profile, terse):
    text = sharp(profile, terse=terse)
    assert "LFM2.5 Sharp chat template v1.0.0 (sharp-gguf edition 4" in text.partition("\n")[0]
    found = identify(text.encode())
    assert (found.kind, found.profile, found.terse_default) == ("sharp", profile, terse)


@pytest.mark.parametrize(
    ("profile", "slot_bytes"),
    [("think", 5443), ("standard", 5487), ("vision", 5436), ("early", 4621)],
)
@pytest.mark.parametrize("terse", [True, False])
def test_it_fits_in_the_stock_templates_bytes(profile, slot_bytes, terse):
    for keep_cache in (False, True):
        text = sharp(profile, terse=terse, keep_cache=keep_cache)
        assert len(pad(text.encode(), slot_bytes)) == slot_bytes


def test_think_fits_with_a_700_byte_prompt():
    prompt = 'Say "less".\n\n\\' * 50
    assert len(prompt) == 700
    assert len(pad(sharp(prompt=prompt).encode(), 5443)) == 5443


@each_profile
def test_both_forms_pass_the_guard(profile):
    for text in (sharp(profile), build(TemplateSwitches(profile))):
        assert guard_problems(text) == ()
        assert llama_cpp_parser(text) == "LFM2.5"
        assert (r"<|im_start|>assistant\n<think>" in text) == (profile == "think")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("<think>", "lacks `List of tools: [`"),
        ("List of tools: [", "lacks `<think>`"),
        (SOUND + "{# <|tool_list_start|> #}", "LFM2's `<|tool_list_start|>`"),
        (SOUND + "<|tool_list_end|>", "LFM2's `<|tool_list_end|>`"),
        (SOUND + "[SYSTEM_PROMPT] [TOOL_CALLS] [ARGS]", "parser first"),
        (SOUND + "chat_format=llm-jp-harmony-v1", "parser first"),
        (SOUND + "<|channel|>", "parser first"),
        (SOUND + "to=commentary <|eom|>", "parser first"),
        (SOUND + "<atem:function_calls> <|eom|>", "parser first"),
        (SOUND + ">>>all >>>${recipient}", "parser first"),
        (SOUND + "<|tool_calls_section_begin|> <|tool_call_begin|>", "parser first"),
        (SOUND + "<|open|> <|close|> <|end_of_msg|>", "parser first"),
        (SOUND + "<|ifm|im_start|> <ifm|tool_calls>", "parser first"),
        (SOUND + "<role>ASSISTANT</role> <arg_key>", "parser first"),
        (SOUND + "<|START_TEXT|> <|START_ACTION|>", "parser first"),
    ],
)
def test_the_guard_names_each_problem(text, problem):
    (found,) = guard_problems(text)
    assert problem in found


@pytest.mark.parametrize("extra", ["<|eom|>", "[SYSTEM_PROMPT] [TOOL_CALLS] [ARGS] [CALL_ID]"])
def test_half_of_another_parsers_markers_do_no_harm(extra):
    assert guard_problems(SOUND + extra) == ()


@pytest.mark.parametrize(
    ("name", "kind", "profile"),
    [
        ("lfm2_2_5_v3", "stock", "think"),
        ("lfm2_v3", "stock", "standard"),
        ("lfm2_2_5", "stock", "early"),
        ("lfm2_2_5_vl_v2", "stock", None),
        ("lfm2", "lfm2", None),
        ("lfm2_v2", "lfm2", None),
        ("qwen3", "other", None),
    ],
)
def test_vendors_templates_are_told_apart(name, kind, profile):
    found = identify(stock(name).encode())
    assert (found.kind, found.profile) == (kind, profile)


def test_upstreams_header_line_is_not_taken_for_ours():
    assert identify(b"{#- LFM2.5 Sharp chat template v1.0.0 -#}\n").kind == "sharp-upstream"
