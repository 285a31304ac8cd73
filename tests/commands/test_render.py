import json
from pathlib import Path

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from sharp_gguf import FormatError, TemplateError, TemplateOptions, patch, render
from sharp_gguf.jinja.chats import assistant, call, say, text_part, user
from tests.support.files import ARRAY, STRING, lfm, small_model
from tests.support.stock import stock, stock_path

CASES = Path(__file__).parents[1] / "cases"
HI = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n<think>"


@pytest.fixture
def patched(model):
    return patch(model, "out.gguf", template=TemplateOptions(terse_prompt="Short.")).output


def test_a_bare_list_renders_with_the_models_own_bos(here):
    model = lfm().having({"tokenizer.ggml.tokens": (ARRAY, (STRING, [b"<s>"]))}).write(here / "m")
    assert render(model, [user()]).text == f"<s>{HI}"


def test_kwargs_come_from_the_request_and_then_from_the_caller(patched):
    request = {"messages": [user()], "chat_template_kwargs": {"terse": False}}
    assert render(patched, request).text == f"<|startoftext|>{HI}"
    assert "Short." in render(patched, request, {"terse": True}).text


def test_json_string_arguments_are_decoded(patched):
    request = {"messages": [user(), assistant(None, call("f", '{"a": [1]}'), call("g", ""))]}
    assert "[f(a=[1]), g()]" in render(patched, request | {"tools": ["f"]}).text
    assert request["messages"][1]["tool_calls"][0]["function"]["arguments"] == '{"a": [1]}'


def test_a_top_level_terse_is_warned_of(patched):
    prompt = render(patched, {"messages": [user()], "terse": False})
    assert "Short." in prompt.text
    assert "`terse` never reaches the template" in prompt.warnings[0]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"prompt": "Hi"}, "neither a list of messages"),
        (["Hi"], "message 1 .* `role`"),
        ({"messages": [], "tools": {}}, "`tools` .* a list"),
        ([user(), assistant("", call("f", "{"))], "message 2 .* not valid JSON"),
    ],
)
def test_a_malformed_request(model, body, cause):
    with pytest.raises(FormatError, match=cause):
        render(model, body)


def test_a_templates_own_error_is_passed_on(here):
    with pytest.raises(TemplateError, match="rejects this request: No users"):
        render(small_model(here / "m", b"{{ raise_exception('No users') }}"), [user()])


def test_an_empty_prompt_is_warned_of(here):
    (here / "empty.jinja").touch()
    prompt = render("empty.jinja", [user()])
    assert (prompt.text, prompt.warnings) == (
        "",
        ("the template renders nothing for this request",),
    )


def case(name):
    return json.loads((CASES / f"{name}.json").read_bytes())


@pytest.mark.parametrize("name", ["think", "qwen3", "llama3_1", "gemma3"])
@pytest.mark.parametrize(
    "content", ["The longest is the", "The ", [text_part("a"), text_part("b")]]
)
def test_a_final_message_is_continued_as_in_transformers(name, content):
    request = case("continue-final")
    request["messages"][-1]["content"] = content
    try:
        ((expected,), _) = render_jinja_template(
            [request["messages"]], chat_template=stock(name), continue_final_message=True
        )
    except ValueError:
        with pytest.raises(TemplateError, match="cannot be continued"):
            render(stock_path(name), request)
    else:
        assert render(stock_path(name), request).text == expected


def test_a_thinking_part_is_left_out(patched):
    assert "assistant\n42<|im_end|>" in render(patched, case("thinking-parts")).text


def test_a_top_level_field_is_passed_on_or_warned_of():
    prompt = render(stock_path("gptoss"), case("top-level-effort") | {"model_identity": "Bob"})
    assert "Reasoning: low" in prompt.text
    assert "Bob" not in prompt.text
    assert "`model_identity` never reaches" in prompt.warnings[0]


@pytest.mark.parametrize(
    ("body", "name"),
    [
        (case("anthropic-body"), "Anthropic Messages"),
        ({"messages": [user([{"type": "tool_result"}])]}, "Anthropic Messages"),
        (case("responses-body"), "Responses"),
        ({"contents": []}, "Gemini"),
    ],
)
def test_another_apis_request_is_refused_by_name(model, body, name):
    with pytest.raises(FormatError, match=f"{name} format"):
        render(model, body)


def test_it_says_where_llama_cpp_would_render_otherwise(model, patched):
    request = [say("developer", "Be kind."), user()]
    (warning,) = render(model, request).warnings
    assert "turns `developer` into `system`" in warning
    assert render(patched, request).warnings == ()
